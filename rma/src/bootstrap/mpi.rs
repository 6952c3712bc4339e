//! Ranks that MPI has started. Those of each machine join one arena of shared memory.

use hal_runtime::Result;

use super::launcher;
use crate::error::error;
use crate::transport::mpi::{Communicator, Location, connect};
use crate::transport::{Endpoint, Machine, Team, VERSION};

/// The team of all `comm`'s ranks. It is collective, and MPI has been started.
pub(crate) fn join(comm: &impl mpi::traits::Communicator) -> Result<Team> {
    let comm = Communicator::duplicate(comm)?;
    check_launcher()?;
    let neighbours = comm.on_this_machine()?;
    let leader = neighbours.all_gather(comm.rank)?[0];
    // Ranks that cannot share memory, as in separate containers, are machines of their own.
    let (machine, location) = match share_memory(&neighbours)? {
        Some(machine) => (Ok(machine), [leader, neighbours.rank]),
        None => (Machine::for_threads(1, Endpoint::first_team_len(1)), [comm.rank, 0]),
    };
    let version = if machine.is_ok() { VERSION as usize } else { 0 };
    let all = comm.all_gather([version, location[0], location[1]])?;
    let machine = machine?;
    if let Some(rank) = all.iter().position(|other| other[0] != version) {
        return Err(error!(
            Unavailable,
            "rank {rank} has another version of this library, or no memory"
        ));
    }
    let locations = all.iter().map(|&[_, machine, slot]| Location { machine, slot }).collect();
    connect(comm, machine, locations)
}

/// Under another MPI's launcher every process is rank 0 of 1, and would repeat the whole job.
fn check_launcher() -> Result<()> {
    match launcher::size() {
        Some((variable, size @ 2..)) if Communicator::world_size()? == 1 => Err(error!(
            Unavailable,
            "{variable} says that {size} ranks were started, but MPI has found only this one: use \
             the launcher of the MPI that the program was built with, or give `srun` its `--mpi`"
        )),
        _ => Ok(()),
    }
}

/// The memory that the neighbours share, or `None` on all of them if one cannot reach it.
#[cfg(target_os = "linux")]
fn share_memory(neighbours: &Communicator) -> Result<Option<Machine>> {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::thread;

    use hal_runtime::ok_or_log;

    use super::handshake::{JobListener, join_at};
    use crate::error::no_thread;
    use crate::transport::MOST_RANKS;

    const DOING: &str = "sharing memory with this machine's other ranks";
    let (rank, size) = (neighbours.rank, neighbours.size);
    if !(2..=MOST_RANKS).contains(&size) {
        return Ok(None);
    }
    let open = || {
        let (machine, memory) = Machine::for_processes(size, Endpoint::first_team_len(size))?;
        Ok((machine, JobListener::open(memory, size)?))
    };
    let (created, listener) = (rank == 0).then(|| ok_or_log(DOING, open())).flatten().unzip();
    let all_have_tried = &AtomicBool::new(false);
    thread::scope(|scope| {
        let invitation = listener.and_then(|listener| {
            let invitation = listener.invitation();
            let admit =
                move || ok_or_log(DOING, listener.admit_until(|| all_have_tried.load(Relaxed)));
            let started = thread::Builder::new().spawn_scoped(scope, admit).map_err(no_thread);
            ok_or_log(DOING, started).map(|_| invitation)
        });
        let shared =
            neighbours.all_gather(invitation.unwrap_or_default()).and_then(|invitations| {
                let [name, secret] =
                    invitations[0].each_ref().map(|text| String::from_utf8_lossy(text));
                let machine = match rank {
                    _ if invitations[0] == [[0; 32]; 2] => None,
                    0 => created,
                    _ => {
                        ok_or_log(DOING, join_at(&name, &secret, rank)).map(|member| member.machine)
                    }
                };
                let all_have_joined = neighbours.is_true_on_all(machine.is_some())?;
                Ok(machine.filter(|_| all_have_joined))
            });
        all_have_tried.store(true, Relaxed);
        shared
    })
}

#[cfg(not(target_os = "linux"))]
fn share_memory(_: &Communicator) -> Result<Option<Machine>> {
    Ok(None)
}
