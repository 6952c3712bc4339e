//! Primary contexts, and each thread's stack of them.

use super::device::checked;
use super::{Out, entry_points, put};
use crate::model::{CONTEXT_STACK, Call, Context, Handle, PROGRESS, context_handle};
use crate::status::{Status, require};

/// Ends all work and frees everything, which is a leak unless a fault made freeing impossible.
fn reset(call: &mut Call, device: usize) {
    let left = call.owned_by(device);
    if call.health(device).is_ok() && !left.is_empty() {
        call.record_violation(format!("a context was released before {}", left.join(", ")));
    }
    call.contexts[device].fault = Some(Status::CONTEXT_IS_DESTROYED);
    PROGRESS.notify_all();
    call.wait_until(|state| state.is_idle(device));
    call.streams.values_mut().filter(|s| s.device == device).for_each(|stream| stream.destroy());
    call.allocations.retain(|_, allocation| allocation.device != device);
    call.objects.retain(|_, (owner, _)| *owner != device);
    call.contexts[device] = Context::default();
    call.contexts.iter_mut().for_each(|context| context.reaches_peer = false);
    PROGRESS.notify_all();
}

entry_points! {
    call fn cuDevicePrimaryCtxRetain(call, context: Out<Handle>, device: i32) {
        let device = checked(device)?;
        call.wait_until(|state| state.health(device) != Err(Status::CONTEXT_IS_DESTROYED));
        put(context, context_handle(device))?;
        if call.contexts[device].retains == 0 {
            call.contexts[device].null_stream = call.create_stream(device);
        }
        call.contexts[device].retains += 1;
        Ok(())
    }

    release fn cuDevicePrimaryCtxRelease_v2(call, device: i32) {
        let device = call.context(context_handle(checked(device)?))?;
        match call.contexts[device].retains {
            1 => reset(call, device),
            _ => call.contexts[device].retains -= 1,
        }
        Ok(())
    }

    call fn cuCtxGetCurrent(_, context: Out<Handle>) {
        let device = CONTEXT_STACK.with_borrow(|stack| stack.last().copied());
        put(context, device.map_or(0, context_handle))
    }

    call fn cuCtxSetCurrent(call, context: Handle) {
        let device = (context != 0).then(|| call.context(context)).transpose()?;
        CONTEXT_STACK.with_borrow_mut(|stack| {
            stack.pop();
            stack.extend(device);
        });
        Ok(())
    }

    call fn cuCtxPushCurrent_v2(call, context: Handle) {
        let device = call.context(context)?;
        CONTEXT_STACK.with_borrow_mut(|stack| stack.push(device));
        Ok(())
    }

    release fn cuCtxPopCurrent_v2(call, context: Out<Handle>) {
        match CONTEXT_STACK.with_borrow_mut(Vec::pop) {
            Some(device) => put(context, context_handle(device)).or(Ok(())),
            None => call.violation(Status::INVALID_CONTEXT, "no context is current"),
        }
    }

    call fn cuCtxSynchronize(call) {
        call.synchronize_context()
    }

    call fn cuCtxEnablePeerAccess(call, peer: Handle, flags: u32) {
        let (device, peer) = (call.current()?, call.context(peer)?);
        require(flags == 0 && device != peer)?;
        let already = std::mem::replace(&mut call.contexts[device].reaches_peer, true);
        if already { Err(Status::PEER_ACCESS_ALREADY_ENABLED) } else { Ok(()) }
    }
}
