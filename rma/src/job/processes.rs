//! Ranks as processes: the side that starts them, and the side that is one.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::process::{CommandExt, parent_id};
use std::panic::Location;
use std::process::{self, Command, ExitStatus};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, thread};

use hal_runtime::{Result, ok_or_log};
use rustix::process::{Signal, getpid, getppid};

use super::binding::Binding;
use super::rank::{Body, outcome, run_rank};
use super::supervisor::{GRACE, Supervisor};
use crate::bootstrap::handshake::{self, Member};
use crate::error::{error, invalid, no_thread};

/// In a process that `Job::processes` started: the parent's id, and where it made that call.
const CALLER: &str = "XPUHAL_CALLER";

pub(super) fn was_launched() -> bool {
    handshake::is_invited() && env::var_os(CALLER).is_none()
}

pub(super) fn run<R>(
    size: usize,
    site: &Location<'_>,
    args: Option<Vec<OsString>>,
    binds: bool,
    body: &Body<'_, R>,
) -> Result<R> {
    // `CALLER` is inherited, yet only the first call in a direct child of its process is a rank. A
    // later call, or one in a program that a rank runs, starts a job of its own.
    static IS_RANK: AtomicBool = AtomicBool::new(false);
    let caller = env::var(CALLER).unwrap_or_default();
    match caller.strip_prefix(&format!("{} ", parent_id())) {
        Some(wanted) if !IS_RANK.swap(true, Relaxed) => {
            follow(size, wanted == site.to_string(), body)
        }
        _ => {
            lead(size, site, args.unwrap_or_else(|| env::args_os().skip(1).collect()), binds, body)
        }
    }
}

/// Starts the other ranks, and runs rank 0.
fn lead<R>(
    size: usize,
    site: &Location<'_>,
    args: Vec<OsString>,
    binds: bool,
    body: &Body<'_, R>,
) -> Result<R> {
    let mut supervisor = Supervisor::new(size)?;
    supervisor.listener.reserve(0);
    handshake::allow_access_below(getpid());
    let binding = Binding::new(size, binds);
    let program = env::current_exe()
        .map_err(|cause| error!(Unavailable, "cannot find this program's file: {cause}"))?;
    for rank in 1..size {
        let mut command = Command::new(&program);
        command.args(&args).env(CALLER, format!("{} {site}", process::id()));
        binding.apply_to(rank, &mut command);
        supervisor.start(rank, command, false)?;
    }
    let machine = supervisor.machine.clone();
    let own = thread::scope(|scope| {
        spawn(scope, || _ = supervisor.run(&mut || None))?;
        binding.while_bound(0, || run_rank(&machine, 0, body))
    });
    outcome(&machine, own)
}

/// Runs the rank that `lead` started this process for, and exits.
fn follow<R>(size: usize, is_right_call: bool, body: &Body<'_, R>) -> ! {
    let status = match handshake::join() {
        Ok(member) => {
            let strayed = |_: &_| {
                Err(invalid!(
                    "it reached another `Job::processes` first; steer it with `Job::args`"
                ))
            };
            let body = if is_right_call && member.machine.size == size { body } else { &strayed };
            // Rank 0 reports the error.
            i32::from(run_member(&member, true, body).is_err())
        }
        Err(error) => {
            _ = writeln!(io::stderr(), "{error}");
            1
        }
    };
    _ = io::stdout().flush();
    process::exit(status)
}

pub(super) fn run_launched<R>(body: &Body<'_, R>) -> Result<R> {
    run_member(&handshake::join()?, false, body)
}

/// Runs the rank, while a thread waits for the supervisor's death.
fn run_member<R>(member: &Member, is_led_by_rank_0: bool, body: &Body<'_, R>) -> Result<R> {
    let Member { machine, rank, stream } = member;
    let leaving = AtomicBool::new(false);
    thread::scope(|scope| {
        spawn(scope, || {
            _ = (&mut &*stream).read_exact(&mut [0]);
            match (leaving.load(Relaxed), is_led_by_rank_0) {
                (true, _) => {}
                (false, false) => _ = machine.health.fail(0, "the launcher has ended"),
                (false, true) => {
                    machine.health.fail(0, "rank 0 ended before it had finished");
                    // Nobody else is left to end a rank that goes on regardless.
                    let started = thread::Builder::new().spawn(|| {
                        thread::sleep(GRACE);
                        process::exit(1)
                    });
                    ok_or_log("setting a deadline for a rank's exit", started.map_err(no_thread));
                }
            }
        })?;
        let result = run_rank(machine, *rank, body);
        leaving.store(true, Relaxed);
        _ = stream.shutdown(Shutdown::Both);
        result
    })
}

fn spawn<'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    watch: impl FnOnce() + Send + 'scope,
) -> Result<()> {
    let thread = thread::Builder::new().name("rma-watch".into()).spawn_scoped(scope, watch);
    thread.map(drop).map_err(no_thread)
}

pub(super) fn launch(
    size: usize,
    command: &mut dyn FnMut() -> Command,
    signal: &mut dyn FnMut() -> Option<i32>,
) -> Result<ExitStatus> {
    let mut supervisor = Supervisor::new(size)?;
    let (launcher, binding) = (getpid(), Binding::new(size, true));
    let detach = move || {
        // In a session of its own a rank can still read the terminal, gets Ctrl-C once (from the
        // launcher), and can be killed together with whatever it started.
        rustix::process::setsid()?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(launcher) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    };
    for rank in 0..size {
        let mut command = command();
        // SAFETY: `detach` only makes system calls: it neither allocates nor locks.
        unsafe { command.env_remove(CALLER).pre_exec(detach) };
        binding.apply_to(rank, &mut command);
        supervisor.start(rank, command, true)?;
    }
    Ok(supervisor.run(signal))
}
