//! Places in a queue, and the ways to wait until one has been passed.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use smallvec::SmallVec;

use crate::primitive::atomic::AtomicU64;
use crate::primitive::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::wait::{Key, Notifier, SpinLock, WaitQueue, block_on, wake};
use crate::{Process, Result};

/// Whether a call may block.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Patience {
    Poll,
    Block,
}

/// What a queue does for those that it is built on: its positions and its device.
pub(crate) trait Retire: Any + Send + Sync {
    /// Retires commands up to `target` or, when polling, as many of them as have ended.
    fn advance(&self, target: u64, patience: Patience) -> Result<()>;

    /// Retires whatever has ended, and gives back the staging memory.
    fn reclaim(&self);
}

/// How far a queue has got. Buffers and events hold this, and so do not keep the queue open.
pub(crate) struct Progress {
    /// The queue lives while it has commands in flight, since its watcher holds it. A [`HostCopy`]
    /// has no queue.
    queue: Option<Weak<dyn Retire>>,
    process: Process,
    /// The number of the last command that was accepted. It changes only during a turn.
    submitted: AtomicU64,
    /// The number of the last command that has been retired.
    retired: AtomicU64,
    /// By the number that they wait for.
    waiters: SpinLock<BTreeMap<u64, WaitQueue<Waker>>>,
    /// Wakes the queue's watcher when a waiter comes, a command is held, or the queue is closed.
    pub(super) watcher_wanted: Notifier,
}

impl Progress {
    pub(super) fn new(queue: Option<Weak<dyn Retire>>) -> Arc<Self> {
        let (submitted, retired, waiters, watcher_wanted) = Default::default();
        Arc::new(Self {
            queue,
            process: Process::current(),
            submitted,
            retired,
            waiters,
            watcher_wanted,
        })
    }

    #[inline]
    pub(super) fn submitted(&self) -> u64 {
        self.submitted.load(Relaxed)
    }

    /// Numbers a new command. The caller has the queue's turn.
    #[inline]
    pub(super) fn count_submission(&self) -> u64 {
        let sequence = self.submitted() + 1;
        self.submitted.store(sequence, Relaxed);
        sequence
    }

    #[inline]
    pub(super) fn retired(&self) -> u64 {
        self.retired.load(Acquire)
    }

    /// [`wake_finished`](Self::wake_finished) has to follow.
    #[inline]
    pub(super) fn set_retired(&self, sequence: u64) {
        self.retired.store(sequence, Release);
    }

    pub(super) fn wake_finished(&self) {
        loop {
            let mut waiters = self.waiters.lock();
            let first = waiters.first_entry().filter(|first| *first.key() <= self.retired());
            let Some(mut finished) = first.map(|first| first.remove()) else { return };
            drop(waiters);
            std::iter::from_fn(|| finished.pop_if(|_, _| true)).for_each(wake);
        }
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.waiters.lock().is_empty()
    }

    pub(super) fn queue(&self) -> Option<Arc<dyn Retire>> {
        self.queue.as_ref()?.upgrade()
    }
}

/// A command's place in its queue. It tells when the command has ended, but not how.
#[derive(Clone)]
pub struct Position {
    pub(crate) progress: Arc<Progress>,
    pub(crate) sequence: u64,
}

/// The commands that may still be using some memory: the last on each queue.
pub type Pending = SmallVec<[Position; 2]>;

impl Position {
    /// A position in no queue, which has been passed.
    pub(crate) fn passed() -> Self {
        Self { progress: Progress::new(None), sequence: 0 }
    }

