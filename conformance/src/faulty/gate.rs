//! Holds operations back, so that a test can force an order without sleeping.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use hal_runtime::{Error, ErrorKind, Result};

use super::lock;

/// Long enough for a loaded machine, and short enough that a wrong test ends.
const ARRIVAL_LIMIT: Duration = Duration::from_secs(60);

/// Holds operations, and lets them through in the order in which they arrived.
///
/// Dropping it opens it, so a test that panics does not hang.
#[derive(Debug)]
#[must_use = "a gate opens when it is dropped"]
pub struct Gate(pub(super) Arc<Latch>);

impl Gate {
    /// Blocks until `count` operations in all have reached the gate.
    ///
    /// # Errors
    /// `TimedOut` after a minute.
    pub fn wait_for(&self, count: u64) -> Result<()> {
        let is_short = |state: &mut Tickets| state.arrived < count;
        let waited = self.0.change.wait_timeout_while(lock(&self.0.state), ARRIVAL_LIMIT, is_short);
        let arrived = waited.unwrap_or_else(PoisonError::into_inner).0.arrived;
        if arrived < count {
            let message = format!("only {arrived} of {count} operations reached the gate");
            return Err(Error::new(ErrorKind::TimedOut, message));
        }
        Ok(())
    }

    /// Lets `count` more operations through, whether they are held now or arrive later.
    pub fn pass(&self, count: u64) {
        self.0.update(|state| state.admitted = state.admitted.saturating_add(count));
    }

    /// Opens the gate for good.
    pub fn open(&self) {
        self.0.open();
    }

    /// [Fails](super::Rule::fail) the next operation that would pass, whether it is held now or
    /// arrives later. The gate stays shut for the rest. An open gate fails nothing.
    pub fn fail(&self) {
        self.0.update(|state| {
            state.failing.push(state.admitted);
            state.admitted = state.admitted.saturating_add(1);
        });
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
    }
}

#[derive(Debug, Default)]
pub(super) struct Latch {
    state: Mutex<Tickets>,
    change: Condvar,
}

#[derive(Debug, Default)]
struct Tickets {
    arrived: u64,
    admitted: u64,
    /// The operations that are to fail, numbered in order of arrival.
    failing: Vec<u64>,
}

impl Latch {
    /// Blocks until the caller may go on, and says whether it is to succeed.
    pub(super) fn hold(&self) -> bool {
        let mut state = lock(&self.state);
        let ticket = state.arrived;
        state.arrived += 1;
        self.change.notify_all();
        let waited = self.change.wait_while(state, |state| state.admitted <= ticket);
        !waited.unwrap_or_else(PoisonError::into_inner).failing.contains(&ticket)
    }

    pub(super) fn open(&self) {
        self.update(|state| state.admitted = u64::MAX);
    }

    fn update(&self, change: impl FnOnce(&mut Tickets)) {
        change(&mut lock(&self.state));
        self.change.notify_all();
    }
}
