//! Each operation is written once, as a future. These give its other forms.

use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use hal_runtime::wait::Notifier;

use crate::{Error, ErrorKind, Result};

/// The `try_` form.
pub(crate) fn now<T>(operation: impl Future<Output = Result<T>>) -> Result<T> {
    match pin!(operation).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(ErrorKind::WouldBlock.into()),
    }
}

/// The `_timeout` form. Its error names the channel and what was `awaited`.
pub(crate) fn within<T>(
    timeout: Duration,
    channel: &str,
    awaited: &str,
    operation: impl Future<Output = Result<T>>,
) -> Result<T> {
    hal_runtime::wait::block_on_until(operation, Instant::now().checked_add(timeout)).map_err(
        |error| {
            let message = format!("channel {channel:?} timed out waiting for {awaited}");
            Error::new(error.kind(), message)
        },
    )?
}

/// Wakes a few waiters for one item. Waking them all would take quadratic time. Waking just one
/// would strand the item if that were a future that is no longer polled.
pub(crate) fn notify_several(waiters: &Notifier) {
    (0..8).for_each(|_| waiters.notify_one());
}

/// No panic leaves this crate's state half changed, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
