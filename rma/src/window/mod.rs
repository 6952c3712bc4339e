//! Windows: memory that each rank exposes to the others.
//!
//! This file is the public face of [`Window`] and its builder. The modules below it do the work.

mod attribute;
mod create;
mod loan;
mod region;
mod segment;
mod signal;

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use bytemuck::Pod;
use hal_runtime::{Buffer, Result};

use self::attribute::Attribute;
pub use self::attribute::AttributeKey;
use self::create::{Settings, check_pointer};
use self::loan::{lend, lend_mut};
pub use self::region::Region;
pub use self::segment::Segment;
pub use self::signal::Compare;
use crate::borrowing::refuse_in_loan;
use crate::comm::Comm;
use crate::epoch::{Assert, Exposure, Fence, Lock, LockMode, Started};
use crate::error::{lock, would_block};
use crate::group::Group;
use crate::retry::retry;
use crate::state::{ErrorHandler, Flavor, MemoryModel, WindowState};
use crate::transport::Memory;

/// Memory of which each rank exposes a part, for all to read and write without its help.
///
/// Creating and [freeing](Self::free) a window are [collective](Comm). Operations need an epoch,
/// which [`fence`](Self::fence), [`start`](Self::start), [`lock`](Self::lock) or
/// [`lock_all`](Self::lock_all) opens.
///
/// Every method fails with `Lost`, naming the rank, once a rank of the job has failed. Errors pass
/// through the window's [`ErrorHandler`]. When a window's device is lost, that
/// rank's waits on the window fail with the device's error, and others' waits for it with `Lost`.
///
/// # Dropping
/// Dropping a window does not wait for other ranks. A rank that waits for this one in a fence gets
/// `Lost`. Allocated memory stays valid until all have dropped the window, and on MPI's own windows
/// until MPI ends. Regions are detached, and another process's operations on a part that is in place
/// or on a device may give `Lost`. So `free` a window, except on the way out with an error.
///
/// A panic that drops a window, or an open epoch, fails the whole job even if it is caught.
pub struct Window<T> {
    state: Arc<WindowState>,
    element: PhantomData<fn(T) -> T>,
}

/// # Creating and freeing
impl<T: Pod> Window<T> {
    /// Starts a window with signals or a displacement unit.
    pub fn builder(comm: &Comm) -> WindowBuilder<'_, T> {
        WindowBuilder { comm, settings: Settings { unit: 1, signals: 0 }, element: PhantomData }
    }

    /// [`WindowBuilder::allocate`], with the defaults.
    ///
    /// # Errors
    /// Those of [every way to create one](WindowBuilder#errors).
    pub fn allocate(comm: &Comm, len: usize) -> Result<Self> {
        Self::builder(comm).allocate(len)
    }

    /// [`WindowBuilder::create`], with the defaults.
    ///
    /// # Errors
    /// Those of [every way to create one](WindowBuilder#errors).
    pub fn create(comm: &Comm, data: Vec<T>) -> Result<Self> {
        Self::builder(comm).create(data)
    }

    /// [`WindowBuilder::dynamic`], with the defaults.
    ///
    /// # Errors
    /// Those of [every way to create one](WindowBuilder#errors).
    pub fn dynamic(comm: &Comm) -> Result<Self> {
        Self::builder(comm).dynamic()
    }

    /// [`WindowBuilder::shared`], with the defaults.
    ///
    /// # Errors
    /// Those of [every way to create one](WindowBuilder#errors).
    pub fn shared(comm: &Comm, len: usize) -> Result<Self> {
        Self::builder(comm).shared(len)
    }

    /// [`WindowBuilder::on_device`], with the defaults.
    ///
    /// # Errors
    /// Those of [every way to create one](WindowBuilder#errors).
    pub fn on_device(comm: &Comm, buffer: &Buffer<T>) -> Result<Self> {
        Self::builder(comm).on_device(buffer)
    }

    /// Waits until every rank has called it, then frees the memory and deletes the attributes.
    ///
    /// # Errors
    /// `InUse`, on all ranks, if one still has an epoch open, and those of
    /// [every collective](Comm#errors-of-every-collective). The window is then just dropped.
    pub fn free(self) -> Result<()> {
        self.state.report(self.state.free(|| Ok(())))
    }

    /// Like [`free`](Self::free), and hands back this rank's part as the last operation left it.
    ///
    /// # Errors
    /// As [`free`](Self::free) and [`to_vec`](Self::to_vec).
    pub fn into_vec(self) -> Result<Vec<T>> {
        self.state.report(self.state.free(|| self.state.copy_own_part()))
    }
}

