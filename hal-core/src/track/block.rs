//! One driver allocation, and which of its bytes failed commands have left in doubt.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::{Deferred, lock};
use crate::backend::{Memory, Span};
use crate::{Error, Place, Result};

static IS_ANY_LOST: AtomicBool = AtomicBool::new(false);

pub(crate) struct Block {
    memory: Deferred<dyn Memory>,
    pub(crate) place: Place,
    lost: OnceLock<Error>,
    /// Spares healthy memory the lock.
    is_damaged: AtomicBool,
    /// Disjoint ranges.
    damage: Mutex<Vec<Damage>>,
}

#[derive(Clone)]
struct Damage {
    range: Range<usize>,
    /// The next tenant of a lease does not inherit the failure.
    tenant: u64,
    cause: Error,
}

impl Block {
    pub(crate) fn new(memory: Deferred<dyn Memory>, place: Place) -> Arc<Self> {
        let is_damaged = AtomicBool::new(false);
        Arc::new(Self {
            memory,
            place,
            lost: OnceLock::new(),
            is_damaged,
            damage: Mutex::default(),
        })
    }

    #[inline]
    pub(crate) fn memory(&self) -> &dyn Memory {
        &*self.memory
    }

    /// Gives the memory up for good, as the device may still be using it.
    pub(crate) fn lose(self: &Arc<Self>, cause: &Error) {
        IS_ANY_LOST.store(true, Ordering::Relaxed);
        if self.lost.set(cause.clone()).is_ok() {
            std::mem::forget(self.clone());
        }
    }

    /// Spares a pool the chain of pointers from a buffer to its block.
    #[inline]
    pub(crate) fn is_any_lost() -> bool {
        IS_ANY_LOST.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn check_not_lost(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |cause| Err(cause.clone()))
    }
}

impl Span {
    /// Fails with the error of the command that was to write any of these bytes.
    #[inline]
    pub(crate) fn check_undamaged(&self) -> Result<()> {
        if !self.block.is_damaged.load(Ordering::Acquire) {
            return Ok(());
        }
        let damage = lock(&self.block.damage);
        let found = damage.iter().find(|damage| {
            damage.tenant == self.tenant
                && damage.range.start.max(self.range.start) < damage.range.end.min(self.range.end)
        });
        found.map_or(Ok(()), |damage| Err(damage.cause.clone()))
    }

    /// Records how a write over all these bytes ended.
    #[inline]
    pub(crate) fn record_write(&self, outcome: &Result<()>) {
        if outcome.is_err() || self.block.is_damaged.load(Ordering::Acquire) {
            self.replace_damage(outcome);
        }
    }

    #[cold]
    fn replace_damage(&self, outcome: &Result<()>) {
        let mut damage = lock(&self.block.damage);
        let mut rest = Vec::new();
        for old in damage.iter() {
            let below = old.range.start..old.range.end.min(self.range.start);
            let above = old.range.start.max(self.range.end)..old.range.end;
            rest.extend([below, above].map(|range| Damage { range, ..old.clone() }));
        }
        if let Err(cause) = outcome {
            rest.push(Damage {
                range: self.range.clone(),
                tenant: self.tenant,
                cause: cause.clone(),
            });
        }
        rest.retain(|damage| !damage.range.is_empty());
        self.block.is_damaged.store(!rest.is_empty(), Ordering::Release);
        *damage = rest;
    }
}
