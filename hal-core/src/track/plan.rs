//! What a queue keeps of a command until it ends.

use smallvec::SmallVec;

use super::Mode;
use crate::backend::{Span, Work};
use crate::{Access, Error, Result};

#[derive(Default)]
pub(crate) struct Plan {
    /// `None` only takes a place in the queue.
    pub(crate) work: Option<Work>,
    pub(crate) effects: SmallVec<[(Span, Effect); 2]>,
    /// Whether it can wait for the host, so that earlier commands must not wait for it.
    pub(crate) may_stall: bool,
    /// Whether it ends with the first earlier failure that nobody has seen.
    pub(crate) reports_failures: bool,
}

/// What a command does to a span.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub(crate) enum Effect {
    Untracked,
    Read,
    Overwrite,
    Update,
    /// Writes some of the bytes, and reads none.
    Patch,
}

impl Effect {
    pub(crate) fn mode(self) -> Mode {
        match self {
            Self::Untracked => Mode::Untracked,
            Self::Read => Mode::Read,
            Self::Overwrite | Self::Update | Self::Patch => Mode::Write,
        }
    }

    pub(crate) fn reads(self) -> bool {
        matches!(self, Self::Read | Self::Update)
    }
}

impl From<Access> for Effect {
    fn from(access: Access) -> Self {
        match access {
            Access::Read => Self::Read,
            Access::Write => Self::Overwrite,
            Access::Update => Self::Update,
            Access::Untracked => Self::Untracked,
        }
    }
}

impl Plan {
    pub(crate) fn check_not_lost(&self) -> Result<()> {
        self.effects.iter().try_for_each(|(span, _)| span.block.check_not_lost())
    }

    /// Meaningful once every earlier writer of the inputs has been retired.
    pub(crate) fn check_inputs(&self) -> Result<()> {
        let mut inputs = self.effects.iter().filter(|(_, effect)| effect.reads());
        inputs.try_for_each(|(span, _)| span.check_undamaged())
    }

    /// Records the outcome of a command that may have started.
    pub(crate) fn record_outputs(&self, outcome: &Result<()>) {
        for (span, effect) in &self.effects {
            if *effect == Effect::Overwrite || (effect.mode() == Mode::Write && outcome.is_err()) {
                span.record_write(outcome);
            }
        }
    }

    pub(crate) fn lose_memory(&self, cause: &Error) {
        self.effects.iter().for_each(|(span, _)| span.block.lose(cause));
    }

    /// Whether a back end may have enqueued a part of this before it returned an error.
    pub(crate) fn has_parts(&self) -> bool {
        match &self.work {
            Some(Work::Copy(transfer)) => transfer.rect.is_some(),
            Some(Work::Foreign(_) | Work::Sequence(_)) => true,
            _ => false,
        }
    }
}
