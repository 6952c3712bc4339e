//! Recording a sequence whose temporaries come from a pool.

use std::panic::Location;
use std::time::Duration;

use hal_runtime::{Budget, Buffer, Command, Error, ErrorKind, Pod, Queue, Result};

use crate::report::Bytes;
use crate::requester::Requester;
use crate::ticket::WaitLimit;

/// Collects commands into a [sequence](Command::sequence), and hands out its temporaries.
///
/// A temporary that the caller has dropped is handed out again to later steps, since the steps run
/// in order. It does not go back to the pool until the sequence is dropped, so no other tenant can
/// touch it. One that the caller keeps is an output of the sequence.
///
/// A temporary has no contents before the steps that follow its acquisition. So inputs, and
/// whatever has to last from one replay to the next, come from the pool itself.
#[derive(Debug)]
pub struct SequenceBuilder {
    /// It never zeroes: if `is_zeroed`, a step of the sequence does, at every replay.
    pool: Requester,
    is_zeroed: bool,
    queue: Queue,
    steps: Vec<Command>,
    /// The temporaries that the caller may still hold.
    lent: Vec<Temporary>,
    /// Those that the caller has dropped, sorted by size.
    dropped: Vec<Temporary>,
}

#[derive(Debug)]
struct Temporary {
    bytes: Buffer<u8>,
    /// The builder's own handles to it: this one, and one for each step that uses it.
    handles: usize,
}

impl SequenceBuilder {
    pub(crate) fn new(pool: &Requester, queue: &Queue) -> Self {
        Self {
            pool: Requester { is_zeroed: false, ..pool.clone() },
            is_zeroed: pool.is_zeroed,
            queue: queue.clone(),
            steps: Vec::new(),
            lent: Vec::new(),
            dropped: Vec::new(),
        }
    }

    /// A temporary of `len` elements: the smallest dropped one that fits, or else a new one, for
    /// which it blocks as [`Pool::acquire`](crate::Pool::acquire) does. On a zeroing pool, a step zeroes it.
    ///
    /// # Errors
    /// `OutOfMemory` if it cannot fit beside the other temporaries; otherwise as for `Pool::acquire`.
    #[track_caller]
    pub fn acquire<T: Pod>(&mut self, len: usize) -> Result<Buffer<T>> {
        self.acquire_timeout(len, Duration::MAX)
    }

    /// [`acquire`](Self::acquire), waiting for at most `timeout`.
    ///
    /// # Errors
    /// As for [`Pool::acquire_timeout`](crate::Pool::acquire_timeout).
    #[track_caller]
    pub fn acquire_timeout<T: Pod>(&mut self, len: usize, timeout: Duration) -> Result<Buffer<T>> {
        let bytes = self.pool.check::<T>(len, &self.queue)?;
        for dropped in self.lent.extract_if(.., |lent| lent.bytes.handles() == lent.handles) {
            let place =
                self.dropped.partition_point(|other| other.bytes.len() < dropped.bytes.len());
            self.dropped.insert(place, dropped);
        }
        let place = self.dropped.partition_point(|dropped| dropped.bytes.len() < bytes);
        let temporary = if place < self.dropped.len() {
            self.dropped.remove(place)
        } else {
            self.check_room(bytes)?;
            let (wait, site) = (WaitLimit::For(timeout), Location::caller());
            Temporary { bytes: self.pool.take(bytes, &self.queue, wait, site)?, handles: 1 }
        };
        let buffer = temporary.bytes.slice(..bytes)?.cast()?;
        self.lent.push(temporary);
        if self.is_zeroed {
            self.push(Command::fill(&buffer, T::zeroed())?);
        }
        Ok(buffer)
    }

    /// Adds a step, and returns its index for [`Command::replace`].
    pub fn push(&mut self, step: Command) -> usize {
        self.lent.iter_mut().for_each(|lent| lent.handles += usize::from(step.holds(&lent.bytes)));
        self.steps.push(step);
        self.steps.len() - 1
    }

    /// Records the steps. The sequence keeps every temporary that one of them uses.
    ///
    /// # Errors
    /// As for [`Command::sequence`].
    pub fn finish(self) -> Result<Command> {
        Command::sequence(&self.pool.inner.device, &self.steps)
    }

    /// The builder returns no temporary to the pool, so waiting for their room would never end.
    fn check_room(&self, bytes: usize) -> Result<()> {
        let held = self.lent.iter().chain(&self.dropped).map(|temporary| temporary.bytes.len());
        let (count, pool) = (self.lent.len() + self.dropped.len(), &self.pool);
        let fits = match pool.inner.layout.budget {
            Budget::Bytes(budget) => pool.budget_for(held.chain([bytes])) <= budget,
            Budget::Buffers(slots) => count < slots,
            _ => true,
        };
        if fits || count == 0 {
            return Ok(());
        }
        let bytes = Bytes(bytes);
        let message =
            format!("{pool:?} cannot hold {bytes} beside a sequence's {count} temporaries");
        Err(Error::new(ErrorKind::OutOfMemory, message))
    }
}
