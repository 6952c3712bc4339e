//! The queue, with its lock and those who wait on it.
//!
//! Functions that wrap a future take it pinned. Taking it by value would double its size at each
//! layer, and every send would copy kilobytes.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::{mem, thread};

use crossbeam_utils::CachePadded;
use hal_runtime::Process;
use hal_runtime::wait::{Notifier, SpinLock, SpinLockGuard, wake};

use super::state::{Delivery, FlowState, Phase, Request, Wakers};
use crate::load::Load;
use crate::stats::Stopwatch;
use crate::wait::notify_several;
use crate::{Error, ErrorKind, Result, Stats};

/// What every item writes is padded, so that the other fields stay in the caches of both ends.
pub(crate) struct Flow<T> {
    name: String,
    pub(crate) limit: Load,
    /// Whether it has to leave some of a memory source to others.
    pub(crate) has_share: bool,
    process: Process,
    pub(super) state: CachePadded<SpinLock<FlowState<T>>>,
    /// How long each [`Side`] has waited. These have locks of their own, so that a side that reads
    /// the clock does not hold up the other.
    waits: [CachePadded<SpinLock<Stopwatch>>; 2],
    /// Wakes receivers.
    pub(crate) arrivals: CachePadded<Notifier>,
    /// Wakes the senders of errors, which do not wait in line.
    departures: Notifier,
    /// Wakes flushes.
    emptied: Notifier,
    /// Wakes those who wait for memory or a device, when the channel is closed or stopped.
    endings: Notifier,
}

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Sending,
    Receiving,
}

