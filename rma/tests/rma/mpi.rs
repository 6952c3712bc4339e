//! What only MPI has: a progress thread, and a library that the program may own.

use std::time::Duration;
use std::{fs, thread};

use hal_rma::ErrorKind::{Closed, Lost, Unavailable, Unsupported};
use hal_rma::mpi::traits::{Communicator, CommunicatorCollectives};
use hal_rma::mpi::{self, Threading};
use hal_rma::{Comm, Error, Job, LockMode, Op, Window};

use crate::failures::{WAITERS, wait_for_failure};
use crate::support::{assert_fails, eventually, is_mpi, mpirun};

fn under_mpirun(ranks: usize, rank: impl FnOnce()) {
    if is_mpi() { rank() } else { assert!(mpirun(ranks).status().unwrap().success()) }
}

fn progress_threads() -> usize {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let names = tasks.filter_map(|task| fs::read_to_string(task.unwrap().path().join("comm")).ok());
    names.filter(|name| name == "rma-progress\n").count()
}

#[test]
fn without_the_thread_progress_is_a_call() {
    under_mpirun(2, || {
        let job = Job::mpi().run(|world| {
            eventually(|| progress_threads() == 1);
            world.set_progress_thread(false)?;
            eventually(|| progress_threads() == 0);
            let buffer = hal_cpu::open(0)?.alloc::<u8>(1)?;
            let window = Window::on_device(world, &buffer)?;
            if world.rank() == 0 {
                window.lock(1, LockMode::Shared)?.put(&[1], 1, 0)?;
            } else {
                let queue = buffer.device().queue()?;
                eventually(|| world.progress().and(queue.read_to_vec(&buffer)).unwrap() == [1]);
            }
            window.free()
        });
        job.unwrap();
        assert_fails(Job::mpi().run(|_| Ok(())), Closed, "finalised");
    });
}

#[test]
fn a_program_hands_in_its_communicator_and_keeps_its_mpi() {
    under_mpirun(3, || {
        let (universe, _) = mpi::initialize_with_threading(Threading::Funneled).unwrap();
        let color = mpi::topology::Color::with_value(universe.world().rank() / 2);
        let comm = Comm::from_mpi(&universe.world().split_by_color(color).unwrap()).unwrap();
        assert_eq!(comm.size(), [2, 2, 1][universe.world().rank() as usize]);
        let all = Comm::from_mpi(&universe.world()).unwrap();
        assert_eq!(comm.group().translate(comm.rank(), &all.group()), Some(all.rank()));
        assert_fails(comm.set_progress_thread(true), Unsupported, "MPI_THREAD_MULTIPLE");
        thread::scope(|scope| {
            scope.spawn(|| assert_fails(comm.progress(), Unsupported, "main thread"));
        });

        let window = Window::<usize>::allocate(&comm, 1).unwrap();
        let epoch = window.fence().unwrap();
        epoch.accumulate(&[1], 0, 0, Op::Sum).unwrap();
        epoch.close().unwrap();
        assert!(comm.rank() > 0 || window.to_vec().unwrap() == [comm.size()]);
        assert_eq!(progress_threads(), 0);

        assert_eq!(Job::mpi().run(|world| Ok(world.size())).unwrap(), 3);
        universe.world().barrier();
        drop(universe);
        assert_fails(window.to_vec(), Closed, "ended");
        assert_fails(comm.barrier(), Closed, "ended");
    });
}

#[test]
fn an_error_on_one_rank_is_an_error_on_all() {
    under_mpirun(2, || {
        let job = Job::mpi().run(|world| match world.rank() {
            0 => Ok(()),
            _ => Err(Error::new(Unavailable, "no input")),
        });
        let error = job.unwrap_err();
        assert!(error.to_string() == "no input" || error.to_string().starts_with("rank 1 failed"));
    });
}

#[test]
fn a_panic_under_a_lock_ends_every_wait_and_names_the_rank() {
    if !is_mpi() {
        let complaints = mpirun(WAITERS + 1).output().unwrap().stderr;
        let complaints = String::from_utf8_lossy(&complaints);
        return assert_eq!(complaints.matches("<told>").count(), WAITERS, "{complaints}");
    }
    _ = Job::mpi().run(|world| {
        let error = wait_for_failure(world, || panic!("out of luck"))?;
        assert_fails(Err::<(), _>(error), Lost, "rank 6 panicked");
        eprint!("<told>");
        Ok(())
    });
}

#[test]
fn mpirun_ends_a_job_whose_rank_is_killed() {
    if !is_mpi() {
        let status = mpirun(2).output().unwrap().status;
        const TIMED_OUT: i32 = 124;
        return assert!(!status.success() && status.code() != Some(TIMED_OUT), "{status}");
    }
    _ = Job::mpi().run(|world| {
        let window = Window::<u8>::allocate(world, 1)?;
        if world.rank() == 1 {
            thread::sleep(Duration::from_millis(50));
            crate::processes::die();
        }
        window.fence().map(drop)
    });
}
