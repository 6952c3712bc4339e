//! The end of a command.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use crate::backend::Fence;
use crate::track::{Finished, Op, Patience, Position, Timeline};
use crate::wait::block_on_until;
use crate::{Device, Error, ErrorKind, Result};

/// The outcome of one submission. Dropping an event does not affect its command.
///
/// A command ends in one of four ways:
/// - It succeeded.
/// - [`Cancelled`](ErrorKind::Cancelled): it did not run. Its buffers are as they were, unless it
///   would have read a failure: then what it was to write carries that failure.
/// - [`Failed`](ErrorKind::Failed): reading what it was to write gives the same error, until
///   those bytes are overwritten or their lease ends.
/// - [`Lost`](ErrorKind::Lost): the device is gone, and the command's memory with it.
///
/// Whichever thread learns of an outcome releases what the command held and wakes its futures, so
/// do not wait or poll while holding a lock that a destructor or a waker may take. That thread
/// may be a queue's own, so a waker, or the destructor of what a kernel captured, must not wait for
/// other commands.
#[derive(Clone)]
pub struct Event {
    op: Arc<Op>,
}

impl Event {
    #[inline]
    pub(crate) fn new(op: Arc<Op>) -> Self {
        Self { op }
    }

    pub(crate) fn op(&self) -> &Arc<Op> {
        &self.op
    }

    /// Blocks until the command has ended.
    ///
    /// # Errors
    /// The command's; or `InvalidInput` in a kernel that would be waiting for its own queue.
    pub fn wait(&self) -> Result<()> {
        self.op.position.advance(Patience::Block)?;
        self.outcome().map(drop)
    }

    /// Asks the device whether the command has ended.
    ///
    /// # Errors
    /// The command's, or `WouldBlock`.
    pub fn try_wait(&self) -> Result<()> {
        self.op.position.advance(Patience::Poll)?;
        self.outcome().map(drop)
    }

    /// Blocks until the command has ended, for at most `timeout`.
    ///
    /// # Errors
    /// The command's, or `TimedOut`.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        block_on_until(self.wait_async(), Instant::now().checked_add(timeout))?
    }

    /// A future of the outcome, for any runtime. An event can also be awaited directly.
    pub fn wait_async(&self) -> EventFuture {
        self.clone().into_future()
    }

    /// Whether the command is already known to have ended, in any way. This asks no driver and
    /// takes no lock, so it may lag by some tens of milliseconds if nobody waits.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.op.position.is_finished()
    }

    /// The device that runs the command. It may be `None` once the command has ended.
    pub fn device(&self) -> Option<Device> {
        Some(Device { state: Timeline::of(&self.op.position)?.device().clone() })
    }

    /// How long the command ran, by the device's clock. Does not block.
    ///
    /// # Errors
    /// As for [`try_wait`](Self::try_wait); or `Unsupported` unless a
    /// [timed queue](crate::Device::timed_queue) ran it.
    pub fn duration(&self) -> Result<Duration> {
        self.op.position.advance(Patience::Poll)?;
        self.outcome()?.ok_or_else(|| {
            let message =
                "the command was not run by a timed queue, or the driver could not time it";
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    fn outcome(&self) -> Result<Option<Duration>> {
        self.op.outcome().ok_or(ErrorKind::WouldBlock)?.inspect_err(|_| {
            // The caller now knows, so the queue's next mark need not say it again.
            if let Some(timeline) = Timeline::of(&self.op.position) {
                timeline.see_failure(&self.op);
            }
        })
    }
}

/// For back ends, pools and schedulers.
impl Event {
    /// An event that has already succeeded, for work that the host has done itself.
    pub fn succeeded() -> Self {
        Self::new(Op::new(Position::passed()))
    }

    /// Wakes `waker` once the command has ended, at once if that is known already. Unlike a poll,
    /// this asks no driver and runs no destructor, and it cannot be withdrawn.
    pub fn wake_when_finished(&self, waker: &Waker) {
        self.op.position.wake_when_finished(waker);
    }

    /// Whether this command is sure to end no later than `other`, by their places in one queue.
    #[inline]
    pub fn precedes(&self, other: &Self) -> bool {
        self.op.position.precedes(&other.op.position)
    }

    /// The back end's fence for the command, from which it derives a raw handle. `None` once the
    /// command is known to have ended.
    ///
    /// # Errors
    /// `Unavailable` after a `fork`.
    pub fn fence(&self) -> Result<Option<Arc<dyn Fence>>> {
        let position = &self.op.position;
        Timeline::of(position).map_or(Ok(None), |timeline| timeline.fence(position.sequence))
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.op.outcome() {
            None => f.write_str("Event(pending)"),
            Some(Ok(_)) => f.write_str("Event(done)"),
            Some(Err(error)) => write!(f, "Event({error:?})"),
        }
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        EventFuture { finished: self.op.position.clone().into_future(), event: self }
    }
}

/// The future of an [`Event`]. Dropping it does not affect the command.
#[must_use = "futures do nothing unless polled"]
pub struct EventFuture {
    finished: Finished,
    event: Event,
}

impl Future for EventFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        ready!(Pin::new(&mut self.finished).poll(context))?;
        Poll::Ready(self.event.outcome().map(drop))
    }
}

impl fmt::Debug for EventFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EventFuture").field(&self.event).finish()
    }
}
