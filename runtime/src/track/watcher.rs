//! The thread behind a busy queue. It serves futures and timed waits, issues held commands, and
//! retires what nobody waits for.
//!
//! A blocking wait never involves it, and a submission does not wake it. Driver callbacks could
//! not take its place: several drivers skip them after a failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::position::Retire;
use super::turn::Turn;
use super::{Patience, Timeline};
use crate::primitive::isolate;
use crate::wait::Backoff;
use crate::{Error, Result};

const TICK: Duration = Duration::from_millis(50);
/// The thread ends after this long without work, and the next submission starts another.
const IDLE: Duration = Duration::from_secs(1);

/// Starts the queue's watcher, unless it runs already.
#[inline]
pub(super) fn ensure(timeline: &Arc<Timeline>, turn: &mut Turn<'_>) -> Result<()> {
    // A `loom` model has no clock, so its threads retire everything themselves.
    if !turn.state.has_watcher && !cfg!(loom) {
        Watcher(timeline.clone()).start()?;
        turn.state.has_watcher = true;
    }
    Ok(())
}

struct Watcher(Arc<Timeline>);

impl Watcher {
    #[cold]
    fn start(self) -> Result<()> {
        let started =
            std::thread::Builder::new().name("hal-watcher".into()).spawn(move || self.watch());
        started
            .map(drop)
            .map_err(|error| Error::from(error).context("cannot start a queue's thread"))
    }

    fn watch(&self) {
        let (timeline, progress) = (&*self.0, self.0.progress());
        let (mut last_seen, mut seen_at) = (0, Instant::now());
        let mut trimmed_at = seen_at;
        loop {
            if trimmed_at.elapsed() > IDLE {
                let _surplus = timeline.staging.lock().take_surplus();
                trimmed_at = Instant::now();
            }
            let (tick, check) =
                (Some(Instant::now() + TICK), || self.has_urgent_work().then_some(()));
            let has_urgent_work =
                progress.watcher_wanted.wait_with(tick, Backoff::sleeping(), check).is_some();
            let (oldest, newest) = (progress.retired() + 1, progress.submitted());
            if newest != last_seen || oldest <= newest {
                (last_seen, seen_at) = (newest, Instant::now());
            }
            if oldest <= newest && has_urgent_work {
                // Blocking on a later command would delay a future that comes for the oldest.
                // This thread is neither forked nor inside a command, which are the only errors.
                isolate(|| _ = timeline.advance(oldest, Patience::Block));
            } else if oldest <= newest {
                isolate(|| timeline.poll());
            } else if (timeline.is_closed() || seen_at.elapsed() > IDLE) && self.try_to_end() {
                return;
            } else if has_urgent_work {
                // Another thread has retired the awaited commands, but has yet to wake anyone.
                progress.wake_finished();
                std::thread::yield_now();
            }
        }
    }

    fn has_urgent_work(&self) -> bool {
        let Self(timeline) = self;
        timeline.is_closed() || timeline.in_flight.has_held() || timeline.progress().has_waiters()
    }

    /// Frees what a burst of work left over, and says whether the thread may end: not if new work
    /// has come.
    fn try_to_end(&self) -> bool {
        let (timeline, progress) = (&*self.0, self.0.progress());
        let Some(mut turn) = timeline.try_turn() else { return false };
        if progress.submitted() > progress.retired() {
            return false;
        }
        (turn.state.has_watcher, turn.state.spare_ops) = (false, Vec::new());
        timeline.in_flight.shrink();
        drop(turn);
        // Pinning memory is slow, so one chunk stays for a program that writes now and then.
        timeline.trim_staging(1);
        // Queues that come and go must not empty the spares of those that are busy.
        if !timeline.is_closed() {
            timeline.device().release_spares();
        }
        true
    }
}
