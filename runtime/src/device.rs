//! An opened device.

use std::any::Any;
use std::fmt;
use std::fs::File;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use crate::buffer::byte_len;
use crate::observer::{DeviceObserver, Observers};
use crate::track::{Block, Deferred, Pipe, Reaper, Recycler, Timeline};
use crate::wait::SpinLock;
use crate::{
    AddressRange, Buffer, Error, ErrorKind, MemoryInfo, Module, Place, Pod, Priority, Process,
    Properties, Queue, Result, SharedWords, backend,
};

/// How long [`Device::reclaim`] waits for deferred frees.
const RECLAIM_LIMIT: Duration = Duration::from_secs(1);

/// A device, from a back end's `open`. It displays as its id, such as `cuda:0`.
///
/// Clones are the same device, and equal. Opening the same hardware again gives another device,
/// whose buffers this one can only copy. Everything made from a device keeps it open.
///
/// Once a device is lost, every call that needs it fails with [`ErrorKind::Lost`]. In the child of
/// a `fork`, they fail with [`ErrorKind::Unavailable`].
#[derive(Clone)]
pub struct Device(Arc<OpenDevice>);

struct OpenDevice {
    recycler: Recycler,
    /// Kept between large copies, since pinning memory is slow.
    spare_pipe: SpinLock<Option<Pipe>>,
    backend: Deferred<dyn backend::Device>,
    properties: Properties,
    process: Process,
    reaper: Arc<Reaper>,
    queues: SpinLock<Vec<Weak<Timeline>>>,
    lost: OnceLock<Error>,
    observers: Observers,
}

impl Device {
    /// Its facts and limits.
    #[inline]
    pub fn properties(&self) -> &Properties {
        &self.0.properties
    }

    /// Its free and total memory.
    ///
    /// # Errors
    /// The driver's.
    pub fn memory_info(&self) -> Result<MemoryInfo> {
        self.call(|backend| backend.memory_info())
    }

