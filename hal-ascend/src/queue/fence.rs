//! Fences, which are events.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hal_core::{Result, backend, ok_or_log};

use crate::acl::Event;

pub(crate) enum Fence {
    Recorded {
        /// Recorded before the command, on a timed queue.
        start: Option<Event>,
        end: Event,
        /// What to report once `end` has completed.
        outcome: Result<()>,
    },
    /// No event could be recorded, so the stream was drained instead.
    Passed(Result<()>),
    /// Stands in for the fence of a command in a backlog, which fills it in.
    Deferred(Arc<OnceLock<Fence>>),
}

impl Fence {
    pub(crate) fn event(&self) -> Option<&Event> {
        match self {
            Self::Recorded { end, .. } => Some(end),
            Self::Passed(_) => None,
            Self::Deferred(cell) => cell.get()?.event(),
        }
    }

    /// Blocks until its command has left the backlog.
    pub(crate) fn wait_until_recorded(&self) -> &Self {
        if let Self::Deferred(cell) = self { cell.wait() } else { self }
    }

    fn outcome(&self, has_ended: fn(&Event) -> Result<bool>) -> Option<Result<()>> {
        match self {
            Self::Recorded { end, outcome, .. } => match has_ended(end) {
                Ok(has_completed) => has_completed.then(|| outcome.clone()),
                Err(error) => Some(Err(end.context().lose(error))),
            },
            Self::Passed(outcome) => Some(outcome.clone()),
            Self::Deferred(cell) => cell.get()?.outcome(has_ended),
        }
    }
}

// SAFETY: it reports its outcome only once its event has completed or its stream was drained, and
// any doubt about that is `Lost`.
unsafe impl backend::Fence for Fence {
    fn poll(&self) -> Option<Result<()>> {
        self.outcome(Event::has_completed)
    }

    fn wait(&self) -> Result<()> {
        self.wait_until_recorded().outcome(|event| event.wait().map(|()| true)).unwrap_or(Ok(()))
    }

    fn duration(&self) -> Option<Duration> {
        match self {
            Self::Recorded { start, end, .. } => {
                ok_or_log("timing a command", end.since(start.as_ref()?))
            }
            Self::Passed(_) => None,
            Self::Deferred(cell) => cell.get()?.duration(),
        }
    }
}
