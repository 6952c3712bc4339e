//! Which ranks of a machine have finished, and whether the job has failed.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::time::Duration;

use hal_runtime::wait::Backoff;
use hal_runtime::{Error, Result};

use super::segment::{Atomics, SegmentCursor, ShmRef};
use crate::error::echo;

/// The most ranks that a job can have on one machine.
pub(crate) const MOST_RANKS: usize = 4096;
/// How long to wait for a rank that is about to report a failure.
const MOMENT: Duration = Duration::from_millis(200);

#[repr(C)]
struct HealthRecord {
    /// The first failure of any kind. From then on every call fails with it.
    first: Failure,
    /// The first failure that was not just an echo of another.
    cause: Failure,
    /// By slot: a rank's number among the job's ranks on this machine.
    finished: [AtomicU8; MOST_RANKS],
}

// SAFETY: `repr(C)`, of atomic integers, as are the types of its fields.
unsafe impl Atomics for HealthRecord {}

#[repr(C)]
struct Failure {
    /// It comes first to keep `culprit` away from the start of a page. Every operation loads
    /// `culprit`, and a processor stalls a load that follows a store to the same offset of another
    /// page.
    message: [AtomicU8; 1000],
    /// One more than the rank that failed.
    culprit: AtomicU32,
    /// Set once `message` is whole.
    message_len: AtomicU32,
}

impl Failure {
    fn record(&self, rank: usize, message: &str) -> bool {
        let is_first = self.culprit.compare_exchange(0, rank as u32 + 1, Relaxed, Relaxed).is_ok();
        if is_first {
            let message = &message[..message.floor_char_boundary(self.message.len())];
            for (cell, byte) in self.message.iter().zip(message.bytes()) {
                cell.store(byte, Relaxed);
            }
            self.message_len.store(message.len() as u32, Release);
        }
        is_first
    }

    #[inline]
    fn culprit(&self) -> Option<usize> {
        (self.culprit.load(Relaxed) as usize).checked_sub(1)
    }

    #[cold]
    fn error(&self) -> Error {
        // Whoever is writing the message may itself be killed before it is whole.
        let mut backoff = Backoff::new();
        while backoff.slept() < MOMENT {
            let len = self.message_len.load(Acquire) as usize;
            if len > 0 {
                let bytes = self.message.iter().take(len).map(|cell| cell.load(Relaxed));
                return echo(String::from_utf8_lossy(&bytes.collect::<Vec<_>>()));
            }
            backoff.snooze();
        }
        echo(format!("rank {} failed", self.culprit().unwrap_or_default()))
    }
}

/// A failure is for good, and for the whole job: a dead rank's lock is never taken over, since
/// what it guards may be half written.
#[derive(Clone)]
pub(crate) struct Health(ShmRef<HealthRecord>);

impl Health {
    pub(super) const LEN: usize = SegmentCursor::len::<HealthRecord>(1);

    pub(super) fn new(memory: &mut SegmentCursor) -> Self {
        Self(memory.one())
    }

    /// Records what every rank's calls will fail with. Returns whether it is the first cause.
    pub(crate) fn fail(&self, rank: usize, message: &str) -> bool {
        let is_first = self.0.cause.record(rank, message);
        self.0.first.record(rank, message);
        is_first
    }

    /// Like [`fail`](Self::fail), for an echo. A later cause still becomes the job's result.
    pub(crate) fn fail_by_echo(&self, rank: usize, message: &str) -> bool {
        self.0.first.record(rank, message)
    }

    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.0.first.culprit().is_some()
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.has_failed() { Err(self.0.first.error()) } else { Ok(()) }
    }

    /// The rank that began the failure, as far as that is known.
    pub(crate) fn culprit(&self) -> Option<usize> {
        self.0.cause.culprit().or(self.0.first.culprit())
    }

    /// The failure of the [`culprit`](Self::culprit).
    pub(crate) fn outcome(&self) -> Result<()> {
        self.0.cause.culprit().map_or_else(|| self.check(), |_| Err(self.0.cause.error()))
    }

    /// Waits a moment for the job to fail. A failing rank drops its windows before it reports its
    /// error, so others may notice that it has left before they can learn why.
    pub(crate) fn await_failure(&self) {
        let mut backoff = Backoff::new();
        while !self.has_failed() && backoff.slept() < MOMENT {
            backoff.snooze();
        }
    }

    pub(crate) fn finish(&self, slot: usize) {
        self.0.finished[slot].store(1, Release);
    }

    pub(crate) fn has_finished(&self, slot: usize) -> bool {
        self.0.finished[slot].load(Acquire) != 0
    }

    /// Repeats `attempt` until it gives a value or the job fails. It is for waits that nobody wakes.
    pub(super) fn poll<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
        let mut backoff = Backoff::new();
        loop {
            let value = attempt();
            // A rank that panics reports it before it unlocks, so checking second sees that.
            self.check()?;
            match value {
                Some(value) => return Ok(value),
                None => backoff.snooze(),
            }
        }
    }
}