    /// Says whether the device is still usable, as far as is known, without asking the driver.
    ///
    /// # Errors
    /// `Lost` with the cause, or `Unavailable` after a `fork`.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.process().check()?;
        self.0.lost.get().map_or(Ok(()), |cause| Err(cause.clone()))
    }

    /// Makes a queue, which runs independently of all others.
    ///
    /// # Errors
    /// The driver's.
    pub fn queue(&self) -> Result<Queue> {
        Ok(Queue::new(self, self.call(|backend| backend.queue(false))?, false))
    }

    /// Makes a queue whose events have a [duration](crate::Event::duration), at some cost for each
    /// command.
    ///
    /// # Errors
    /// The driver's.
    pub fn timed_queue(&self) -> Result<Queue> {
        Ok(Queue::new(self, self.call(|backend| backend.queue(true))?, false))
    }

    /// Makes a queue with a hint to the device's scheduler, which orders nothing and interrupts no
    /// running command. A device without priorities ignores it.
    ///
    /// # Errors
    /// The driver's.
    pub fn queue_with_priority(&self, priority: Priority) -> Result<Queue> {
        let native = self.call(|backend| backend.queue_with_priority(false, priority))?;
        Ok(Queue::new(self, native, false))
    }

    /// Allocates `len` zeroed elements of device memory.
    ///
    /// # Errors
    /// `OutOfMemory`, after a [`reclaim`](Self::reclaim) and a second try; `InvalidInput` if `T`
    /// has no size.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.alloc_in(Place::Device, len)
    }

    /// Allocates `len` zeroed elements in the given place.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc).
    pub fn alloc_in<T: Pod>(&self, place: Place, len: usize) -> Result<Buffer<T>> {
        Ok(Buffer::whole(self, self.alloc_block(byte_len::<T>(len)?, place, true)?, len))
    }

    /// Allocates without zeroing.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc).
    ///
    /// # Safety
    /// No element is read, mapped or given to a CPU kernel before it has been written.
    pub unsafe fn alloc_uninit<T: Pod>(&self, place: Place, len: usize) -> Result<Buffer<T>> {
        Ok(Buffer::whole(self, self.alloc_block(byte_len::<T>(len)?, place, false)?, len))
    }

    /// Allocates device memory that holds `data`. Blocks for the copy, but waits for no queue.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc), or the driver's.
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        // SAFETY: it is written whole before anyone sees it.
        let buffer = unsafe { self.alloc_uninit(Place::Device, data.len())? };
        crate::transfer::write_now(&buffer, data, None)?;
        Ok(buffer)
    }

    /// A [read-only](Buffer::make_read_only) buffer with a copy of `len` elements of a file, from
    /// any byte `offset`. Blocks for the copy, which goes in pieces. Threads may share the file.
    ///
    /// # Errors
    /// `InvalidInput` if the file ends too soon; `Failed` if it cannot be read; otherwise as for
    /// [`alloc`](Self::alloc).
    pub fn read_file<T: Pod>(&self, file: &File, offset: u64, len: usize) -> Result<Buffer<T>> {
        crate::file::read(self, file, offset, len)
    }

    /// Like [`read_file`](Self::read_file), but the buffer lies over the mapped file, with no copy,
    /// where it can. That takes a device that shares the host's memory, and an `offset` that is
    /// aligned for `T`. Otherwise it is a copy, so the host never holds the bytes twice.
    ///
    /// A mapped buffer is a view that starts where its bytes do. Mind the device's
    /// [`argument_alignment`](crate::Properties::argument_alignment) when you bind it by hand.
    ///
    /// # Errors
    /// As for `read_file`.
    ///
    /// # Safety
    /// Nobody changes or shortens the file while the buffer, or a command that uses it, lives.
    pub unsafe fn map_file<T: Pod>(
        &self,
        file: &File,
        offset: u64,
        len: usize,
    ) -> Result<Buffer<T>> {
        // SAFETY: the caller's promise.
        unsafe { crate::file::map(self, file, offset, len) }
    }

    /// Allocates `len` zeroed words to share with running kernels. [`Sharing`](crate::Sharing) says
    /// what both sides may do with them.
    ///
    /// # Errors
    /// `Unsupported` if the device has no such memory, or `OutOfMemory`.
    pub fn alloc_shared(&self, len: usize) -> Result<SharedWords> {
        SharedWords::alloc(self, len)
    }

    /// Reserves `bytes` of addresses, without memory behind them.
    ///
    /// # Errors
    /// `Unsupported` if the device has no virtual memory in `place`; `OutOfMemory` if it has too few
    /// addresses.
    pub fn reserve_addresses(&self, place: Place, bytes: usize) -> Result<AddressRange> {
        AddressRange::reserve(self, place, bytes)
    }

    /// Compiles source in the device's own language, OpenCL C or CUDA C, with the compiler's own
    /// options. Blocks until that is done.
    ///
    /// # Errors
    /// `Build`, with the log in the message; `Unsupported` if the device has no compiler.
    pub fn build(&self, source: &str, options: &[&str]) -> Result<Module> {
        Ok(Module::new(self, self.call(|backend| backend.build(source, options))?))
    }

    /// Loads what [`Module::binary`] or a vendor's compiler gave: PTX, a cubin, an Ascend kernel
    /// binary, or an OpenCL one that its back end has adopted. Blocks until that is done.
    ///
    /// # Errors
    /// `Build`, with any log in the message; `Unsupported` if the device takes no binaries.
    ///
    /// # Safety
    /// A driver trusts a binary as the system trusts a shared library. So the bytes are as their
    /// maker left them, or are no program at all, or have only such damage as the back end's guide
    /// says that it catches.
    pub unsafe fn load(&self, binary: &[u8], options: &[&str]) -> Result<Module> {
        // SAFETY: the caller's promise.
        Ok(Module::new(self, self.call(|backend| unsafe { backend.load(binary, options) })?))
    }

    /// Releases staging and what finished commands hold, and waits up to a second for the driver to
    /// free it. That happens by itself within moments; this is for when the memory is needed now.
    pub fn reclaim(&self) {
        if !self.process().is_current() {
            return;
        }
        let queues: Vec<_> = self.0.queues.lock().iter().filter_map(Weak::upgrade).collect();
        for queue in queues {
            queue.poll();
            queue.trim_staging(0);
        }
        self.release_spares();
        self.0.reaper.flush(RECLAIM_LIMIT);
    }

    /// Tells `observer`, for as long as it lives, when the device is lost or runs out of memory.
    /// It may miss a loss before this call, so [`check`](Self::check) afterwards.
    pub fn observe(&self, observer: Weak<dyn DeviceObserver>) {
        if self.process().is_current() {
            self.0.observers.add(observer);
        }
    }

    /// Calls the back end if the device is usable, and notices if it no longer is.
    pub(crate) fn call<R>(
        &self,
        call: impl FnOnce(&dyn backend::Device) -> Result<R>,
    ) -> Result<R> {
        self.check()?;
        call(self.backend()).inspect_err(|error| self.note(error))
    }

    pub(crate) fn note(&self, error: &Error) {
        if error.kind() == ErrorKind::Lost && self.0.lost.set(error.clone()).is_ok() {
            // The caller may hold a queue's locks, under which no waker may run.
            let (device, cause) = (self.clone(), error.clone());
            let tell = move || device.0.observers.for_each(|observer| observer.lost(&cause));
            // Without a thread, waiters learn of the loss at their next call.
            let started = std::thread::Builder::new().name("hal-lost".into()).spawn(tell);
            crate::ok_or_log("announcing a lost device", started.map_err(Error::from));
        }
    }

    pub(crate) fn alloc_block(
        &self,
        bytes: usize,
        place: Place,
        zeroed: bool,
    ) -> Result<Arc<Block>> {
        let limit = self.properties().max_allocation;
        if place == Place::Device && bytes > limit {
            let message = format!("{self} allocates at most {limit} bytes at once, not {bytes}");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        // Drivers refuse a size of zero.
        let memory = self.allocate(|backend| backend.alloc(bytes.max(1), place, zeroed))?;
        Ok(Block::new(self.reaper().guard(memory), place))
    }

    /// [`call`](Self::call), with a second try once all idle memory has been given back.
    pub(crate) fn allocate<R>(
        &self,
        call: impl Fn(&dyn backend::Device) -> Result<R>,
    ) -> Result<R> {
        self.call(&call).or_else(|error| {
            if error.kind() != ErrorKind::OutOfMemory {
                return Err(error);
            }
            self.0.observers.for_each(|observer| observer.release_idle());
            self.reclaim();
            self.call(&call)
        })
    }

    /// Whether this device's queues can use `other`'s memory and events in a copy.
    pub(crate) fn reaches(&self, other: &Self) -> bool {
        self == other || self.backend().is_peer(other.backend())
    }

    pub(crate) fn register(&self, queue: &Arc<Timeline>) {
        let mut queues = self.0.queues.lock();
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(queue));
    }

    /// Pinned bytes of their own, not zeroed, that no buffer covers.
    pub(crate) fn alloc_pinned_span(&self, bytes: usize) -> Result<backend::Span> {
        // SAFETY: the block has that many bytes.
        Ok(unsafe { self.alloc_block(bytes, Place::Pinned, false)?.span(0..bytes) })
    }

    /// Lends `copy` a pipe. Copies that run at the same time each get their own.
    pub(crate) fn with_pipe(&self, copy: impl FnOnce(&mut Pipe) -> Result<()>) -> Result<()> {
        self.check()?;
        let spare = self.0.spare_pipe.lock().take();
        let mut pipe = spare.map_or_else(|| Pipe::new(self), Ok)?;
        copy(&mut pipe).inspect_err(|error| self.note(error))?;
        let _other = self.0.spare_pipe.lock().replace(pipe);
        Ok(())
    }

    /// Lets go of what is kept only to make the next commands and copies cheap.
    pub(crate) fn release_spares(&self) {
        self.0.recycler.trim();
        let _pipe = self.0.spare_pipe.lock().take();
    }

    #[inline]
    pub(crate) fn recycler(&self) -> &Recycler {
        &self.0.recycler
    }

    pub(crate) fn reaper(&self) -> &Arc<Reaper> {
        &self.0.reaper
    }

    #[inline]
    pub(crate) fn process(&self) -> Process {
        self.0.process
    }
}