/// # Opening epochs
impl<T: Pod> Window<T> {
    /// Waits for all ranks, and opens an epoch. It is [collective](Comm).
    ///
    /// # Errors
    /// `InUse`, on all ranks, if one has another epoch open, and those of
    /// [every collective](Comm#errors-of-every-collective).
    pub fn fence(&self) -> Result<Fence<'_, T>> {
        self.fence_with(Assert::NONE)
    }

    /// [`fence`](Self::fence), with assertions.
    ///
    /// # Errors
    /// Also `InvalidInput` for an assertion that is not for fences.
    pub fn fence_with(&self, assert: Assert) -> Result<Fence<'_, T>> {
        Fence::open(&self.state, assert)
    }

    /// Lets each of `origins` [start](Self::start) once on this rank. It does not wait for them.
    ///
    /// # Errors
    /// `InvalidInput` if one of them is not a rank of the window, and `InUse` if this rank is already
    /// exposed, by a post or a fence.
    pub fn post(&self, origins: &Group) -> Result<Exposure<'_>> {
        self.post_with(origins, Assert::NONE)
    }

    /// [`post`](Self::post), with assertions.
    ///
    /// # Errors
    /// Also `InvalidInput` for an assertion that is not for posts.
    pub fn post_with(&self, origins: &Group, assert: Assert) -> Result<Exposure<'_>> {
        Exposure::open(&self.state, origins, assert)
    }

    /// Blocks until each of `targets` has [posted](Self::post) to this rank, and opens an epoch on
    /// them. A rank that does both posts first.
    ///
    /// # Errors
    /// `InvalidInput` if one of them is not a rank of the window, `InUse` if this rank has another
    /// access epoch open, and `Lost` if one has failed or left without posting.
    pub fn start(&self, targets: &Group) -> Result<Started<'_, T>> {
        self.start_with(targets, Assert::NONE)
    }

    /// [`start`](Self::start), with assertions.
    ///
    /// # Errors
    /// Also `InvalidInput` for an assertion that is not for starts.
    pub fn start_with(&self, targets: &Group, assert: Assert) -> Result<Started<'_, T>> {
        Started::open(&self.state, targets, assert, None)
    }

    /// Like [`start`](Self::start), without waiting. If it fails, it has used up no rank's post.
    ///
    /// # Errors
    /// Also `WouldBlock`.
    pub fn try_start(&self, targets: &Group) -> Result<Started<'_, T>> {
        would_block(self.start_timeout(targets, Duration::ZERO))
    }

    /// Like [`start`](Self::start), for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`.
    pub fn start_timeout(&self, targets: &Group, timeout: Duration) -> Result<Started<'_, T>> {
        Started::open(&self.state, targets, Assert::NONE, Instant::now().checked_add(timeout))
    }

    /// Like [`start`](Self::start), as a future for any runtime. Dropping it uses up no post.
    ///
    /// # Errors
    /// As [`start`](Self::start).
    pub async fn start_async(&self, targets: &Group) -> Result<Started<'_, T>> {
        retry(|| self.try_start(targets)).await
    }

    /// Blocks until it has `rank`'s lock, and opens an epoch on that rank. A rank can hold the locks
    /// of several ranks at once.
    ///
    /// # Errors
    /// `InvalidInput` for a bad rank, and `InUse` if this rank has an epoch open on it already.
    #[inline(always)]
    pub fn lock(&self, rank: usize, mode: LockMode) -> Result<Lock<'_, T>> {
        Lock::one(&self.state, rank, mode, None)
    }

    /// [`lock`](Self::lock), with assertions.
    ///
    /// # Errors
    /// Also `InvalidInput` for an assertion that is not for locks.
    pub fn lock_with(&self, rank: usize, mode: LockMode, assert: Assert) -> Result<Lock<'_, T>> {
        Lock::one_with(&self.state, rank, mode, assert)
    }

    /// Like [`lock`](Self::lock), without waiting.
    ///
    /// # Errors
    /// Also `WouldBlock`, if the lock is held or awaited in a conflicting mode.
    pub fn try_lock(&self, rank: usize, mode: LockMode) -> Result<Lock<'_, T>> {
        Lock::try_one(&self.state, rank, mode)
    }

    /// Like [`lock`](Self::lock), for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`.
    pub fn lock_timeout(
        &self,
        rank: usize,
        mode: LockMode,
        timeout: Duration,
    ) -> Result<Lock<'_, T>> {
        Lock::one(&self.state, rank, mode, Instant::now().checked_add(timeout))
    }

    /// Like [`lock`](Self::lock), as a future for any runtime, which may be dropped at any time. It
    /// keeps its place in the queue, but others go ahead once it has not been polled for 100 ms.
    ///
    /// # Errors
    /// As [`lock`](Self::lock).
    pub async fn lock_async(&self, rank: usize, mode: LockMode) -> Result<Lock<'_, T>> {
        Lock::one_async(&self.state, rank, mode).await
    }

    /// Blocks until it has a shared lock on every rank, and opens an epoch on all of them. It is not
    /// collective.
    ///
    /// # Errors
    /// `InUse` if this rank has another access epoch open.
    pub fn lock_all(&self) -> Result<Lock<'_, T>> {
        self.lock_all_with(Assert::NONE)
    }

    /// [`lock_all`](Self::lock_all), with assertions. With [`Assert::NO_CHECK`] it contacts no rank.
    ///
    /// # Errors
    /// Also `InvalidInput` for an assertion that is not for locks.
    pub fn lock_all_with(&self, assert: Assert) -> Result<Lock<'_, T>> {
        Lock::all(&self.state, assert, None)
    }

    /// Like [`lock_all`](Self::lock_all), without waiting. If it fails, it holds no lock.
    ///
    /// # Errors
    /// Also `WouldBlock`, as for [`try_lock`](Self::try_lock).
    pub fn try_lock_all(&self) -> Result<Lock<'_, T>> {
        Lock::try_all(&self.state)
    }

    /// Like [`lock_all`](Self::lock_all), for at most `timeout`. If it fails, it holds no lock.
    ///
    /// # Errors
    /// Also `TimedOut`.
    pub fn lock_all_timeout(&self, timeout: Duration) -> Result<Lock<'_, T>> {
        Lock::all(&self.state, Assert::NONE, Instant::now().checked_add(timeout))
    }

    /// Like [`lock_all`](Self::lock_all), as a future for any runtime. It holds no lock until it has
    /// them all. But it keeps its place in each rank's queue as [`lock_async`](Self::lock_async) does,
    /// so exclusive locks that are asked for later wait for it.
    ///
    /// # Errors
    /// As [`lock_all`](Self::lock_all).
    pub async fn lock_all_async(&self) -> Result<Lock<'_, T>> {
        Lock::all_async(&self.state).await
    }
}

