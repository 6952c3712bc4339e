//! Hands commands to the back end. One thread has a queue's *turn* at a time, so they get there in
//! the order of their numbers.

use std::collections::VecDeque;
use std::sync::Arc;

use super::damage::{self, AsOf};
use super::damage_map::DisplacedErrors;
use super::entry::{Entry, Refusal};
use super::in_flight::InFlight;
use super::op::{Op, Parents};
use super::position::Position;
use super::reentry;
use crate::backend::{self, Fence, Job, Signal, Submitter, Work};
use crate::primitive::MutexGuard;
use crate::{Error, ErrorKind, Result};

/// Once in this many commands, a queue that nobody waits on lets go of what has finished.
pub(super) const RETIRE_INTERVAL: u64 = 128;
/// How many cross-queue waits a queue remembers, so as not to repeat them.
const MAX_FOLLOWED: usize = 8;

/// What only the thread whose turn it is may touch.
#[derive(Default)]
pub(super) struct TurnState {
    /// Commands on other queues that this one has lately waited for.
    pub(super) followed: VecDeque<Position>,
    /// One submitter for all the jobs that have no parents, which saves each an allocation.
    no_parents: Option<Arc<dyn Submitter>>,
    pub(super) spare_ops: Vec<Arc<Op>>,
    /// What the back end has been given since the last fence. Nothing can be retired without one,
    /// so these need not be shared yet.
    unfenced: Vec<Entry>,
    /// What [`InFlight::has_held`] would say, without its lock.
    pub(super) has_held: bool,
    pub(super) has_watcher: bool,
}

/// A thread's turn on a queue, which ends when this is dropped.
pub(super) struct Turn<'a> {
    pub(super) state: MutexGuard<'a, TurnState>,
    pub(super) backend: &'a dyn backend::Queue,
    pub(super) in_flight: &'a InFlight,
}

