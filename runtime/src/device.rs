//! What a program does with a device.
//!
//! The type is declared in `track/device_state.rs`, below the buffers and queues that hold one. Its
//! methods are here, above them, since they make those.

use std::any::Any;
use std::fs::File;
use std::sync::Weak;

use crate::track::DeviceState;
use crate::{
    AddressRange, Buffer, Device, DeviceObserver, Error, ErrorKind, MemoryInfo, Module, Place, Pod,
    Priority, Properties, Queue, Result, SharedWords, backend, file, transfer,
};

impl Device {
    /// Its facts and limits.
    #[inline]
    pub fn properties(&self) -> &Properties {
        &self.state.properties
    }

    /// Its free and total memory.
    ///
    /// # Errors
    /// The driver's.
    pub fn memory_info(&self) -> Result<MemoryInfo> {
        self.state.call(|backend| backend.memory_info())
    }

    /// Says whether the device is still usable, as far as is known, without asking the driver.
    ///
    /// # Errors
    /// `Lost` with the cause, or `Unavailable` after a `fork`.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.state.check()
    }

    /// Makes a queue, which runs independently of all others.
    ///
    /// # Errors
    /// The driver's.
    pub fn queue(&self) -> Result<Queue> {
        Ok(Queue::new(self, self.state.call(|backend| backend.queue(false))?, false))
    }

    /// Makes a queue whose events have a [duration](crate::Event::duration), at some cost for each
    /// command.
    ///
    /// # Errors
    /// The driver's.
    pub fn timed_queue(&self) -> Result<Queue> {
        Ok(Queue::new(self, self.state.call(|backend| backend.queue(true))?, false))
    }

    /// Makes a queue with a hint to the device's scheduler, which orders nothing and interrupts no
    /// running command. A device without priorities ignores it.
    ///
    /// # Errors
    /// The driver's.
    pub fn queue_with_priority(&self, priority: Priority) -> Result<Queue> {
        let native = self.state.call(|backend| backend.queue_with_priority(false, priority))?;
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
        Buffer::zeroed(self, place, len)
    }

    /// Allocates without zeroing.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc).
    ///
    /// # Safety
    /// No element is read, mapped or given to a CPU kernel before it has been written.
    pub unsafe fn alloc_uninit<T: Pod>(&self, place: Place, len: usize) -> Result<Buffer<T>> {
        // SAFETY: the caller's promise.
        unsafe { Buffer::uninit(self, place, len) }
    }

    /// Allocates device memory that holds `data`. Blocks for the copy, but waits for no queue.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc), or the driver's.
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        // SAFETY: it is written whole before anyone sees it.
        let buffer = unsafe { self.alloc_uninit(Place::Device, data.len())? };
        transfer::write_now(&buffer, data, None)?;
        Ok(buffer)
    }

    /// A [read-only](Buffer::make_read_only) buffer with a copy of `len` elements of a file, from
    /// any byte `offset`. Blocks for the copy, which goes in pieces. Threads may share the file.
    ///
    /// # Errors
    /// `InvalidInput` if the file ends too soon; `Failed` if it cannot be read; otherwise as for
    /// [`alloc`](Self::alloc).
    pub fn read_file<T: Pod>(&self, file: &File, offset: u64, len: usize) -> Result<Buffer<T>> {
        file::read(self, file, offset, len)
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
        unsafe { file::map(self, file, offset, len) }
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
        Ok(Module::new(self, self.state.call(|backend| backend.build(source, options))?))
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
        Ok(Module::new(self, self.state.call(|backend| unsafe { backend.load(binary, options) })?))
    }

    /// Releases staging and what finished commands hold, and waits up to a second for the driver to
    /// free it. That happens by itself within moments; this is for when the memory is needed now.
    pub fn reclaim(&self) {
        self.state.reclaim();
    }

    /// Tells `observer`, for as long as it lives, when the device is lost or runs out of memory.
    /// It may miss a loss before this call, so [`check`](Self::check) afterwards.
    pub fn observe(&self, observer: Weak<dyn DeviceObserver>) {
        if self.state.process.is_current() {
            self.state.observers.add(observer);
        }
    }
}

/// For back ends and pools.
impl Device {
    /// Wraps a back end's device.
    pub fn new(backend: impl backend::Device) -> Self {
        Self { state: DeviceState::new(Box::new(backend)) }
    }

    /// Names a device that is not this one, for an error message.
    pub fn describe_other(&self, other: &Self) -> String {
        self.state.describe_other(&other.state)
    }

    /// The back end's side of this device.
    #[inline]
    pub fn backend(&self) -> &dyn backend::Device {
        &*self.state.backend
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
