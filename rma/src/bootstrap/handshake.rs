//! How a process joins a job.
//!
//! It connects to an abstract Unix socket, which leaves no file behind, and sends one line: the
//! protocol and its version, its rank and the job's secret. Each side asks the kernel who the other
//! is. The answer is a refusal, or the job's size together with its shared memory.

use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::Command;
use std::sync::Once;
use std::{env, str};

use hal_runtime::Result;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::{self, PTracer, Pid};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::error::error;
use crate::transport::{Endpoint, Machine, VERSION};

const JOB: &str = "XPUHAL_JOB";
const SECRET: &str = "XPUHAL_SECRET";
const RANK: &str = "XPUHAL_RANK";
const SIZE: &str = "XPUHAL_RANKS";

/// What a process must know to join a job: the socket's name, and the secret.
#[cfg(feature = "mpi")]
pub(crate) type Invitation = [[u8; 32]; 2];

fn protocol() -> String {
    format!("xpuhal-rma/{VERSION}")
}

/// The side that admits ranks.
pub(crate) struct JobListener {
    pub(crate) socket: UnixListener,
    name: String,
    secret: String,
    memory: OwnedFd,
    joined: Vec<bool>,
}

impl JobListener {
    pub(crate) fn open(memory: OwnedFd, size: usize) -> io::Result<Self> {
        let name = format!("xpuhal-{}", &random_text()?[..25]);
        let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, name, secret: random_text()?, memory, joined: vec![false; size] })
    }

    #[cfg(feature = "mpi")]
    pub(crate) fn invitation(&self) -> Invitation {
        [&self.name, &self.secret].map(|text| bytemuck::pod_read_unaligned(text.as_bytes()))
    }

    pub(crate) fn invite(&self, command: &mut Command, rank: usize) {
        command.env(JOB, &self.name).env(SECRET, &self.secret);
        command.env(RANK, rank.to_string()).env(SIZE, self.joined.len().to_string());
    }

    /// Marks `rank` as taken by the listening process itself, so that no caller can join as it.
    pub(crate) fn reserve(&mut self, rank: usize) {
        self.joined[rank] = true;
    }

    pub(crate) fn has_joined(&self, rank: usize) -> bool {
        self.joined[rank]
    }

    /// The next caller, if it is the same user's. Reading from it never blocks.
    pub(crate) fn accept(&self) -> io::Result<Option<UnixStream>> {
        let (stream, _) = self.socket.accept()?;
        stream.set_nonblocking(true)?;
        if credentials(&stream)?.uid != process::geteuid().as_raw() {
            _ = answer(&stream, "the job belongs to another user", None);
            return Ok(None);
        }
        Ok(Some(stream))
    }

    /// Answers a caller's line, and returns its rank if it has joined.
    pub(crate) fn admit(&mut self, stream: &UnixStream, line: &[u8]) -> Option<usize> {
        match self.verify(&String::from_utf8_lossy(line)) {
            Ok(rank) => {
                answer(stream, &self.joined.len().to_string(), Some(&self.memory)).ok()?;
                self.joined[rank] = true;
                Some(rank)
            }
            Err(refusal) => answer(stream, &refusal, None).ok().and(None),
        }
    }

    /// Admits callers one at a time, for a launcher that watches its processes by itself.
    #[cfg(feature = "mpi")]
    pub(crate) fn admit_until(mut self, is_done: impl Fn() -> bool) -> Result<()> {
        use std::io::Read;
        use std::time::Duration;

        let mut backoff = hal_runtime::wait::Backoff::new();
        while !is_done() {
            match self.accept() {
                Ok(Some(mut stream)) => {
                    let mut line = [0; 256];
                    let read = (stream.set_nonblocking(false))
                        .and_then(|()| stream.set_read_timeout(Some(Duration::from_secs(10))))
                        .and_then(|()| stream.read(&mut line));
                    self.admit(&stream, &line[..read.unwrap_or(0)]);
                }
                // Closing the socket tells those who are still connecting.
                Err(cause) if cause.kind() != io::ErrorKind::WouldBlock => return Err(cause.into()),
                _ => backoff.snooze(),
            }
        }
        Ok(())
    }

    fn verify(&self, line: &str) -> Result<usize, String> {
        let mut words = line.split_whitespace();
        if words.next() != Some(&protocol()) {
            return Err(format!("the job speaks another protocol version, {}", protocol()));
        }
        let rank = words.next().and_then(|rank| rank.parse::<usize>().ok());
        let secret = words.next().unwrap_or_default();
        // Looks at every byte, so that the time taken tells nothing.
        let difference = secret.bytes().zip(self.secret.bytes()).fold(0, |all, (a, b)| all | a ^ b);
        if difference != 0 || secret.len() != self.secret.len() {
            return Err("the job's secret is another".into());
        }
        match rank {
            Some(rank) if self.joined.get(rank) == Some(&false) => Ok(rank),
            _ => Err("that rank does not exist, or has joined already".into()),
        }
    }
}

