//! What every entry point does: take the lock, fail on demand, and check its handles.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{MutexGuard, PoisonError};

use super::{Handle, Object, PROGRESS, State, lock};
use crate::status::{Outcome, Status};

/// The process that called `cuInit`, or zero.
static INITIALISED_IN: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// Devices, the current one last.
    pub(crate) static CONTEXT_STACK: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn context_handle(device: usize) -> Handle {
    0x100 + device * 16
}

/// The one call that a test wants to fail.
#[derive(Default)]
pub(crate) enum Injection {
    #[default]
    Off,
    /// After letting `skip` calls of `function`, or of any function, pass.
    Armed {
        function: Option<String>,
        skip: usize,
        status: Status,
    },
    Fired(&'static str),
}

impl Injection {
    fn strike(&mut self, name: &'static str) -> Outcome {
        let Self::Armed { function, skip, status } = self else { return Ok(()) };
        if function.as_ref().is_some_and(|function| function != name) {
            return Ok(());
        }
        if *skip > 0 {
            *skip -= 1;
            return Ok(());
        }
        let status = *status;
        *self = Self::Fired(name);
        Err(status)
    }
}

/// Runs an entry point. An injected failure replaces it.
pub(crate) fn call(name: &'static str, body: impl FnOnce(&mut Call) -> Outcome) -> u32 {
    Call::run(name, |call| call.injected.and_then(|()| body(call)))
}

/// Runs an entry point that gives something back. An injected failure follows it, as that of
/// `close` does: nobody could do better than to ignore it, so the leak would not be the caller's.
pub(crate) fn release(name: &'static str, body: impl FnOnce(&mut Call) -> Outcome) -> u32 {
    Call::run(name, |call| body(call).and(call.injected))
}

/// The state, locked for one call.
pub(crate) struct Call {
    name: &'static str,
    /// The failure that a test chose for this call.
    pub injected: Outcome,
    /// `None` only while waiting.
    state: Option<MutexGuard<'static, State>>,
}

impl Call {
    fn run(name: &'static str, body: impl FnOnce(&mut Self) -> Outcome) -> u32 {
        let process = INITIALISED_IN.load(Ordering::Relaxed);
        if process != 0 && process != std::process::id() {
            // The real driver may hang here, and the parent could never see a recorded violation.
            std::process::abort();
        }
        let mut call = Self { name, injected: Ok(()), state: Some(lock()) };
        *call.calls.entry(name).or_default() += 1;
        let outcome = if process == 0 && !matches!(name, "cuInit" | "cuDriverGetVersion") {
            call.violation(Status::NOT_INITIALIZED, "cuInit has not succeeded")
        } else {
            call.injected = call.injection.strike(name);
            body(&mut call)
        };
        outcome.map_or_else(|status| status.0, |()| 0)
    }

    pub(crate) fn initialise(&self) -> Outcome {
        self.init_failure.map_or(Ok(()), Err)?;
        INITIALISED_IN.store(std::process::id(), Ordering::Relaxed);
        Ok(())
    }

    /// Fails a call that a correct program never makes.
    pub(crate) fn violation<T>(&mut self, status: Status, reason: &str) -> Outcome<T> {
        let violation = format!("{}: {reason}", self.name);
        self.record_violation(violation);
        Err(status)
    }

    /// Blocks, without the lock, until `done`.
    pub(crate) fn wait_until(&mut self, done: impl Fn(&State) -> bool) {
        let state = self.state.take().map(|state| PROGRESS.wait_while(state, |state| !done(state)));
        self.state = state.map(|state| state.unwrap_or_else(PoisonError::into_inner));
    }

    /// The device of a context that is retained.
    pub(crate) fn context(&mut self, handle: Handle) -> Outcome<usize> {
        match (0..self.contexts.len()).find(|&device| context_handle(device) == handle) {
            Some(device) if self.contexts[device].retains > 0 => Ok(device),
            Some(_) => self.violation(Status::CONTEXT_IS_DESTROYED, "the context was released"),
            None => self.violation(Status::INVALID_CONTEXT, "not a context"),
        }
    }

    /// The device of the thread's current context, which is in working order.
    pub(crate) fn current(&mut self) -> Outcome<usize> {
        let Some(device) = CONTEXT_STACK.with_borrow(|stack| stack.last().copied()) else {
            return self.violation(Status::INVALID_CONTEXT, "no context is current");
        };
        self.context(context_handle(device))?;
        self.health(device).map(|()| device)
    }

    /// Checks that something made on `owner` exists, and belongs to the current context.
    pub(crate) fn check_owner(&mut self, owner: Option<usize>) -> Outcome {
        match (self.current()?, owner) {
            (current, Some(owner)) if current == owner => Ok(()),
            (_, Some(_)) => self.violation(Status::INVALID_HANDLE, "made in another context"),
            (_, None) => self.violation(Status::INVALID_HANDLE, "destroyed, or never made"),
        }
    }

    pub(crate) fn object(&mut self, handle: Handle) -> Outcome<&mut Object> {
        self.check_owner(self.objects.get(&handle).map(|(device, _)| *device))?;
        self.objects.get_mut(&handle).map(|(_, object)| object).ok_or(Status::INVALID_HANDLE)
    }

    pub(crate) fn destroy(&mut self, handle: Handle, is_kind: fn(&Object) -> bool) -> Outcome {
        if !is_kind(self.object(handle)?) {
            return self.violation(Status::INVALID_HANDLE, "a handle of another kind");
        }
        self.objects.remove(&handle);
        Ok(())
    }
}

impl Deref for Call {
    type Target = State;

    fn deref(&self) -> &State {
        self.state.as_ref().expect("the lock is held outside `wait_until`")
    }
}

impl DerefMut for Call {
    fn deref_mut(&mut self) -> &mut State {
        self.state.as_mut().expect("the lock is held outside `wait_until`")
    }
}
