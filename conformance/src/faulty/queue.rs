//! A thread that passes commands on to the inner device's queue, one at a time.

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use hal_runtime::backend::{self, Fence, Job, Signal, Work};
use hal_runtime::{Error, ErrorKind, Result};

use super::Operation;
use super::controls::Controls;

enum Step {
    Run(Job, Arc<Signal>),
    Mark(Arc<Signal>),
    Wait(Arc<dyn Fence>),
}

/// The thread ends by itself once this has gone.
pub(super) struct FaultyQueue {
    steps: Sender<Step>,
    controls: Arc<Controls>,
}

impl FaultyQueue {
    pub(super) fn start(
        inner: Box<dyn backend::Queue>,
        controls: Arc<Controls>,
        stops_after_failure: bool,
    ) -> Result<Self> {
        let (steps, backlog) = channel();
        let thread = QueueThread { inner, controls: controls.clone(), stops_after_failure };
        std::thread::Builder::new()
            .name("hal-faulty-queue".into())
            .spawn(move || backlog.into_iter().for_each(|step| thread.perform(step)))
            .map_err(|error| {
                Error::new(ErrorKind::Failed, format!("cannot start a queue: {error}"))
            })?;
        Ok(Self { steps, controls })
    }

    fn send(&self, step: Step) -> Result<()> {
        self.steps
            .send(step)
            .map_err(|_| Error::new(ErrorKind::Lost, "the queue's thread has ended"))
    }

    fn send_signalled(&self, step: impl FnOnce(Arc<Signal>) -> Step) -> Result<Arc<dyn Fence>> {
        let signal = self.controls.signal();
        self.send(step(signal.clone()))?;
        Ok(signal.fence())
    }
}

// SAFETY: one thread takes the steps in order, and sets a job's signal only once the inner queue
// has finished with it. Only `Lost` is reported earlier, and after that nothing more starts.
unsafe impl backend::Queue for FaultyQueue {
    unsafe fn submit(&self, job: &Job) -> Result<Option<Arc<dyn Fence>>> {
        self.controls.attempt(Operation::Submit)?;
        self.send_signalled(|signal| Step::Run(job.clone(), signal)).map(Some)
    }

    fn marker(&self) -> Result<Arc<dyn Fence>> {
        self.send_signalled(Step::Mark)
    }

    fn follow(&self, fence: &Arc<dyn Fence>) -> Result<()> {
        self.send(Step::Wait(fence.clone()))
    }
}

struct QueueThread {
    inner: Box<dyn backend::Queue>,
    controls: Arc<Controls>,
    stops_after_failure: bool,
}

impl QueueThread {
    fn perform(&self, step: Step) {
        match step {
            Step::Run(job, signal) => {
                let outcome = self.run(&job);
                drop(job);
                signal.set(outcome);
            }
            Step::Mark(signal) => signal.set(Ok(None)),
            Step::Wait(fence) => _ = fence.wait(),
        }
    }

    fn run(&self, job: &Job) -> Result<Option<Duration>> {
        let calls_user = matches!(job.work(), Work::Foreign(_) | Work::Sequence(_));
        if !self.stops_after_failure && !calls_user {
            return self.pass_on(job);
        }
        // `Job::run` would report every error as `Failed`, a lost device too.
        let mut outcome = Ok(None);
        job.run(|_| {
            outcome = self.pass_on(job);
            Ok(())
        })?;
        outcome
    }

    fn pass_on(&self, job: &Job) -> Result<Option<Duration>> {
        self.controls.attempt(Operation::running(job.work()))?;
        // SAFETY: the runtime made the same promises to the wrapper, everything that the job had to
        // follow has ended, and only this thread uses the inner queue.
        unsafe { self.inner.submit_and_wait(job) }
    }
}
