//! What every kind of access epoch has in common: whom it may reach, and how it ends.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::{mem, thread};

use hal_runtime::{Result, ok_or_log};

use crate::borrowing::{is_in_loan, refuse_in_loan};
use crate::error::invalid;
use crate::operand::{Position, Start};
use crate::state::WindowState;
use crate::transport::{Action, Update};

/// An [`Epoch`](crate::Epoch) without its element type. Dropping it ends the epoch.
pub(super) struct OpenEpoch<'w> {
    pub(super) state: Cow<'w, Arc<WindowState>>,
    kind: EpochKind,
    /// The ranks that the epoch covers. A start's targets need not be a range, so this then has only
    /// the first, and `kind` lists them all.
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

impl<'w> OpenEpoch<'w> {
    #[inline]
    pub(super) fn new(state: &'w Arc<WindowState>, kind: EpochKind, covers: Range<usize>) -> Self {
        Self { state: Cow::Borrowed(state), kind, covers }
    }

    pub(super) fn into_owned(mut self) -> OpenEpoch<'static> {
        let kind = mem::replace(&mut self.kind, EpochKind::Ended);
        OpenEpoch { state: Cow::Owned(Arc::clone(&self.state)), kind, covers: self.covers.clone() }
    }

    pub(super) fn end(mut self) -> Result<()> {
        let Self { state, kind, covers } = &mut self;
        let end = |()| mem::replace(kind, EpochKind::Ended).end(state, covers.start);
        state.report(refuse_in_loan().and_then(end))
    }

    /// [`end`](Self::end), with a short path for a borrowed lock on one rank, which has nothing to drop.
    #[inline(always)]
    pub(super) fn unlock(self) -> Result<()> {
        match self {
            Self { state: Cow::Borrowed(state), kind: EpochKind::Lock, ref covers }
                if !is_in_loan() =>
            {
                let rank = covers.start;
                mem::forget(self);
                state.report(state.epochs.unlock(&state.routes, rank))
            }
            _ => self.end(),
        }
    }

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

    /// The common case, inlined: a short, contiguous operation on shared memory that nobody else is
    /// using, or one that fits in a message that is being filled. Returns whether it was done.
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
