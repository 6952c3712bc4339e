//! Operations that go on while the caller does something else.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use hal_runtime::Result;

use super::access::Epoch;
use super::operations::accumulation;
use crate::borrowing::refuse_in_loan;
use crate::element::{Element, Op};
use crate::error::{error, would_block, zeroed};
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

impl<T: Pod> Epoch<'_, T> {
    /// Begins a [`put`](Self::put). The target is certain to have the data only after a flush.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn request_put<'a>(
        &self,
        data: Vec<T>,
        rank: usize,
        at: impl Into<Position<'a>>,
    ) -> Result<Request<T>> {
        self.begin(Ok(data), &[], rank, at.into(), |data, _| Ok(Action::Put(cast_slice(data))))
    }

    /// Begins a [`get`](Self::get) of `len` elements.
    ///
    /// # Errors
    /// `OutOfMemory`, and those of [every operation](Self#errors-of-every-operation).
    pub fn request_get<'a>(
        &self,
        len: usize,
        rank: usize,
        at: impl Into<Position<'a>>,
    ) -> Result<Request<T>> {
        self.begin(zeroed(len), &[], rank, at.into(), |data, _| {
            Ok(Action::Get(cast_slice_mut(data)))
        })
    }

    /// Like [`request_get`](Self::request_get), into a `Vec` that an earlier request may have handed
    /// back. It fetches as many elements as `into` has.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn request_get_into<'a>(
        &self,
        into: Vec<T>,
        rank: usize,
        at: impl Into<Position<'a>>,
    ) -> Result<Request<T>> {
        self.begin(Ok(into), &[], rank, at.into(), |data, _| Ok(Action::Get(cast_slice_mut(data))))
    }

    fn begin(
        &self,
        result: Result<Vec<T>>,
        operands: &[T],
        rank: usize,
        at: Position<'_>,
        action: impl for<'d> FnOnce(&'d mut [T], &'d [T]) -> Result<Action<'d>>,
    ) -> Result<Request<T>> {
        let state = self.state();
        state.report(self.open.admit(rank).and(result).and_then(|mut result| {
            let fetches = state.begin(rank, at, size_of::<T>(), action(&mut result, operands)?)?;
            state.routes.send(rank)?;
            let (data, window) = (Some((result, fetches)), Arc::downgrade(&self.open.state));
            Ok(Request { data, rank, window, timer: RetryTimer::default() })
        }))
    }
}

impl<T: Element> Epoch<'_, T> {
    /// Begins an [`accumulate`](Self::accumulate).
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn request_accumulate<'a>(
        &self,
        data: Vec<T>,
        rank: usize,
        at: impl Into<Position<'a>>,
        op: Op,
    ) -> Result<Request<T>> {
        self.begin(Ok(data), &[], rank, at.into(), |data, _| accumulation(data, None, op))
    }

    /// Begins a [`get_accumulate`](Self::get_accumulate) of as many elements as `data` has.
    ///
    /// # Errors
    /// `OutOfMemory`, and those of [every operation](Self#errors-of-every-operation).
    pub fn request_get_accumulate<'a>(
        &self,
        data: Vec<T>,
        rank: usize,
        at: impl Into<Position<'a>>,
        op: Op,
    ) -> Result<Request<T>> {
        self.begin(zeroed(data.len()), &data, rank, at.into(), |previous, data| {
            accumulation(data, Some(previous), op)
        })
    }
}

impl<T: Pod> Request<T> {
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
        let Some(window) = self.window.upgrade() else { return self.collect(None, timeout) };
        window.report(self.collect(Some(&window), timeout))
    }

    /// Like [`wait`](Self::wait), as a future that leaves the request as it was if it is dropped.
    /// The request itself can be awaited too.
    ///
    /// # Errors
    /// As [`wait`](Self::wait).
    pub async fn wait_async(&mut self) -> Result<Vec<T>> {
        self.await
    }

    fn collect(&mut self, window: Option<&WindowState>, timeout: Duration) -> Result<Vec<T>> {
        refuse_in_loan()?;
        if let (Some(window), Some((_, fetches))) = (window, &self.data)
            && !fetches.have_arrived()
        {
            window.routes.wait_for_fetches(
                self.rank,
                fetches,
                Instant::now().checked_add(timeout),
            )?;
        }
        let taken = || error!(Closed, "the request's data has been taken");
        let (mut data, fetches) = self.data.take().ok_or_else(taken)?;
        fetches.collect(cast_slice_mut(&mut data)).map(|()| data)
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
