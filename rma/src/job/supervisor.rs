//! Starts a job's processes, admits them, notices how they end, and leaves none behind.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use hal_runtime::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, PidfdFlags, Resource, Signal};

use crate::bootstrap::handshake::JobListener;
use crate::error::error;
use crate::transport::{Endpoint, Machine};

const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// How long the survivors of a failure have to report it and clean up.
pub(super) const GRACE: Duration = Duration::from_secs(2);
/// The signals that they get, by the time since the failure.
const ENDINGS: [(Duration, Signal); 2] =
    [(GRACE, Signal::TERM), (Duration::from_secs(3), Signal::KILL)];
/// How long a closed connection goes unreported, since the exit status that follows says more.
const STATUS_DELAY: Duration = Duration::from_millis(200);

pub(super) struct Supervisor {
    pub(super) machine: Machine,
    pub(super) listener: JobListener,
    running: Vec<Process>,
    connections: Vec<Connection>,
    hang_ups: Vec<(usize, Instant)>,
    failures: Vec<(usize, ExitStatus)>,
}

struct Process {
    rank: usize,
    child: Child,
    /// Readable once it has ended.
    pidfd: OwnedFd,
    leads_group: bool,
}

struct Connection {
    stream: UnixStream,
    /// Known once it has joined.
    rank: Option<usize>,
}

impl Supervisor {
    pub(super) fn new(size: usize) -> Result<Self> {
        make_room_for_descriptors(size)?;
        let (machine, memory) = Machine::for_processes(size, Endpoint::first_team_len(size))?;
        let listener = JobListener::open(memory, size)
            .map_err(|cause| error!(Unavailable, "cannot open the job's socket: {cause}"))?;
        let (running, connections, hang_ups, failures) = Default::default();
        Ok(Self { machine, listener, running, connections, hang_ups, failures })
    }

