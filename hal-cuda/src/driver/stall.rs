//! Keeps frees away from kernels that wait for the host.
//!
//! `cuMemFree` waits for running kernels, and other threads' calls can queue up behind it. If one
//! of those threads was to feed a kernel, nothing would ever move again.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::{Context, forked};
use crate::lock;

#[derive(Default)]
pub(super) struct Stalls {
    count: Mutex<usize>,
    ended: Condvar,
}

/// Stands for work in flight that shares words with the host.
pub(crate) struct Stall(Arc<Context>);

impl Context {
    /// Waits only for a free that is already under way.
    pub(crate) fn begin_stall(self: &Arc<Self>) -> Stall {
        *lock(&self.stalls.count) += 1;
        Stall(self.clone())
    }

    /// Waits for every stall to end. None begins while the guard lives.
    pub(crate) fn exclude_stalls(&self) -> MutexGuard<'_, usize> {
        let Stalls { count, ended } = &self.stalls;
        ended.wait_while(lock(count), |count| *count > 0).unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        if !forked() {
            *lock(&self.0.stalls.count) -= 1;
            self.0.stalls.ended.notify_all();
        }
    }
}
