//! Suite `mpi`: our windows on Open MPI over TCP, beside plain calls from C with the same settings.

use super::ranks::{mpirun, ours, peer};
use crate::{Case, Contest, Result};

const OVER_TCP: &str =
    "--bind-to core --mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo --mca osc pt2pt";

macro_rules! cases {
    ($($name:literal),*) => {
        &[$(Case { name: $name, set_up: || contest($name) }),*]
    };
}

pub(super) const CASES: &[Case] =
    cases!["put-8b", "fetch-add", "put-1mib", "fetch-add-sleeping-target", "scatter-add"];

fn contest(case: &str) -> Result<Contest> {
    let ours = |case| ours(case, 2, Some(mpirun("openmpi", OVER_TCP, 2)));
    let contest =
        Contest::new(ours(case)?).optional_peer("direct", peer("openmpi", OVER_TCP, case, 2));
    if case != "fetch-add-sleeping-target" {
        return Ok(contest);
    }
    let mut idle = ours("idle")?;
    Ok(contest.figure("idle_percent_of_a_core", move || Ok(idle(1000)?.as_secs_f64() * 100.0)))
}
