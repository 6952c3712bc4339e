//! A command that has been checked, and its way to a queue.

use std::sync::Arc;

use smallvec::SmallVec;

use super::declarations::RecycledDeclarations;
use super::upload::Upload;
use crate::backend::Work;
use crate::shared::watch_for_failure;
use crate::track::{DeviceState, HeldKernel, Op, Request, Timeline};
use crate::{Device, Event, Result, require};

/// What is behind a [`Command`](crate::Command).
#[derive(Clone)]
pub(crate) struct Prepared {
    pub(super) owner: Owner,
    /// The other device of a copy between peers, whose queues can run it too.
    pub(super) peer: Option<Device>,
    pub(super) body: Body,
    pub(super) declared: RecycledDeclarations,
    /// For a sequence, the commands that it was made of.
    pub(super) parts: Option<Arc<[Part]>>,
}

/// What a command knows its device by. A launch holds its kernel anyway, which saves it a count.
#[derive(Clone)]
pub(super) enum Owner {
    Device(Device),
    Kernel(Arc<HeldKernel>),
}

impl Owner {
    #[inline]
    pub(super) fn device(&self) -> &Device {
        match self {
            Self::Device(device) => device,
            Self::Kernel(kernel) => &kernel.0.device,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Body {
    /// It only takes a place in the queue.
    Empty,
    Ready(Arc<Work>),
    /// It is staged anew for each submission, so that keeping it keeps no pinned memory.
    Upload(Arc<Upload>),
}

/// One of the commands that a sequence was made of. Its body is never an upload.
#[derive(Clone)]
pub(super) struct Part {
    pub(super) command: Prepared,
    /// See [`Sequence::revisions`](crate::backend::Sequence::revisions).
    pub(super) revision: u64,
}

impl Prepared {
    #[inline]
    pub(super) fn device(&self) -> &Device {
        self.owner.device()
    }

    pub(super) fn steps(&self) -> &[Work] {
        match &self.body {
            Body::Ready(work) => work.steps(),
            Body::Empty | Body::Upload(_) => &[],
        }
    }

    #[inline]
    pub(crate) fn submit_to(&self, queue: &Arc<Timeline>, after: &[Event]) -> Result<Event> {
        let submitted = match after {
            [] => self.request(queue, &[]),
            _ => self.request(queue, &after.iter().map(Event::op).collect::<SmallVec<[_; 8]>>()),
        };
        if self.declared.may_stall {
            watch_for_failure(self.steps(), &submitted);
        }
        submitted.map(Event::new)
    }

    #[inline]
    fn request(&self, queue: &Arc<Timeline>, after: &[&Arc<Op>]) -> Result<Arc<Op>> {
        self.check_runs_on(queue.device())?;
        let staged;
        let work = match &self.body {
            Body::Empty => None,
            Body::Ready(work) => Some(work),
            Body::Upload(upload) => {
                staged = upload.staged_on(queue)?;
                Some(&staged)
            }
        };
        let (regions, may_stall) = (&*self.declared.regions, self.declared.may_stall);
        Request { work, regions, after, may_stall, is_mark: false }.submit_to(queue)
    }

    #[inline]
    pub(super) fn check_runs_on(&self, device: &Arc<DeviceState>) -> Result<()> {
        let is_it = |own: &Device| Arc::ptr_eq(&own.state, device);
        require!(
            is_it(self.device()) || self.peer.as_ref().is_some_and(is_it),
            "{device} cannot run a command for {}",
            device.describe_other(&self.device().state)
        );
        Ok(())
    }
}

impl Drop for Prepared {
    #[inline]
    fn drop(&mut self) {
        // Otherwise a queue still has the work, and gives its cell back when it ends.
        if let Body::Ready(work) = std::mem::replace(&mut self.body, Body::Empty)
            && Arc::strong_count(&work) == 1
        {
            self.device().state.recycler.give_back(&mut [Some(work)]);
        }
    }
}
