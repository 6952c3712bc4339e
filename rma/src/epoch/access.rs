//! What every kind of access epoch has in common: whom it may reach, flushing, and ending.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, mem, ptr, thread};

use bytemuck::Pod;
use hal_runtime::{Result, ok_or_log};

use crate::borrowing::{is_in_loan, refuse_in_loan};
use crate::error::invalid;
use crate::operand::{Position, Start};
use crate::state::WindowState;
use crate::transport::{Action, Update};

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
pub struct Epoch<'w, T> {
    pub(super) open: OpenEpoch<'w>,
    element: PhantomData<fn(T) -> T>,
}

/// An [`Epoch`] without its element type. Dropping it ends the epoch.
pub(super) struct OpenEpoch<'w> {
    pub(super) state: Cow<'w, Arc<WindowState>>,
    kind: EpochKind,
    /// The ranks that the epoch covers. After a start it has only the first of the targets.
    pub(super) covers: Range<usize>,
}

pub(super) enum EpochKind {
    Ended,
    Fence,
    /// The targets, sorted.
    Started(Vec<usize>),
    Lock,
    LockAll,
}

impl EpochKind {
    /// Completes the operations and lets the targets go, without waiting for any rank to call.
    /// `first` is the first rank that the epoch covers.
    fn end(self, state: &WindowState, first: usize) -> Result<()> {
        let WindowState { epochs, routes, words, .. } = state;
        let ended = match self {
            Self::Ended => return Ok(()),
            Self::Lock => return epochs.unlock(routes, first),
            Self::LockAll => routes.flush_all().and(epochs.release_locks(routes)),
            Self::Started(targets) => routes.flush_all().and_then(|()| {
                let complete = |&target: &usize| {
                    routes.update(words.completions(target, state.rank()), Update::Add(1)).map(drop)
                };
                // One target's error must not leave the others waiting.
                targets.iter().map(complete).fold(Ok(()), Result::and)
            }),
            Self::Fence => {
                let flushed = routes.flush_all();
                epochs.close_exposure();
                flushed
            }
        };
        epochs.close_sole();
        ended
    }
}

impl<'w, T> Epoch<'w, T> {
    #[inline]
    pub(super) fn new(state: &'w Arc<WindowState>, kind: EpochKind, covers: Range<usize>) -> Self {
        Self { open: OpenEpoch { state: Cow::Borrowed(state), kind, covers }, element: PhantomData }
    }

    pub(super) fn into_owned(mut self) -> Epoch<'static, T> {
        let state = Cow::Owned(Arc::clone(&self.open.state));
        let kind = mem::replace(&mut self.open.kind, EpochKind::Ended);
        Epoch {
            open: OpenEpoch { state, kind, covers: self.open.covers.clone() },
            element: PhantomData,
        }
    }

    #[inline]
    pub(super) fn state(&self) -> &WindowState {
        &self.open.state
    }

    pub(super) fn end(mut self) -> Result<()> {
        let OpenEpoch { state, kind, covers } = &mut self.open;
        let end = |()| mem::replace(kind, EpochKind::Ended).end(state, covers.start);
        state.report(refuse_in_loan().and_then(end))
    }

    /// [`end`](Self::end), with a short path for a borrowed lock on one rank, which owns nothing.
    #[inline(always)]
    pub(super) fn unlock(self) -> Result<()> {
        match self.open {
            OpenEpoch { state: Cow::Borrowed(state), kind: EpochKind::Lock, ref covers }
                if !is_in_loan() =>
            {
                let rank = covers.start;
                mem::forget(self);
                state.report(state.epochs.unlock(&state.routes, rank))
            }
            _ => self.end(),
        }
    }
}

