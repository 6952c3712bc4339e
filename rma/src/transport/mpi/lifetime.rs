//! Starting MPI or adopting the program's, joining jobs on it, and winding them up before it ends.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use hal_runtime::Result;
use hal_runtime::wait::{Backoff, blocking};

use super::communicator::Communicator;
use super::library;
use super::link::{IS_MPICH_4_0, MpiLink};
use super::progress::PROGRESS;
use super::raw_window;
use super::sys::{self, MPI_Comm, call, output};
use crate::error::{error, lock};
use crate::transport::endpoint::{Endpoint, Location};
use crate::transport::net::Network;
use crate::transport::shm::{Machine, Progress, Waiter};
use crate::transport::team::Team;

/// How long a rank of a failed job waits for the others to leave it.
const GRACE: Duration = Duration::from_secs(2);

static JOBS: Mutex<Jobs> = Mutex::new(Jobs { endpoints: Vec::new(), has_spanned_machines: false });

/// The jobs that this process has joined on MPI: one for each `Job::run` and `Comm::from_mpi`.
struct Jobs {
    endpoints: Vec<Weak<Endpoint>>,
    has_spanned_machines: bool,
}

/// Makes MPI ready, and says whether this call is what initialised it.
pub(crate) fn start(may_initialise: bool) -> Result<bool> {
    static HAS_STARTED: Mutex<bool> = Mutex::new(false);
    let mut has_started = lock(&HAS_STARTED);
    // SAFETY: any thread may ask these at any time, and they write their answers.
    let (is_initialised, is_finalised) = unsafe {
        (output(|yes| call!(MPI_Initialized(yes)))?, output(|yes| call!(MPI_Finalized(yes)))?)
    };
    if is_finalised != 0 {
        return Err(error!(Closed, "MPI has been finalised, and cannot start again"));
    }
    if is_initialised == 0 && !may_initialise {
        return Err(error!(Unavailable, "the program has not initialised MPI"));
    }
    if *has_started {
        return Ok(false);
    }
    // SAFETY: MPI is initialised once, under the lock. Any thread may make the two queries, and the
    // later calls are made only by a thread that they allow.
    unsafe {
        let none = ptr::null_mut();
        if is_initialised == 0 {
            let wanted = sys::RSMPI_THREAD_MULTIPLE;
            blocking(|| output(|level| call!(MPI_Init_thread(none, none.cast(), wanted, level))))?;
            for comm in [sys::RSMPI_COMM_WORLD, sys::RSMPI_COMM_SELF] {
                call!(MPI_Comm_set_errhandler(comm, sys::RSMPI_ERRORS_RETURN))?;
            }
        }
        let level = output(|level| call!(MPI_Query_thread(level)))?;
        if level < sys::RSMPI_THREAD_SERIALIZED
            && output(|yes| call!(MPI_Is_thread_main(yes)))? == 0
        {
            return Err(error!(Unsupported, "only MPI's main thread may hand it in"));
        }
        let key = output(|key| {
            call!(MPI_Comm_create_keyval(Some(copy_nothing), Some(on_finalize), key, none.cast()))
        })?;
        call!(MPI_Comm_set_attr(sys::RSMPI_COMM_SELF, key, none.cast()))?;
        library::open(level == sys::RSMPI_THREAD_MULTIPLE);
    }
    *has_started = true;
    Ok(is_initialised == 0)
}

/// The team of all of `comm`'s ranks, of which those at the caller's location share `machine`.
pub(crate) fn connect(
    comm: Communicator,
    machine: Machine,
    locations: Arc<[Location]>,
) -> Result<Team> {
    let (rank, names) = (comm.rank, comm.world_ranks()?);
    let waiter = Waiter { machine, progress: Some(&PROGRESS) };
    let link = (waiter.machine.size < comm.size).then(|| Arc::new(MpiLink::new(comm)));
    let network =
        link.clone().map(|link| Arc::new(Network::new(link, waiter.clone(), names[rank])));
    let endpoint = Endpoint::new(waiter, rank, locations, network.clone());
    let mut jobs = lock(&JOBS);
    jobs.endpoints.retain(|endpoint| endpoint.strong_count() > 0);
    jobs.endpoints.push(Arc::downgrade(&endpoint));
    jobs.has_spanned_machines |= link.is_some();
    drop(jobs);
    #[cfg(target_os = "linux")]
    if link.is_some() && !library::allows_threads() {
        super::open_mpi_hook::install();
    }
    // Before the network is polled, since a message for an unknown team is dropped.
    let team = Team::world(endpoint, names);
    network.zip(link).map_or(Ok(()), |(network, link)| PROGRESS.add(&network, link))?;
    Ok(team)
}

