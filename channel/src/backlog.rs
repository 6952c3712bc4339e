//! Batches that the consumer has dropped, but that the device is still using.
//!
//! A consumer that only submits kernels gives a batch up at once. Without this count, its producer
//! would run ahead of the device, and take new memory for every batch.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam_utils::CachePadded;
use hal_runtime::lease::Pending;
use hal_runtime::wait::{Notifier, SpinLock};

use crate::load::Load;
use crate::positions::{Earliest, Patience, are_finished};

#[derive(Default)]
pub(crate) struct Backlog {
    state: SpinLock<BusyBatches>,
    /// Lets a sender skip every lock while the backlog is empty. Written under the lock.
    has_batches: AtomicBool,
    /// How many batches have been dropped in all, busy or not. Padded, since every drop writes it.
    drops: CachePadded<AtomicU64>,
    dropped: Notifier,
}

#[derive(Default)]
struct BusyBatches {
    /// In the order they were dropped.
    batches: VecDeque<(Load, Pending)>,
    total: Load,
}

impl Backlog {
    /// Counts a batch until `pending` has finished. `release` ends its count as a live batch.
    pub(crate) fn add(&self, footprint: Load, pending: Pending, release: impl FnOnce()) {
        if !are_finished(&pending) {
            self.edit(|state| {
                state.batches.push_back((footprint, pending));
                state.total += footprint;
            });
        }
        release();
        self.drops.fetch_add(1, SeqCst);
        self.dropped.notify_all();
    }

    /// Waits until the backlog is empty, or `is_tolerable` beside the batches that are `live`.
    /// The caller has just reserved its room.
    pub(crate) async fn wait(
        &self,
        patience: Patience,
        live: impl Fn() -> Load,
        is_tolerable: impl Fn(Load, Load) -> bool,
    ) {
        // A batch joins the backlog before it stops being live, which it does under the flow's
        // lock. Reserving took that lock too, so the flag shows every batch that had left by then.
        while self.has_batches.load(Relaxed) {
            // For the same reason, reading `live` before the backlog cannot miss a batch.
            let (seen, live) = (self.drops.load(SeqCst), live());
            let is_clear = |total: Load| total.items == 0 || is_tolerable(total, live);
            let total = self.edit(BusyBatches::forget_oldest);
            if is_clear(total) {
                return;
            }
            let (total, earliest) = self.edit(BusyBatches::forget_finished);
            if is_clear(total) {
                return;
            }
            let has_dropped = || self.drops.load(SeqCst) != seen;
            earliest.wait_or(patience, &self.dropped, has_dropped).await;
        }
    }

    fn edit<T>(&self, change: impl FnOnce(&mut BusyBatches) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.has_batches.store(!state.batches.is_empty(), Relaxed);
        result
    }
}

impl BusyBatches {
    /// Batches mostly finish in order, so this is usually enough, and takes constant time.
    fn forget_oldest(&mut self) -> Load {
        while let Some((footprint, _)) = self.batches.pop_front_if(|(_, uses)| are_finished(uses)) {
            self.total -= footprint;
        }
        self.total
    }

    fn forget_finished(&mut self) -> (Load, Earliest) {
        let mut earliest = Earliest::default();
        self.batches.retain(|(footprint, uses)| {
            let unfinished = uses.iter().find(|position| !position.is_finished());
            match unfinished {
                Some(position) => earliest.add(position),
                None => self.total -= *footprint,
            }
            unfinished.is_some()
        });
        (self.total, earliest)
    }
}
