//! A fence for work that the host does.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use super::Fence;
use crate::Result;
use crate::track::lock;

/// Enough to catch a short command on another core without paying for a sleep and a wake-up.
const YIELDS: usize = 32;

/// A [`Fence`] that a host thread sets, for back ends whose queues are threads.
#[derive(Debug, Default)]
pub struct Signal {
    outcome: OnceLock<Result<Option<Duration>>>,
    has_sleepers: AtomicBool,
    sleep: Mutex<()>,
    wake: Condvar,
}

impl Signal {
    /// Reports the outcome, with the command's duration on a timed queue. The first call decides.
    pub fn set(&self, outcome: Result<Option<Duration>>) {
        let _ = self.outcome.set(outcome);
        // Both sides swap the flag, so whichever comes second sees what the other did before.
        if self.has_sleepers.swap(false, Ordering::AcqRel) {
            drop(lock(&self.sleep));
            self.wake.notify_all();
        }
    }
}

// SAFETY: it reports what it is told. The unsafe `Queue` that hands it out answers for when.
unsafe impl Fence for Signal {
    fn poll(&self) -> Option<Result<()>> {
        self.outcome.get().map(|outcome| outcome.clone().map(drop))
    }

    fn wait(&self) -> Result<()> {
        for _ in 0..YIELDS {
            match self.poll() {
                Some(outcome) => return outcome,
                None => std::thread::yield_now(),
            }
        }
        let mut guard = lock(&self.sleep);
        loop {
            self.has_sleepers.swap(true, Ordering::AcqRel);
            match self.poll() {
                Some(outcome) => return outcome,
                None => guard = self.wake.wait(guard).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }

    fn duration(&self) -> Option<Duration> {
        *self.outcome.get()?.as_ref().ok()?
    }
}