/// Serves others until every rank has left the job. Gives up, and returns `false`, if the job has
/// failed and some do not.
pub(crate) fn wait_for_all(endpoint: &Endpoint) -> bool {
    let machine = endpoint.machine();
    let is_open = |ours: &Arc<Network>| {
        PROGRESS.networks().is_some_and(|all| all.iter().any(|(it, _)| Arc::ptr_eq(it, ours)))
    };
    let have_left = || match &endpoint.network {
        Some(network) => !is_open(network),
        None => (0..machine.size).all(|slot| machine.health.has_finished(slot)),
    };
    serve_until(have_left, || machine.health.has_failed())
}

/// Ends MPI. It is collective, and only for the thread to which [`start`] answered `true`.
pub(crate) fn finalize() -> Result<()> {
    wind_up();
    // SAFETY: this thread initialised MPI, and no other can enter the library any more.
    match blocking(|| unsafe { sys::MPI_Finalize() }) {
        0 => Ok(()),
        status => Err(error!(Failed, "MPI_Finalize failed").with_vendor_code(status.into())),
    }
}

/// Polls until `is_done`. Returns `false` if that takes over [`GRACE`] from a failure.
fn serve_until(is_done: impl Fn() -> bool, has_failed: impl Fn() -> bool) -> bool {
    let (mut backoff, mut failed_at) = (Backoff::with_cap(Duration::from_micros(200)), None);
    while !is_done() {
        if has_failed() && failed_at.get_or_insert_with(Instant::now).elapsed() > GRACE {
            return false;
        }
        if PROGRESS.poll() { backoff.reset() } else { backoff.snooze() }
    }
    true
}

/// Leaves every job, waits until no message is in flight, and shuts this crate out of MPI. Later calls
/// do nothing.
fn wind_up() {
    library::take_over();
    if library::enter().is_err() {
        return;
    }
    let endpoints = std::mem::take(&mut lock(&JOBS).endpoints);
    endpoints.iter().filter_map(Weak::upgrade).for_each(|endpoint| endpoint.leave());
    let has_failed =
        || PROGRESS.networks().is_some_and(|all| all.iter().all(|(it, _)| it.has_failed()));
    if serve_until(|| !PROGRESS.is_serving(), has_failed) {
        raw_window::free_all();
    }
    library::close();
    if *IS_MPICH_4_0 && lock(&JOBS).has_spanned_machines {
        // Lets the other ranks get out of their last call. See `IS_MPICH_4_0`.
        thread::sleep(Duration::from_millis(200));
    }
}

/// Stands in front of MPI's own, as the standard's profiling interface allows. MPICH stops locking
/// before it calls [`on_finalize`], so the progress thread must be out of MPI by then.
#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Finalize() -> c_int {
    wind_up();
    // SAFETY: the next definition is MPI's or a profiler's, and the caller may finalise.
    unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"MPI_Finalize".as_ptr());
        let next =
            std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn() -> c_int>>(next);
        next.unwrap_or(sys::PMPI_Finalize)()
    }
}

/// MPI calls this when it is finalised by any route, while it still works.
extern "C" fn on_finalize(_: MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    wind_up();
    0
}

unsafe extern "C" fn copy_nothing(
    _: MPI_Comm,
    _: c_int,
    _: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
    is_copied: *mut c_int,
) -> c_int {
    // SAFETY: MPI passes a place for the answer.
    unsafe { is_copied.write(0) };
    0
}