impl<'w, T: Pod> Epoch<'w, T> {
    /// The same epoch, for operations on elements of another type, such as one field of a struct.
    /// Displacements keep their meaning in bytes, and an atomic's must suit its type's alignment.
    pub fn cast<U: Pod>(&self) -> &Epoch<'w, U> {
        const { assert!(size_of::<U>() > 0, "an element needs a size") };
        // SAFETY: both types are transparent wrappers of `OpenEpoch`.
        unsafe { &*ptr::from_ref(self).cast() }
    }

    /// Blocks until this rank's operations on `rank` are complete there.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    #[inline(always)]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.state().report(self.open.admit(rank).and_then(|()| self.state().routes.flush(rank)))
    }

    /// [`flush`](Self::flush), for every target.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn flush_all(&self) -> Result<()> {
        self.state().report(refuse_in_loan().and_then(|()| self.state().routes.flush_all()))
    }

    /// Blocks until this rank's operations on `rank` are complete here, which concerns only
    /// [requests](crate::Request).
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn flush_local(&self, rank: usize) -> Result<()> {
        let routes = &self.state().routes;
        self.state().report(self.open.admit(rank).and_then(|()| routes.flush_fetches(Some(rank))))
    }

    /// [`flush_local`](Self::flush_local), for every target.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn flush_local_all(&self) -> Result<()> {
        self.state().report(refuse_in_loan().and_then(|()| self.state().routes.flush_fetches(None)))
    }

    /// Orders loads and stores through [`Window::base`](crate::Window::base) with other ranks'
    /// operations. Safe code never needs it.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn sync(&self) -> Result<()> {
        self.state().report(refuse_in_loan().and_then(|()| self.state().routes.sync()))
    }
}

impl OpenEpoch<'_> {
    /// Whether this thread may operate on `rank` now.
    #[inline(always)]
    pub(super) fn admits(&self, rank: usize) -> bool {
        (self.covers.contains(&rank) || self.lists(rank)) && !is_in_loan()
    }

    #[inline(never)]
    fn lists(&self, rank: usize) -> bool {
        matches!(&self.kind, EpochKind::Started(targets) if targets.binary_search(&rank).is_ok())
    }

    #[inline(always)]
    pub(super) fn admit(&self, rank: usize) -> Result<()> {
        if self.admits(rank) { Ok(()) } else { self.refuse(rank) }
    }

    #[cold]
    fn refuse(&self, rank: usize) -> Result<()> {
        refuse_in_loan()?;
        self.state.team().check_rank(rank)?;
        Err(invalid!("no epoch is open on rank {rank}: this one does not cover it"))
    }

    /// The common case, inlined: a short, contiguous operation on shared memory that is free now,
    /// or one that joins a message.
    #[inline(always)]
    pub(super) fn try_perform(
        &self,
        rank: usize,
        at: Position<'_>,
        action: &mut Action<'_>,
    ) -> bool {
        if let Position { start: Start::Displacement(steps), layout: None } = at
            && self.admits(rank)
            && let Some(part) = self.state.routes.peers.get(rank)
            && let Some(offset) = steps.checked_mul(part.unit)
            && offset.is_multiple_of(action.alignment())
        {
            return match &part.direct {
                Some(direct) => direct.try_perform(offset, action),
                None => {
                    !action.fetches()
                        && (1..=part.len.saturating_sub(offset)).contains(&action.len())
                        && self.state.routes.try_append(rank, offset, action)
                }
            };
        }
        false
    }

    pub(super) fn perform(
        &self,
        rank: usize,
        at: Position<'_>,
        size: usize,
        action: Action<'_>,
    ) -> Result<()> {
        self.admit(rank)?;
        self.state.perform(rank, at, size, action)
    }

    #[cold]
    fn abandon(&mut self) {
        if thread::panicking() {
            // First, so that whoever gets the lock next learns that the data may be half written.
            self.state.team().poison("panicked");
        }
        let (kind, first) = (mem::replace(&mut self.kind, EpochKind::Ended), self.covers.start);
        self.state.outside_loans(move |state| {
            ok_or_log("ending a dropped epoch", kind.end(state, first));
        });
    }
}

impl Drop for OpenEpoch<'_> {
    #[inline]
    fn drop(&mut self) {
        if !matches!(self.kind, EpochKind::Ended) {
            self.abandon();
        }
    }
}

impl<T> fmt::Debug for Epoch<'_, T> {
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
            type Target = Epoch<'w, T>;

            #[inline]
            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }
    };
}
pub(super) use guard;
