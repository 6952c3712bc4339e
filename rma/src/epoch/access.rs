//! What every kind of access epoch has in common: whom it may reach, flushing, and ending.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, mem, ptr, thread};

use bytemuck::Pod;
use hal_core::Result;

use crate::error::invalid;
use crate::transport::Completion;
use crate::window::{State, is_in_loan, refuse_in_loan};

/// The operations of an open epoch. [`Fence`](crate::Fence), [`Started`](crate::Started) and
/// [`Lock`](crate::Lock) all dereference to it, and threads can share it.
///
/// An operation is done with the caller's data when it returns: a source can be reused, and what was
/// fetched is there. Its effect on the target is certain only after a flush or the end of the epoch.
/// It waits for nothing but other operations on, and loans of, the same memory.
///
/// # Errors of every operation
/// These write nothing:
/// - `InvalidInput` for a rank that the epoch does not cover, a range past the end, a displacement
///   that overflows, a detached region, sides that differ in length, or an [`Op`](crate::Op) that is
///   not defined on the type;
/// - `InUse` if the thread has window memory on loan.
///
/// `Lost` names a rank that has failed. MPI's and devices' errors are passed on.
#[repr(transparent)]
pub struct Access<'w, T> {
    pub(super) open: Open<'w>,
    element: PhantomData<fn(T) -> T>,
}

pub(super) struct Open<'w> {
    pub(super) state: Cow<'w, Arc<State>>,
    pub(super) epoch: Epoch,
}

pub(super) enum Epoch {
    Ended,
    /// A fence may promise that no operation follows it.
    Fence {
        succeeds: bool,
    },
    /// The targets, sorted.
    Started(Vec<usize>),
    Lock(usize),
    LockAll,
}

impl<'w, T> Access<'w, T> {
    #[inline]
    pub(super) fn new(state: &'w Arc<State>, epoch: Epoch) -> Self {
        Self { open: Open { state: Cow::Borrowed(state), epoch }, element: PhantomData }
    }

    pub(super) fn into_owned(mut self) -> Access<'static, T> {
        let state = Cow::Owned(Arc::clone(&self.open.state));
        let epoch = mem::replace(&mut self.open.epoch, Epoch::Ended);
        Access { open: Open { state, epoch }, element: PhantomData }
    }

    #[inline]
    pub(super) fn state(&self) -> &State {
        &self.open.state
    }

    #[inline]
    pub(super) fn end(mut self) -> Result<()> {
        let ended = self.open.end();
        self.state().report(ended)
    }
}

impl<'w, T: Pod> Access<'w, T> {
    /// The same epoch, for operations on elements of another type, such as one field of a struct.
    /// Displacements keep their meaning in bytes, and an atomic's must be a multiple of its size.
    pub fn cast<U: Pod>(&self) -> &Access<'w, U> {
        // SAFETY: both types are transparent wrappers of `Open`.
        unsafe { &*ptr::from_ref(self).cast() }
    }

    /// Blocks until this rank's operations on `rank` are complete there.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    #[inline]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.state().report(self.open.admit(rank).and_then(|()| self.state().flush(rank)))
    }

    /// [`flush`](Self::flush), for every target.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn flush_all(&self) -> Result<()> {
        self.complete(refuse_in_loan(), None, Completion::AtTarget)
    }

    /// Blocks until this rank's operations on `rank` are complete here, which concerns only
    /// [requests](crate::Request).
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn flush_local(&self, rank: usize) -> Result<()> {
        self.complete(self.open.admit(rank), Some(rank), Completion::AtOrigin)
    }

    /// [`flush_local`](Self::flush_local), for every target.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn flush_local_all(&self) -> Result<()> {
        self.complete(refuse_in_loan(), None, Completion::AtOrigin)
    }

    /// Orders loads and stores through [`Window::base`](crate::Window::base) with other ranks'
    /// operations. Safe code never needs it.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn sync(&self) -> Result<()> {
        self.state().report(refuse_in_loan().and_then(|()| self.state().transport.sync()))
    }

    fn complete(&self, allowed: Result<()>, rank: Option<usize>, how: Completion) -> Result<()> {
        self.state().report(allowed.and_then(|()| self.state().transport.flush(rank, how)))
    }
}

impl Open<'_> {
    /// Whether this thread may operate on `rank` now.
    #[inline(always)]
    pub(super) fn admits(&self, rank: usize) -> bool {
        let is_covered = match &self.epoch {
            Epoch::LockAll | Epoch::Fence { succeeds: true } => rank < self.state.parts.len(),
            Epoch::Lock(locked) => rank == *locked,
            Epoch::Started(targets) => targets.binary_search(&rank).is_ok(),
            Epoch::Fence { succeeds: false } | Epoch::Ended => false,
        };
        is_covered && !is_in_loan()
    }

    #[inline(always)]
    pub(super) fn admit(&self, rank: usize) -> Result<()> {
        if self.admits(rank) { Ok(()) } else { self.refuse(rank) }
    }

    #[cold]
    fn refuse(&self, rank: usize) -> Result<()> {
        refuse_in_loan()?;
        self.state.ranks.check_rank(rank)?;
        Err(invalid!("no epoch is open on rank {rank}: this one does not cover it"))
    }

    /// Completes the operations and lets the targets go, without waiting for any rank to call.
    #[inline]
    fn end(&mut self) -> Result<()> {
        let state = &**self.state;
        let flush_all = || state.transport.flush(None, Completion::AtTarget);
        let ended = match mem::replace(&mut self.epoch, Epoch::Ended) {
            Epoch::Ended => return Ok(()),
            Epoch::Lock(rank) => {
                let ended = state.flush(rank).and(state.release_lock(rank));
                state.epochs.close_lock(rank);
                return ended;
            }
            Epoch::LockAll => flush_all().and(state.release_locks()),
            Epoch::Started(targets) => {
                flush_all().and_then(|()| state.announce_completion(&targets))
            }
            Epoch::Fence { .. } => {
                state.epochs.close_exposure();
                flush_all()
            }
        };
        state.epochs.close_sole();
        ended
    }

    #[cold]
    fn abandon(&mut self) {
        if thread::panicking() {
            // First, so that whoever gets the lock next learns that the data may be half written.
            self.state.ranks.team.poison();
        }
        _ = self.end();
    }
}

impl Drop for Open<'_> {
    #[inline]
    fn drop(&mut self) {
        if !matches!(self.epoch, Epoch::Ended) {
            self.abandon();
        }
    }
}

impl<T> fmt::Debug for Access<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.state().fmt(f)
    }
}

/// What the guards of access epochs have in common.
macro_rules! guard {
    ($name:ident) => {
        impl<T> $name<'_, T> {
            /// The same epoch, no longer tied to a borrow of the window, to keep in a struct or
            /// share through an `Arc`. The window cannot be freed until the epoch ends.
            pub fn into_owned(self) -> $name<'static, T> {
                $name(self.0.into_owned())
            }
        }

        impl<'w, T> std::ops::Deref for $name<'w, T> {
            type Target = Access<'w, T>;

            #[inline]
            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }
    };
}
pub(super) use guard;