    /// Whether the command is already known to have ended. This is one load, and may lag by some
    /// tens of milliseconds if nobody waits or polls.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.sequence <= self.progress.retired()
    }

    /// Asks the device whether the command has ended. This may run the wakers and destructors of
    /// whatever has ended, so hold no lock that they take.
    pub fn poll(&self) -> bool {
        self.advance(Patience::Poll).unwrap_or(false)
    }

    /// Tells its queue from every other for which a position is held. See
    /// [`Queue::id`](crate::Queue::id).
    #[inline]
    pub fn queue_id(&self) -> usize {
        Arc::as_ptr(&self.progress).addr()
    }

    /// The command's number in its queue. Commands end in the order of their numbers.
    #[inline]
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Whether this command is sure to end no later than `other`, by their places in one queue.
    #[inline]
    pub fn precedes(&self, other: &Self) -> bool {
        self.queue_id() == other.queue_id() && self.sequence <= other.sequence
    }

    /// Wakes `waker` once the command has ended, at once if that is known already. Unlike a poll,
    /// this asks no driver and runs no destructor, and it cannot be withdrawn.
    pub fn wake_when_finished(&self, waker: &Waker) {
        // After a fork, nothing ends any more.
        if self.progress.process.is_current() && self.register(waker.clone()).is_none() {
            waker.wake_by_ref();
        }
    }

    /// Asks the device, and says whether the command has ended. An `Err` means that the device
    /// could not be asked, not that the command failed.
    pub(crate) fn advance(&self, patience: Patience) -> Result<bool> {
        if !self.is_finished() {
            self.progress.process.check()?;
            match self.progress.queue() {
                Some(queue) => queue.advance(self.sequence, patience)?,
                None if patience == Patience::Block => block_on(self.clone())?,
                None => {}
            }
        }
        Ok(self.is_finished())
    }

    /// `None` if the command has ended.
    fn register(&self, waker: Waker) -> Option<Key> {
        let mut waiters = self.progress.waiters.lock();
        if self.is_finished() {
            return None;
        }
        let is_first = waiters.is_empty();
        let key = waiters.entry(self.sequence).or_default().push(waker);
        drop(waiters);
        if is_first {
            self.progress.watcher_wanted.notify_one();
        }
        Some(key)
    }

    /// Returns the waker, to be dropped under no lock.
    fn unregister(&self, key: Key) -> Option<Waker> {
        let mut waiters = self.progress.waiters.lock();
        let queue = waiters.get_mut(&self.sequence)?;
        let waker = queue.remove(key);
        if queue.is_empty() {
            waiters.remove(&self.sequence);
        }
        waker
    }
}

impl fmt::Debug for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Position({}, after {})", self.sequence, self.progress.retired())
    }
}

impl IntoFuture for Position {
    type Output = Result<()>;
    type IntoFuture = Finished;

    fn into_future(self) -> Finished {
        Finished { position: self, key: None }
    }
}

/// The future of a [`Position`], which is ready once the command has ended, however it did. An
/// `Err` means that the device could not be asked.
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct Finished {
    position: Position,
    key: Option<Key>,
}

impl Future for Finished {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if self.position.advance(Patience::Poll)? {
            return Poll::Ready(Ok(()));
        }
        // Registering before unregistering never empties the list, so the watcher stays at work.
        let key = self.position.register(context.waker().clone());
        if let Some(old) = std::mem::replace(&mut self.key, key) {
            self.position.unregister(old);
        }
        key.map_or(Poll::Ready(Ok(())), |_| Poll::Pending)
    }
}

impl Drop for Finished {
    fn drop(&mut self) {
        if let Some(key) = self.key
            && self.position.progress.process.is_current()
        {
            self.position.unregister(key);
        }
    }
}

/// A copy that a host thread is making. To the tracker it is a queue with one command, which ends
/// when this is dropped. So the copy holds no lock, and nobody has to block on it.
pub(crate) struct HostCopy(pub(crate) Position);

impl HostCopy {
    pub(crate) fn begin() -> Self {
        Self(Position { sequence: 1, ..Position::passed() })
    }
}

impl Drop for HostCopy {
    fn drop(&mut self) {
        self.0.progress.set_retired(self.0.sequence);
        self.0.progress.wake_finished();
    }
}
