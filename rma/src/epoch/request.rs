//! Operations that go on while the caller does something else.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytemuck::{Pod, cast_slice_mut};
use hal_runtime::Result;

use super::open::OpenEpoch;
use crate::borrowing::refuse_in_loan;
use crate::error::{error, would_block};
use crate::operand::Position;
use crate::retry::RetryTimer;
use crate::state::WindowState;
use crate::transport::{Action, Fetches};

/// An operation that may still be under way. It owns the operation's data, and hands it over once
/// the operation is complete at the origin: what was fetched, or else what was sent, for reuse.
///
/// It is a future for any runtime. Dropping it never blocks: the operation goes on, and a flush or
/// the end of the epoch completes it. In shared memory every request is complete from the start.
#[must_use = "dropping a request discards its data"]
pub struct Request<T: Pod> {
    /// `None` once handed over.
    data: Option<(Vec<T>, Fetches)>,
    rank: usize,
    window: Weak<WindowState>,
    timer: RetryTimer,
}

impl<T: Pod> Request<T> {
    /// `action` makes the operation of `data`, which the request then owns, and `operands`.
    pub(super) fn begin(
        epoch: &OpenEpoch<'_>,
        data: Result<Vec<T>>,
        operands: &[T],
        rank: usize,
        at: Position<'_>,
        action: impl for<'d> FnOnce(&'d mut [T], &'d [T]) -> Result<Action<'d>>,
    ) -> Result<Self> {
        let state = &*epoch.state;
        state.report(epoch.admit(rank).and(data).and_then(|mut data| {
            let fetches = state.begin(rank, at, size_of::<T>(), action(&mut data, operands)?)?;
            state.routes.send(rank)?;
            let (data, window) = (Some((data, fetches)), Arc::downgrade(state));
            Ok(Self { data, rank, window, timer: RetryTimer::default() })
        }))
    }

    /// Blocks until the operation is complete, and returns its data.
    ///
    /// # Errors
    /// The operation's own error, or `Closed` if the data has been taken. `InUse` within a
    /// [loan](crate::Window::with_local).
    pub fn wait(mut self) -> Result<Vec<T>> {
        self.wait_timeout(Duration::MAX)
    }

    /// Like [`wait`](Self::wait), without waiting.
    ///
    /// # Errors
    /// Also `WouldBlock`.
    #[doc(alias = "test")]
    pub fn try_wait(&mut self) -> Result<Vec<T>> {
        would_block(self.wait_timeout(Duration::ZERO))
    }

    /// Like [`wait`](Self::wait), for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<Vec<T>> {
        let window = self.window.upgrade();
        let report = |error| match &window {
            Some(window) => window.handle(error),
            None => error,
        };
        refuse_in_loan().map_err(report)?;
        if let (Some(window), Some((_, fetches))) = (&window, &self.data)
            && !fetches.have_arrived()
        {
            let deadline = Instant::now().checked_add(timeout);
            window.routes.wait_for_fetches(self.rank, fetches, deadline).map_err(report)?;
        }
        let taken = || report(error!(Closed, "the request's data has been taken"));
        let (mut data, fetches) = self.data.take().ok_or_else(taken)?;
        fetches.collect(cast_slice_mut(&mut data)).map_err(report).map(|()| data)
    }

    /// Like [`wait`](Self::wait), as a future that leaves the request as it was if it is dropped.
    /// The request itself can be awaited too.
    ///
    /// # Errors
    /// As [`wait`](Self::wait).
    pub async fn wait_async(&mut self) -> Result<Vec<T>> {
        self.await
    }
}

// The data is on the heap, and nothing points into the request itself.
impl<T: Pod> Unpin for Request<T> {}

impl<T: Pod> Future for Request<T> {
    type Output = Result<Vec<T>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let request = self.get_mut();
        let attempted = request.try_wait();
        request.timer.ready_or_later(attempted, context)
    }
}

impl<T: Pod> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let under_way = self.data.as_ref().is_some_and(|(_, fetches)| !fetches.have_arrived());
        f.debug_struct("Request").field("under_way", &under_way).finish()
    }
}
