//! What a pool's handles and buffers share: its lock, the quick paths for taking and returning a
//! buffer, and the work that has to happen outside the lock.

use std::sync::{Arc, Weak, mpsc};
use std::task::Wake;
use std::thread;
use std::time::{Duration, Instant};

use hal_runtime::lease::{Lessor, Returned, Spare};
use hal_runtime::wait::{SpinLock, SpinLockGuard, blocking, wake};
use hal_runtime::{Buffer, Device, DeviceObserver, Error, ErrorKind, Place, Pod, Process, Queue};

use crate::clock::CoarseInstant;
use crate::heap::BlockId;
use crate::request::Site;
use crate::state::{AfterUnlock, PoolState};
use crate::store::{Layout, ReleaseCall, Store};

/// How long a trim waits for a driver that may be waiting for a kernel.
const TRIM_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct PoolInner {
    state: SpinLock<PoolState>,
    pub(crate) device: Device,
    pub(crate) place: Place,
    pub(crate) layout: Layout,
    pub(crate) process: Process,
    /// For a share: the pool that it is a share of, and its block there.
    parent: Option<(Arc<PoolInner>, BlockId)>,
    shares: SpinLock<Vec<Weak<PoolInner>>>,
    this: Weak<PoolInner>,
}

impl PoolInner {
    pub(crate) fn new(
        device: &Device,
        place: Place,
        store: Store,
        parent: Option<(Arc<Self>, BlockId)>,
    ) -> Arc<Self> {
        let inner = Arc::new_cyclic(|this| Self {
            layout: store.layout,
            state: SpinLock::new(PoolState::new(store)),
            device: device.clone(),
            place,
            process: Process::current(),
            parent,
            shares: SpinLock::default(),
            this: this.clone(),
        });
        device.observe(inner.this.clone());
        if let Some((parent, _)) = &inner.parent {
            parent.adopt(&inner);
        }
        inner
    }

    /// Notes a new share, so that it closes with this pool.
    fn adopt(&self, share: &Self) {
        let mut shares = self.shares.lock();
        // Sweeping only when the list is full keeps the total time linear.
        if shares.len() == shares.capacity() {
            shares.retain(|share| share.strong_count() > 0);
            let live = shares.len();
            shares.reserve(live);
        }
        shares.push(share.this.clone());
        drop(shares);
        if self.edit(|state| state.is_closed) {
            share.close();
        }
    }

    /// Changes the state, and then does the work that this has put off until the unlock. The
    /// caller has made sure that this is the pool's process.
    pub(crate) fn edit<R>(&self, change: impl FnOnce(&mut PoolState) -> R) -> R {
        let mut state = self.state.lock();
        let PoolState { last_return, store, ledger, .. } = &mut *state;
        // This drops a reference to the pool, but never the last, since the caller has one.
        last_return.clear(store, ledger);
        let result = change(&mut state);
        self.unlock(state);
        result
    }

    /// [`edit`](Self::edit), except in the child of a `fork`, where the lock may be held by a thread
    /// that does not exist.
    pub(crate) fn try_edit<R>(&self, change: impl FnOnce(&mut PoolState) -> R) -> Option<R> {
        self.process.is_current().then(|| self.edit(change))
    }

    fn unlock(&self, mut state: SpinLockGuard<'_, PoolState>) {
        let after_unlock = std::mem::take(&mut state.after_unlock);
        drop(state);
        for work in after_unlock {
            match work {
                AfterUnlock::Wake(waker) => wake(waker),
                AfterUnlock::Watch(position) => {
                    position.wake_when_finished(&Arc::new(ServeOnWake(self.this.clone())).into())
                }
                AfterUnlock::Alarm(time) => self.set_alarm(time),
            }
        }
    }

    /// Takes a buffer, if that needs neither the driver nor a wait. The request has been checked.
    #[inline(always)]
    pub(crate) fn take_at_once<T: Pod>(
        self: &Arc<Self>,
        len: usize,
        queue: &Queue,
        site: Site,
        label: &Option<Arc<str>>,
    ) -> Option<Buffer<T>> {
        let (bytes, now) = (len * size_of::<T>(), CoarseInstant::now());
        let mut state = self.state.lock();
        if !state.admits_newcomers() {
            return None;
        }
        let PoolState { last_return, store, ledger, .. } = &mut *state;
        if let Some((returned, pool)) = last_return.renew(store, bytes, queue.id()) {
            ledger.renew(returned.tag() as BlockId, bytes, site, label, now);
            drop(state);
            // SAFETY: `T` has been checked, the block fits it exactly, and it is still taken.
            return Some(unsafe { Spare::from(returned).renew(len, pool) });
        }
        let pool = last_return.clear(store, ledger);
        let id = store.take_at_once(bytes, queue.id())?;
        last_return.last_taken = Some(id);
        ledger.assign(id, bytes, site, label, now);
        ledger.confirm(id);
        // SAFETY: `T` has been checked, and the block was taken for `len` of it.
        Some(unsafe { store.lend(id, len, pool.unwrap_or_else(|| self.clone())) })
    }

    /// Gives a returned block straight back to the heap, and serves whoever waits for it.
    #[inline(never)]
    fn take_back(&self, mut state: SpinLockGuard<'_, PoolState>, returned: Returned) {
        let PoolState { last_return, store, ledger, .. } = &mut *state;
        last_return.clear(store, ledger);
        ledger.release(returned.tag() as BlockId);
        store.give_back(returned);
        if state.line.len() > 0 {
            state.serve(None);
            self.unlock(state);
        }
    }

