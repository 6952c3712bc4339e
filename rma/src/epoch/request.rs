//! Operations that go on while the caller does something else.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use hal_core::{ErrorKind, Result};
use hal_sync::Backoff;

use super::access::Epoch;
use super::operations::accumulation;
use crate::element::{Element, Op};
use crate::error::{error, zeroed};
use crate::operand::Position;
use crate::transport::{Action, Flight};
use crate::window::State;

/// An operation that may still be under way. It owns the operation's data, and hands it over once
/// the operation is complete at the origin: what was fetched, or else what was sent, for reuse.
///
/// It is a future for any runtime. Dropping it blocks until the operation is complete, which under
/// MPI needs the target to make progress. In shared memory every request is complete from the start.
#[must_use = "dropping a request waits for it"]
pub struct Request<T> {
    flight: Option<Box<dyn Flight>>,
    /// `None` once handed over.
    result: Option<Vec<T>>,
    operands: Vec<T>,
    window: Weak<State>,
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
        self.begin(Ok(data), Vec::new(), rank, at.into(), |data, _| {
            Ok(Action::Put(cast_slice(data)))
        })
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
        self.begin(zeroed(len), Vec::new(), rank, at.into(), |data, _| {
            Ok(Action::Get(cast_slice_mut(data)))
        })
    }

    fn begin(
        &self,
        result: Result<Vec<T>>,
        operands: Vec<T>,
        rank: usize,
        at: Position<'_>,
        action: impl for<'d> FnOnce(&'d mut [T], &'d [T]) -> Result<Action<'d>>,
    ) -> Result<Request<T>> {
        let state = self.state();
        state.report(self.open.admit(rank).and(result).and_then(|mut result| {
            let action = action(&mut result, &operands)?;
            let located = state.locate(rank, at, size_of::<T>(), &action)?;
            let flight = match action.is_idle() {
                true => None,
                // SAFETY: the request keeps both vectors, untouched, until the flight succeeds.
                false => unsafe { state.transport.begin(&located.span, action) }?,
            };
            let window = Arc::downgrade(&self.open.state);
            let request = Request { flight, result: Some(result), operands, window };
            state.release(located).map(|()| request)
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
        self.begin(Ok(data), Vec::new(), rank, at.into(), |data, _| accumulation(data, None, op))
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
        self.begin(zeroed(data.len()), data, rank, at.into(), |previous, data| {
            accumulation(data, Some(previous), op)
        })
    }
}

impl<T> Request<T> {
    /// Blocks until the operation is complete, and returns its data.
    ///
    /// # Errors
    /// The operation's own error, or `Closed` if the data has been taken.
    pub fn wait(mut self) -> Result<Vec<T>> {
        self.wait_timeout(Duration::MAX)
    }

    /// Like [`wait`](Self::wait), without waiting.
    ///
    /// # Errors
    /// Also `WouldBlock`.
    #[doc(alias = "test")]
    pub fn try_wait(&mut self) -> Result<Vec<T>> {
        self.test(None).unwrap_or_else(|| Err(ErrorKind::WouldBlock.into()))
    }

    /// Like [`wait`](Self::wait), for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<Vec<T>> {
        let mut backoff = Backoff::with_cap(Duration::from_micros(200));
        let started = Instant::now();
        loop {
            match self.test(None) {
                Some(result) => return result,
                None if started.elapsed() >= timeout => return Err(ErrorKind::TimedOut.into()),
                None => backoff.snooze(),
            }
        }
    }

    /// Like [`wait`](Self::wait), as a future. Awaiting the request itself does the same.
    ///
    /// # Errors
    /// As [`wait`](Self::wait).
    pub async fn wait_async(self) -> Result<Vec<T>> {
        self.await
    }

    fn test(&mut self, waker: Option<&Waker>) -> Option<Result<Vec<T>>> {
        let landed = self.flight.as_mut().map_or(Ok(true), |flight| flight.test(waker));
        if let Ok(false) = landed {
            return None;
        }
        self.flight = None;
        let data = (self.result.take(), mem::take(&mut self.operands));
        if let Err(error) = landed {
            // There is no telling whether the transport has let go.
            mem::forget(data);
            return Some(match self.window.upgrade() {
                Some(window) => window.report(Err(error)),
                None => Err(error),
            });
        }
        Some(data.0.ok_or_else(|| error!(Closed, "the request's data has been taken")))
    }
}

// The data is on the heap, and nothing points into the request itself.
impl<T> Unpin for Request<T> {}

impl<T> Future for Request<T> {
    type Output = Result<Vec<T>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.get_mut().test(Some(context.waker())).map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Drop for Request<T> {
    fn drop(&mut self) {
        if self.flight.is_some() {
            _ = self.wait_timeout(Duration::MAX);
        }
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("under_way", &self.flight.is_some()).finish()
    }
}