/// # Waiting for signals
impl<T: Pod> Window<T> {
    /// Blocks until this rank's signal at `index` compares so with `value`, and returns the signal.
    /// The data that was put with it is then in this rank's part. It needs no epoch.
    ///
    /// # Errors
    /// `InvalidInput` if there is no such signal. `Lost` once every other rank has left the window:
    /// until then, any of them might still signal.
    #[doc(alias = "wait_until")]
    pub fn wait_signal(&self, index: usize, compare: Compare, value: u64) -> Result<u64> {
        signal::wait(&self.state, index, compare, value, None)
    }

    /// Like [`wait_signal`](Self::wait_signal), without waiting.
    ///
    /// # Errors
    /// Also `WouldBlock`.
    pub fn try_wait_signal(&self, index: usize, compare: Compare, value: u64) -> Result<u64> {
        would_block(self.wait_signal_timeout(index, compare, value, Duration::ZERO))
    }

    /// Like [`wait_signal`](Self::wait_signal), for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`.
    pub fn wait_signal_timeout(
        &self,
        index: usize,
        compare: Compare,
        value: u64,
        timeout: Duration,
    ) -> Result<u64> {
        signal::wait(&self.state, index, compare, value, Instant::now().checked_add(timeout))
    }

    /// Like [`wait_signal`](Self::wait_signal), as a future for any runtime, which may be dropped at
    /// any time.
    ///
    /// # Errors
    /// As [`wait_signal`](Self::wait_signal).
    pub async fn wait_signal_async(
        &self,
        index: usize,
        compare: Compare,
        value: u64,
    ) -> Result<u64> {
        retry(|| self.try_wait_signal(index, compare, value)).await
    }