    pub(crate) fn close(&self) {
        if self.refuse(Error::new(ErrorKind::Closed, "the pool is closed")) {
            let shares = std::mem::take(&mut *self.shares.lock());
            shares.iter().filter_map(Weak::upgrade).for_each(|share| share.close());
        }
    }

    /// Fails all requests from now on. Returns `false` after a `fork`.
    fn refuse(&self, error: Error) -> bool {
        let refuse = |state: &mut PoolState| {
            state.is_closed |= error.kind() == ErrorKind::Closed;
            state.refusal.get_or_insert_with(|| error.clone());
            state.note_driver_call_ended();
        };
        self.try_edit(refuse).is_some()
    }

    /// Asks the device which parked blocks it has finished with. Returns whether any came back.
    pub(crate) fn poll_device(&self) -> bool {
        let returns = |state: &mut PoolState| state.store.heap.occupancy().returns;
        let (before, mut seen) = (self.edit(returns), None);
        // A block that several queues use is parked for one at a time.
        loop {
            let (awaited, now) = self.edit(|state| {
                state.store.heap.sweep();
                (state.store.heap.awaited(), returns(state))
            });
            // `count` polls every queue, where `any` would stop at the first that has finished.
            if seen.replace(now) == Some(now)
                || awaited.iter().filter(|last| last.poll()).count() == 0
            {
                return self.edit(|state| {
                    state.store.heap.sweep();
                    state.serve(None);
                    returns(state) != before
                });
            }
        }
    }

    /// Gives the driver back all that is idle, and returns its size.
    pub(crate) fn trim(&self) -> usize {
        if self.try_edit(|state| state.store.heap.park_all()).is_none() {
            return 0;
        }
        self.poll_device();
        let releases = self.edit(|state| {
            state.store.evict_idle();
            state.store.segments.take_releases()
        });
        let bytes = releases.iter().map(ReleaseCall::bytes).sum();
        if let Some(ended) = self.release(releases) {
            _ = blocking(|| ended.recv_timeout(TRIM_PATIENCE));
        }
        bytes
    }

    /// Gives memory back to the driver. Where that can wait for a kernel, which may in turn wait for
    /// this thread, another thread does it. The channel that is returned then closes when it is done.
    pub(crate) fn release(&self, releases: Vec<ReleaseCall>) -> Option<mpsc::Receiver<()>> {
        let inner = self.this.upgrade().filter(|_| !releases.is_empty())?;
        if !self.device.backend().drop_may_block() {
            inner.run_releases(releases);
            return None;
        }
        let ((send, work), (ending, ended)) = (mpsc::channel(), mpsc::channel());
        let run = move || {
            work.into_iter().for_each(|releases| inner.run_releases(releases));
            drop((inner, ending));
        };
        _ = thread::Builder::new().name("hal-pool-release".into()).spawn(run);
        // Without a thread, blocking here is better than keeping the memory for ever.
        send.send(releases).unwrap_or_else(|unsent| self.run_releases(unsent.0));
        Some(ended)
    }

    fn run_releases(&self, mut releases: Vec<ReleaseCall>) {
        ReleaseCall::run(&mut releases, &self.device);
        self.edit(|state| {
            releases.iter().for_each(|release| state.store.segments.end_release(release));
            state.note_driver_call_ended();
        });
    }

    /// Serves the line at `time`. Futures have no timer of their own, and an alarm is rare enough
    /// to have a thread.
    fn set_alarm(&self, time: Instant) {
        let inner = self.this.clone();
        let ring = move || {
            thread::sleep(time.saturating_duration_since(Instant::now()));
            let Some(inner) = inner.upgrade() else { return };
            inner.edit(|state| {
                state.alarm.take_if(|alarm| *alarm == time);
                state.serve(None);
            });
        };
        // A `loom` model has no clock.
        let thread = thread::Builder::new().name("hal-pool-alarm".into());
        if !cfg!(loom) && thread.spawn(ring.clone()).is_err() {
            ring();
        }
    }
}

impl Lessor for PoolInner {
    fn give_back(self: Arc<Self>, returned: Returned) {
        // SAFETY: `self` keeps the pool alive, here or once it has moved into the state. Nobody can
        // take it from there before the one store that unlocks, which is this reference's last use.
        let mut state = unsafe { &*Arc::as_ptr(&self) }.state.lock();
        if state.last_return.has_room() & state.admits_newcomers() {
            return state.last_return.put(returned, self);
        }
        self.take_back(state, returned);
    }
}

impl DeviceObserver for PoolInner {
    fn lost(&self, cause: &Error) {
        self.refuse(cause.clone());
    }

    fn release_idle(&self) {
        self.trim();
    }
}

/// A share goes back with its store, so that the next one of its size finds its pages in place.
impl Drop for PoolInner {
    fn drop(&mut self) {
        let Some((parent, id)) = self.parent.take().filter(|_| self.process.is_current()) else {
            return;
        };
        let store = std::mem::replace(&mut self.state.get_mut().store, Store::empty(self.layout));
        let pending = store.heap.pending();
        parent.edit(|state| {
            state.store.swap_kept(id, Some(Box::new(store)));
            state.ledger.release(id);
            pending.into_iter().for_each(|position| state.store.heap.add_use(id, position));
            state.store.heap.give_back(id);
            state.serve(None);
        });
    }
}

/// A waker that serves the line.
struct ServeOnWake(Weak<PoolInner>);

impl Wake for ServeOnWake {
    fn wake(self: Arc<Self>) {
        if let Some(inner) = self.0.upgrade() {
            inner.edit(|state| state.serve(None));
        }
    }
}
