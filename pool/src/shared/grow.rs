//! Calls to the driver's allocator, which are made outside the lock.

use std::sync::Arc;

use hal_core::{Buffer, ErrorKind, Result};
use hal_sync::Backoff;

use super::Shared;
use super::line::Key;
use super::state::State;
use crate::store::{Arena, Growth};

/// The right to make one allocation.
pub(super) struct Errand {
    wanted: usize,
    least: usize,
    evicted: Vec<Arena>,
}

impl State {
    pub(super) fn begin_growth(&mut self, growth: Growth) -> Errand {
        self.is_growing = true;
        Errand { wanted: growth.wanted, least: growth.least, evicted: self.evict(&growth.evicted) }
    }

    fn evict(&mut self, arenas: &[usize]) -> Vec<Arena> {
        self.ledger.totals.driver_frees += arenas.len() as u64;
        self.store.remove(arenas)
    }

    fn install(&mut self, memory: Buffer<u8>) {
        self.store.add(memory);
        let totals = &mut self.ledger.totals;
        totals.driver_allocations += 1;
        totals.peak_reserved_bytes = totals.peak_reserved_bytes.max(self.store.bytes(false));
    }
}

/// Lets others grow again, even after a panic in a back end.
struct Turn<'a>(&'a Arc<Shared>);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.edit(|state| {
            state.is_growing = false;
            state.serve_and_nudge(self.0);
        });
    }
}

impl Shared {
    /// Runs an errand. The waiter that it is for, if any, is told of a failure too.
    pub(super) fn grow(self: &Arc<Self>, errand: Errand, waiter: Option<Key>) -> Result<()> {
        let _turn = Turn(self);
        self.release(errand.evicted);
        let memory = self.allocate(errand.wanted, errand.least);
        let outcome = memory.as_ref().map(drop).map_err(Clone::clone);
        self.edit(|state| match (memory, waiter) {
            (Ok(memory), _) => state.install(memory),
            (Err(error), Some(key)) => state.answer(key, Err(error)),
            (Err(_), None) => {}
        });
        outcome
    }

    pub(crate) fn reserve(self: &Arc<Self>, bytes: usize) -> Result<()> {
        let mut backoff = Backoff::new();
        loop {
            let step = self.edit(|state| -> Result<_> {
                state.check_open(self)?;
                let growth = state.store.plan_reserve(bytes)?;
                Ok(growth.map(|growth| (!state.is_growing).then(|| state.begin_growth(growth))))
            });
            match step? {
                None => return Ok(()),
                Some(None) => backoff.snooze(),
                Some(Some(errand)) => self.grow(errand, None)?,
            }
        }
    }

    /// Gives the driver back every idle arena, and returns their size.
    pub(crate) fn trim(self: &Arc<Self>) -> usize {
        self.poll_device();
        let idle = self.edit(|state| {
            state.serve_and_nudge(self);
            state.evict(&state.store.idle())
        });
        let bytes = idle.iter().map(|arena| arena.memory.len()).sum();
        self.release(idle);
        bytes
    }

    /// Waits for the driver to free the arenas, so that their successor is not added to them.
    fn release(&self, arenas: Vec<Arena>) {
        if !arenas.is_empty() {
            drop(arenas);
            self.device.reclaim();
        }
    }

    /// Settles for less and less while the driver is out of memory, and at last gives it some back.
    fn allocate(self: &Arc<Self>, mut wanted: usize, least: usize) -> Result<Buffer<u8>> {
        let mut has_trimmed = false;
        loop {
            match self.device.alloc_in(self.place, wanted) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    if wanted > least {
                        wanted = (wanted / least / 2).max(1) * least;
                    } else if std::mem::replace(&mut has_trimmed, true) || self.trim() == 0 {
                        return Err(error.context("the pool cannot grow"));
                    }
                }
                outcome => return outcome,
            }
        }
    }
}
