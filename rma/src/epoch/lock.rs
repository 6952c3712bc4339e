//! Epochs in which the target takes no part.

use std::sync::Arc;
use std::time::Instant;

use hal_runtime::{ErrorKind, Result};

use super::access::{Epoch, guard};
use super::assert::Assert;
use super::lock_queue::{self, LockRequest};
use super::open::EpochKind;
use crate::borrowing::{is_in_loan, refuse_in_loan};
use crate::retry::retry;
use crate::state::WindowState;

/// Whom a lock keeps out.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum LockMode {
    /// Only exclusive locks.
    Shared,
    /// Every other lock.
    Exclusive,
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
    /// `Lost` if a rank has failed, and the errors of operations that were still under way. `InUse`
    /// within a [loan](crate::Window::with_local): the lock is then released when that ends.
    #[inline(always)]
    pub fn unlock(self) -> Result<()> {
        self.0.open.unlock()
    }
}

/// The ways to lock one rank, and all of them.
impl<'w, T> Lock<'w, T> {
    #[inline(always)]
    pub(crate) fn one(
        state: &'w Arc<WindowState>,
        rank: usize,
        mode: LockMode,
        deadline: Option<Instant>,
    ) -> Result<Self> {
        #[inline(never)]
        fn wait_in_turn(
            state: &Arc<WindowState>,
            rank: usize,
            exclusive: bool,
            deadline: Option<Instant>,
        ) -> Result<()> {
            let acquire = || lock_queue::acquire(state, rank, exclusive, deadline);
            open(state, rank, Some(exclusive), acquire)
        }
        let exclusive = mode == LockMode::Exclusive;
        if !(exclusive && !is_in_loan() && state.epochs.try_lock_directly(&state.routes, rank)) {
            wait_in_turn(state, rank, exclusive, deadline)?;
        }
        Ok(Self::opened_on(state, rank))
    }

    pub(crate) fn one_with(
        state: &'w Arc<WindowState>,
        rank: usize,
        mode: LockMode,
        assert: Assert,
    ) -> Result<Self> {
        match state.report(is_checked(assert))? {
            true => Self::one(state, rank, mode, None),
            false => open(state, rank, None, || Ok(())).map(|()| Self::opened_on(state, rank)),
        }
    }

    pub(crate) fn try_one(
        state: &'w Arc<WindowState>,
        rank: usize,
        mode: LockMode,
    ) -> Result<Self> {
        let exclusive = mode == LockMode::Exclusive;
        let acquire = || lock_queue::try_acquire(&state.routes, rank, exclusive);
        open(state, rank, Some(exclusive), acquire).map(|()| Self::opened_on(state, rank))
    }

    pub(crate) async fn one_async(
        state: &'w Arc<WindowState>,
        rank: usize,
        mode: LockMode,
    ) -> Result<Self> {
        match Self::try_one(state, rank, mode) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            result => return result,
        }
        let exclusive = mode == LockMode::Exclusive;
        let mut request = LockRequest::leased(state, rank, exclusive);
        retry(|| open(state, rank, Some(exclusive), || request.try_acquire())).await?;
        Ok(Self::opened_on(state, rank))
    }

    pub(crate) fn all(
        state: &'w Arc<WindowState>,
        assert: Assert,
        deadline: Option<Instant>,
    ) -> Result<Self> {
        Self::open_all(state, assert, |rank| lock_queue::acquire(state, rank, false, deadline))
    }

    pub(crate) fn try_all(state: &'w Arc<WindowState>) -> Result<Self> {
        Self::open_all(state, Assert::NONE, |rank| {
            lock_queue::try_acquire(&state.routes, rank, false)
        })
    }

    pub(crate) async fn all_async(state: &'w Arc<WindowState>) -> Result<Self> {
        match Self::try_all(state) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            result => return result,
        }
        let request = |rank| LockRequest::leased(state, rank, false);
        let mut requests: Vec<_> = (0..state.team().size()).map(request).collect();
        retry(|| Self::open_all(state, Assert::NONE, |rank| requests[rank].try_acquire())).await
    }

    fn open_all(
        state: &'w Arc<WindowState>,
        assert: Assert,
        mut acquire: impl FnMut(usize) -> Result<()>,
    ) -> Result<Self> {
        state.report(refuse_in_loan().and(is_checked(assert)).and_then(|is_checked| {
            state.epochs.open_sole(&state.routes)?;
            // After an error, dropping it releases the locks that were taken.
            let lock = Self(Epoch::new(state, EpochKind::LockAll, 0..state.team().size()));
            if is_checked {
                for rank in 0..state.team().size() {
                    acquire(rank)?;
                    state.epochs.hold(rank, false);
                }
            }
            Ok(lock)
        }))
    }

    #[inline(always)]
    fn opened_on(state: &'w Arc<WindowState>, rank: usize) -> Self {
        Self(Epoch::new(state, EpochKind::Lock, rank..rank + 1))
    }
}

/// Opens a lock epoch on `rank`. `exclusive` says which lock `acquire` takes, if any.
#[inline(always)]
fn open(
    state: &WindowState,
    rank: usize,
    exclusive: Option<bool>,
    acquire: impl FnOnce() -> Result<()>,
) -> Result<()> {
    state.report(refuse_in_loan())?;
    state.report(state.team().check_rank(rank))?;
    state.report(state.epochs.open_lock(&state.routes, rank))?;
    state.report(acquire().inspect_err(|_| state.epochs.close_lock(rank)))?;
    if let Some(exclusive) = exclusive {
        state.epochs.hold(rank, exclusive);
    }
    Ok(())
}

/// Whether the lock has to be taken. With `NO_CHECK` the epoch opens without it.
fn is_checked(assert: Assert) -> Result<bool> {
    assert.check(Assert::NO_CHECK, "a lock").map(|()| assert == Assert::NONE)
}
