//! A channel's counters.

use std::time::{Duration, Instant};

/// A channel's counters at one moment.
///
/// The side that waits less is the slow one: a growing `receive_wait` means that the producers
/// cannot keep up, and a growing `send_wait` that the consumer or the device cannot.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// Batches, markers and errors that have been sent and not yet received.
    pub depth: usize,
    /// The bytes of their tensors.
    pub bytes: usize,
    /// The greatest `depth` so far.
    pub peak_depth: usize,
    /// The greatest `bytes` so far.
    pub peak_bytes: usize,
    /// Items sent in all.
    pub sent: u64,
    /// The bytes of their tensors.
    pub sent_bytes: u64,
    /// Items received in all.
    pub received: u64,
    /// Items that were still in the channel when it was stopped.
    pub discarded: u64,
    /// For how long at least one sender has waited for room or memory, up to this moment.
    pub send_wait: Duration,
    /// For how long at least one receiver has waited for an item, up to this moment.
    pub receive_wait: Duration,
}

/// Runs while anyone waits.
#[derive(Default)]
pub(crate) struct Stopwatch {
    waiters: usize,
    since: Option<Instant>,
    total: Duration,
}

impl Stopwatch {
    pub(crate) fn enter(&mut self) {
        self.waiters += 1;
        self.since.get_or_insert_with(Instant::now);
    }

    pub(crate) fn leave(&mut self) {
        self.waiters -= 1;
        if self.waiters == 0 {
            *self = Self { total: self.read(), ..Self::default() };
        }
    }

    pub(crate) fn read(&self) -> Duration {
        self.total + self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}
