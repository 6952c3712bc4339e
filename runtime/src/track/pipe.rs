//! Large copies between a slice and device memory, through two pinned pieces that take turns: the
//! host fills or empties one while the device copies the other.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Block, Deferred, read_pinned, write_pinned};
use crate::backend::{self, Fence, Job, Span, Submitter, Work};
use crate::wait::blocking;
use crate::{ErrorKind, Result};

/// A native queue that no other work holds up, with its pinned memory.
pub(crate) struct Pipe {
    queue: Deferred<dyn backend::Queue>,
    pinned: Span,
    /// The pieces that the device is copying, oldest first.
    in_flight: VecDeque<(Job, Arc<dyn Fence>)>,
}

impl Pipe {
    /// Large enough to reach a bus's full speed, and small enough to stay in the host's cache.
    pub(crate) const PIECE: usize = 2 << 20;

    /// # Safety
    /// `pinned` is two pieces of the queue's device's pinned memory, which nothing else uses.
    pub(super) unsafe fn new(queue: Deferred<dyn backend::Queue>, pinned: Span) -> Self {
        Self { queue, pinned, in_flight: VecDeque::new() }
    }

    /// # Safety
    /// The span is the device's and has the slice's length, and nothing else uses it meanwhile.
    pub(crate) unsafe fn write(&mut self, from: &[u8], to: &Span) -> Result<()> {
        let written = from.chunks(Self::PIECE).enumerate().try_for_each(|(index, piece)| {
            self.wait_until_at_most(1)?;
            let staged = self.half(index, piece.len());
            // SAFETY: this half's last copy has ended, and the caller answers for the target.
            unsafe {
                write_pinned(piece, &staged);
                self.start(staged, to.part(index * Self::PIECE, piece.len()))
            }
        });
        self.finish(written)
    }

    /// # Safety
    /// The span is the device's and has the slice's length, and nothing writes it meanwhile.
    pub(crate) unsafe fn read(&mut self, from: &Span, to: &mut [u8]) -> Result<()> {
        let fetch = |pipe: &mut Self, index: usize| {
            let start = index * Self::PIECE;
            let Some(len @ 1..) = from.len().checked_sub(start) else { return Ok(()) };
            let len = len.min(Self::PIECE);
            // SAFETY: the host has emptied this half, and the caller answers for the source.
            unsafe { pipe.start(from.part(start, len), pipe.half(index, len)) }
        };
        let read = fetch(self, 0).and_then(|()| {
            to.chunks_mut(Self::PIECE).enumerate().try_for_each(|(index, piece)| {
                self.wait_until_at_most(0)?;
                fetch(self, index + 1)?;
                // SAFETY: the copy into this half has ended, and the next goes to the other.
                unsafe { read_pinned(&self.half(index, piece.len()), piece) };
                Ok(())
            })
        });
        self.finish(read)
    }

    fn half(&self, index: usize, len: usize) -> Span {
        self.pinned.part(index % 2 * Self::PIECE, len)
    }

    /// # Safety
    /// Nothing that conflicts with the copy runs until it has been waited for.
    unsafe fn start(&mut self, from: Span, to: Span) -> Result<()> {
        let job = Job::new(Arc::new(Work::copy(from, to, None)), false, 0, Arc::new(Unconditional));
        // SAFETY: the caller's promise, and the job is kept until its fence has reported.
        let fence = match unsafe { self.queue.submit(&job) }? {
            Some(fence) => fence,
            None => self.queue.marker().map_err(|error| error.with_kind(ErrorKind::Lost))?,
        };
        self.in_flight.push_back((job, fence));
        Ok(())
    }

    fn wait_until_at_most(&mut self, in_flight: usize) -> Result<()> {
        while self.in_flight.len() > in_flight
            && let Some((_job, fence)) = self.in_flight.pop_front()
        {
            blocking(|| fence.wait())?;
        }
        Ok(())
    }

    /// Waits until the device has let go, whatever has failed. A loss outweighs other failures.
    fn finish(&mut self, mut outcome: Result<()>) -> Result<()> {
        while let Err(error) = self.wait_until_at_most(0) {
            if outcome.is_ok() || error.kind() == ErrorKind::Lost {
                outcome = Err(error);
            }
        }
        outcome.inspect_err(|error| {
            if error.kind() == ErrorKind::Lost {
                Block::lose(&self.pinned, error);
            }
        })
    }
}

/// A piece depends on nothing that could have failed.
struct Unconditional;

impl Submitter for Unconditional {
    fn admit(&self, _: u64, _: &Work, _: bool) -> Result<()> {
        Ok(())
    }

    fn enter(&self, run: &mut dyn FnMut()) {
        run();
    }
}
