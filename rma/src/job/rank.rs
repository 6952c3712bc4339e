//! Running a rank's code, and finding the error that began a failure.

use std::panic::{self, AssertUnwindSafe};
use std::thread;

use hal_runtime::{Error, Result};

use crate::comm::Comm;
use crate::error::{is_echo, no_thread};
use crate::transport::{Endpoint, Machine, Team};

/// What each rank runs.
pub(super) type Body<'a, R> = dyn Fn(&Comm) -> Result<R> + Sync + 'a;

/// Runs one rank of a job on this machine, and tells the others how it ended.
pub(super) fn run_rank<R>(machine: &Machine, rank: usize, body: &Body<'_, R>) -> Result<R> {
    let team = Team::world(Endpoint::local(machine, rank), (0..machine.size).collect());
    run_on(&Comm::new(team), body)
}

pub(super) fn run_on<R>(world: &Comm, body: &Body<'_, R>) -> Result<R> {
    let result = panic::catch_unwind(AssertUnwindSafe(|| body(world)))
        .unwrap_or_else(|payload| Err(Error::from_panic("its code", payload)));
    world.team.endpoint.finish(&result);
    result
}

/// What a job of processes returns on this one, once all have ended.
#[cfg_attr(not(any(target_os = "linux", feature = "mpi")), expect(dead_code))]
pub(super) fn outcome<R>(machine: &Machine, own: Result<R>) -> Result<R> {
    match own {
        Err(error) if !is_echo(&error) => Err(error),
        own => machine.health.outcome().and(own),
    }
}

pub(super) fn run_threads<R: Send>(size: usize, body: &Body<'_, R>) -> Result<R> {
    let machine = &Machine::for_threads(size, Endpoint::first_team_len(size))?;
    let mut results = thread::scope(|scope| {
        let spawn = |rank| {
            let thread = thread::Builder::new().name(format!("rank {rank}"));
            thread.spawn_scoped(scope, move || run_rank(machine, rank, body)).map_err(|cause| {
                let error = no_thread(cause).context(format!("rank {rank}"));
                machine.health.fail(rank, &error.to_string());
                error
            })
        };
        let others: Vec<_> = (1..size).map(spawn).collect::<Result<_>>()?;
        let mut results = vec![run_rank(machine, 0, body)];
        let joined = others.into_iter().map(thread::ScopedJoinHandle::join);
        results.extend(
            joined.map(|result| result.unwrap_or_else(|panic| panic::resume_unwind(panic))),
        );
        Ok::<_, Error>(results)
    })?;
    let first = machine.health.culprit().filter(|rank| results[*rank].is_err());
    match first.or_else(|| results.iter().position(Result::is_err)) {
        Some(rank) => {
            results.swap_remove(rank).map_err(|error| error.context(format!("rank {rank} failed")))
        }
        None => machine.health.outcome().and(results.swap_remove(0)),
    }
}
