//! What only processes can do: be killed, knock at the wrong door, and start themselves.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs, process};

use hal_rma::ErrorKind::{Lost, Unavailable};
use hal_rma::{Error, ErrorHandler, Job, Op, Window, launch};
use rustix::process::{Signal, getpid, kill_process};

use crate::failures::{WAITERS, fail_after_the_echoes, wait_for_failure};
use crate::support::{assert_fails, test_arguments, this_test};

pub(crate) fn die() {
    kill_process(getpid(), Signal::KILL).unwrap();
}

/// Where ranks leave word for the test, whatever their exit status.
fn notes() -> std::path::PathBuf {
    let test =
        if Job::launched().is_some() { std::os::unix::process::parent_id() } else { process::id() };
    let name = format!("{}-{test}", std::thread::current().name().unwrap());
    std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

fn leave_note(note: impl std::fmt::Display) {
    let mut file = fs::File::options().append(true).create(true).open(notes()).unwrap();
    file.write_all(format!("{note}\n").as_bytes()).unwrap();
}

fn take_notes() -> String {
    let text = fs::read_to_string(notes()).unwrap();
    fs::remove_file(notes()).unwrap();
    text
}

#[test]
fn a_kill_under_a_lock_ends_every_wait_and_names_the_rank() {
    if let Some(job) = Job::launched() {
        let note = |event: &str| {
            leave_note(format_args!("{} {event}", UNIX_EPOCH.elapsed().unwrap().as_millis()));
        };
        let last_words = || (note("dying"), die()).1;
        return note(&job.run(|world| wait_for_failure(world, last_words)).unwrap().to_string());
    }
    let status = launch(WAITERS + 1, this_test, || None).unwrap();
    assert_eq!(status.signal(), Some(9));
    let notes = take_notes();
    let (times, events): (Vec<_>, Vec<_>) =
        notes.lines().map(|note| note.split_once(' ').unwrap()).unzip();
    assert_eq!(events[1..], ["rank 6 ended with signal: 9 (SIGKILL)"; WAITERS]);
    let times: Vec<u64> = times.iter().map(|time| time.parse().unwrap()).collect();
    assert!(times.iter().all(|time| *time < times[0] + 1000), "not within a second: {notes}");
}

#[test]
fn a_program_starts_its_own_processes() {
    let job = Job::processes(3).args(test_arguments());
    let mut ids = job.run(|world| world.all_gather(process::id())).unwrap();
    assert_eq!(ids[0], process::id());
    assert!(ids[1..].iter().all(|id| !fs::exists(format!("/proc/{id}")).unwrap()));
    ids.dedup();
    assert_eq!(ids.len(), 3);
}

#[test]
fn another_process_s_error_reaches_the_caller() {
    let job = Job::processes(2).args(test_arguments()).run(|world| match world.rank() {
        0 => Ok(()),
        _ => Err(Error::new(Unavailable, "no input")),
    });
    assert_fails(job, Lost, "rank 1 failed: no input");
}

#[test]
fn a_process_that_reaches_the_wrong_job_says_so() {
    let first = Job::processes(2).args(test_arguments());
    let second = Job::processes(2).args(test_arguments());
    first.run(|world| world.barrier()).unwrap();
    assert_fails(second.run(|world| world.barrier()), Lost, "steer it with `Job::args`");
}

#[test]
fn the_death_of_the_process_that_started_the_others_is_noticed() {
    const LEADER: &str = "XPUHAL_TEST_LEADER";
    if env::var_os(LEADER).is_some() {
        _ = Job::processes(2).run(|world| {
            let started = world.barrier();
            if world.rank() == 0 {
                die();
            }
            eprint!("{}", started.and(world.barrier()).unwrap_err());
            std::thread::sleep(Duration::from_secs(600));
            Ok(())
        });
    }
    let output = this_test().env(LEADER, "").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "rank 0 ended before it had finished");
}

#[test]
fn the_abort_handler_ends_the_job_and_a_rank_that_sleeps_on_is_ended() {
    if let Some(job) = Job::launched() {
        _ = job.run(|world| {
            let window = Window::<u8>::allocate(world, 1)?;
            window.set_error_handler(ErrorHandler::Abort);
            if world.rank() == 0 {
                std::thread::sleep(Duration::from_secs(600));
            }
            window.with_local(..2, |_| ())
        });
    }
    assert_eq!(launch(2, this_test, || None).unwrap().signal(), Some(6));
}

