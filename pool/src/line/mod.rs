//! The requests that could not be met at once, in order of arrival.

mod holdback;
mod index;

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::task::Waker;

use hal_runtime::wait::{Key, WaitQueue};
use hal_runtime::{Error, Result};

use self::holdback::Holdback;
use self::index::NeedIndex;
use crate::request::Request;
use crate::store::Grant;

pub(crate) struct Waiter {
    /// Its ticket holds this too, so it is not dropped under the lock.
    pub(crate) request: Arc<Request>,
    /// In bytes of the budget, or in slots.
    pub(crate) need: usize,
    pub(crate) waker: Option<Waker>,
    pub(crate) answer: Option<Result<Grant>>,
    pub(crate) shortage: Option<Shortage>,
    /// Whether the line is to wake it when a driver call ends.
    awaits_driver: bool,
}

/// What a request has learnt from a driver that had no memory for it.
pub(crate) struct Shortage {
    /// The most bytes that the pool can hope to hold.
    pub(crate) limit: usize,
    pub(crate) refusals: u32,
    pub(crate) error: Error,
}

/// A waiter stays from its arrival until its ticket leaves, but counts only until it is answered.
#[derive(Default)]
pub(crate) struct Line {
    waiters: WaitQueue<Waiter>,
    unanswered: NeedIndex,
    len: usize,
    awaiting_driver: Vec<Key>,
    pub(crate) holdback: Holdback,
}

impl Line {
    /// How many have no answer yet.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn count_before(&self, key: Key) -> usize {
        self.unanswered.iter().take_while(|&(other, _)| other < key).count()
    }

    /// The first without an answer after `after` that needs at most `most`, and its need.
    pub(crate) fn find(&self, after: Option<Key>, most: usize) -> Option<(Key, usize)> {
        self.unanswered.find(after, most)
    }

    pub(crate) fn join(&mut self, request: Arc<Request>, need: usize) -> Key {
        let (waker, answer, shortage, awaits_driver) = (None, None, None, false);
        let key =
            self.waiters.push(Waiter { request, need, waker, answer, shortage, awaits_driver });
        self.rejoin(key);
        key
    }

    /// Puts a waiter, whose answer has been taken away, back in its place.
    pub(crate) fn rejoin(&mut self, key: Key) {
        let need = self[key].need;
        self.unanswered.insert(key, need);
        self.len += 1;
    }

    /// Stores a waiter's answer, and returns its waker.
    pub(crate) fn answer(&mut self, key: Key, answer: Result<Grant>) -> Option<Waker> {
        self.stop_counting(key);
        self[key].answer = Some(answer);
        self[key].waker.take()
    }

    pub(crate) fn leave(&mut self, key: Key) -> Waiter {
        if self[key].answer.is_none() {
            self.stop_counting(key);
        }
        self.waiters.remove(key).expect("a ticket leaves once")
    }

    pub(crate) fn await_driver(&mut self, key: Key) {
        if !std::mem::replace(&mut self[key].awaits_driver, true) {
            self.awaiting_driver.push(key);
        }
    }

    /// Whom to wake, now that a driver call has ended.
    pub(crate) fn end_driver_wait(&mut self) -> impl Iterator<Item = Waker> {
        self.awaiting_driver.drain(..).filter_map(|key| {
            let waiter = self.waiters.get_mut(key)?;
            waiter.awaits_driver = false;
            waiter.waker.take()
        })
    }

    fn stop_counting(&mut self, key: Key) {
        self.unanswered.remove(key);
        self.holdback.forget(key);
        self.len -= 1;
    }
}

impl Index<Key> for Line {
    type Output = Waiter;

    fn index(&self, key: Key) -> &Waiter {
        self.waiters.get(key).expect("a waiter stays until its ticket leaves")
    }
}

impl IndexMut<Key> for Line {
    fn index_mut(&mut self, key: Key) -> &mut Waiter {
        self.waiters.get_mut(key).expect("a waiter stays until its ticket leaves")
    }
}
