//! Calls to the driver's allocator, which are made outside the lock.

use std::sync::Arc;

use hal_core::{Buffer, ErrorKind, Result};
use hal_sync::Backoff;

use super::Shared;
use super::line::Key;
use super::state::State;
use crate::store::{Arena, Growth};

/// One allocation, and the arenas that make way for it.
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

/// The right to call the allocator. It passes on even after a panic in a back end.
struct Turn<'a>(&'a Arc<Shared>);

impl<'a> Turn<'a> {
    fn take(shared: &'a Arc<Shared>) -> Self {
        let mut backoff = Backoff::new();
        while shared.edit(|state| std::mem::replace(&mut state.is_growing, true)) {
            backoff.snooze();
        }
        Self(shared)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.edit(|state| {
            state.is_growing = false;
            state.serve_and_nudge(self.0);
        });
    }
}

impl Shared {
    /// Runs an errand for a waiter, which is told if it fails.
    pub(super) fn grow(self: &Arc<Self>, errand: Errand, waiter: Key) {
        let _turn = Turn(self);
        match self.fetch(errand) {
            Ok(memory) => self.edit(|state| state.install(memory)),
            // If the waiter has left, it is not the last clone that is dropped under the lock.
            Err(error) => self.edit(|state| state.answer(waiter, Err(error.clone()))),
        }
    }

    pub(crate) fn reserve(self: &Arc<Self>, bytes: usize) -> Result<()> {
        let _turn = Turn::take(self);
        let plan = |state: &mut State| -> Result<_> {
            state.check_open(self)?;
            Ok(state.store.plan_reserve(bytes)?.map(|growth| state.begin_growth(growth)))
        };
        while let Some(errand) = self.edit(plan)? {
            let memory = self.fetch(errand)?;
            self.edit(|state| state.install(memory));
        }
        Ok(())
    }

    /// Nobody grows into the room before the driver has it back.
    pub(crate) fn trim(self: &Arc<Self>) -> usize {
        let _turn = Turn::take(self);
        self.release_idle()
    }

    /// Gives the driver back every idle arena, and returns their size.
    fn release_idle(self: &Arc<Self>) -> usize {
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
    fn fetch(self: &Arc<Self>, errand: Errand) -> Result<Buffer<u8>> {
        let Errand { mut wanted, least, evicted } = errand;
        self.release(evicted);
        let mut has_trimmed = false;
        loop {
            match self.device.alloc_in(self.place, wanted) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    if wanted > least {
                        wanted = (wanted / least / 2).max(1) * least;
                    } else if std::mem::replace(&mut has_trimmed, true) || self.release_idle() == 0
                    {
                        return Err(error.context("the pool cannot grow"));
                    }
                }
                outcome => return outcome,
            }
        }
    }
}