impl<T> Flow<T> {
    /// With the `budget` of a memory source, it keeps to a share of that.
    pub(crate) fn new(name: String, limit: Load, budget: Option<Load>) -> Self {
        Self {
            name,
            limit,
            has_share: budget.is_some(),
            process: Process::current(),
            state: SpinLock::new(FlowState::new(budget)).into(),
            waits: Default::default(),
            arrivals: CachePadded::default(),
            departures: Notifier::new(),
            emptied: Notifier::new(),
            endings: Notifier::new(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Fails in the child of a `fork`, where a thread that is gone may hold any of the locks.
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.process.is_current() {
            return Ok(());
        }
        let message = "was made before a fork, and cannot be used in the child";
        Err(self.ended(message).with_kind(ErrorKind::Unavailable))
    }

    /// Sends an item without bytes once fewer than the capacity have been sent and not received.
    /// It waits neither in line nor for reserved room, which may be the caller's own.
    pub(crate) async fn send_past_reservations(&self, item: T) -> Result<()> {
        let commit = || self.commit_below(self.limit.items).transpose();
        self.departures.wait_async(commit).await.map(|()| self.push(item, 0))
    }

    /// Sends an item without bytes, even if the channel is full.
    pub(crate) fn squeeze_in(&self, item: T) -> Result<()> {
        self.commit_below(usize::MAX).map(|_| self.push(item, 0))
    }

    /// The footprints of the batches that have room, or whose receiver still holds them.
    pub(crate) fn live(&self) -> Load {
        self.state.lock().live
    }

    /// Notes that a batch that was sent has been dropped.
    pub(crate) fn release_memory(&self, footprint: Load) {
        _ = self.edit(|state| state.live -= footprint);
    }

    /// Notes how much of the memory source is in use, by this channel and others.
    pub(crate) fn note_usage(&self, in_use: Load) {
        _ = self.edit(|FlowState { share, live, .. }| {
            share.iter_mut().for_each(|share| share.others = in_use - *live);
        });
    }

    /// Takes the oldest item, unless the receiver has to wait.
    pub(crate) fn pop(&self) -> Option<Delivery<T>> {
        let receiver = self.has_share.then(|| thread::current().id());
        let popped = self.edit(|state| {
            if let Some(share) = &mut state.share {
                share.is_receiver_waiting = state.queue.is_empty();
                share.last_receiver = receiver;
            }
            let Some((item, bytes)) = state.queue.pop_front() else {
                let ending = state.when_empty()?;
                return Some(ending.and_then(|end| state.cut.clone().map_or(Ok(end), Err)));
            };
            state.release_sent(bytes);
            Some(Ok(Some((item, state.stats.depth == 0))))
        });
        Some(popped.transpose()?.flatten().map(|popped| {
            let (item, is_empty) = popped?;
            self.announce_departure(is_empty);
            Some(item)
        }))
    }

    pub(crate) async fn next(&self) -> Delivery<T> {
        self.timed(Side::Receiving, pin!(self.arrivals.wait_async(|| self.pop()))).await
    }

    /// Waits until everything sent has left.
    pub(crate) async fn flush(&self) -> Result<()> {
        self.check_process()?;
        let check = || {
            let state = self.state.lock();
            match &state.phase {
                Phase::Stopped(cause) if state.stats.discarded > 0 => Some(Err(cause.clone())),
                _ if state.stats.depth == 0 => Some(Ok(())),
                _ => state.loss.clone().map(Err),
            }
        };
        self.emptied.wait_async(check).await
    }

    pub(crate) fn close(&self) {
        let Ok(mut state) = self.lock() else { return };
        if state.is_open() {
            state.phase = Phase::Closed;
            drop(state);
            self.wake_everyone();
        }
    }

    /// Makes `cause` the end that receivers get once they have drained the channel, unless that is
    /// no longer open.
    pub(crate) fn cut_short(&self, cause: &Error) {
        let Ok(mut state) = self.lock() else { return };
        if state.is_open() {
            state.cut.get_or_insert_with(|| cause.clone());
        }
    }

    /// Closes it because its device is lost. Whoever waits, now or later, gets `cause`.
    pub(crate) fn lose(&self, cause: &Error) {
        let Ok(mut state) = self.lock() else { return };
        state.loss = Some(cause.clone());
        if state.is_open() {
            state.cut.get_or_insert_with(|| cause.clone());
            state.phase = Phase::Closed;
        }
        drop(state);
        self.wake_everyone();
    }

    /// Discards what is queued. From now on every call fails with the first cause given.
    pub(crate) fn stop(&self, cause: Error) {
        let Ok(mut state) = self.lock() else { return };
        if matches!(state.phase, Phase::Stopped(_)) {
            return;
        }
        state.phase = Phase::Stopped(cause);
        state.stats.discarded = mem::take(&mut state.stats.depth) as u64;
        state.stats.bytes = 0;
        let _discarded = mem::take(&mut state.queue);
        drop(state);
        self.wake_everyone();
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.lock_if_open().map(drop)
    }

    /// Why it was stopped, if it was. A `fork` stops it in the child.
    pub(crate) fn stop_cause(&self) -> Option<Error> {
        let check = || match &self.lock()?.phase {
            Phase::Stopped(cause) => Err(cause.clone()),
            Phase::Open | Phase::Closed => Ok(()),
        };
        check().err()
    }

    /// Runs `work`, and gives it up if the channel is closed or stopped first.
    pub(crate) async fn while_open<R>(
        &self,
        work: Pin<&mut impl Future<Output = Result<R>>>,
    ) -> Result<R> {
        self.until(|| self.check_open().err(), work).await
    }

    /// Runs `work`, and gives it up if the channel is stopped first.
    pub(crate) async fn until_stopped<R>(
        &self,
        work: Pin<&mut impl Future<Output = Result<R>>>,
    ) -> Result<R> {
        self.until(|| self.stop_cause(), work).await
    }

    /// Counts the time for which `work` is pending as a wait of `side`.
    pub(crate) async fn timed<R>(
        &self,
        side: Side,
        mut work: Pin<&mut impl Future<Output = R>>,
    ) -> R {
        struct Waiting<'a, T>(&'a Flow<T>, Side);
        impl<T> Drop for Waiting<'_, T> {
            fn drop(&mut self) {
                self.0.end_wait(self.1);
            }
        }

        let mut waiting = None;
        poll_fn(|context| {
            let progress = work.as_mut().poll(context);
            if progress.is_pending() && waiting.is_none() {
                self.begin_wait(side);
                waiting = Some(Waiting(self, side));
            }
            progress
        })
        .await
    }

