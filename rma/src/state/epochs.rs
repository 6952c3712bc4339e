//! Which epochs a rank has open, and which locks it holds.
//!
//! A rank's threads may race to open epochs that rule each other out. So each first announces its
//! own with a `SeqCst` write, then looks for the others, and withdraws if it finds one.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use hal_runtime::{Error, Result};

use super::words::ControlLayout;
use crate::error::error;
use crate::transport::{LockStep, Part, Routes, TicketLock, Update};

/// The ways to hold a lock. An epoch that was opened with `NO_CHECK` holds none.
const NOT_HELD: u8 = 0;
const SHARED: u8 = 1;
const EXCLUSIVE: u8 = 2;
/// Exclusive, through [`Epochs::try_lock_directly`].
const DIRECT: u8 = 3;

/// The epochs that a rank has open on a window. Guards can be forgotten, so their lifetimes alone
/// would not do.
pub(crate) struct Epochs {
    own_rank: usize,
    /// A fence, a start or a lock-all is open, each of which rules out every other access epoch.
    sole: AtomicBool,
    /// A fence or a post is open.
    exposed: AtomicBool,
    pub(crate) peers: Box<[PeerEpochs]>,
}

/// This rank's epochs with one other.
#[derive(Default)]
pub(crate) struct PeerEpochs {
    /// A lock epoch on the peer is open or being opened. A *direct* one, opened by
    /// [`Epochs::try_lock_directly`], does not set this: it shows only in the peer's lock word.
    locked: AtomicBool,
    /// Whether this rank has ever tried a direct epoch on the peer. If not, a check for open epochs
    /// can skip the peer's lock word, whose cache line other ranks are writing.
    was_locked_directly: AtomicBool,
    /// How this rank holds the peer's lock.
    held: AtomicU8,
    /// How often this rank has started on the peer, and how often it has posted to it.
    pub(crate) starts: AtomicU64,
    pub(crate) posts: AtomicU64,
}

impl Epochs {
    pub(crate) fn new(own_rank: usize, size: usize) -> Self {
        let peers = (0..size).map(|_| PeerEpochs::default()).collect();
        Self { own_rank, sole: AtomicBool::new(false), exposed: AtomicBool::new(false), peers }
    }

    pub(crate) fn is_idle(&self, routes: &Routes) -> bool {
        !self.sole.load(SeqCst) && !self.exposed.load(SeqCst) && !self.has_locks(routes)
    }

    pub(crate) fn open_sole(&self, routes: &Routes) -> Result<()> {
        if self.sole.swap(true, SeqCst) {
            return Err(already_open("an access epoch"));
        }
        if self.has_locks(routes) {
            self.close_sole();
            return Err(already_open("a lock"));
        }
        Ok(())
    }

    pub(crate) fn close_sole(&self) {
        self.sole.store(false, Release);
    }

    /// Opens a lock epoch on `rank`. The caller then takes the lock, if it needs it.
    #[inline]
    pub(crate) fn open_lock(&self, routes: &Routes, rank: usize) -> Result<()> {
        const SAME_RANK: &str = "a lock on that rank";
        if self.peers[rank].locked.swap(true, SeqCst) {
            return Err(already_open(SAME_RANK));
        }
        let other = match self.sole.load(SeqCst) {
            true => "an access epoch",
            false if self.is_locked_directly(routes, rank) => SAME_RANK,
            false => return Ok(()),
        };
        self.close_lock(rank);
        Err(already_open(other))
    }

    #[inline]
    pub(crate) fn close_lock(&self, rank: usize) {
        self.peers[rank].locked.store(false, Release);
    }

