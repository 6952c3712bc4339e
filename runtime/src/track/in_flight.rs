//! A queue's commands between their submission and their end, and how fences retire them.
//!
//! Commands are retired in queue order, and after their parents on other queues. So when one is
//! retired, the damage on record is exactly what it saw as it ran.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;

use super::damage_map::DisplacedErrors;
use super::entry::Entry;
use super::failures::Failures;
use super::op::{Op, Outcome};
use super::position::{Patience, Position, Progress};
use super::recycle::MAX_SPARES;
use super::{DeviceState, damage, outcome};
use crate::backend::Fence;
use crate::primitive::drop_each;
use crate::wait::{SpinLock, blocking};
use crate::{ErrorKind, Result};

/// How many commands are retired under one hold of the lock.
const BATCH: usize = 32;

/// Fences, each with the number of the last command that it covers.
pub(super) type Fences = SmallVec<[(u64, Arc<dyn Fence>); BATCH]>;

/// What the threads that submit to a queue share with those that retire its commands.
pub(super) struct InFlight {
    pub(super) device: Arc<DeviceState>,
    pub(super) progress: Arc<Progress>,
    lists: SpinLock<Lists>,
}

#[derive(Default)]
struct Lists {
    /// What a fence covers, numbered on from the last command that was retired.
    fenced: VecDeque<Entry>,
    /// What the back end cannot be given yet, since it follows a copy that the host is making.
    held: VecDeque<Entry>,
    failures: Failures,
    spare_ops: Vec<Arc<Op>>,
}

/// Whether there is a fence that can prove that a command has ended.
pub(super) enum FenceStatus {
    Retired,
    Fence(Arc<dyn Fence>),
    /// The back end has the command, but a marker has to be placed.
    Unfenced,
    /// The back end does not have the command yet.
    Held,
}

/// What a fence reported, for all the commands up to `sequence`.
struct FenceReport {
    sequence: u64,
    outcome: Outcome,
}

/// What may hold a user's error, and so is dropped once the lock has been released.
#[derive(Default)]
struct Released {
    entries: Vec<Entry>,
    ops: Vec<Arc<Op>>,
    errors: DisplacedErrors,
}

impl InFlight {
    pub(super) fn new(device: Arc<DeviceState>, progress: Arc<Progress>) -> Self {
        Self { device, progress, lists: SpinLock::default() }
    }

    /// Lets any thread retire `entries`, the last of which has a fence. In return it may top up the
    /// submitter's `spare_ops`.
    pub(super) fn publish(&self, entries: &mut Vec<Entry>, spare_ops: &mut Vec<Arc<Op>>) {
        let mut lists = self.lists.lock();
        lists.fenced.extend(entries.drain(..));
        if spare_ops.len() < lists.spare_ops.len() {
            mem::swap(spare_ops, &mut lists.spare_ops);
        }
    }

    /// Keeps a command from the back end until its parents have ended. The watcher issues it then.
    pub(super) fn hold(&self, entry: Entry) {
        self.lists.lock().held.push_back(entry);
        self.progress.watcher_wanted.notify_one();
    }

    pub(super) fn has_held(&self) -> bool {
        !self.lists.lock().held.is_empty()
    }

    /// The parent that the first held command waits for, if it does.
    pub(super) fn held_behind(&self) -> Option<Position> {
        self.lists.lock().held.front()?.unfinished_parent().cloned()
    }

    /// Takes the first held command if its parents have ended, and says whether more are held.
    pub(super) fn take_held(&self) -> Option<(Entry, bool)> {
        let mut lists = self.lists.lock();
        let entry = lists.held.pop_front_if(|entry| entry.unfinished_parent().is_none())?;
        Some((entry, !lists.held.is_empty()))
    }

    /// Notes that a caller has been handed the command's failure.
    pub(super) fn see_failure(&self, op: &Op) {
        let _seen = self.lists.lock().failures.see(op);
    }

    /// Frees what a burst of work left over. No command is in flight.
    pub(super) fn shrink(&self) {
        let mut lists = self.lists.lock();
        (lists.fenced, lists.spare_ops) = Default::default();
    }

    pub(super) fn fence_status(&self, sequence: u64) -> FenceStatus {
        let lists = self.lists.lock();
        let Some(index) = sequence.checked_sub(self.progress.retired() + 1) else {
            return FenceStatus::Retired;
        };
        if lists.held.front().is_some_and(|first| first.op.position.sequence <= sequence) {
            return FenceStatus::Held;
        }
        let mut later = lists.fenced.iter().skip(index as usize);
        later
            .find_map(|entry| entry.fence.clone())
            .map_or(FenceStatus::Unfenced, FenceStatus::Fence)
    }

