//! Starting ranks, and ending them.

#[cfg(target_os = "linux")]
mod binding;
#[cfg(feature = "mpi")]
mod mpi;
#[cfg(target_os = "linux")]
mod processes;
#[cfg(not(target_os = "linux"))]
#[path = "no_processes.rs"]
mod processes;
mod rank;
#[cfg(target_os = "linux")]
mod supervisor;

use std::ffi::OsString;
use std::panic::Location;
use std::process::{Command, ExitStatus};

use hal_runtime::Result;

use crate::bootstrap::launcher;
use crate::borrowing::refuse_in_loan;
use crate::comm::Comm;
use crate::error::invalid;
use crate::transport::MOST_RANKS;

/// How a program's ranks come about. The program is the same for all.
///
/// ```
/// use hal_rma::{Job, Op};
///
/// let job = Job::launched().unwrap_or(Job::threads(4));
/// let sum = job.run(|world| {
///     let mut sum = [world.rank()];
///     world.all_reduce(&mut sum, Op::Sum)?;
///     Ok(sum[0])
/// })?;
/// assert_eq!(sum, 6);
/// # Ok::<(), hal_rma::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing starts until `run` is called"]
pub struct Job {
    ranks: Ranks,
    args: Option<Vec<OsString>>,
    binds: bool,
}

#[derive(Clone, Copy, Debug)]
enum Ranks {
    Threads(usize),
    Processes(usize, &'static Location<'static>),
    Launched,
    Mpi,
}

impl Job {
    /// Ranks are threads of this process, up to 4,096. The calling thread is rank 0.
    pub fn threads(ranks: usize) -> Self {
        Self::new(Ranks::Threads(ranks))
    }

    /// Ranks are processes, up to 4,096, on Linux. The caller is rank 0, and starts the others by
    /// running its own executable again.
    ///
    /// Each of those runs `main` up to this same call, becomes its rank in [`run`](Self::run), and
    /// exits there. So call it early, and if a program starts several such jobs, lead the new
    /// processes to the right one with [`args`](Self::args).
    ///
    /// A job's processes allow one another `ptrace` access, which memory exposed in place needs.
    #[track_caller]
    pub fn processes(ranks: usize) -> Self {
        Self::new(Ranks::Processes(ranks, Location::caller()))
    }

    /// This process is one rank of those that `mpirun` started. [`run`](Self::run) initialises and
    /// finalises MPI, unless the program has initialised it already. It asks for
    /// `MPI_THREAD_MULTIPLE`, so the program may make MPI calls of its own. It needs the `mpi` feature.
    pub fn mpi() -> Self {
        Self::new(Ranks::Mpi)
    }

    /// The job that this process is a rank of, if `xpuhal run`, [`launch`], `mpirun` or `srun`
    /// started it.
    pub fn launched() -> Option<Self> {
        if processes::was_launched() {
            return Some(Self::new(Ranks::Launched));
        }
        launcher::is_present().then(Self::mpi)
    }

    /// The arguments of the processes that [`processes`](Self::processes) starts. By default they
    /// get this process's own.
    pub fn args(self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { args: Some(args.into_iter().map(Into::into).collect()), ..self }
    }

    /// Whether [`processes`](Self::processes) gives each rank cores of its own, as it does by default
    /// when there are enough. The caller's thread has its own back afterwards.
    pub fn bind(self, enabled: bool) -> Self {
        Self { binds: enabled, ..self }
    }

    /// Runs `rank` on every rank, and returns what it gave on the caller's.
    ///
    /// It blocks until every thread or process that it started has ended. When a rank returns an
    /// error, panics or is killed, the others' calls fail with `Lost`, naming it; processes that are
    /// still running two seconds later are ended. Under MPI, `mpirun` does the ending.
    ///
    /// # Errors
    /// - The error that began the failure. From another process it comes as `Lost`.
    /// - `InvalidInput` for no ranks, or too many.
    /// - `Unavailable` if ranks cannot be started or the job cannot be joined, as when another
    ///   MPI's launcher started it.
    /// - `Unsupported` for processes outside Linux, and for MPI without the `mpi` feature.
    /// - `InUse` within a [loan](crate::Window::with_local).
    pub fn run<R: Send>(self, rank: impl Fn(&Comm) -> Result<R> + Sync) -> Result<R> {
        refuse_in_loan()?;
        match self.ranks {
            Ranks::Threads(size) => rank::run_threads(check_size(size)?, &rank),
            Ranks::Processes(size, site) => {
                processes::run(check_size(size)?, site, self.args, self.binds, &rank)
            }
            Ranks::Launched => processes::run_launched(&rank),
            #[cfg(feature = "mpi")]
            Ranks::Mpi => mpi::run(&rank),
            #[cfg(not(feature = "mpi"))]
            Ranks::Mpi => Err(crate::error::error!(
                Unsupported,
                "this program was built without the `mpi` feature"
            )),
        }
    }

    fn new(ranks: Ranks) -> Self {
        Self { ranks, args: None, binds: true }
    }
}

/// Starts a process from `command` for each of `ranks`, and blocks until all have ended. They find
/// one another through [`Job::launched`]. This is `xpuhal run`.
///
/// Only rank 0 keeps standard input. `signal` is asked several times a second for the number of a
/// signal to pass on. Once a rank has failed, the rest have two seconds to end by themselves. No
/// process is left in any rank's process group, and the ranks die with the calling thread.
///
/// Each rank gets cores of its own if there are enough, unless `XPUHAL_BIND` is `0` in this process
/// or in the command.
///
/// Returns the status of the rank that failed first, or success.
///
/// # Errors
/// `InvalidInput` for no ranks or more than 4,096, `Unavailable` if a process cannot be started,
/// and `Unsupported` outside Linux.
pub fn launch(
    ranks: usize,
    mut command: impl FnMut() -> Command,
    mut signal: impl FnMut() -> Option<i32>,
) -> Result<ExitStatus> {
    processes::launch(check_size(ranks)?, &mut command, &mut signal)
}

fn check_size(ranks: usize) -> Result<usize> {
    match ranks {
        1..=MOST_RANKS => Ok(ranks),
        _ => Err(invalid!("a job has 1 to {MOST_RANKS} ranks on one machine, not {ranks}")),
    }
}
