//! Puts a command on a queue, behind whatever it conflicts with.

use std::sync::Arc;

use super::damage_map::{DisplacedErrors, is_any_damage};
use super::entry::{Entry, Extras, Refusal};
use super::op::{Parents, cancelled_by};
use super::parents::{self, Route};
use super::position::{Progress, Retire};
use super::turn::{RETIRE_INTERVAL, Turn};
use super::{DeviceState, Handle, Mode, Op, Patience, Position, Timeline, damage, watcher};
use crate::Result;
use crate::backend::Work;

/// The plain path locks regions by recursion, so this bounds its stack.
const MAX_PLAIN_REGIONS: usize = 32;

/// What to put on a queue.
#[derive(Default)]
pub(crate) struct Request<'a> {
    pub(crate) work: Option<&'a Arc<Work>>,
    /// In the order of locking, without repeats.
    pub(crate) regions: &'a [(Handle, Mode)],
    /// The commands that the user named as its parents.
    pub(crate) after: &'a [&'a Arc<Op>],
    /// Whether it can wait for the host, so that waiting for earlier work must not wait for it.
    pub(crate) may_stall: bool,
    pub(crate) is_mark: bool,
}

impl Request<'_> {
    pub(crate) fn submit_to(&self, queue: &Arc<Timeline>) -> Result<Arc<Op>> {
        queue.device().check()?;
        let op = match self.submit_plain(queue)? {
            Some(op) => op,
            None => self.submit_general(queue)?,
        };
        if op.position.sequence % RETIRE_INTERVAL == 1 {
            queue.advance(op.position.sequence - 1, Patience::Poll)?;
        }
        Ok(op)
    }

    /// The usual case: none of its memory has failed, and the command follows only its own queue.
    #[inline(always)]
    fn submit_plain(&self, queue: &Arc<Timeline>) -> Result<Option<Arc<Op>>> {
        let is_plain =
            self.after.is_empty() && !self.may_stall && self.regions.len() <= MAX_PLAIN_REGIONS;
        let Some(work) = self.work.filter(|work| is_plain && !damage::may_touch_damage(work))
        else {
            return Ok(None);
        };
        let mut displaced = DisplacedErrors::new();
        let mut turn = queue.take_turn()?;
        watcher::ensure(queue, &mut turn)?;
        if turn.state.has_held
            || !record_if_clear(self.regions, queue.progress(), queue.progress().submitted() + 1)
        {
            return Ok(None);
        }
        let op = turn.next_op(false);
        turn.fence_previous(false);
        let entry = Entry { op: op.clone(), work: Some(work.clone()), fence: None, extras: None };
        turn.issue(entry, true, &mut displaced).map(|()| Some(op))
    }

    /// Any submission: with parents on other queues or named by the user, or with damaged memory.
    #[inline(never)]
    fn submit_general(&self, queue: &Arc<Timeline>) -> Result<Arc<Op>> {
        self.check_named(queue.device())?;
        loop {
            // Dropping these can run the user's destructors, so they outlive the locks.
            let (mut displaced, mut others, mut fences) =
                (DisplacedErrors::new(), Vec::new(), Vec::new());
            let mut turn = queue.take_turn()?;
            watcher::ensure(queue, &mut turn)?;
            let mut regions: Vec<_> =
                self.regions.iter().map(|(region, mode)| (region.uses.lock(), *mode)).collect();
            let waits = parents::find(&turn, &regions, self.after)?;
            let is_held = match parents::route(&turn, &waits, &mut others, &mut fences)? {
                Route::Follow => false,
                Route::Hold => true,
                // Taking that queue's turn while holding ours could deadlock.
                Route::Retry(other, sequence) => {
                    drop((regions, turn));
                    other.ensure_fenced(sequence, Patience::Block)?;
                    continue;
                }
            };
            if is_any_damage()
                && let Some(work) = self.work
            {
                parents::check_memory(work, &regions, !is_held)?;
            }

            let mut entry = self.accept(&mut turn, waits);
            let op = entry.op.clone();
            // An empty command must not stand in for the uses before it: on a lost device it is
            // retired without them, and has no memory to mark as lost.
            if self.work.is_some() {
                regions.iter_mut().for_each(|(uses, mode)| {
                    uses.record(queue.progress(), op.position.sequence, *mode)
                });
            }
            if is_held {
                // Still under the regions' locks, so that whoever finds the command finds it held.
                turn.hold(entry);
                return Ok(op);
            }
            drop(regions);
            turn.fence_previous(self.may_stall || !fences.is_empty());
            if let Err(error) = fences.iter().try_for_each(|fence| queue.backend.follow(fence)) {
                queue.device().note(&error);
                entry.refuse(Refusal { error: error.clone(), is_seen: true, damages: false });
                turn.hold(entry);
                return Err(error);
            }
            return turn.issue(entry, true, &mut displaced).map(|()| op);
        }
    }

    /// Waits on the host for events that the device cannot wait for, and refuses known failures.
    fn check_named(&self, device: &DeviceState) -> Result<()> {
        for op in self.after {
            if let Some(other) = Timeline::of(&op.position)
                && !device.reaches(other.device())
            {
                op.position.advance(Patience::Block)?;
            }
            if let Some(cause) = op.failure() {
                return Err(cancelled_by(cause));
            }
        }
        Ok(())
    }

    /// Numbers a command that follows `waits`.
    fn accept(&self, turn: &mut Turn<'_>, waits: Vec<Position>) -> Entry {
        // An empty command is never admitted, so nothing would look at how its parents ended
        // before a later command ran on their outputs.
        if self.work.is_some() {
            turn.note_followed(&waits);
        }
        let parents = (!waits.is_empty() || !self.after.is_empty()).then(|| {
            let named = self.after.iter().map(|&op| op.clone()).collect();
            Arc::new(Parents { progress: turn.in_flight.progress.clone(), waits, named })
        });
        let may_stall = self.may_stall;
        let extras = (may_stall || parents.is_some())
            .then(|| Box::new(Extras { may_stall, parents, refusal: None }));
        Entry { op: turn.next_op(self.is_mark), work: self.work.cloned(), fence: None, extras }
    }
}

/// Records a command in all its regions, unless any has a mapping or a conflict on another queue.
/// The recursion holds all the locks at once without a list of guards.
fn record_if_clear(regions: &[(Handle, Mode)], queue: &Arc<Progress>, sequence: u64) -> bool {
    let Some(((region, mode), rest)) = regions.split_first() else { return true };
    let mut uses = region.uses.lock();
    let is_clear = uses.is_clear_for(*mode, queue)
        && (rest.is_empty() || record_if_clear(rest, queue, sequence));
    if is_clear {
        uses.record(queue, sequence, *mode);
    }
    is_clear
}