    /// What this rank's signal at `index` holds now.
    ///
    /// # Errors
    /// `InvalidInput` if there is no such signal.
    pub fn signal(&self, index: usize) -> Result<u64> {
        self.state.team().waiter().poll();
        self.wait_signal(index, Compare::AtLeast, 0)
    }
}

/// # Reaching memory directly
impl<T: Pod> Window<T> {
    /// Lends a range of this rank's own part to `read`, inside an epoch or outside.
    ///
    /// Writes to the range wait until `read` returns, and later loans wait behind them. So `read`
    /// must not wait for another rank, nor for a thread that uses this window. On its own thread,
    /// every call that might wait for a rank fails with `InUse`: operations, collectives, flushes,
    /// opening or ending an epoch, and waiting for a request. An epoch or a window that it drops
    /// lasts until the loan ends. It may borrow from other windows.
    ///
    /// Nothing is copied, except in device memory and where a window uses MPI's own windows between
    /// machines. There `read` gets a copy, which holds off writable loans but no operations. To
    /// exclude those on every transport, hold this rank's exclusive lock.
    ///
    /// # Errors
    /// `InvalidInput` if the range is not within the part. `InUse` within another loan of this window,
    /// or after a second's wait for a loan that may be waiting for this thread's.
    pub fn with_local<R>(
        &self,
        range: impl RangeBounds<usize>,
        read: impl FnOnce(&[T]) -> R,
    ) -> Result<R> {
        self.own_segment().with_slice(range, read)
    }

    /// Like [`with_local`](Self::with_local), for writing: reads of the range wait too. Where a copy
    /// is lent, the elements that `write` changed are stored when it returns.
    ///
    /// If `write` panics, the whole job fails, since the range may be half written.
    ///
    /// # Errors
    /// As [`with_local`](Self::with_local). Also `InUse` if a copy was lent, and an operation has
    /// meanwhile changed an element that `write` changed. Then nothing is stored.
    pub fn with_local_mut<R>(
        &self,
        range: impl RangeBounds<usize>,
        write: impl FnOnce(&mut [T]) -> R,
    ) -> Result<R> {
        self.own_segment().with_slice_mut(range, write)
    }

    /// A copy of this rank's own part.
    ///
    /// # Errors
    /// `OutOfMemory` if there is no room for it.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.state.report(refuse_in_loan().and_then(|()| self.state.copy_own_part()))
    }

    /// A rank's part of a shared window. For no particular rank, the first part that is not empty,
    /// or nothing if all are.
    ///
    /// # Errors
    /// `InvalidInput` for a bad rank, or unless the window is [shared](Self::shared).
    pub fn shared_query(&self, rank: Option<usize>) -> Result<Option<Segment<'_, T>>> {
        self.state.report(Segment::query(&self.state, rank))
    }

    fn own_segment(&self) -> Segment<'_, T> {
        Segment::new(&self.state, self.state.rank())
    }
}

/// # The regions of a dynamic window
impl<T: Pod> Window<T> {
    /// Exposes `data` until it is detached. Other ranks take no part.
    ///
    /// # Errors
    /// `InvalidInput` unless the window is dynamic, and `OutOfMemory`, as when this rank has 16,384
    /// regions attached already.
    pub fn attach(&self, data: Vec<T>) -> Result<Region<T>> {
        // SAFETY: no memory is exposed in place.
        self.state.report(unsafe { Region::attach(&self.state, None, data.len(), &data) })
    }

    /// Like [`attach`](Self::attach), for memory that stays where it is.
    ///
    /// # Safety
    /// As for [`create_in_place`](WindowBuilder::create_in_place), until the region has been
    /// detached or the window freed.
    ///
    /// # Errors
    /// As [`attach`](Self::attach), and `InvalidInput` for a null or misaligned pointer, or for
    /// memory that overlaps a region of this window.
    pub unsafe fn attach_in_place(&self, memory: *mut [T]) -> Result<Region<T>> {
        self.state.report(check_pointer(memory).and_then(|start| {
            // SAFETY: as the caller promises.
            unsafe { Region::attach(&self.state, Some(start), memory.len(), &[]) }
        }))
    }

    /// Ends access to a region, and hands back its data, or nothing if it was attached in place.
    /// It waits only for operations and loans that are under way; later ones fail.
    ///
    /// # Errors
    /// `InvalidInput` for a region that is another window's or is detached already, and `OutOfMemory`.
    pub fn detach(&self, region: &Region<T>) -> Result<Vec<T>> {
        self.state.report(region.detach(&self.state))
    }

