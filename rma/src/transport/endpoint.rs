//! One rank's place in a job.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use hal_runtime::{Error, Result};

use super::net::Network;
use super::shm::{Health, LocalCollectives, Machine, Waiter};
use crate::error::{error, is_echo};

/// A rank's connection to its job, in which ranks have the job's own numbers. Dropping it leaves.
pub(crate) struct Endpoint {
    pub(crate) waiter: Waiter,
    pub(crate) rank: usize,
    /// Where each rank is.
    pub(crate) locations: Arc<[Location]>,
    /// Only if there is more than one machine.
    pub(crate) network: Option<Arc<Network>>,
    has_left: AtomicBool,
    /// How many team ids this rank has made.
    teams_led: AtomicU64,
}

#[derive(Clone, Copy)]
pub(crate) struct Location {
    /// A number that two ranks have in common exactly if they share memory.
    pub(crate) machine: usize,
    /// The rank's number among the job's ranks on that machine.
    pub(crate) slot: usize,
}

impl Endpoint {
    /// What a machine with so many ranks must set aside for the job's first team.
    pub(crate) fn first_team_len(ranks: usize) -> usize {
        LocalCollectives::len(ranks, LocalCollectives::LONG_BUFFER)
    }

    pub(crate) fn new(
        waiter: Waiter,
        rank: usize,
        locations: Arc<[Location]>,
        network: Option<Arc<Network>>,
    ) -> Arc<Self> {
        waiter.machine.add_own_cores();
        let (has_left, teams_led) = Default::default();
        Arc::new(Self { waiter, rank, locations, network, has_left, teams_led })
    }

    /// A rank of a job that has one machine, and no MPI.
    pub(crate) fn local(machine: &Machine, rank: usize) -> Arc<Self> {
        let locations = (0..machine.size).map(|slot| Location { machine: 0, slot }).collect();
        Self::new(Waiter { machine: machine.clone(), progress: None }, rank, locations, None)
    }

    #[inline]
    pub(crate) fn machine(&self) -> &Machine {
        &self.waiter.machine
    }

    #[inline]
    pub(crate) fn health(&self) -> &Health {
        &self.machine().health
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        #[cold]
        fn ended() -> Error {
            error!(Closed, "the job has ended")
        }
        self.health().check()?;
        if self.has_left.load(Relaxed) { Err(ended()) } else { Ok(()) }
    }

    /// An id that no other team of the job has. The first team's is 1.
    pub(super) fn new_team_id(&self) -> u64 {
        (self.teams_led.fetch_add(1, Relaxed) + 1) * self.locations.len() as u64
            + self.rank as u64
            + 1
    }

    /// Makes every rank's calls fail with `message`, unless they fail already.
    pub(crate) fn fail(&self, message: &str) {
        if self.health().fail(self.rank, message) {
            self.report(message, false);
        }
    }

    /// Tells the job how this rank's code ended, and leaves.
    pub(crate) fn finish<T>(&self, result: &Result<T>) {
        if let Err(error) = result {
            let message = format!("rank {} failed: {error}", self.rank);
            if !is_echo(error) {
                self.fail(&message);
            } else {
                // The rank that caused this error may be about to report one of its own.
                self.health().await_failure();
                if self.health().fail_by_echo(self.rank, &message) {
                    self.report(&message, true);
                }
            }
        }
        self.leave();
    }

    /// Leaves every team, even those that were forgotten. It never waits.
    pub(crate) fn leave(&self) {
        if !self.has_left.swap(true, Relaxed) {
            self.health().finish(self.locations[self.rank].slot);
            self.network.iter().for_each(|network| network.leave());
        }
    }

    /// Tells the ranks on other machines of a failure.
    fn report(&self, message: &str, is_echo: bool) {
        let here = self.locations[self.rank].machine;
        let ranks = (0..self.locations.len()).filter(|rank| self.locations[*rank].machine != here);
        self.network.iter().for_each(|network| network.report(ranks.clone(), message, is_echo));
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.leave();
    }
}
