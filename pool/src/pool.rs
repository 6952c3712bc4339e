//! The public face of a pool. The work is done in the modules that it imports.

use std::fmt;
use std::panic::Location;
use std::time::Duration;

use hal_runtime::{Budget, Buffer, BufferFuture, BufferSource, Device, Place, Pod, Queue, Result};

use crate::growable::Growable;
use crate::matrix::{Matrix, Shape};
use crate::recording::Recording;
use crate::report::{self, Holder, Stats};
use crate::requester::Requester;
use crate::sequence::SequenceBuilder;
use crate::ticket::WaitLimit;

/// Device or pinned memory that threads and tasks share, and wait for when it is all taken.
///
/// A pool hands out plain [`Buffer`]s, which come back when their last clone,
/// view or command is dropped. Clones of a pool are handles to the same memory, and each has
/// options of its own: [`unzeroed`](Self::unzeroed), [`labelled`](Self::labelled) and
/// [`behind_events`](Self::behind_events).
///
/// Dropping a handle never blocks. The memory is freed once every handle and buffer has gone.
///
/// In the child of a `fork` the pool is closed and looks empty, and requests fail with `Unavailable`.
#[derive(Clone)]
pub struct Pool(Requester);

impl Pool {
    /// A pool of buffers of any size, which never reserves more than `bytes` from the driver.
    ///
    /// It starts empty, and grows as it is used. Each buffer takes its
    /// [`footprint`](Self::footprint) out of the budget.
    pub fn with_budget(device: &Device, place: Place, bytes: usize) -> Self {
        Self(Requester::new(device, place, Budget::Bytes(bytes)))
    }

    /// A pool of buffers of any size, which grows for as long as the driver lets it.
    pub fn unbounded(device: &Device, place: Place) -> Self {
        Self(Requester::new(device, place, Budget::Unlimited))
    }

    /// A pool of `count` reusable buffers, each a driver allocation of its own.
    ///
    /// A request takes the smallest free slot that fits, to within 3%. If none does, a slot is
    /// allocated or, once all have been, the smallest free one is reallocated.
    pub fn with_slots(device: &Device, place: Place, count: usize) -> Self {
        Self(Requester::new(device, place, Budget::Buffers(count)))
    }

    /// A handle whose buffers are not zeroed, and may show an earlier tenant's bytes.
    #[must_use]
    pub fn unzeroed(&self) -> Self {
        Self(Requester { is_zeroed: false, ..self.0.clone() })
    }

    /// A handle whose buffers carry `label` in timeouts and in [`holders`](Self::holders).
    #[must_use]
    pub fn labelled(&self, label: &str) -> Self {
        Self(Requester { label: Some(label.into()), ..self.0.clone() })
    }

    /// A handle that takes memory which other queues still use, sooner than grow or wait.
    ///
    /// The host goes on at once, and the device holds the new buffer's commands until those uses
    /// have ended. The pool cannot foresee which use will end first, so this suits queues that
    /// never stall for long.
    #[must_use]
    pub fn behind_events(&self) -> Self {
        Self(Requester { behind_events: true, ..self.0.clone() })
    }

