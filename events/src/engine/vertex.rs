//! Every change that can happen to one node, and what each asks of the caller.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hal_runtime::wait::Notifier;
use hal_runtime::{Device, Error, ErrorKind, Event, Result};

use super::state::{Children, Cohort, CommandState, Extra, Polling, VertexState};
use super::{AsyncTask, Attributes, HeldCommand, Kind, VertexRef, Work};
use crate::{Failure, Status, Timings};

/// A list of children this long is cleared of cancelled ones before it grows.
const PRUNE_FROM: usize = 64;

/// What has to be done about a change.
#[must_use]
pub(super) enum Action {
    Nothing,
    Start(Kind),
    /// A parent failed before it started.
    Withdraw(Work),
    /// It has left its device with this outcome, perhaps after a parent's failure.
    Complete(Box<(Result<()>, Option<Failure>)>),
}

/// How a new child finds its parent.
pub(super) enum ParentState {
    Unfinished,
    Submitted(Submission),
    Finished(Option<Failure>),
}

/// A parent on its device, where some children can follow it.
pub(super) struct Submission {
    pub(super) id: u64,
    pub(super) device: Option<Device>,
    pub(super) event: Event,
}

/// Who has to be told of an end.
pub(super) struct Ended {
    pub(super) children: Children,
    pub(super) waiters: Option<Arc<Notifier>>,
    pub(super) submitted_to: Option<Device>,
}

/// What the worker that has polled an async task does next.
pub(super) enum AfterPoll {
    Suspended,
    Woken,
    Finished(Work),
    Cancelled(Work),
}

impl VertexRef {
    /// Fills in a blank vertex, before anyone else knows of it.
    #[inline(always)]
    pub(super) fn open(&self, attributes: Attributes, work: Work, parents: usize, is_timed: bool) {
        let Attributes { kind, is_cleanup, depth, device, is_eager, .. } = attributes;
        let mut state = self.lock();
        (state.kind, state.is_cleanup, state.blockers) = (kind, is_cleanup, parents);
        (state.depth, state.work) = (depth, Some(work));
        if is_timed || device.is_some() {
            let extra = self.extra(&mut state);
            extra.timings = is_timed.then(Timings::starting_now);
            extra.command = CommandState {
                device,
                is_eager,
                unfinished_parents: parents,
                ..CommandState::default()
            };
        }
        if parents == 0 && kind != Kind::UserEvent {
            self.set_status(Status::Ready);
        }
    }

    pub(crate) fn kind(&self) -> Kind {
        self.lock().kind
    }

    /// Its label, or else its kind and number.
    pub(crate) fn name(&self) -> Arc<str> {
        self.label().cloned().unwrap_or_else(|| format!("{} #{}", self.kind(), self.id).into())
    }

    /// A failure that begins here.
    pub(super) fn fail(&self, kind: ErrorKind, cause: Error) -> Failure {
        Failure::root(self.name(), kind, cause)
    }

    /// The device of a command or a wrapped event, until it has ended.
    pub(super) fn device(&self) -> Option<Device> {
        self.lock().extra.as_ref()?.command.device.clone()
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.lock().extra.as_ref()?.failure.clone()
    }

    pub(crate) fn timings(&self) -> Option<Timings> {
        self.lock().extra.as_ref()?.timings
    }

    /// The worker or queue that ran it, in a timed graph.
    pub(crate) fn track(&self) -> Option<Arc<str>> {
        self.lock().extra.as_ref()?.track.clone()
    }

    /// `None` until it has ended.
    pub(crate) fn outcome(&self) -> Option<Result<()>> {
        match self.status() {
            Status::Succeeded => Some(Ok(())),
            Status::Failed | Status::Cancelled => self.failure().map(|failure| Err(failure.into())),
            _ => None,
        }
    }

