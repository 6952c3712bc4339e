//! The contended paths: who waits, who is woken, and who may overtake whom.
//!
//! Handing every released permit to the first waiter is fair but slow, since the permit lies idle
//! until that thread has been scheduled. So a waiter is at first only woken, to compete with
//! newcomers. After a grace period it is *due*: nobody passes it, and permits are taken on its behalf.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use smallvec::SmallVec;

use hal_runtime::wait::{Key, WaitQueue, wake};

use super::count::{Count, Snapshot};
use crate::primitive::atomic::AtomicU64;
use crate::primitive::atomic::Ordering::Relaxed;
use crate::primitive::{Clock, const_fn};
use crate::{ErrorKind, Result, SpinLock};

pub(super) const OVERTAKE_LIMIT: Duration = Duration::from_millis(1);

/// The waiters of one semaphore.
pub(super) struct Line {
    /// When the first waiter is due, for newcomers to read without the lock. A stale value is
    /// an earlier one, and only sends a newcomer to the slow path.
    first_due: AtomicU64,
    queue: SpinLock<WaitQueue<Waiter>>,
    clock: Clock,
    pub(super) is_fifo: bool,
}

struct Waiter {
    permits: u32,
    due: u64,
    /// `None` from being woken until the next poll.
    waker: Option<Waker>,
}

impl Line {
    const_fn! {
        pub(super) fn new() -> Self {
            Self {
                first_due: AtomicU64::new(0),
                queue: SpinLock::new(WaitQueue::new()),
                clock: Clock::new(),
                is_fifo: false,
            }
        }
    }

    /// Whether a newcomer may still pass the first waiter.
    #[cold]
    pub(super) fn may_overtake(&self) -> bool {
        let due = self.first_due.load(Relaxed);
        due != 0 && self.clock.nanos() < due
    }

    /// Serves or wakes the waiters that the free permits suffice for.
    #[cold]
    pub(super) fn serve(&self, count: &Count) {
        self.edit(count, |_| ());
    }

    /// Like `serve`, as if every waiter were due, which leaves the fewest permits free.
    pub(super) fn serve_early(&self, count: &Count) {
        self.edit(count, |line| line.now = u64::MAX);
    }

    pub(super) fn wake_all(&self, count: &Count) {
        self.edit(count, |line| {
            line.to_wake.extend(line.queue.iter_mut().filter_map(|waiter| waiter.waker.take()));
        });
    }

    /// Changes the line, then acts on the consequences. Wakers are the executor's code, so they
    /// are called after unlocking, and `change` returns any that it wants dropped.
    fn edit<T>(&self, count: &Count, change: impl FnOnce(&mut LockedLine<'_>) -> T) -> T {
        let mut queue = self.queue.lock();
        let now = if self.is_fifo { 0 } else { self.clock.nanos() };
        let mut line =
            LockedLine { line: self, count, queue: &mut queue, now, to_wake: SmallVec::new() };
        let result = change(&mut line);
        line.settle();
        let to_wake = line.to_wake;
        drop(queue);
        to_wake.into_iter().for_each(wake);
        result
    }
}

/// The line while its lock is held.
struct LockedLine<'a> {
    line: &'a Line,
    count: &'a Count,
    queue: &'a mut WaitQueue<Waiter>,
    /// Whoever is due by this time is not overtaken.
    now: u64,
    to_wake: SmallVec<[Waker; 4]>,
}

impl LockedLine<'_> {
    fn join(&mut self, permits: u32) -> Key {
        let grace = OVERTAKE_LIMIT.as_nanos() as u64;
        let due = if self.line.is_fifo { 0 } else { self.now + grace };
        self.queue.push(Waiter { permits, due, waker: None })
    }

    /// Lets a waiter try for its permits. If it has to wait on, its waker is swapped with `waker`.
    fn try_leave(&mut self, key: Key, waker: &mut Option<Waker>) -> Poll<Result<()>> {
        // A due waiter ahead of this one would block it, and cost it a second poll. So serve those first.
        self.serve_the_due();
        let count = self.count;
        let may_take =
            self.queue.first().is_some_and(|(first, waiter)| first == key || self.now < waiter.due);
        // A waiter that is no longer queued has been served: its permits were taken on its behalf.
        let Some(waiter) = self.queue.get_mut(key) else { return Poll::Ready(Ok(())) };
        let result = if may_take && count.take_if(waiter.permits, |_| true) {
            Ok(())
        } else if count.load().is_closed() {
            Err(ErrorKind::Closed.into())
        } else {
            std::mem::swap(&mut waiter.waker, waker);
            return Poll::Pending;
        };
        self.to_wake.extend(self.queue.remove(key).and_then(|waiter| waiter.waker));
        Poll::Ready(result)
    }

    /// Leaves nobody asleep whom the free permits could serve, and sets the alarm for the rest.
    fn settle(&mut self) {
        let count = self.count;
        loop {
            self.serve_the_due();
            let seen = count.load();
            if seen.is_closed() {
                return;
            }
            let alarm = self.wake_contenders(seen.permits());
            if let Some((_, first)) = self.queue.first() {
                self.line.first_due.store(first.due, Relaxed);
            }
            // A release that came before the alarm was set has woken nobody, so go round again for it.
            if !count.set_alarm(alarm).is_some_and(Snapshot::alarm_rings) {
                return;
            }
        }
    }

    fn serve_the_due(&mut self) {
        let (count, now) = (self.count, self.now);
        let serve = |_, first: &Waiter| first.due <= now && count.take_if(first.permits, |_| true);
        while let Some(served) = self.queue.pop_if(serve) {
            self.to_wake.extend(served.waker);
        }
    }

    /// Wakes as many waiters, in order, as `free` permits would serve. Returns how many permits
    /// would serve the next sleeper too, or zero if the queue is empty.
    fn wake_contenders(&mut self, free: u32) -> u64 {
        let mut wanted = 0;
        for waiter in self.queue.iter_mut() {
            wanted += u64::from(waiter.permits);
            if wanted <= u64::from(free) {
                self.to_wake.extend(waiter.waker.take());
            } else if waiter.waker.is_some() {
                return wanted;
            }
        }
        if wanted == 0 { 0 } else { u64::MAX }
    }
}

/// Waits in line. It joins on its first poll.
pub(super) struct Waiting<'a> {
    line: &'a Line,
    count: &'a Count,
    permits: u32,
    key: Option<Key>,
}

impl<'a> Waiting<'a> {
    pub(super) fn new(line: &'a Line, count: &'a Count, permits: u32) -> Self {
        Self { line, count, permits, key: None }
    }
}

impl Future for Waiting<'_> {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { line, count, permits, key } = self.get_mut();
        let mut waker = Some(context.waker().clone());
        line.edit(count, |line| {
            let place = *key.get_or_insert_with(|| line.join(*permits));
            let result = line.try_leave(place, &mut waker);
            if result.is_ready() {
                *key = None;
            }
            result
        })
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Some(key) = self.key else { return };
        self.line.edit(self.count, |line| {
            let waiter = line.queue.remove(key);
            if waiter.is_none() {
                // It had been served. Releases may have filled the gap since, but each of them
                // succeeded, so these permits are owed even beyond the maximum.
                self.count.add_saturating(self.permits, u32::MAX);
            }
            waiter
        });
    }
}