    pub(crate) fn begin_wait(&self, side: Side) {
        _ = self.check_process().map(|()| self.waits[side as usize].lock().enter());
    }

    pub(crate) fn end_wait(&self, side: Side) {
        _ = self.check_process().map(|()| self.waits[side as usize].lock().leave());
    }

    pub(crate) fn stats(&self) -> Stats {
        let Ok(counts) = self.lock().map(|state| state.stats) else { return Stats::default() };
        let [send_wait, receive_wait] = self.waits.each_ref().map(|watch| watch.lock().read());
        Stats { send_wait, receive_wait, ..counts }
    }

    /// A `Closed` error whose message is the channel's name and then `how`, such as "is closed".
    pub(crate) fn ended(&self, how: &str) -> Error {
        Error::new(ErrorKind::Closed, format!("channel {:?} {how}", self.name))
    }

    fn lock(&self) -> Result<SpinLockGuard<'_, FlowState<T>>> {
        self.check_process().map(|()| self.state.lock())
    }

    /// Changes the state, and then serves the senders that the change has made room for.
    pub(super) fn edit<R>(&self, change: impl FnOnce(&mut FlowState<T>) -> R) -> Result<R> {
        let mut state = self.lock()?;
        let result = change(&mut state);
        let served = state.serve_senders(self.limit);
        drop(state);
        served.into_iter().for_each(wake);
        Ok(result)
    }

    /// Commits an item without bytes, unless `depth` items have been sent and not received.
    fn commit_below(&self, depth: usize) -> Result<Option<()>> {
        let mut state = self.lock_if_open()?;
        Ok((state.stats.depth < depth).then(|| {
            state.taken.items += 1;
            state.commit(&Request::default());
        }))
    }

    /// Queues an item that was committed. If a stop came between, that has counted it as discarded.
    pub(super) fn push(&self, item: T, bytes: usize) {
        let mut state = self.state.lock();
        state.committed -= 1;
        state.share.iter_mut().for_each(|share| share.is_receiver_waiting = false);
        if !matches!(state.phase, Phase::Stopped(_)) {
            state.queue.push_back((item, bytes));
        }
        let is_open = state.is_open();
        drop(state);
        if is_open { notify_several(&self.arrivals) } else { self.arrivals.notify_all() }
    }

    pub(super) fn lock_if_open(&self) -> Result<SpinLockGuard<'_, FlowState<T>>> {
        let state = self.lock()?;
        match &state.phase {
            Phase::Open => Ok(state),
            Phase::Closed => Err(state.loss.clone().unwrap_or_else(|| self.ended("is closed"))),
            Phase::Stopped(cause) => Err(cause.clone()),
        }
    }

    async fn until<R>(
        &self,
        ending: impl FnMut() -> Option<Error>,
        mut work: Pin<&mut impl Future<Output = Result<R>>>,
    ) -> Result<R> {
        let mut ending = pin!(self.endings.wait_async(ending));
        poll_fn(|context| match work.as_mut().poll(context) {
            Poll::Pending => ending.as_mut().poll(context).map(Err),
            ready => ready,
        })
        .await
    }

    pub(super) fn announce_departure(&self, is_empty: bool) {
        notify_several(&self.departures);
        if is_empty {
            self.emptied.notify_all();
        }
    }

    pub(super) fn wake_everyone(&self) {
        let senders: Wakers =
            self.state.lock().senders.iter_mut().filter_map(|(_, waker)| waker.take()).collect();
        senders.into_iter().for_each(wake);
        for waiters in [&*self.arrivals, &self.departures, &self.emptied, &self.endings] {
            waiters.notify_all();
        }
    }
}
