//! Remembers whether spinning has been of any use.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

const TOLERATED_MISSES: u8 = 4;
const RETRY_EVERY: u8 = 16;

/// Counts the waits in a row that spinning did not end. When they mount up, the releaser probably
/// needs the waiter's core, so most waiters skip the spin. Racing updates only blur the guess.
pub(super) struct SpinRecord(AtomicU8);

impl SpinRecord {
    pub(super) const fn new() -> Self {
        Self(AtomicU8::new(0))
    }

    pub(super) fn is_promising(&self) -> bool {
        let misses = self.0.load(Relaxed);
        misses < TOLERATED_MISSES || misses.is_multiple_of(RETRY_EVERY)
    }

    pub(super) fn hit(&self) {
        if self.0.load(Relaxed) != 0 {
            self.0.store(0, Relaxed);
        }
    }

    pub(super) fn miss(&self) {
        self.0.store(self.0.load(Relaxed).wrapping_add(1), Relaxed);
    }
}