#[test]
fn only_the_secret_and_the_version_open_the_door_and_only_once() {
    let Some(job) = Job::launched() else {
        return assert!(launch(1, this_test, || None).unwrap().success());
    };
    let knock = |line: String| {
        let address = SocketAddr::from_abstract_name(env::var("XPUHAL_JOB").unwrap()).unwrap();
        let mut stream = UnixStream::connect_addr(&address).unwrap();
        stream.write_all(line.as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    let secret = env::var("XPUHAL_SECRET").unwrap();
    let refusal = knock(format!("xpuhal-rma/0 0 {secret}\n"));
    let (_, protocol) = refusal.split_once("another protocol version, ").unwrap();
    assert!(knock(format!("{protocol} 0 {}\n", &secret[..31])).contains("secret"));
    assert!(knock(format!("{protocol} 0 {}\n", "0".repeat(32))).contains("secret"));
    assert!(knock(format!("{protocol} 1 {secret}\n")).contains("does not exist"));
    job.clone().run(|world| world.barrier()).unwrap();
    assert_fails(job.run(|_| Ok(())), Unavailable, "joined already");
}

#[test]
fn another_user_cannot_join() {
    use rustix::process::{Uid, geteuid};
    if !geteuid().is_root() {
        return eprintln!("skipped: only root can become another user");
    }
    let Some(job) = Job::launched() else {
        return assert!(launch(1, this_test, || None).unwrap().success());
    };
    rustix::thread::set_thread_res_uid(Uid::ROOT, Uid::from_raw(65534), Uid::ROOT).unwrap();
    assert_fails(job.run(|_| Ok(())), Unavailable, "another user");
    let address = SocketAddr::from_abstract_name(env::var("XPUHAL_JOB").unwrap()).unwrap();
    let mut answer = String::new();
    UnixStream::connect_addr(&address).unwrap().read_to_string(&mut answer).unwrap();
    assert_eq!(answer, "the job belongs to another user");
}

#[test]
fn freed_memory_goes_back_to_the_system() {
    use std::os::unix::fs::MetadataExt;
    let Some(job) = Job::launched() else {
        return assert!(launch(2, this_test, || None).unwrap().success());
    };
    let used = || {
        let links = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
        let is_ours = |link: &_| {
            fs::read_link(link).is_ok_and(|to| to.to_string_lossy().contains("xpuhal-rma"))
        };
        fs::metadata(links.into_iter().find(is_ours).unwrap()).unwrap().blocks() * 512
    };
    let job = job.run(|world| {
        let (plain, dynamic) =
            (Window::create(world, vec![1_u8; 8 << 20])?, Window::dynamic(world)?);
        let region = dynamic.attach(vec![1_u8; 8 << 20])?;
        dynamic.lock_all()?.get_one(0, world.all_gather(region.address())?[0])?;
        assert!(used() > 32 << 20);
        plain.free()?;
        dynamic.detach(&region)?;
        world.barrier()?;
        assert!(used() < 1 << 20);
        dynamic.free()
    });
    job.unwrap();
}

#[test]
fn the_job_returns_another_process_s_cause_and_not_its_echoes() {
    let job = Job::processes(3).args(test_arguments()).run(fail_after_the_echoes);
    assert_fails(job, Lost, "rank 1 failed: its device fell");
}

fn cores() -> u32 {
    rustix::thread::sched_getaffinity(None).unwrap().count()
}

#[test]
fn ranks_get_cores_of_their_own() {
    let before = cores();
    let job = Job::processes(2).args(test_arguments());
    let shares = job.run(|world| world.all_gather(cores())).unwrap();
    assert_eq!(cores(), before);
    if std::thread::available_parallelism().unwrap().get() == before as usize && before > 1 {
        assert_eq!(shares, [before / 2, before.div_ceil(2)]);
    }
}

#[test]
fn binding_can_be_switched_off() {
    let job = Job::processes(2).args(test_arguments()).bind(false);
    assert_eq!(job.run(|world| world.all_gather(cores())).unwrap(), [cores(); 2]);
}

#[test]
fn memory_in_place_is_reached_from_another_pid_namespace() {
    let Some(job) = Job::launched() else {
        let isolated = |program: &process::Command| {
            let mut command = process::Command::new("unshare");
            command.args(["--pid", "--fork", "--mount-proc"]).arg(program.get_program());
            command.args(program.get_args()).stdout(process::Stdio::null());
            command
        };
        if !isolated(&process::Command::new("true")).status().is_ok_and(|status| status.success()) {
            return eprintln!("skipped: this user cannot make a namespace");
        }
        return assert!(launch(2, || isolated(&this_test()), || None).unwrap().success());
    };
    let job = job.run(|world| {
        let mut memory = vec![1_u64; 100_000];
        // SAFETY: it is untouched until the window is freed.
        let window = unsafe { Window::builder(world).create_in_place(&raw mut memory[..]) }?;
        let epoch = window.fence()?;
        epoch.accumulate(&vec![1 + world.rank() as u64; 100_000], 1 - world.rank(), 0, Op::Sum)?;
        epoch.close()?;
        window.free()?;
        assert!(memory == vec![3 - world.rank() as u64; 100_000]);
        Ok(())
    });
    job.unwrap();
}

#[test]
fn windows_that_fit_the_machine_one_by_one_but_not_together_are_refused() {
    let job = Job::processes(1).run(|world| {
        let mut windows = Vec::new();
        // No page is touched, and no machine has 64 TiB.
        let refusal = (0..1 << 16)
            .find_map(|_| Window::<u8>::allocate(world, 1 << 30).map(|it| windows.push(it)).err());
        assert_fails(refusal.map_or(Ok(()), Err), hal_rma::ErrorKind::OutOfMemory, "");
        windows.pop().map_or(Ok(()), |last| {
            last.free().and(Window::<u8>::allocate(world, 1 << 30).map(drop))
        })
    });
    job.unwrap();
}
