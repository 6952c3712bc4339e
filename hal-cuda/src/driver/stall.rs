//! Keeps frees away from kernels that wait for the host.
//!
//! `cuMemFree` waits for running kernels, and other threads' calls can queue up behind it. If one
//! of those threads was to feed a kernel, nothing would ever move again.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::{Context, forked};
use crate::lock;

#[derive(Default)]
pub(super) struct Stalls {
    count: Mutex<usize>,
    ended: Condvar,
}

impl Stalls {
    /// Every opening of a device is in the same context, and so has to see the others' stalls.
    pub(super) fn of_device(index: usize) -> Arc<Self> {
        static ALL: Mutex<BTreeMap<usize, Arc<Stalls>>> = Mutex::new(BTreeMap::new());
        lock(&ALL).entry(index).or_default().clone()
    }
}

/// Stands for work in flight that shares words with the host.
pub(crate) struct Stall(Arc<Stalls>);

impl Context {
    /// Waits only for a free that is already under way.
    pub(crate) fn begin_stall(&self) -> Stall {
        *lock(&self.stalls.count) += 1;
        Stall(self.stalls.clone())
    }

    /// Waits for every stall to end. None begins while the guard lives.
    pub(crate) fn exclude_stalls(&self) -> MutexGuard<'_, usize> {
        let Stalls { count, ended } = &*self.stalls;
        ended.wait_while(lock(count), |count| *count > 0).unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        if !forked() {
            *lock(&self.0.count) -= 1;
            self.0.ended.notify_all();
        }
    }
}
