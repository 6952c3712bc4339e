//! Room in a channel, which senders get in the order they asked.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use hal_runtime::wait::Key;

use super::queue::Flow;
use super::state::{Delivery, Request};
use crate::{Result, invalid};

/// The room for one item. Dropping it lets the next sender in.
pub(crate) struct Room<'a, T> {
    flow: &'a Flow<T>,
    pub(crate) request: Request,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    Reserved,
    /// Its item counts as sent, and is about to be queued.
    Committed,
    /// Its item has left the queue, and counts as received when the room goes.
    Leaving,
}

/// A sender's wait for room. It has a key from its first poll until it has its answer.
struct Admission<'a, T> {
    flow: &'a Flow<T>,
    request: Request,
    key: Option<Key>,
}

impl<T> Future for Admission<'_, T> {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { flow, request, key } = self.get_mut();
        // A waker is the executor's code, so it is cloned and dropped outside the lock. Only a
        // sender that has to wait pays for one, and then looks again.
        let mut waker = None;
        loop {
            let mut state = flow.lock_if_open()?;
            let waiter = match *key {
                None if state.senders.is_empty() && state.reserve(request, flow.limit) => None,
                None => {
                    let joined = state.senders.push((*request, None));
                    state.senders.get_mut(*key.insert(joined))
                }
                Some(key) => state.senders.get_mut(key),
            };
            let Some((_, stored)) = waiter else {
                *key = None;
                return Poll::Ready(Ok(()));
            };
            if waker.is_some() {
                mem::swap(stored, &mut waker);
                return Poll::Pending;
            }
            drop(state);
            waker = Some(context.waker().clone());
        }
    }
}

impl<T> Drop for Admission<'_, T> {
    fn drop(&mut self) {
        let Some(key) = self.key else { return };
        let _waiter = self.flow.edit(|state| {
            let waiter = state.senders.remove(key);
            if waiter.is_none() {
                state.release_reserved(&self.request);
            }
            waiter
        });
    }
}

impl<'a, T> Room<'a, T> {
    /// Waits for room. Nobody overtakes, so small items cannot starve a large one.
    pub(crate) async fn reserve(flow: &'a Flow<T>, request: Request) -> Result<Self> {
        let (name, most, bytes) = (flow.name(), flow.limit.bytes, request.bytes);
        if bytes > most {
            let limit = format!("channel {name:?} holds at most {most} bytes");
            return Err(invalid(format!("{limit}, so a batch of {bytes} can never be sent")));
        }
        Admission { flow, request, key: None }.await?;
        Ok(Self { flow, request, stage: Stage::Reserved })
    }

    /// Like [`Flow::pop`], but the item counts as queued until its room is dropped.
    pub(crate) fn pop(flow: &'a Flow<T>) -> Option<Delivery<(T, Self)>> {
        let mut state = flow.state.lock();
        let Some((item, bytes)) = state.queue.pop_front() else { return state.when_empty() };
        let request = Request { bytes, ..Request::default() };
        Some(Ok(Some((item, Self { flow, request, stage: Stage::Leaving }))))
    }

    /// The last point at which a send can be refused. After it, a close waits for the `push`.
    pub(crate) fn commit(&mut self) -> Result<()> {
        self.flow.lock_if_open()?.commit(&self.request);
        self.stage = Stage::Committed;
        Ok(())
    }

    /// Queues the item that was committed. The caller has to [release](Flow::release_memory) its
    /// footprint once the batch is dropped.
    pub(crate) fn push(self, item: T) {
        debug_assert!(matches!(self.stage, Stage::Committed));
        let Self { flow, request, .. } = self;
        // The queue holds the room from here on.
        mem::forget(self);
        flow.push(item, request.bytes);
    }

    pub(crate) fn send(mut self, item: T) -> Result<()> {
        self.commit().map(|()| self.push(item))
    }
}

impl<T> Drop for Room<'_, T> {
    fn drop(&mut self) {
        let Self { flow, request, stage } = *self;
        let is_empty = flow.edit(|state| {
            match stage {
                Stage::Reserved => state.release_reserved(&request),
                Stage::Leaving => state.release_sent(request.bytes),
                // Only a panic comes between `commit` and `push`.
                Stage::Committed => {
                    state.committed -= 1;
                    state.release_sent(request.bytes);
                }
            }
            state.stats.depth == 0
        });
        match (is_empty, stage) {
            (Err(_), _) | (_, Stage::Reserved) => {}
            (Ok(is_empty), Stage::Leaving) => flow.announce_departure(is_empty),
            (Ok(_), Stage::Committed) => flow.wake_everyone(),
        }
    }
}