    /// What is notified when it ends, unless it already has.
    pub(crate) fn waiters(&self) -> Option<Arc<Notifier>> {
        let mut state = self.lock();
        (!self.status().is_finished())
            .then(|| self.extra(&mut state).waiters.get_or_insert_default().clone())
    }

    /// Looks at a command that is still held. `look` runs under the lock.
    pub(super) fn peek_command<T>(&self, look: impl FnOnce(&HeldCommand) -> T) -> Option<T> {
        match &self.lock().work {
            Some(Work::Command(held)) => Some(look(held)),
            _ => None,
        }
    }

    /// Adds `child` to those that are told of this node's end, unless it has ended.
    #[inline]
    pub(super) fn adopt(&self, child: &VertexRef) -> ParentState {
        let _pruned;
        let mut state = self.lock();
        if self.status().is_finished() {
            return ParentState::Finished(
                state.extra.as_ref().and_then(|extra| extra.failure.clone()),
            );
        }
        if state.children.len() >= PRUNE_FROM && state.children.len() == state.children.capacity() {
            _pruned = state.prune();
        }
        state.children.push(child.clone());
        let Some(Extra { command: CommandState { event: Some(event), device, .. }, .. }) =
            state.extra.as_deref()
        else {
            return ParentState::Unfinished;
        };
        ParentState::Submitted(Submission {
            id: self.id,
            device: device.clone(),
            event: event.clone(),
        })
    }

    /// A parent has been submitted, which is enough for a child that can follow it.
    pub(super) fn parent_submitted(&self, parent: &Submission) -> Action {
        let mut state = self.lock();
        let can_follow = state.can_follow(parent.device.as_ref());
        match &mut state.work {
            Some(Work::Command(held)) if can_follow => {
                held.follows.push((parent.id, parent.event.clone()));
                self.unblock(&mut state)
            }
            _ => Action::Nothing,
        }
    }

    /// A parent has ended. It names its device if this child was told of its submission.
    #[inline]
    pub(super) fn parent_ended(
        &self,
        failure: Option<&Failure>,
        submitted_to: Option<&Device>,
    ) -> Action {
        let mut state = self.lock();
        let failure = failure.filter(|_| !state.is_cleanup);
        if state.kind == Kind::Command {
            let has_left = state.work.is_none();
            let command = &mut self.extra(&mut state).command;
            command.unfinished_parents -= 1;
            if has_left {
                command.inherited = command.inherited.take().or_else(|| failure.cloned());
                return complete(command);
            }
        }
        if failure.is_some() {
            state.work.take().map_or(Action::Nothing, Action::Withdraw)
        } else if state.can_follow(submitted_to) || state.work.is_none() {
            Action::Nothing
        } else {
            self.unblock(&mut state)
        }
    }

    /// Takes the work in order to end the node without it, unless someone else has taken it.
    pub(super) fn withdraw(&self) -> Option<Work> {
        self.lock().work.take()
    }

    /// Takes the work in order to cancel it. An async task that is being polled keeps its work, and
    /// gives `Some(None)`: its worker ends it after the poll.
    pub(super) fn cancel(&self) -> Option<Option<Work>> {
        let mut state = self.lock();
        if matches!(state.polling, Polling::InPoll | Polling::WokenInPoll) {
            state.polling = Polling::CancelledInPoll;
            return Some(None);
        }
        state.work.take().map(Some)
    }

    /// Takes the work in order to do it, unless someone else has taken it. Also gives its depth.
    #[inline]
    pub(super) fn begin(&self) -> Option<(Work, u16)> {
        let mut state = self.lock();
        let work = state.work.take()?;
        if matches!(work, Work::Future(_)) {
            state.polling = Polling::InPoll;
        }
        self.set_status(Status::Running);
        Some((work, state.depth))
    }

