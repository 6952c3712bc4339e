//! A queue, which is a thread.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use hal_core::Result;
use hal_core::backend::{self, Fence, Job, Signal};
use hal_runtime::wait::{Notifier, SpinLock};

use crate::execute::Executor;
use crate::helpers::Helpers;
use crate::spawn;

/// How many signals are kept for reuse, and so how many commands can be in flight for free.
const SPARE_SIGNALS: usize = 4096;

enum Step {
    Run(Job, Signal),
    Mark(Signal),
    Follow(Arc<dyn Fence>),
    Stop,
}

/// The thread ends by itself once this has gone.
pub(crate) struct CpuQueue {
    inbox: Arc<Inbox>,
    executor: Arc<Executor>,
}

#[derive(Default)]
struct Inbox {
    backlog: SpinLock<Backlog>,
    /// Lets the thread look for work without taking the lock from a submitter.
    has_steps: AtomicBool,
    filled: Notifier,
}

#[derive(Default)]
struct Backlog {
    steps: Vec<Step>,
    /// Signals that have been set, oldest first.
    spent: VecDeque<Signal>,
}

impl CpuQueue {
    pub(crate) fn start(helpers: Arc<Helpers>, timed: bool) -> Result<Self> {
        let executor = Arc::new(Executor::new(helpers, timed));
        let queue = Self { inbox: Arc::default(), executor: executor.clone() };
        let inbox = queue.inbox.clone();
        spawn("hal-cpu-queue", move || inbox.serve(&executor))?;
        Ok(queue)
    }

    fn send(&self, step: Step) {
        self.inbox.push(|_| (step, ()));
    }

    fn send_signalled(&self, step: impl FnOnce(Signal) -> Step) -> Arc<dyn Fence> {
        self.inbox.push(|spent| {
            let signal = spent.pop_front_if(Signal::reset).unwrap_or_else(|| {
                // Somebody keeps the oldest one's fence, so try another next time.
                spent.rotate_left(spent.len().min(1));
                Signal::default()
            });
            let fence = signal.fence();
            (step(signal), fence)
        })
    }
}

impl Drop for CpuQueue {
    fn drop(&mut self) {
        self.send(Step::Stop);
    }
}

// SAFETY: one thread takes the steps in order, runs each job through `Job::run_after`, and sets its
// signal afterwards. `submit_and_wait` runs a job in the same way, while that thread is idle.
unsafe impl backend::Queue for CpuQueue {
    unsafe fn submit(&self, job: &Job) -> Result<Option<Arc<dyn Fence>>> {
        Ok(Some(self.send_signalled(|signal| Step::Run(job.clone(), signal))))
    }

    fn marker(&self) -> Result<Arc<dyn Fence>> {
        Ok(self.send_signalled(Step::Mark))
    }

    fn follow(&self, fence: &Arc<dyn Fence>) -> Result<()> {
        self.send(Step::Follow(fence.clone()));
        Ok(())
    }

    unsafe fn submit_and_wait(&self, job: &Job) -> Result<Option<Duration>> {
        // SAFETY: the queue is idle, and the caller ordered the job after all that conflicts with it.
        unsafe { self.executor.run(job) }
    }
}

impl Inbox {
    fn push<T>(&self, make: impl FnOnce(&mut VecDeque<Signal>) -> (Step, T)) -> T {
        let mut backlog = self.backlog.lock();
        let (step, result) = make(&mut backlog.spent);
        backlog.steps.push(step);
        let is_first = backlog.steps.len() == 1;
        drop(backlog);
        if is_first {
            self.has_steps.store(true, SeqCst);
            self.filled.notify_one();
        }
        result
    }

    fn serve(&self, executor: &Executor) {
        let (mut steps, mut spent) = (Vec::new(), Vec::new());
        loop {
            let mut backlog = self.backlog.lock();
            let room = SPARE_SIGNALS - backlog.spent.len();
            backlog.spent.extend(spent.drain(..room.min(spent.len())));
            mem::swap(&mut steps, &mut backlog.steps);
            self.has_steps.store(false, Relaxed);
            drop(backlog);
            spent.clear();
            if steps.is_empty() {
                self.filled.wait(|| self.has_steps.load(SeqCst).then_some(()));
            }
            for step in steps.drain(..) {
                match step {
                    Step::Run(job, signal) => {
                        // SAFETY: `submit`'s caller ordered the job after all that conflicts with it.
                        let outcome = unsafe { executor.run(&job) };
                        let has_succeeded = outcome.is_ok();
                        // Whoever sees the signal expects the job's memory to have been let go.
                        drop(job);
                        signal.set(outcome);
                        // A reused signal would keep its error alive, then drop it under a lock.
                        spent.extend(has_succeeded.then_some(signal));
                    }
                    Step::Mark(signal) => {
                        signal.set(Ok(None));
                        spent.push(signal);
                    }
                    Step::Follow(fence) => _ = fence.wait(),
                    Step::Stop => return,
                }
            }
            steps.shrink_to(SPARE_SIGNALS);
            spent.shrink_to(SPARE_SIGNALS);
        }
    }
}