    /// The first few of the fences that it takes to prove `target`.
    pub(super) fn oldest_fences(&self, target: u64, fences: &mut Fences) {
        let lists = self.lists.lock();
        let oldest = self.progress.retired() + 1;
        // Another thread has retired the target, and a later fence may never report.
        if oldest > target {
            return;
        }
        for (entry, sequence) in lists.fenced.iter().zip(oldest..) {
            if let Some(fence) = &entry.fence {
                fences.push((sequence, fence.clone()));
                if sequence >= target || fences.len() == BATCH {
                    return;
                }
            }
        }
    }

    /// Asks fences in order, and retires what they prove. False if that stopped short.
    pub(super) fn retire_fenced(&self, fences: &Fences, patience: Patience) -> Result<bool> {
        // Consecutive successes are retired together.
        let mut successes = FenceReport { sequence: 0, outcome: Ok(None) };
        for &(sequence, ref fence) in fences {
            let outcome = match patience {
                Patience::Block => Some(blocking(|| fence.wait())),
                Patience::Poll => fence.poll(),
            };
            match outcome.map(|outcome| outcome.map(|()| fence.duration())) {
                None => return self.retire(&successes, patience).map(|_| false),
                Some(Ok(None)) => successes.sequence = sequence,
                Some(outcome) => {
                    if !(self.retire(&successes, patience)?
                        && self.retire(&FenceReport { sequence, outcome }, patience)?)
                    {
                        return Ok(false);
                    }
                }
            }
        }
        self.retire(&successes, patience)
    }

    /// False if a parent on another queue is in the way.
    fn retire(&self, report: &FenceReport, patience: Patience) -> Result<bool> {
        while self.progress.retired() < report.sequence {
            if let Some(parent) = self.retire_batch(report)
                && !parent.advance(patience)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Stops early at a command whose parent has to be retired first, and returns that parent.
    fn retire_batch(&self, report: &FenceReport) -> Option<Position> {
        let mut works = [const { None }; BATCH];
        let (mut released, mut parent) = (None::<Released>, None);
        let mut lists = self.lists.lock();
        let (retired, mut count) = (self.progress.retired(), 0);
        while count < BATCH && retired + (count as u64) < report.sequence {
            let entry = lists.fenced.front_mut().expect("a report covers fenced commands");
            let is_plain = matches!(report.outcome, Ok(None)) && entry.extras.is_none();
            if is_plain && entry.work.as_ref().is_some_and(|work| !damage::may_touch_damage(work)) {
                let entry = lists.fenced.pop_front().expect("it is there");
                // Its fence is not destroyed here, under the lock: the caller has a clone.
                works[count] = entry.work;
                if Arc::strong_count(&entry.op) == 1 && lists.spare_ops.len() < MAX_SPARES {
                    lists.spare_ops.push(entry.op);
                }
            } else {
                parent = parent_in_the_way(entry, report);
                if parent.is_some() {
                    break;
                }
                let mut entry = lists.fenced.pop_front().expect("it is there");
                let released = released.get_or_insert_default();
                self.publish_outcome(&mut lists.failures, &entry, &report.outcome, released);
                works[count] = entry.work.take();
                released.entries.push(entry);
            }
            count += 1;
        }
        self.progress.set_retired(retired + count as u64);
        drop(lists);

        self.device.recycler.give_back(&mut works[..count]);
        if let Some(Released { entries, ops, errors }) = released {
            drop_each(entries);
            drop_each(ops);
            drop_each(errors);
        }
        self.progress.wake_finished();
        parent
    }

    /// Tells a command's events how it ended, and notes a failure for the queue's next mark.
    fn publish_outcome(
        &self,
        failures: &mut Failures,
        entry: &Entry,
        native: &Outcome,
        released: &mut Released,
    ) {
        let (op, mut outcome) =
            (&entry.op, outcome::decide(&self.device, entry, native, &mut released.errors));
        if op.is_mark
            && outcome.is_ok()
            && let Some(unseen) = failures.report(op.position.sequence)
        {
            outcome = Err(unseen);
        }
        let is_seen = op.is_mark || entry.refusal().is_some_and(|refusal| refusal.is_seen);
        if op.outcome.get_or_init(|| outcome).is_err() && !is_seen {
            released.ops.extend(failures.add(op.clone()));
        }
    }
}

/// A lost device's commands wait for nobody, since their parents may never end.
fn parent_in_the_way(entry: &Entry, report: &FenceReport) -> Option<Position> {
    let is_lost = report.outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Lost);
    entry.unfinished_parent().filter(|_| !is_lost).cloned()
}