impl Turn<'_> {
    /// Gives a command its number. From here on it keeps its place even if it is refused, since
    /// later commands rely on it to order them after its parents.
    #[inline(always)]
    pub(super) fn next_op(&mut self, is_mark: bool) -> Arc<Op> {
        let progress = &self.in_flight.progress;
        let sequence = progress.count_submission();
        let mut op = self
            .state
            .spare_ops
            .pop()
            .unwrap_or_else(|| Op::new(Position { progress: progress.clone(), sequence }));
        let blank = Arc::get_mut(&mut op).expect("nobody else holds a spare");
        (blank.position.sequence, blank.is_mark) = (sequence, is_mark);
        op
    }

    /// Remembers that the queue has waited for these, so that later commands need not.
    pub(super) fn note_followed(&mut self, waits: &[Position]) {
        for wait in waits {
            self.state.followed.truncate(MAX_FOLLOWED - 1);
            self.state.followed.push_front(wait.clone());
        }
    }

    /// A marker placed later would cover the next command too. Place it now if somebody may wait
    /// for the previous command alone, or if the next may take for ever.
    #[inline(always)]
    pub(super) fn fence_previous(&mut self, next_may_stall: bool) {
        if let Some(Entry { op, .. }) = self.state.unfenced.last()
            && (next_may_stall
                || Arc::strong_count(op) > 1
                || op.position.sequence.is_multiple_of(RETIRE_INTERVAL))
        {
            self.place_marker();
        }
    }

    /// Gives the last command that was issued a fence, if it has none.
    pub(super) fn place_marker(&mut self) {
        if let Some(last) = self.state.unfenced.last_mut() {
            last.fence = Some(self.backend.marker().unwrap_or_else(|error| {
                let error = error.with_kind(ErrorKind::Lost);
                self.in_flight.device.note(&error);
                Signal::reported(Err(error))
            }));
            self.publish();
        }
    }

    fn publish(&mut self) {
        let TurnState { unfenced, spare_ops, .. } = &mut *self.state;
        self.in_flight.publish(unfenced, spare_ops);
    }

    /// Keeps a command, and so all later ones, from the back end until its parents have ended.
    pub(super) fn hold(&mut self, entry: Entry) {
        self.state.has_held = true;
        self.in_flight.hold(entry);
    }

    /// Issues all the held commands that are ready. If the first is not, returns the parent that it
    /// waits for.
    pub(super) fn issue_held(mut self) -> Option<Position> {
        if let Some(parent) = self.in_flight.held_behind() {
            return Some(parent);
        }
        let mut displaced = DisplacedErrors::new();
        while let Some((mut entry, has_held)) = self.in_flight.take_held() {
            self.state.has_held = has_held;
            if let Err(error) = self.in_flight.device.check() {
                entry.refuse(Refusal { error, is_seen: false, damages: true });
            }
            self.fence_previous(entry.may_stall());
            // The command's event, and the next mark, report a refusal.
            if let Err(refusal) = self.issue(entry, false, &mut displaced) {
                displaced.push(refusal.into());
            }
        }
        drop(self);
        None
    }

    /// Hands a command to the back end. `has_caller` says whether `submit` will return an error.
    #[inline(always)]
    pub(super) fn issue(
        &mut self,
        mut entry: Entry,
        has_caller: bool,
        displaced: &mut DisplacedErrors,
    ) -> Result<()> {
        let mut outcome = Ok(());
        if entry.refusal().is_none()
            && let Some(work) = entry.work.take()
        {
            let submitter = match entry.parents() {
                Some(parents) => parents.clone(),
                None => self.state.no_parents.take().unwrap_or_else(|| self.no_parents()),
            };
            let job = Job::new(work, entry.may_stall(), entry.op.position.sequence, submitter);
            let taken = self.call_back_end(&job);
            let (work, submitter) = job.into_parts();
            if entry.parents().is_none() {
                self.state.no_parents = Some(submitter);
            }
            match taken {
                Ok(fence) => {
                    damage::record_outputs(&work, AsOf::Submitted, None, displaced);
                    entry.fence = fence;
                }
                Err(error) => {
                    entry.refuse(self.refusal(&work, error.clone(), has_caller, displaced));
                    outcome = Err(error);
                }
            }
            entry.work = Some(work);
        }
        let (has_fence, is_placeholder) =
            (entry.fence.is_some(), entry.work.is_none() || entry.refusal().is_some());
        self.state.unfenced.push(entry);
        if has_fence {
            self.publish();
        } else if is_placeholder {
            self.place_marker();
        }
        outcome
    }

    #[cold]
    fn no_parents(&self) -> Arc<dyn Submitter> {
        Arc::new(Parents {
            progress: self.in_flight.progress.clone(),
            waits: Vec::new(),
            named: Vec::new(),
        })
    }

    #[inline(always)]
    fn call_back_end(&self, job: &Job) -> Result<Option<Arc<dyn Fence>>> {
        // SAFETY: `Queue::submit` checked the devices, the entry holds the work until a fence
        // reports, and every conflict is earlier in this queue, has been followed, or has ended.
        let submit = || unsafe { self.backend.submit(job) };
        match job.work() {
            Work::Foreign(_) | Work::Sequence(_) => {
                reentry::inside(&self.in_flight.progress, submit)
            }
            _ => submit(),
        }
    }

    /// A refused command damages its outputs if part of it may have run, or no caller is told.
    #[cold]
    fn refusal(
        &self,
        work: &Work,
        error: Error,
        is_seen: bool,
        displaced: &mut DisplacedErrors,
    ) -> Refusal {
        self.in_flight.device.note(&error);
        let may_have_begun = match work {
            Work::Copy(transfer) => transfer.rect.is_some(),
            Work::Foreign(_) | Work::Sequence(_) => true,
            _ => false,
        };
        let damages = may_have_begun || !is_seen;
        if damages {
            damage::record_outputs(work, AsOf::Submitted, Some(&error), displaced);
        }
        Refusal { error, is_seen, damages }
    }
}