    /// Puts an async task back after a poll, unless that was its last.
    pub(super) fn after_poll(&self, task: Box<AsyncTask>, is_ready: bool) -> AfterPoll {
        let (work, mut state) = (Work::Future(task), self.lock());
        match mem::replace(&mut state.polling, Polling::Inactive) {
            Polling::CancelledInPoll => AfterPoll::Cancelled(work),
            _ if is_ready => AfterPoll::Finished(work),
            Polling::WokenInPoll => {
                state.work = Some(work);
                AfterPoll::Woken
            }
            _ => {
                (state.work, state.polling) = (Some(work), Polling::Suspended);
                AfterPoll::Suspended
            }
        }
    }

    /// Notes that an async task has been woken. True if the caller has to queue it.
    pub(super) fn wake(&self) -> bool {
        let mut state = self.lock();
        let was = state.polling;
        state.polling = match was {
            Polling::Suspended => Polling::Inactive,
            Polling::InPoll => Polling::WokenInPoll,
            other => other,
        };
        was == Polling::Suspended
    }

    /// Its cohort, if it is a task that is waiting to run.
    pub(super) fn cohort(&self) -> Option<Cohort> {
        let state = self.lock();
        state.work.as_ref()?.cohort(state.depth)
    }

    /// Notes that it starts now, and where.
    pub(super) fn stamp_start(&self, track: Option<Arc<str>>) {
        let now = Instant::now();
        let mut state = self.lock();
        let extra = self.extra(&mut state);
        extra.track = track;
        extra.timings.iter_mut().for_each(|timings| timings.started = Some(now));
    }

    /// It is on its device. Returns the children so far: later ones find the event themselves.
    pub(super) fn submitted(&self, event: &Event) -> Children {
        let mut state = self.lock();
        self.extra(&mut state).command.event = Some(event.clone());
        state.children.clone()
    }

    /// Its device has ended it, or has refused it.
    pub(super) fn returned(&self, outcome: Result<()>, on_device: Option<Duration>) -> Action {
        let mut state = self.lock();
        let extra = self.extra(&mut state);
        extra.timings.iter_mut().for_each(|timings| timings.on_device = on_device);
        extra.command.outcome = Some(outcome);
        complete(&mut extra.command)
    }

    /// Makes its end known. Only for whoever took the work, or was told to complete it.
    #[inline]
    pub(super) fn end(&self, failure: Option<&Failure>) -> Ended {
        let status = match failure.map(Failure::kind) {
            None => Status::Succeeded,
            Some(ErrorKind::Cancelled) => Status::Cancelled,
            Some(_) => Status::Failed,
        };
        let (mut waiters, mut event, mut device) = (None, None, None);
        let mut state = self.lock();
        if failure.is_some() || state.extra.is_some() {
            let extra = self.extra(&mut state);
            extra.failure = failure.cloned();
            extra.timings.iter_mut().for_each(|timings| timings.ended = Some(Instant::now()));
            waiters = extra.waiters.take();
            (event, device) = (extra.command.event.take(), extra.command.device.take());
        }
        self.set_status(status);
        let children = mem::take(&mut state.children);
        drop(state);
        Ended { children, waiters, submitted_to: event.and(device) }
    }

    #[inline]
    fn unblock(&self, state: &mut VertexState) -> Action {
        state.blockers -= 1;
        if state.blockers > 0 {
            return Action::Nothing;
        }
        self.set_status(Status::Ready);
        Action::Start(state.kind)
    }

    fn extra<'a>(&self, state: &'a mut VertexState) -> &'a mut Extra {
        state.extra.get_or_insert_with(|| {
            self.clear_when_freed();
            Box::default()
        })
    }
}

/// Hands over a command's outcome, once its parents have ended or one of them has failed.
fn complete(command: &mut CommandState) -> Action {
    let is_explained = command.unfinished_parents == 0 || command.inherited.is_some();
    match command.outcome.take_if(|_| is_explained) {
        Some(outcome) => Action::Complete(Box::new((outcome, command.inherited.take()))),
        None => Action::Nothing,
    }
}
