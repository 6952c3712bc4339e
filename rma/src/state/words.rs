//! What each of a rank's control words is for.

use hal_runtime::Result;

use crate::error::invalid;
use crate::transport::{TicketLock, Word};

/// How many regions a rank can have attached. Each has a *slot* among the control words.
pub(super) const REGION_SLOTS: usize = 1 << 14;
/// How many words a slot has.
pub(super) const SLOT_WORDS: usize = 6;

/// The lock comes first, then the counters of posts and completions, the signals and the regions.
#[derive(Clone, Copy)]
pub(crate) struct ControlLayout {
    first_counter: usize,
    first_signal: usize,
    first_region: usize,
    pub(crate) len: usize,
}

impl ControlLayout {
    /// The first word of the lock that epochs take on a rank.
    pub(super) const LOCK: usize = 0;

    pub(crate) fn new(ranks: usize, signals: usize, has_regions: bool) -> Self {
        // The lock has its cache lines to itself.
        let first_counter = TicketLock::words(ranks).next_multiple_of(16);
        let first_signal = first_counter + 2 * ranks;
        let first_region = first_signal + signals;
        let len = first_region + if has_regions { REGION_SLOTS * SLOT_WORDS } else { 0 };
        Self { first_counter, first_signal, first_region, len }
    }

    #[inline]
    pub(crate) fn lock(rank: usize) -> Word {
        Word { rank, index: Self::LOCK }
    }

    /// Counts, at `origin`, the times that `target` has posted to it.
    pub(crate) fn posts(&self, origin: usize, target: usize) -> Word {
        Word { rank: origin, index: self.first_counter + 2 * target }
    }

    /// Counts, at `target`, the times that `origin` has completed.
    pub(crate) fn completions(&self, target: usize, origin: usize) -> Word {
        Word { rank: target, index: self.first_counter + 2 * origin + 1 }
    }

    pub(crate) fn signal(&self, rank: usize, index: usize) -> Result<Word> {
        let count = self.first_region - self.first_signal;
        if index >= count {
            return Err(invalid!("there is no signal {index} in a window with {count}"));
        }
        Ok(Word { rank, index: self.first_signal + index })
    }

    pub(super) fn region(&self, rank: usize, slot: usize, field: usize) -> Word {
        Word { rank, index: self.first_region + slot * SLOT_WORDS + field }
    }
}
