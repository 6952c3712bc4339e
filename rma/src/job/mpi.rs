//! Running a rank that MPI has started.

use std::sync::Arc;

use hal_runtime::Result;
use mpi::topology::SimpleCommunicator;

use super::rank::{Body, outcome, run_on};
use crate::bootstrap::mpi::join;
use crate::comm::Comm;
use crate::transport::mpi::{finalize, start, wait_for_all};

pub(super) fn run<R>(body: &Body<'_, R>) -> Result<R> {
    let is_ours = start(true)?;
    let world = Comm::new(join(&SimpleCommunicator::world())?);
    let own = run_on(&world, body);
    let endpoint = Arc::clone(&world.team.endpoint);
    drop(world);
    // Finalising would hang if a rank of a failed job never left. It is then skipped, which makes
    // `mpirun` end the job.
    let finalized = if wait_for_all(&endpoint) && is_ours { finalize() } else { Ok(()) };
    outcome(endpoint.machine(), own).and_then(|value| finalized.map(|()| value))
}