    /// [`with_local`](Self::with_local), for a region.
    ///
    /// # Errors
    /// `InvalidInput` if the range is not within the region, or the region is another window's.
    pub fn with_region<R>(
        &self,
        region: &Region<T>,
        range: impl RangeBounds<usize>,
        read: impl FnOnce(&[T]) -> R,
    ) -> Result<R> {
        let (place, len) = self.state.report(region.locate(&self.state, range))?;
        self.state.report(lend(&self.state, self.state.rank(), place, len, read))
    }

    /// [`with_local_mut`](Self::with_local_mut), for a region.
    ///
    /// # Errors
    /// As [`with_region`](Self::with_region) and [`with_local_mut`](Self::with_local_mut).
    pub fn with_region_mut<R>(
        &self,
        region: &Region<T>,
        range: impl RangeBounds<usize>,
        write: impl FnOnce(&mut [T]) -> R,
    ) -> Result<R> {
        let (place, len) = self.state.report(region.locate(&self.state, range))?;
        self.state.report(lend_mut(&self.state, self.state.rank(), place, len, write))
    }
}

/// # Properties
/// All are local to a rank, and none waits.
impl<T: Pod> Window<T> {
    /// Its ranks, numbered as in the communicator that it was created on.
    pub fn group(&self) -> Group {
        self.state.team().roster.group.clone()
    }

    /// How many elements this rank's part holds. A dynamic window has none.
    pub fn len(&self) -> usize {
        self.own_segment().len()
    }

    /// Whether this rank's part is empty.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// This rank's displacement unit, in elements.
    pub fn displacement_unit(&self) -> usize {
        self.own_segment().displacement_unit()
    }

    /// The address of this rank's part, unless that is empty or on a device. See
    /// [`Segment::base`].
    pub fn base(&self) -> Option<NonNull<T>> {
        self.own_segment().base()
    }

    /// How it was created.
    pub fn flavor(&self) -> Flavor {
        self.state.flavor
    }

    /// Its memory model. Every window so far is unified.
    pub fn memory_model(&self) -> MemoryModel {
        MemoryModel::Unified
    }

    /// Its name, which is empty until one is set.
    pub fn name(&self) -> String {
        lock(&self.state.properties).name.clone()
    }

    /// Names it, for debugging.
    pub fn set_name(&self, name: impl Into<String>) {
        let name = name.into();
        lock(&self.state.properties).name = name;
    }

    /// The hints that have been set.
    pub fn hints(&self) -> BTreeMap<String, String> {
        lock(&self.state.properties).hints.clone()
    }

    /// Sets or replaces one of MPI's info hints. Hints are kept to be read back. None relaxes a
    /// promise, so a false one does no harm.
    pub fn set_hint(&self, key: impl Into<String>, value: impl Into<String>) {
        let (key, value) = (key.into(), value.into());
        lock(&self.state.properties).hints.insert(key, value);
    }

    /// Its error handler.
    pub fn error_handler(&self) -> ErrorHandler {
        lock(&self.state.properties).handler.clone()
    }

    /// Replaces its error handler, and returns the old one.
    pub fn set_error_handler(&self, handler: ErrorHandler) -> ErrorHandler {
        mem::replace(&mut lock(&self.state.properties).handler, handler)
    }

    /// The value that is set for `key`.
    pub fn attribute<V: Send + Sync + 'static>(&self, key: &AttributeKey<V>) -> Option<Arc<V>> {
        let attributes = lock(&self.state.attributes);
        Some(Arc::clone(&attributes.get(&key.id)?.downcast_ref::<Attribute<V>>()?.value))
    }

    /// Sets a value for `key`, and deletes the one before.
    pub fn set_attribute<V: Send + Sync + 'static>(&self, key: &AttributeKey<V>, value: V) {
        let attribute = Box::new(Attribute { key: key.clone(), value: Arc::new(value) });
        let _deleted_after_unlocking = lock(&self.state.attributes).insert(key.id, attribute);
    }

    /// Deletes the value for `key`, and says whether there was one.
    pub fn delete_attribute<V>(&self, key: &AttributeKey<V>) -> bool {
        let deleted = lock(&self.state.attributes).remove(&key.id);
        deleted.is_some()
    }
}

impl<T> Drop for Window<T> {
    fn drop(&mut self) {
        self.state.outlive_loans();
    }
}

impl<T> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.state.fmt(f)
    }
}