    /// If `command` makes the process lead a group, signals go to the whole group.
    pub(super) fn start(
        &mut self,
        rank: usize,
        mut command: Command,
        leads_group: bool,
    ) -> Result<()> {
        self.listener.invite(&mut command, rank);
        if rank > 0 {
            command.stdin(Stdio::null());
        }
        let started = command.spawn().and_then(|mut child| {
            match process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty()) {
                Ok(pidfd) => Ok(Process { rank, child, pidfd, leads_group }),
                Err(cause) => child.kill().and(child.wait()).and(Err(cause.into())),
            }
        });
        self.running.push(started.map_err(|cause| {
            error!(Unavailable, "cannot start {}: {cause}", command.get_program().display())
        })?);
        Ok(())
    }

    /// Returns when every process has ended, with the status of the one that failed first.
    pub(super) fn run(mut self, signal: &mut dyn FnMut() -> Option<i32>) -> ExitStatus {
        let mut failed_at = None;
        let mut endings = ENDINGS.iter().peekable();
        while !self.running.is_empty() {
            self.serve();
            self.blame_hang_ups();
            while let Some(number) = signal() {
                Signal::from_named_raw(number).into_iter().for_each(|signal| self.send(signal));
            }
            if self.machine.health.has_failed() {
                let since = failed_at.get_or_insert_with(Instant::now).elapsed();
                if let Some((_, signal)) = endings.next_if(|(delay, _)| since >= *delay) {
                    self.send(*signal);
                }
            }
        }
        let culprit = self.machine.health.culprit();
        let first = self.failures.iter().find(|(rank, _)| Some(*rank) == culprit);
        first.or(self.failures.first()).map_or_else(ExitStatus::default, |(_, status)| *status)
    }

    /// Handles whatever happens within a tick.
    fn serve(&mut self) {
        let mut watched: Vec<_> =
            (self.connections.iter().map(|connection| connection.stream.as_fd()))
                .chain(self.running.iter().map(|process| process.pidfd.as_fd()))
                .chain([self.listener.socket.as_fd()])
                .map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN))
                .collect();
        // An interrupted poll reports nothing, and is made again.
        _ = poll(&mut watched, Some(&TICK));
        let ready: Vec<_> = watched.iter().map(|entry| !entry.revents().is_empty()).collect();
        let mut ready = ready.into_iter();

        for mut connection in std::mem::take(&mut self.connections) {
            if ready.next() == Some(false) || self.read_from(&mut connection) {
                self.connections.push(connection);
            }
        }
        let ended: Vec<_> = self.running.extract_if(.., |_| ready.next() == Some(true)).collect();
        ended.into_iter().for_each(|process| self.reap(process));
        if ready.next() == Some(true) {
            match self.listener.accept() {
                Ok(stream) => {
                    self.connections.extend(stream.map(|stream| Connection { stream, rank: None }))
                }
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                Err(cause) => {
                    self.machine.health.fail(0, &format!("a rank cannot be admitted: {cause}"));
                }
            }
        }
    }

    /// Returns whether the connection stays open.
    fn read_from(&mut self, connection: &mut Connection) -> bool {
        let mut line = [0; 256];
        match (connection.stream.read(&mut line), connection.rank) {
            (Err(cause), _) if cause.kind() == io::ErrorKind::WouldBlock => true,
            (Ok(len @ 1..), None) => {
                connection.rank = self.listener.admit(&connection.stream, &line[..len]);
                connection.rank.is_some()
            }
            (_, rank) => {
                self.hang_ups.extend(rank.map(|rank| (rank, Instant::now())));
                false
            }
        }
    }

    /// Catches the death of a rank whose wrapper, such as a shell script, lives on.
    fn blame_hang_ups(&mut self) {
        for (rank, _) in self.hang_ups.extract_if(.., |(_, at)| at.elapsed() > STATUS_DELAY) {
            if !self.machine.health.has_finished(rank) {
                self.machine
                    .health
                    .fail(rank, &format!("rank {rank} ended before it had finished"));
            }
        }
    }

    fn reap(&mut self, process: Process) {
        let rank = process.rank;
        let status = process.end();
        let health = &self.machine.health;
        if !status.success() {
            // A rank that finished a failed job has reported its own error, if it had one.
            if !(health.has_finished(rank) && health.has_failed()) {
                health.fail(rank, &format!("rank {rank} ended with {status}"));
            }
            self.failures.push((rank, status));
        } else if self.listener.has_joined(rank) && !health.has_finished(rank) {
            health.fail(rank, &format!("rank {rank} exited before it had finished"));
        } else {
            health.finish(rank);
        }
    }

    fn send(&self, signal: Signal) {
        self.running.iter().for_each(|process| process.send(signal));
    }
}

/// Each rank takes a socket and a pidfd.
fn make_room_for_descriptors(size: usize) -> Result<()> {
    let open = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let (needed, mut limit) = ((open + 2 * size + 64) as u64, process::getrlimit(Resource::Nofile));
    if limit.current.is_none_or(|current| current >= needed) {
        return Ok(());
    }
    limit.current = Some(needed);
    process::setrlimit(Resource::Nofile, limit)
        .map_err(|_| error!(Unavailable, "{size} ranks need a limit of {needed} open files"))
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        for process in self.running.drain(..) {
            process.end();
        }
    }
}

impl Process {
    /// The id cannot have passed to another process, because this one has not been reaped.
    fn send(&self, signal: Signal) {
        let id = Pid::from_child(&self.child);
        _ = match self.leads_group {
            true => process::kill_process_group(id, signal),
            false => process::pidfd_send_signal(&self.pidfd, signal),
        };
    }

    /// Kills whatever is left of it, and reaps it.
    fn end(mut self) -> ExitStatus {
        self.send(Signal::KILL);
        // A program that ignores SIGCHLD cannot learn its children's status.
        self.child.wait().unwrap_or_else(|_| ExitStatus::from_raw(0))
    }
}
