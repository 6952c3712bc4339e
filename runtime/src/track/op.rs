//! One submission's outcome, and what the submission has to follow.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::position::Progress;
use super::{Patience, Position, damage, reentry};
use crate::backend::{Submitter, Work};
use crate::{Error, ErrorKind, Result};

/// How a command ended, with its duration on a timed queue.
pub(crate) type Outcome = Result<Option<Duration>>;

/// What a queue and the user's events share of one submission.
pub(crate) struct Op {
    pub(crate) position: Position,
    /// Set before the position is passed. A plain success may leave it empty, so that the `Op` can
    /// serve the next submission as it is.
    pub(super) outcome: OnceLock<Outcome>,
    /// Whether it is a [mark](crate::Queue::mark), which reports the failures before it.
    pub(super) is_mark: bool,
}

impl Op {
    pub(crate) fn new(position: Position) -> Arc<Self> {
        Arc::new(Self { position, outcome: OnceLock::new(), is_mark: false })
    }

    /// `None` until the command has been retired.
    #[inline]
    pub(crate) fn outcome(&self) -> Option<Outcome> {
        self.position.is_finished().then(|| self.outcome.get().cloned().unwrap_or(Ok(None)))
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        self.outcome.get()?.as_ref().err()
    }
}

/// The commands that one has to follow, other than by its place in the queue.
pub(super) struct Parents {
    /// That of the child's own queue.
    pub(super) progress: Arc<Progress>,
    /// The last that it follows on each other queue.
    pub(super) waits: Vec<Position>,
    /// Those that the user named, whose failure cancels the child.
    pub(super) named: Vec<Arc<Op>>,
}

impl Parents {
    pub(super) fn failure(&self) -> Option<&Error> {
        self.named.iter().find_map(|op| op.failure())
    }
}

impl Submitter for Parents {
    fn admit(&self, sequence: u64, work: &Work, after_success: bool) -> Result<()> {
        // Retiring earlier jobs is what records their damage. It can be skipped after a success,
        // since the job that came after the last failure has already retired that one.
        if after_success
            && self.waits.is_empty()
            && self.named.is_empty()
            && !damage::may_touch_damage(work)
        {
            return Ok(());
        }
        if self.progress.retired() < sequence - 1
            && let Some(queue) = self.progress.queue()
        {
            queue.advance(sequence - 1, Patience::Block)?;
        }
        self.waits.iter().try_for_each(|parent| parent.advance(Patience::Block).map(drop))?;
        if let Some(cause) = self.failure() {
            return Err(cancelled_by(cause));
        }
        damage::check_not_lost(work)?;
        damage::check_inputs(work, damage::AsOf::Retired)
    }

    fn enter(&self, run: &mut dyn FnMut()) {
        reentry::inside(&self.progress, run);
    }
}

/// The error of a command that did not run. It does not grow along a chain.
pub(super) fn cancelled_by(cause: &Error) -> Error {
    match cause.kind() {
        ErrorKind::Cancelled => cause.clone(),
        _ => {
            cause.clone().context("cancelled by an earlier failure").with_kind(ErrorKind::Cancelled)
        }
    }
}
