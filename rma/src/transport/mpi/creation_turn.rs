//! Lets a process create one MPI window at a time, since Open MPI 5 can crash when two threads do.
//!
//! A plain lock would deadlock: creating is collective, and two ranks could each lock for a different
//! window. So the ranks only try, and all let go unless all have succeeded. The oldest call goes first
//! everywhere, which ends the retries.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::SystemTime;

use hal_runtime::Result;
use hal_runtime::wait::Backoff;

use super::communicator::Communicator;
use crate::error::lock;

static LINE: Mutex<Line> = Mutex::new(Line { waiting: BTreeSet::new(), is_taken: false, turns: 0 });

struct Line {
    /// When each waiting call began, by the clock of its first rank.
    waiting: BTreeSet<u128>,
    is_taken: bool,
    turns: u64,
}

/// The right to create windows, which every rank of a communicator holds at once.
pub(super) struct CreationTurn {
    /// It differs between ranks, but any two ranks number the turns that they share in the same order.
    pub(super) number: u64,
}

impl CreationTurn {
    /// Waits for the turn. It is collective.
    pub(super) fn take(comm: &Communicator) -> Result<Self> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        // All ranks have arrived after this, so no turn is held for one that has other work to do first.
        let began = comm.all_gather(now)?[0];
        lock(&LINE).waiting.insert(began);
        let turn = Self::agree(comm, began);
        lock(&LINE).waiting.remove(&began);
        turn
    }

    fn agree(comm: &Communicator, began: u128) -> Result<Self> {
        let mut backoff = Backoff::new();
        loop {
            let turn = Self::try_here(began);
            let all_have_it = comm.is_true_on_all(turn.is_some())?;
            if let Some(turn) = turn.filter(|_| all_have_it) {
                return Ok(turn);
            }
            backoff.snooze();
        }
    }

    fn try_here(began: u128) -> Option<Self> {
        let mut line = lock(&LINE);
        if line.is_taken || line.waiting.first().is_some_and(|oldest| *oldest < began) {
            return None;
        }
        line.is_taken = true;
        line.turns += 1;
        Some(Self { number: line.turns })
    }
}

impl Drop for CreationTurn {
    fn drop(&mut self) {
        lock(&LINE).is_taken = false;
    }
}
