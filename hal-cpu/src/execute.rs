//! Does a command's work.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hal_core::backend::{Fence, Job, Launch, Queue, Signal, Transfer, Work};
use hal_core::{Error, ErrorKind, Rect, Result};

use crate::group::Groups;
use crate::helpers::{Helpers, Share};
use crate::{no_thread, view};

/// A fill copies from at most this many bytes, which stay in the cache.
const FILL_TILE: usize = 4096;

/// Runs the jobs of one queue.
pub(crate) struct Executor {
    helpers: Arc<Helpers>,
    timed: bool,
    /// Whether the previous job succeeded. Jobs never overlap, so this needs no ordering of its own.
    has_succeeded: AtomicBool,
}

impl Executor {
    pub(crate) fn new(helpers: Arc<Helpers>, timed: bool) -> Self {
        Self { helpers, timed, has_succeeded: AtomicBool::new(true) }
    }

    /// Runs the queue's next job, and returns its duration if the queue is timed.
    ///
    /// # Safety
    /// The queue's earlier jobs have ended, and nothing that conflicts with this one runs during the
    /// call.
    pub(crate) unsafe fn run(&self, job: &Job) -> Result<Option<Duration>> {
        let mut duration = None;
        let outcome = job.run_after(self.has_succeeded.load(Relaxed), |work| {
            let start = self.timed.then(Instant::now);
            // SAFETY: the caller's promise.
            unsafe { self.execute(job, work)? };
            duration = start.map(|start| start.elapsed());
            Ok(())
        });
        self.has_succeeded.store(outcome.is_ok(), Relaxed);
        outcome.map(|()| duration)
    }

    /// `work` is the job's, or one of its steps.
    ///
    /// # Safety
    /// Nothing that conflicts with the work runs during the call.
    unsafe fn execute(&self, job: &Job, work: &Work) -> Result<()> {
        // SAFETY: each of these touches only what the work names.
        unsafe {
            match work {
                Work::Copy(transfer) => copy(transfer),
                Work::Fill { to, pattern, .. } => view::slice_mut(to).map(|to| fill(to, pattern)),
                Work::Launch(launch) => self.launch(job, launch),
                Work::Foreign(foreign) => foreign.call(&NoQueue),
                Work::Sequence(sequence) => {
                    sequence.steps().iter().try_for_each(|step| self.execute(job, step))
                }
                _ => {
                    Err(Error::new(ErrorKind::Unsupported, format!("the CPU cannot run {work:?}")))
                }
            }
        }
    }

    /// # Safety
    /// As for `execute`.
    unsafe fn launch(&self, job: &Job, launch: &Launch) -> Result<()> {
        // SAFETY: the caller's promise.
        let groups = unsafe { Groups::new(launch, self.helpers.count() + 1)? };
        let wanted = (groups.count() - 1).min(self.helpers.count() as u64) as usize;
        // Failures are kept with the groups.
        let share = || {
            _ = job.help(|| {
                groups.work();
                Ok(())
            })
        };
        if wanted == 0 {
            groups.work();
        } else if job.may_stall() {
            share_with_own_threads(&share, wanted)?;
        } else {
            let history = &groups.kernel.history;
            let own = || {
                let (start, done) = (Instant::now(), groups.work());
                history.note(groups.count(), done, start.elapsed());
            };
            self.helpers.share(own, &share, wanted, history.is_tiny(groups.count()))?;
        }
        groups.outcome()
    }
}

/// The queue that a foreign call is given. The real one would never close if its own thread held it,
/// and a call on the CPU has nothing to enqueue.
struct NoQueue;

// SAFETY: it takes no command, so there is nothing to order or to wait for.
unsafe impl Queue for NoQueue {
    unsafe fn submit(&self, _: &Job) -> Result<Option<Arc<dyn Fence>>> {
        Err(Error::new(ErrorKind::Unsupported, "a foreign call on the CPU cannot enqueue work"))
    }

    fn marker(&self) -> Result<Arc<dyn Fence>> {
        Ok(Signal::reported(Ok(())))
    }

    fn follow(&self, _: &Arc<dyn Fence>) -> Result<()> {
        Ok(())
    }
}

/// Groups that wait for the host would keep the device's helpers from other queues, and may need
/// to run all at once.
fn share_with_own_threads(share: Share<'_>, threads: usize) -> Result<()> {
    std::thread::scope(|scope| {
        for _ in 0..threads {
            let thread = std::thread::Builder::new().name("hal-cpu-group".into());
            thread.spawn_scoped(scope, share).map_err(no_thread)?;
        }
        share();
        Ok(())
    })
}

/// # Safety
/// Nothing that conflicts with the copy runs during the call.
unsafe fn copy(transfer: &Transfer) -> Result<()> {
    let from = view::elements::<u8>(&transfer.from)?.cast::<u8>();
    let to = view::elements::<u8>(&transfer.to)?.cast::<u8>();
    let rect = transfer.rect.unwrap_or(Rect::new(transfer.to.len(), 1));
    for row in 0..rect.rows {
        // SAFETY: the runtime checked that the rows lie within the spans, and do not overlap.
        unsafe {
            from.add(row * rect.from_pitch)
                .copy_to_nonoverlapping(to.add(row * rect.to_pitch), rect.width);
        }
    }
    Ok(())
}

fn fill(to: &mut [u8], pattern: &[u8]) {
    if let [byte] = pattern {
        return to.fill(*byte);
    }
    let tile = pattern.repeat(to.len().min(FILL_TILE) / pattern.len());
    to.chunks_mut(tile.len()).for_each(|chunk| chunk.copy_from_slice(&tile[..chunk.len()]));
}
