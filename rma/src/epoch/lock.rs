//! Epochs in which the target takes no part.
//!
//! Each rank's lock is a ticket lock for readers and writers (Mellor-Crummey and Scott, 1991). One
//! word counts requests and one counts releases, each with writers in its low half and readers in
//! its high half. So ranks are served in the order they asked, and no writer starves.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use hal_core::{ErrorKind, Result};

use super::Assert;
use super::access::{Epoch, Opening, guard};
use crate::error::would_block;
use crate::transport::{Limit, Update};
use crate::window::{State, Window, refuse_in_loan};

/// Whom a lock keeps out.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum LockMode {
    /// Only exclusive locks.
    Shared,
    /// Every other lock.
    Exclusive,
}

impl LockMode {
    #[inline]
    fn ticket(self) -> u64 {
        match self {
            Self::Shared => 1 << 32,
            Self::Exclusive => 1,
        }
    }

    /// Whether all that were ahead, and that this mode must wait for, have released the lock.
    #[inline]
    fn may_enter(self, ahead: u64, releases: u64) -> bool {
        match self {
            Self::Shared => ahead as u32 == releases as u32,
            Self::Exclusive => ahead == releases,
        }
    }
}

/// An epoch in which this rank may reach the rank that it locked, or all ranks.
///
/// Dropping it is [`unlock`](Self::unlock) without the error. If it is dropped by a panic, the whole
/// job fails, since what the lock guards may be half written.
#[derive(Debug)]
#[must_use = "dropping it unlocks"]
pub struct Lock<'w, T>(Epoch<'w, T>);

guard!(Lock);

impl<T> Lock<'_, T> {
    /// Completes this rank's operations, and releases the lock.
    ///
    /// # Errors
    /// `Lost` if a rank has failed, and the errors of operations that were still under way.
    #[inline(always)]
    pub fn unlock(mut self) -> Result<()> {
        self.0.end()
    }
}

impl<T: Pod> Window<T> {
    /// Blocks until it has `rank`'s lock, and opens an epoch on that rank. A rank can hold the locks
    /// of several ranks at once.
    ///
    /// # Errors
    /// `InvalidInput` for a bad rank, and `InUse` if this rank has an epoch open on it already.
    #[inline(always)]
    pub fn lock(&self, rank: usize, mode: LockMode) -> Result<Lock<'_, T>> {
        self.open_lock(rank, |state| state.acquire_lock(rank, mode))
    }

    /// [`lock`](Self::lock), with assertions.
    ///
    /// # Errors
    /// Also `InvalidInput` for an assertion that is not for locks.
    pub fn lock_with(&self, rank: usize, mode: LockMode, assert: Assert) -> Result<Lock<'_, T>> {
        self.open_lock(rank, |state| match is_checked(assert)? {
            true => state.acquire_lock(rank, mode),
            false => Ok(()),
        })
    }

    /// Like [`lock`](Self::lock), without waiting.
    ///
    /// # Errors
    /// Also `WouldBlock`, which a rank that asks at the same moment can cause too.
    pub fn try_lock(&self, rank: usize, mode: LockMode) -> Result<Lock<'_, T>> {
        would_block(self.lock_timeout(rank, mode, Duration::ZERO))
    }

    /// Like [`lock`](Self::lock), for at most `timeout`. It takes no place in the queue, so ranks that
    /// ask later may be served first.
    ///
    /// # Errors
    /// Also `TimedOut`.
    pub fn lock_timeout(
        &self,
        rank: usize,
        mode: LockMode,
        timeout: Duration,
    ) -> Result<Lock<'_, T>> {
        let deadline = Instant::now().checked_add(timeout);
        self.open_lock(rank, |state| state.acquire_free_lock(rank, mode, deadline))
    }

    /// Blocks until it has a shared lock on every rank, and opens an epoch on all of them. It is not
    /// collective.
    ///
    /// # Errors
    /// `InUse` if this rank has another access epoch open.
    pub fn lock_all(&self) -> Result<Lock<'_, T>> {
        self.lock_all_with(Assert::NONE)
    }

    /// [`lock_all`](Self::lock_all), with assertions. With [`Assert::NO_CHECK`] it contacts no rank.
    ///
    /// # Errors
    /// Also `InvalidInput` for an assertion that is not for locks.
    pub fn lock_all_with(&self, assert: Assert) -> Result<Lock<'_, T>> {
        let state = &self.state;
        state.report(refuse_in_loan().and(is_checked(assert)).and_then(|is_checked| {
            state.epochs.open_sole()?;
            let lock = Lock(Epoch::new(state, Opening::LockAll, 0..state.ranks.size()));
            if is_checked {
                (0..state.ranks.size())
                    .try_for_each(|rank| state.acquire_lock(rank, LockMode::Shared))?;
            }
            Ok(lock)
        }))
    }

    #[inline(always)]
    fn open_lock(
        &self,
        rank: usize,
        acquire: impl FnOnce(&State) -> Result<()>,
    ) -> Result<Lock<'_, T>> {
        let state = &*self.state;
        state.report(refuse_in_loan())?;
        state.report(state.ranks.check_rank(rank))?;
        state.report(state.epochs.open_lock(rank))?;
        state.report(acquire(state).inspect_err(|_| state.epochs.close_lock(rank)))?;
        Ok(Lock(Epoch::new(&self.state, Opening::Lock, rank..rank + 1)))
    }
}

fn is_checked(assert: Assert) -> Result<bool> {
    assert.check(Assert::NO_CHECK, "a lock").map(|()| assert == Assert::NONE)
}

impl State {
    #[inline(always)]
    fn acquire_lock(&self, rank: usize, mode: LockMode) -> Result<()> {
        let ahead = self.update(self.words.requests(rank), Update::Add(mode.ticket()))?;
        let is_turn = |releases| mode.may_enter(ahead, releases);
        self.wait(self.words.releases(rank), is_turn, Limit::default())?;
        self.epochs.peers[rank].ticket.store(mode.ticket(), Relaxed);
        Ok(())
    }

    /// A ticket cannot be given back, so this takes one only when it would be served at once.
    fn acquire_free_lock(
        &self,
        rank: usize,
        mode: LockMode,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let (requests, releases) = (self.words.requests(rank), self.words.releases(rank));
        loop {
            let released = self.update(releases, Update::Load)?;
            let ahead = self.update(requests, Update::Load)?;
            let new = ahead.wrapping_add(mode.ticket());
            if !mode.may_enter(ahead, released) {
                self.wait(releases, |now| now != released, Limit { peer: None, deadline })?;
            } else if self.update(requests, Update::CompareSwap { expected: ahead, new })? == ahead
            {
                self.epochs.peers[rank].ticket.store(mode.ticket(), Relaxed);
                return Ok(());
            }
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Err(ErrorKind::TimedOut.into());
            }
        }
    }

    /// Does nothing unless this rank holds the lock.
    #[inline(always)]
    pub(super) fn release_lock(&self, rank: usize) -> Result<()> {
        let held = &self.epochs.peers[rank].ticket;
        match held.load(Relaxed) {
            0 => Ok(()),
            ticket => {
                held.store(0, Relaxed);
                self.update(self.words.releases(rank), Update::Add(ticket)).map(drop)
            }
        }
    }

    pub(crate) fn release_locks(&self) -> Result<()> {
        (0..self.ranks.size()).try_for_each(|rank| self.release_lock(rank))
    }
}
