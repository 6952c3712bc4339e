//! User code that runs in the middle of a pass: destructors, wakers and foreign calls.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::primitive::thread_local;

/// How deeply passes nest on one thread. User code that sets or cancels a node starts a pass within
/// the one that called it.
const DEEPEST: usize = 16;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Runs user code whose panic must not cut a pass short.
pub(crate) fn isolate(user_code: impl FnOnce()) {
    // The panic hook has reported it, and dropping the payload could panic again.
    std::mem::forget(catch_unwind(AssertUnwindSafe(|| nest(user_code))));
}

/// Runs something that may call user code.
pub(crate) fn nest<T>(call: impl FnOnce() -> T) -> T {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            _ = DEPTH.try_with(|depth| depth.set(depth.get() - 1));
        }
    }
    _ = DEPTH.try_with(|depth| depth.set(depth.get() + 1));
    let _leave = Leave;
    call()
}

/// Whether this thread has left a pass half done, and so must not wait for a node.
pub(crate) fn is_reentered() -> bool {
    depth() > 0
}

/// Whether a further pass should go to another thread, to spare this one's stack.
pub(crate) fn is_too_deep() -> bool {
    depth() >= DEEPEST
}

fn depth() -> usize {
    DEPTH.try_with(Cell::get).unwrap_or(0)
}