/// The settings of a [`Window`] to come. Each way to create it is [collective](Comm): all ranks
/// choose the same way, element size and number of signals. The rest may differ by rank.
///
/// # Errors
/// If creating fails on one rank, it fails on all:
/// - `InvalidInput` for a displacement unit of 0, over 2²⁰ signals, or an element type that is empty
///   or aligned to more than 4,096 bytes;
/// - `OutOfMemory`;
/// - the errors of [every collective](Comm#errors-of-every-collective).
#[derive(Debug)]
#[must_use]
pub struct WindowBuilder<'c, T> {
    comm: &'c Comm,
    settings: Settings,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> WindowBuilder<'_, T> {
    /// How many elements one step of displacement into this rank's part is. The default is 1.
    pub fn displacement_unit(mut self, elements: usize) -> Self {
        self.settings.unit = elements;
        self
    }

    /// Gives each rank this many [signals](crate::Signal), which start at 0. The default is none.
    pub fn signals(mut self, count: usize) -> Self {
        self.settings.signals = count;
        self
    }

    /// A window whose part on this rank is `len` zeroed elements.
    ///
    /// # Errors
    /// Those of [every way to create one](Self#errors).
    pub fn allocate(self, len: usize) -> Result<Window<T>> {
        self.open(Flavor::Allocated, Memory::Allocated, Ok(len), &[], None)
    }

    /// A window whose part on this rank is `data`. It moves to where other ranks reach it as fast as
    /// allocated memory, and [`Window::into_vec`] hands it back.
    ///
    /// # Errors
    /// Those of [every way to create one](Self#errors).
    pub fn create(self, data: Vec<T>) -> Result<Window<T>> {
        self.open(Flavor::Created, Memory::Allocated, Ok(data.len()), &data, None)
    }

    /// A window whose part on this rank is `memory`, which stays where it is. Between processes,
    /// each operation on it costs a system call. Where the system forbids that call, a thread of the
    /// target does the operation.
    ///
    /// # Safety
    /// - `memory` is initialised, and valid for reads and writes until [`Window::free`] has
    ///   succeeded on this rank. If it never does, other ranks may write to it until they end.
    /// - Until then no other window exposes it, and it is touched other than through this window
    ///   only while no operation on those elements is under way.
    ///
    /// # Errors
    /// `InvalidInput` for a null or misaligned pointer, and those of
    /// [every way to create one](Self#errors).
    pub unsafe fn create_in_place(self, memory: *mut [T]) -> Result<Window<T>> {
        let start = check_pointer(memory);
        let in_place = Memory::InPlace(*start.as_ref().unwrap_or(&NonNull::dangling()));
        self.open(Flavor::InPlace, in_place, start.map(|_| memory.len()), &[], None)
    }

    /// A window without memory, to which each rank can [attach](Window::attach) regions at any time.
    ///
    /// # Errors
    /// Those of [every way to create one](Self#errors).
    pub fn dynamic(self) -> Result<Window<T>> {
        self.open(Flavor::Dynamic, Memory::Dynamic, Ok(0), &[], None)
    }

    /// Like [`allocate`](Self::allocate), but the parts lie end to end in rank order, and every rank
    /// can borrow any of them through [`Window::shared_query`].
    ///
    /// # Errors
    /// `Unsupported` if the ranks are not all on one machine, and those of
    /// [every way to create one](Self#errors).
    pub fn shared(self, len: usize) -> Result<Window<T>> {
        self.open(Flavor::Shared, Memory::Shared, Ok(len), &[], None)
    }

    /// A window whose part on this rank is `buffer`, on any device. Operations on it are ordered with
    /// the commands that use the buffer, on every queue: they follow those already submitted, and are
    /// complete for those submitted after the synchronisation that completes them.
    ///
    /// # Errors
    /// Those of [every way to create one](Self#errors).
    pub fn on_device(self, buffer: &Buffer<T>) -> Result<Window<T>> {
        let bytes = buffer.cast();
        let len = bytes.clone().map(|_| buffer.len());
        self.open(Flavor::Device, Memory::Device, len, &[], bytes.ok())
    }

    fn open(
        self,
        flavor: Flavor,
        memory: Memory,
        len: Result<usize>,
        data: &[T],
        buffer: Option<Buffer<u8>>,
    ) -> Result<Window<T>> {
        let state = self.settings.create(&self.comm.team, flavor, memory, len, data, buffer)?;
        Ok(Window { state: Arc::new(state), element: PhantomData })
    }
}