    /// Opens an epoch with `rank`'s exclusive lock, if that is in shared memory and nothing is in
    /// the way. The lock then names this rank, so one atomic write both takes it and announces the
    /// epoch.
    #[inline(always)]
    pub(crate) fn try_lock_directly(&self, routes: &Routes, rank: usize) -> bool {
        let Some(part) = routes.peers.get(rank).and_then(|peer| peer.direct.as_ref()) else {
            return false;
        };
        let peer = &self.peers[rank];
        if !peer.was_locked_directly.load(SeqCst) {
            peer.was_locked_directly.store(true, SeqCst);
        }
        if !lock_of(part).try_write_as(self.own_rank) {
            return false;
        }
        if peer.locked.load(SeqCst) || self.sole.load(SeqCst) || part.health.has_failed() {
            release_directly(part);
            return false;
        }
        peer.held.store(DIRECT, Relaxed);
        true
    }

    pub(crate) fn open_exposure(&self) -> Result<()> {
        match self.exposed.swap(true, SeqCst) {
            true => Err(already_open("an exposure epoch")),
            false => Ok(()),
        }
    }

    pub(crate) fn close_exposure(&self) {
        self.exposed.store(false, Release);
    }

    /// Notes that this rank has taken `rank`'s lock.
    #[inline]
    pub(crate) fn hold(&self, rank: usize, exclusive: bool) {
        self.peers[rank].held.store(if exclusive { EXCLUSIVE } else { SHARED }, Relaxed);
    }

    /// Ends the lock epoch on one rank.
    #[inline(always)]
    pub(crate) fn unlock(&self, routes: &Routes, rank: usize) -> Result<()> {
        let held = self.take_held(rank);
        if let (DIRECT, Some(part)) = (held, &routes.peers[rank].direct) {
            release_directly(part);
            return part.health.check();
        }
        self.unlock_generally(routes, rank, held)
    }

    fn unlock_generally(&self, routes: &Routes, rank: usize, held: u8) -> Result<()> {
        // First, since whoever gets the lock next may be another thread of this rank.
        self.close_lock(rank);
        match held {
            NOT_HELD => routes.flush(rank),
            held => release(routes, rank, held != SHARED),
        }
    }

    /// Releases every lock that this rank holds, even after an error, and returns the first error.
    pub(crate) fn release_locks(&self, routes: &Routes) -> Result<()> {
        let release_held = |rank| match self.take_held(rank) {
            NOT_HELD => Ok(()),
            held => release(routes, rank, held != SHARED),
        };
        (0..self.peers.len()).map(release_held).fold(Ok(()), Result::and)
    }

    /// Only the open epoch's thread calls it, so it need not be one atomic step.
    #[inline(always)]
    fn take_held(&self, rank: usize) -> u8 {
        let held = &self.peers[rank].held;
        let how = held.load(Relaxed);
        held.store(NOT_HELD, Relaxed);
        how
    }

    fn has_locks(&self, routes: &Routes) -> bool {
        let mut peers = self.peers.iter().enumerate();
        peers.any(|(rank, peer)| peer.locked.load(SeqCst) || self.is_locked_directly(routes, rank))
    }

    #[inline]
    fn is_locked_directly(&self, routes: &Routes, rank: usize) -> bool {
        self.peers[rank].was_locked_directly.load(SeqCst)
            && routes.peers[rank]
                .direct
                .as_ref()
                .is_some_and(|part| lock_of(part).is_written_by(self.own_rank))
    }
}

/// First completes this rank's operations on `rank`.
#[inline(always)]
fn release(routes: &Routes, rank: usize, exclusive: bool) -> Result<()> {
    let step = Update::Lock(LockStep::Release { exclusive });
    routes.update(ControlLayout::lock(rank), step).map(drop)
}

#[inline(always)]
fn lock_of(part: &Part) -> TicketLock<'_> {
    part.words.lock(ControlLayout::LOCK)
}

#[inline(always)]
fn release_directly(part: &Part) {
    lock_of(part).step(LockStep::Release { exclusive: true });
    part.words.bell.ring();
}

#[cold]
fn already_open(what: &str) -> Error {
    error!(InUse, "this rank already has {what} open on the window")
}
