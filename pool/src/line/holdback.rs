//! How long later requests are held back for an earlier one.
//!
//! Memory can collect for a waiter only if those behind it stop taking what comes back. But one of
//! them may be the very holder that it waits for, and the pool cannot tell. So it holds them back
//! while memory keeps returning. When that stops it lets them through for a while, and tries again
//! with twice the patience. A holder is thus slowed by a fifth at most, and the patience in the end
//! outgrows the time for which others keep their buffers, so the waiter is served.

use std::time::{Duration, Instant};

use hal_runtime::wait::{Key, has_passed};

const FIRST_PATIENCE: Duration = Duration::from_millis(20);
/// Requests pass for this many times as long as they were held back in vain.
const OPEN_RATIO: u32 = 4;

#[derive(Default)]
pub(crate) struct Holdback {
    /// The waiter that requests were last held back for, and how long it waits for a return.
    patience: Option<(Key, Duration)>,
    /// While requests are held back: the count of returns so far, and when they will be let through
    /// unless more memory has returned by then.
    raised: Option<(u64, Instant)>,
    /// Until then, nobody is held back.
    open_until: Option<Instant>,
}

impl Holdback {
    pub(crate) fn is_open(&mut self) -> bool {
        self.open_until.take_if(|until| has_passed(Some(*until)));
        self.open_until.is_some()
    }

    /// Holds requests back for `waiter`, and says until when. `None` means that patience has run
    /// out, and that requests now pass.
    pub(crate) fn raise(&mut self, waiter: Key, returns: u64) -> Option<Instant> {
        if self.patience.take_if(|(key, _)| *key != waiter).is_some() {
            self.raised = None;
        }
        let (_, patience) = self.patience.get_or_insert((waiter, FIRST_PATIENCE));
        self.raised.take_if(|(seen, _)| *seen != returns);
        let (_, until) = *self.raised.get_or_insert_with(|| (returns, Instant::now() + *patience));
        if !has_passed(Some(until)) {
            return Some(until);
        }
        (self.raised, self.open_until) = (None, Some(Instant::now() + *patience * OPEN_RATIO));
        *patience *= 2;
        None
    }

    /// Forgets a waiter that has been served or has left.
    pub(crate) fn forget(&mut self, waiter: Key) {
        if self.patience.is_some_and(|(key, _)| key == waiter) {
            *self = Self::default();
        }
    }
}
