//! What `mpirun` and `srun` tell the processes that they start.

use std::env;

/// Set by Open MPI's launcher, by PMI and PMIx, and by MPICH's launcher when it uses a port.
const RANK: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PMI_ID"];

/// Whether such a launcher started this process.
pub(crate) fn is_present() -> bool {
    RANK.iter().any(|name| env::var_os(name).is_some()) || size().is_some_and(|(_, size)| size > 1)
}

/// How many ranks it started, and the variable that says so.
pub(crate) fn size() -> Option<(&'static str, usize)> {
    let read = |name| Some((name, env::var(name).ok()?.parse().ok()?));
    // Within Slurm, `mpirun` runs as a step whose tasks are its own daemons.
    let slurm = || read("SLURM_STEP_NUM_TASKS").filter(|_| env::var_os("PMI_ID").is_none());
    read("OMPI_COMM_WORLD_SIZE").or_else(|| read("PMI_SIZE")).or_else(slurm)
}