fn random_text() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

fn answer(stream: &UnixStream, text: &str, memory: Option<&OwnedFd>) -> io::Result<()> {
    let descriptors: Vec<_> = memory.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
    }
    sendmsg(stream, &[IoSlice::new(text.as_bytes())], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

pub(crate) fn is_invited() -> bool {
    env::var_os(JOB).is_some()
}

/// A rank that has joined.
pub(crate) struct Member {
    pub(crate) machine: Machine,
    pub(crate) rank: usize,
    /// Each side learns of the other's death when this hangs up.
    pub(crate) stream: UnixStream,
}

/// Joins the job that the environment names.
pub(crate) fn join() -> Result<Member> {
    let variable = |name| {
        env::var(name).map_err(|_| error!(Unavailable, "cannot join the job: {name} is not set"))
    };
    let rank = variable(RANK)?.parse().map_err(|_| error!(Unavailable, "{RANK} is no number"))?;
    let member = join_at(&variable(JOB)?, &variable(SECRET)?, rank)?;
    if let Some(host) = credentials(&member.stream).ok().and_then(|host| Pid::from_raw(host.pid)) {
        allow_access_below(host);
    }
    Ok(member)
}

pub(crate) fn join_at(name: &str, secret: &str, rank: usize) -> Result<Member> {
    let (stream, size, memory) = connect(name, secret, rank)
        .map_err(|cause| error!(Unavailable, "cannot join the job: {cause}"))?;
    // SAFETY: a listener of this user and protocol version sent both.
    let machine = unsafe { Machine::join(memory, size, Endpoint::first_team_len(size)) }?;
    Ok(Member { machine, rank, stream })
}

/// Where Yama restricts it, lets the processes below `ancestor` reach memory exposed in place.
pub(crate) fn allow_access_below(ancestor: Pid) {
    // Yama keeps one ancestor, and the outermost job's covers the jobs within it.
    static OUTERMOST: Once = Once::new();
    OUTERMOST.call_once(|| _ = process::set_ptracer(PTracer::ProcessID(ancestor)));
}

/// Who is at the other end, as the kernel tells it. The process id is 0 if the peer is in another
/// namespace.
fn credentials(stream: &UnixStream) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (place, mut len) = ((&raw mut peer).cast(), size_of_val(&peer) as libc::socklen_t);
    let (socket, option) = (stream.as_raw_fd(), libc::SO_PEERCRED);
    // SAFETY: the option is a `ucred`, and `len` is its size.
    match unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, option, place, &mut len) } {
        0 => Ok(peer),
        _ => Err(io::Error::last_os_error()),
    }
}

fn connect(name: &str, secret: &str, rank: usize) -> io::Result<(UnixStream, usize, OwnedFd)> {
    let mut stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    if credentials(&stream)?.uid != process::geteuid().as_raw() {
        return Err(io::Error::other("the job belongs to another user"));
    }
    stream.write_all(format!("{} {rank} {secret}\n", protocol()).as_bytes())?;

    let mut text = [0; 256];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        recvmsg(&stream, &mut [IoSliceMut::new(&mut text)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let memory = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    match (str::from_utf8(&text[..received.bytes]).map_err(io::Error::other)?, memory) {
        (size, Some(memory)) => Ok((stream, size.parse().map_err(io::Error::other)?, memory)),
        ("", None) => Err(io::Error::other("it has ended")),
        (refusal, None) => Err(io::Error::other(refusal)),
    }
}
