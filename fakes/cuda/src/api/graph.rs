//! Stream capture and graphs. A capture stays within one stream: events are refused in it.

use std::cell::Cell;

use super::{Out, entry_points, put};
use crate::model::{Call, Capture, Handle, Object, Work};
use crate::status::{Outcome, Status, require};

const AUTO_FREE_ON_LAUNCH: u64 = 1;

thread_local! {
    static MODE: Cell<u32> = const { Cell::new(Capture::GLOBAL) };
}

/// Fails a call such as `cuMemAlloc`, and invalidates the capture that does not allow it.
pub(super) fn check_no_capture_forbids(call: &mut Call) -> Outcome {
    let mut outcome = Ok(());
    for capture in call.streams.values_mut().filter_map(|stream| stream.capture.as_mut()) {
        let forbids = if capture.thread == std::thread::current().id() {
            capture.mode != Capture::RELAXED && MODE.get() != Capture::RELAXED
        } else {
            capture.mode == Capture::GLOBAL && MODE.get() == Capture::GLOBAL
        };
        if forbids {
            (capture.work, outcome) = (None, Err(Status::STREAM_CAPTURE_UNSUPPORTED));
        }
    }
    outcome
}

fn end_capture(call: &mut Call, stream: Handle) -> Outcome<Vec<Work>> {
    let capture = call.stream(stream)?.capture.take().ok_or(Status::ILLEGAL_STATE)?;
    if capture.mode != Capture::RELAXED && capture.thread != std::thread::current().id() {
        return call.violation(Status::STREAM_CAPTURE_WRONG_THREAD, "begun on another thread");
    }
    // A call that fails ends the capture, but leaves no graph behind.
    call.injected?;
    capture.work.ok_or(Status::STREAM_CAPTURE_INVALIDATED)
}

entry_points! {
    call fn cuThreadExchangeStreamCaptureMode(_, mode: Option<&mut u32>) {
        let mode = mode.filter(|mode| **mode <= Capture::RELAXED).ok_or(Status::INVALID_VALUE)?;
        *mode = MODE.replace(*mode);
        Ok(())
    }

    call fn cuStreamBeginCapture_v2(call, stream: Handle, mode: u32) {
        require(stream > 1 && mode <= Capture::RELAXED)?;
        let capture = &mut call.stream(stream)?.capture;
        if capture.is_some() {
            return call.violation(Status::ILLEGAL_STATE, "the stream is already in capture");
        }
        let thread = std::thread::current().id();
        *capture = Some(Capture { work: Some(Vec::new()), thread, mode });
        Ok(())
    }

    release fn cuStreamEndCapture(call, stream: Handle, graph: Out<Handle>) {
        let (device, work) = (call.current()?, end_capture(call, stream)?);
        put(graph, call.insert(device, Object::Graph(work)))
    }

    release fn cuGraphDestroy(call, graph: Handle) {
        call.destroy(graph, |object| matches!(object, Object::Graph(_)))
    }

    call fn cuGraphInstantiateWithFlags(call, executable: Out<Handle>, graph: Handle, flags: u64) {
        let device = call.current()?;
        require(flags <= AUTO_FREE_ON_LAUNCH)?;
        let Object::Graph(work) = call.object(graph)? else {
            return call.violation(Status::INVALID_HANDLE, "not a graph");
        };
        let work = work.clone();
        put(executable, call.insert(device, Object::GraphExec(work, None)))
    }

    release fn cuGraphExecDestroy(call, executable: Handle) {
        call.destroy(executable, |object| matches!(object, Object::GraphExec(..)))
    }

    call fn cuGraphLaunch(call, executable: Handle, stream: Handle) {
        call.running_stream(stream)?;
        let Object::GraphExec(work, previous) = call.object(executable)? else {
            return call.violation(Status::INVALID_HANDLE, "not an executable graph");
        };
        let (work, previous) = (work.clone(), previous.clone());
        for step in previous.map(Work::Wait).into_iter().chain(work.iter().cloned()) {
            if matches!(step, Work::Launch { module, .. } if !call.objects.contains_key(&module)) {
                return call.violation(Status::INVALID_HANDLE, "a kernel's module was unloaded");
            }
            call.submit(stream, step)?;
        }
        let end = call.mark(stream)?;
        *call.object(executable)? = Object::GraphExec(work, Some(end));
        Ok(())
    }
}
