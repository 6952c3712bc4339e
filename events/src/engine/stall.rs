//! Tells those who wait for a graph that its tasks cannot get the threads that they need.
//!
//! A stall may pass, so it fails no node. It fails the waits from outside the graph, which can be
//! made again. The graph's own tasks sleep on.

use std::sync::Arc;
use std::task::{Context, Poll};

use hal_runtime::wait::Registration;
use hal_runtime::{Error, ErrorKind};

use super::Engine;
use super::throttle::MOST_GAINED_SLOTS;
use super::worker::{start_refused_threads, works_for};

/// One wait's lookout for a stall. It has to be [cancelled](Self::cancel) when the wait is dropped.
#[derive(Debug, Default)]
pub(crate) struct StallWatch {
    /// How often the throttle had been overdue when the wait began.
    overdue_before: Option<usize>,
    registration: Registration,
}

impl StallWatch {
    /// The cause, if the graph is stalled.
    pub(crate) fn check(&mut self, engine: &Arc<Engine>) -> Option<Error> {
        let times = engine.throttle.times_overdue();
        if self.overdue_before.replace(times).is_some_and(|before| before != times) {
            let message = format!(
                "over {MOST_GAINED_SLOTS} tasks from one closure are asleep, none has ended for ten \
                 minutes, and no more can start: if they wait for each other, use `task_async`"
            );
            return Some(Error::new(ErrorKind::Failed, message));
        }
        start_refused_threads(engine).err()
    }

    /// [`check`](Self::check), for a wait that is not already woken by [`Engine::emptied`].
    pub(crate) fn poll(&mut self, engine: &Arc<Engine>, context: &mut Context<'_>) -> Poll<Error> {
        // A `loom` model is refused no thread.
        if cfg!(loom) || works_for(engine) {
            return Poll::Pending;
        }
        let mut registration = std::mem::take(&mut self.registration);
        let stall = engine.stalled.poll_wait(&mut registration, context, || self.check(engine));
        self.registration = registration;
        stall
    }

    pub(crate) fn cancel(&mut self, engine: &Engine) {
        if engine.check_process().is_ok() {
            engine.stalled.cancel(&mut self.registration);
        }
    }
}