    /// The device that the memory belongs to.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.inner.device
    }

    /// Where the memory lies.
    pub fn place(&self) -> Place {
        self.0.inner.place
    }

    /// How much of a budget a buffer of `bytes` takes, with the alignment and padding that the
    /// device asks for.
    pub fn footprint(&self, bytes: usize) -> usize {
        self.0.footprint(bytes)
    }

    /// The budget that buffers of these sizes in bytes need together: the sum of their
    /// [footprints](Self::footprint). Count a growable buffer at its maximum.
    ///
    /// A [share](Self::share) of this size holds them all, in whichever order they are taken.
    pub fn budget_for(&self, sizes: impl IntoIterator<Item = usize>) -> usize {
        self.0.budget_for(sizes)
    }

    /// The size of a page, if the pool has virtual memory. See the guide for what that changes.
    pub fn page_size(&self) -> Option<usize> {
        self.0.inner.layout.page
    }

    /// Takes `len` elements, to be used first on `queue`. Blocks until there is room.
    ///
    /// Memory that only `queue` still uses is reused at once, and zeroing is a command on `queue`.
    /// The buffer is nonetheless safe to use on any queue, at once.
    ///
    /// # Errors
    /// - `OutOfMemory`, without waiting, if the request could not fit even an empty pool; or if the
    ///   device has no memory, all that is idle has been given back, and no pending free would do.
    /// - `InvalidInput` for another device's queue, or a `T` that has no size or needs more than
    ///   the device's alignment; or in a waker or a destructor that runs while this thread is
    ///   growing a pool, if it would have to wait.
    /// - `Closed`; or as for [`Device::check`].
    #[inline]
    #[track_caller]
    pub fn acquire<T: Pod>(&self, len: usize, queue: &Queue) -> Result<Buffer<T>> {
        self.0.take(len, queue, WaitLimit::FOREVER, Location::caller())
    }

    /// [`acquire`](Self::acquire), waiting for nothing but the driver's allocator.
    ///
    /// # Errors
    /// Also `WouldBlock`, if there is no room or the room is being kept for an earlier request.
    #[inline]
    #[track_caller]
    pub fn try_acquire<T: Pod>(&self, len: usize, queue: &Queue) -> Result<Buffer<T>> {
        self.0.take(len, queue, WaitLimit::None, Location::caller())
    }

    /// [`acquire`](Self::acquire), waiting for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`, with a message that says what is free and who holds the rest.
    #[inline]
    #[track_caller]
    pub fn acquire_timeout<T: Pod>(
        &self,
        len: usize,
        queue: &Queue,
        timeout: Duration,
    ) -> Result<Buffer<T>> {
        self.0.take(len, queue, WaitLimit::For(timeout), Location::caller())
    }

    /// [`acquire`](Self::acquire), as a future for any runtime.
    ///
    /// It joins the line when it is first polled. If it is then left alone, it holds up nobody beyond
    /// the memory set aside for it, and dropping it loses nothing. A poll that grows the pool blocks
    /// while the driver allocates.
    ///
    /// # Errors
    /// As for `acquire`.
    #[track_caller]
    pub fn acquire_async<T: Pod>(
        &self,
        len: usize,
        queue: &Queue,
    ) -> impl Future<Output = Result<Buffer<T>>> + Send + use<T> {
        self.0.take_async(len, queue, Location::caller())
    }

    /// Takes a buffer of each length, all or nothing. Blocks until there is room for all, and holds
    /// none of them meanwhile, so tasks that each need several cannot deadlock.
    ///
    /// For buffers of different types, take bytes and [`cast`](Buffer::cast) them.
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire).
    #[track_caller]
    pub fn acquire_many<T: Pod>(&self, lens: &[usize], queue: &Queue) -> Result<Vec<Buffer<T>>> {
        self.0.take_many(lens, queue, WaitLimit::FOREVER, Location::caller())
    }

    /// [`acquire_many`](Self::acquire_many), waiting for nothing but the driver's allocator.
    ///
    /// # Errors
    /// As for [`try_acquire`](Self::try_acquire).
    #[track_caller]
    pub fn try_acquire_many<T: Pod>(
        &self,
        lens: &[usize],
        queue: &Queue,
    ) -> Result<Vec<Buffer<T>>> {
        self.0.take_many(lens, queue, WaitLimit::None, Location::caller())
    }

    /// [`acquire_many`](Self::acquire_many), waiting for at most `timeout`.
    ///
    /// # Errors
    /// As for [`acquire_timeout`](Self::acquire_timeout).
    #[track_caller]
    pub fn acquire_many_timeout<T: Pod>(
        &self,
        lens: &[usize],
        queue: &Queue,
        timeout: Duration,
    ) -> Result<Vec<Buffer<T>>> {
        self.0.take_many(lens, queue, WaitLimit::For(timeout), Location::caller())
    }

    /// [`acquire_many`](Self::acquire_many), as a future like that of
    /// [`acquire_async`](Self::acquire_async).
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire).
    #[track_caller]
    pub fn acquire_many_async<T: Pod>(
        &self,
        lens: &[usize],
        queue: &Queue,
    ) -> impl Future<Output = Result<Vec<Buffer<T>>>> + Send + use<T> {
        self.0.take_many_async(lens, queue, Location::caller())
    }

    /// Takes `len` elements that can [grow](Growable::grow) to `max_len`. Blocks until there is
    /// room.
    ///
    /// # Errors
    /// `InvalidInput` if `len` exceeds `max_len`; otherwise as for [`acquire`](Self::acquire).
    #[track_caller]
    pub fn acquire_growable<T: Pod>(
        &self,
        len: usize,
        max_len: usize,
        queue: &Queue,
    ) -> Result<Growable<T>> {
        Growable::take(&self.0, [len, max_len], queue, WaitLimit::FOREVER, Location::caller())
    }

    /// [`acquire_growable`](Self::acquire_growable), waiting for nothing but the driver's allocator.
    ///
    /// # Errors
    /// Also `WouldBlock`, as for [`try_acquire`](Self::try_acquire).
    #[track_caller]
    pub fn try_acquire_growable<T: Pod>(
        &self,
        len: usize,
        max_len: usize,
        queue: &Queue,
    ) -> Result<Growable<T>> {
        Growable::take(&self.0, [len, max_len], queue, WaitLimit::None, Location::caller())
    }

    /// [`acquire_growable`](Self::acquire_growable), waiting for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`, as for [`acquire_timeout`](Self::acquire_timeout).
    #[track_caller]
    pub fn acquire_growable_timeout<T: Pod>(
        &self,
        len: usize,
        max_len: usize,
        queue: &Queue,
        timeout: Duration,
    ) -> Result<Growable<T>> {
        Growable::take(&self.0, [len, max_len], queue, WaitLimit::For(timeout), Location::caller())
    }

    /// [`acquire_growable`](Self::acquire_growable), as a future like that of
    /// [`acquire_async`](Self::acquire_async).
    ///
    /// # Errors
    /// As for `acquire_growable`.
    #[track_caller]
    pub fn acquire_growable_async<T: Pod>(
        &self,
        len: usize,
        max_len: usize,
        queue: &Queue,
    ) -> impl Future<Output = Result<Growable<T>>> + Send + use<T> {
        Growable::take_async(&self.0, [len, max_len], queue, Location::caller())
    }

    /// Takes a matrix, of which every row starts at the device's alignment. Blocks until there is
    /// room.
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire).
    #[track_caller]
    pub fn acquire_matrix<T: Pod>(&self, shape: Shape, queue: &Queue) -> Result<Matrix<T>> {
        let (len, pitch) = shape.aligned_layout::<T>(self.device());
        Matrix::new(self.acquire(len, queue)?, shape, pitch)
    }

    /// [`acquire_matrix`](Self::acquire_matrix), waiting for nothing but the driver's allocator.
    ///
    /// # Errors
    /// As for [`try_acquire`](Self::try_acquire).
    #[track_caller]
    pub fn try_acquire_matrix<T: Pod>(&self, shape: Shape, queue: &Queue) -> Result<Matrix<T>> {
        let (len, pitch) = shape.aligned_layout::<T>(self.device());
        Matrix::new(self.try_acquire(len, queue)?, shape, pitch)
    }

    /// [`acquire_matrix`](Self::acquire_matrix), waiting for at most `timeout`.
    ///
    /// # Errors
    /// As for [`acquire_timeout`](Self::acquire_timeout).
    #[track_caller]
    pub fn acquire_matrix_timeout<T: Pod>(
        &self,
        shape: Shape,
        queue: &Queue,
        timeout: Duration,
    ) -> Result<Matrix<T>> {
        let (len, pitch) = shape.aligned_layout::<T>(self.device());
        Matrix::new(self.acquire_timeout(len, queue, timeout)?, shape, pitch)
    }

    /// [`acquire_matrix`](Self::acquire_matrix), as a future like that of
    /// [`acquire_async`](Self::acquire_async).
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire).
    #[track_caller]
    pub fn acquire_matrix_async<T: Pod>(
        &self,
        shape: Shape,
        queue: &Queue,
    ) -> impl Future<Output = Result<Matrix<T>>> + Send + use<T> {
        let (len, pitch) = shape.aligned_layout::<T>(self.device());
        let buffer = self.acquire_async(len, queue);
        async move { Matrix::new(buffer.await?, shape, pitch) }
    }

    /// Sets `bytes` of the budget aside, all or nothing, as a pool with that budget and this
    /// handle's options. Blocks until there is room.
    ///
    /// The share's requests wait only for its own buffers. Here it counts as one live buffer, and
    /// comes back once its handles and buffers have gone and their commands have ended.
    ///
    /// A share is meant for one job, whose [growable buffers](Growable) last as long as it
    /// does. So a request that cannot fit beside those fails with `OutOfMemory`, and does not wait.
    /// [`budget_for`](Self::budget_for) gives the size to ask for.
    ///
    /// # Errors
    /// `InvalidInput` for a pool with slots; otherwise as for [`acquire`](Self::acquire).
    #[track_caller]
    pub fn share(&self, bytes: usize) -> Result<Self> {
        self.0.take_share(bytes, WaitLimit::FOREVER, Location::caller()).map(Self)
    }

    /// [`share`](Self::share), waiting for nothing but the driver's allocator.
    ///
    /// # Errors
    /// Also `WouldBlock`, as for [`try_acquire`](Self::try_acquire).
    #[track_caller]
    pub fn try_share(&self, bytes: usize) -> Result<Self> {
        self.0.take_share(bytes, WaitLimit::None, Location::caller()).map(Self)
    }

    /// [`share`](Self::share), waiting for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`, as for [`acquire_timeout`](Self::acquire_timeout).
    #[track_caller]
    pub fn share_timeout(&self, bytes: usize, timeout: Duration) -> Result<Self> {
        self.0.take_share(bytes, WaitLimit::For(timeout), Location::caller()).map(Self)
    }

    /// [`share`](Self::share), as a future like that of [`acquire_async`](Self::acquire_async).
    ///
    /// # Errors
    /// As for `share`.
    #[track_caller]
    pub fn share_async(&self, bytes: usize) -> impl Future<Output = Result<Self>> + Send + use<> {
        let share = self.0.take_share_async(bytes, Location::caller());
        async move { share.await.map(Self) }
    }

    /// Starts a sequence whose temporaries come from this handle, to be replayed first on `queue`.
    pub fn sequence(&self, queue: &Queue) -> SequenceBuilder {
        SequenceBuilder::new(&self.0, queue)
    }

    /// Allocates now what would otherwise be allocated on demand, and blocks while the driver does.
    ///
    /// A pool with slots makes each slot that is not in use at least `bytes` large. Any other pool
    /// grows until it has reserved `bytes` in all.
    ///
    /// # Errors
    /// `OutOfMemory` if that is beyond the budget or the device, or for more than 2²⁰ slots;
    /// otherwise as for [`acquire`](Self::acquire). What it had allocated by then stays in the pool.
    #[track_caller]
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        self.0.reserve(bytes, Location::caller())
    }

    /// Gives the driver back every page or allocation that is wholly idle, and returns their size in
    /// bytes. Blocks for up to a second while the driver frees them.
    pub fn trim(&self) -> usize {
        self.0.inner.trim()
    }

    /// Fails every request, waiting or yet to come, with `Closed`, and closes the pool's shares too.
    /// Buffers that have been handed out stay valid.
    pub fn close(&self) {
        self.0.inner.close();
    }

    /// Whether [`close`](Self::close) has been called on any handle.
    pub fn is_closed(&self) -> bool {
        self.0.inner.try_edit(|state| state.is_closed).unwrap_or(true)
    }

    /// The figures as they are now. It asks the device which commands have ended, and takes time in
    /// proportion to the number of free blocks.
    pub fn stats(&self) -> Stats {
        if self.0.inner.try_edit(|state| state.store.heap.park_all()).is_none() {
            return Stats::default();
        }
        self.0.inner.poll_device();
        self.0.inner.edit(|state| state.stats())
    }

    /// Who holds the live buffers, those that hold the most first.
    pub fn holders(&self) -> Vec<Holder> {
        report::holders(self.0.inner.try_edit(|state| state.ledger.tenants()).unwrap_or_default())
    }

    /// Starts to record the buffers that are live and all that follow, for `xpuhal replay`. Each
    /// takes 24 bytes of host memory. A recording under way is discarded.
    pub fn start_recording(&self) {
        self.0.inner.try_edit(|state| state.ledger.start_recording());
    }

    /// Ends the recording. It is empty if none was started.
    pub fn finish_recording(&self) -> Recording {
        let recorder = self.0.inner.try_edit(|state| state.ledger.recorder.take()).flatten();
        recorder.map(|recorder| recorder.finish()).unwrap_or_default()
    }
}

/// Requests made through this trait have the handle's options.
impl BufferSource for Pool {
    fn device(&self) -> &Device {
        self.device()
    }

    fn place(&self) -> Place {
        self.place()
    }

    #[track_caller]
    fn request(&self, bytes: usize, queue: &Queue) -> BufferFuture {
        Box::pin(self.acquire_async(bytes, queue))
    }

    fn budget(&self) -> Budget {
        self.0.inner.layout.budget
    }

    fn footprint(&self, bytes: usize) -> usize {
        self.footprint(bytes)
    }

    fn in_use(&self) -> usize {
        let stats = self.stats();
        if let Budget::Buffers(_) = self.budget() {
            stats.live_buffers
        } else {
            stats.live_footprint
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