/// For back ends and pools.
impl Device {
    /// Wraps a back end's device.
    pub fn new(backend: impl backend::Device) -> Self {
        let reaper = Reaper::new(backend.drop_may_block());
        Self(Arc::new(OpenDevice {
            recycler: Recycler::new(),
            spare_pipe: SpinLock::default(),
            properties: backend.properties(),
            backend: reaper.guard(Box::new(backend)),
            process: reaper.process,
            reaper,
            queues: SpinLock::default(),
            lost: OnceLock::new(),
            observers: Observers::default(),
        }))
    }

    /// Names a device that is not this one, for an error message.
    pub fn describe_other(&self, other: &Self) -> String {
        if self.to_string() == other.to_string() {
            return format!("a second opening of {other} (clone the `Device` instead)");
        }
        other.to_string()
    }

    /// The back end's side of this device.
    #[inline]
    pub fn backend(&self) -> &dyn backend::Device {
        &*self.0.backend
    }

    /// The back end's device as its own type, looking through any wrappers.
    ///
    /// # Errors
    /// `InvalidInput` if this is another back end's device.
    pub fn backend_as<D: backend::Device>(&self) -> Result<&D> {
        std::iter::successors(Some(self.backend()), |device| device.inner())
            .find_map(|device| (device as &dyn Any).downcast_ref())
            .ok_or_else(|| {
                Error::new(ErrorKind::InvalidInput, format!("{self} is another back end's device"))
            })
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Properties { backend, index, .. } = self.properties();
        f.pad(&format!("{backend}:{index}"))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self}, {:?})", self.properties().name)
    }
}
