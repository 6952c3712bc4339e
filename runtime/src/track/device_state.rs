//! What everything that is made from one device shares.

use std::fmt;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::position::Retire;
use super::{Block, Deferred, Pipe, Reaper, Recycler};
use crate::observer::Observers;
use crate::wait::SpinLock;
use crate::{Error, ErrorKind, Place, Process, Properties, Result, backend};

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
pub struct Device {
    pub(crate) state: Arc<DeviceState>,
}

pub(crate) struct DeviceState {
    pub(crate) recycler: Recycler,
    /// Kept between large copies, since pinning memory is slow.
    spare_pipe: SpinLock<Option<Pipe>>,
    pub(crate) backend: Deferred<dyn backend::Device>,
    pub(crate) properties: Properties,
    pub(crate) process: Process,
    pub(crate) reaper: Arc<Reaper>,
    queues: SpinLock<Vec<Weak<dyn Retire>>>,
    lost: OnceLock<Error>,
    pub(crate) observers: Observers,
}

impl DeviceState {
    pub(crate) fn new(backend: Box<dyn backend::Device>) -> Arc<Self> {
        let reaper = Reaper::new(backend.drop_may_block());
        Arc::new(Self {
            recycler: Recycler::new(),
            spare_pipe: SpinLock::default(),
            properties: backend.properties(),
            backend: reaper.guard(backend),
            process: reaper.process,
            reaper,
            queues: SpinLock::default(),
            lost: OnceLock::new(),
            observers: Observers::default(),
        })
    }

    /// See [`Device::check`].
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.process.check()?;
        self.lost.get().map_or(Ok(()), |cause| Err(cause.clone()))
    }

    /// Calls the back end if the device is usable, and notices if it no longer is.
    pub(crate) fn call<R>(
        self: &Arc<Self>,
        call: impl FnOnce(&dyn backend::Device) -> Result<R>,
    ) -> Result<R> {
        self.check()?;
        call(&*self.backend).inspect_err(|error| self.note(error))
    }

    /// Marks the device as lost, and tells its observers, if that is what the error says.
    pub(super) fn note(self: &Arc<Self>, error: &Error) {
        if error.kind() == ErrorKind::Lost && self.lost.set(error.clone()).is_ok() {
            // The caller may hold a queue's locks, under which no waker may run.
            let (device, cause) = (self.clone(), error.clone());
            let tell = move || device.observers.for_each(|observer| observer.lost(&cause));
            // Without a thread, waiters learn of the loss at their next call.
            let started = std::thread::Builder::new().name("hal-lost".into()).spawn(tell);
            crate::ok_or_log("announcing a lost device", started.map_err(Error::from));
        }
    }

    pub(crate) fn alloc_block(
        self: &Arc<Self>,
        bytes: usize,
        place: Place,
        zeroed: bool,
    ) -> Result<Arc<Block>> {
        let limit = self.properties.max_allocation;
        if place == Place::Device && bytes > limit {
            let message = format!("{self} allocates at most {limit} bytes at once, not {bytes}");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        // Drivers refuse a size of zero.
        let memory = self.allocate(|backend| backend.alloc(bytes.max(1), place, zeroed))?;
        Ok(Block::new(self.reaper.guard(memory), place))
    }

    /// [`call`](Self::call), with a second try once all idle memory has been given back.
    pub(crate) fn allocate<R>(
        self: &Arc<Self>,
        call: impl Fn(&dyn backend::Device) -> Result<R>,
    ) -> Result<R> {
        self.call(&call).or_else(|error| {
            if error.kind() != ErrorKind::OutOfMemory {
                return Err(error);
            }
            self.observers.for_each(|observer| observer.release_idle());
            self.reclaim();
            self.call(&call)
        })
    }

    /// Whether this device's queues can use `other`'s memory and events in a copy.
    pub(crate) fn reaches(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.backend.is_peer(&*other.backend)
    }

    /// See [`Device::describe_other`].
    pub(crate) fn describe_other(&self, other: &Self) -> String {
        if self.to_string() == other.to_string() {
            return format!("a second opening of {other} (clone the `Device` instead)");
        }
        other.to_string()
    }

    /// Has [`reclaim`](Self::reclaim) visit a new queue.
    pub(crate) fn register(&self, queue: Weak<dyn Retire>) {
        let mut queues = self.queues.lock();
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(queue);
    }

    /// Pinned bytes of their own, not zeroed, that no buffer covers.
    pub(crate) fn alloc_pinned_span(self: &Arc<Self>, bytes: usize) -> Result<backend::Span> {
        // SAFETY: the block has that many bytes.
        Ok(unsafe { self.alloc_block(bytes, Place::Pinned, false)?.span(0..bytes) })
    }

    /// Lends `copy` a pipe. Copies that run at the same time each get their own.
    pub(crate) fn with_pipe(
        self: &Arc<Self>,
        copy: impl FnOnce(&mut Pipe) -> Result<()>,
    ) -> Result<()> {
        self.check()?;
        let spare = self.spare_pipe.lock().take();
        let mut pipe = spare.map_or_else(|| self.new_pipe(), Ok)?;
        copy(&mut pipe).inspect_err(|error| self.note(error))?;
        let _other = self.spare_pipe.lock().replace(pipe);
        Ok(())
    }

    fn new_pipe(self: &Arc<Self>) -> Result<Pipe> {
        let queue = self.reaper.guard(self.call(|backend| backend.queue(false))?);
        // SAFETY: the memory is this device's, and fresh.
        Ok(unsafe { Pipe::new(queue, self.alloc_pinned_span(2 * Pipe::PIECE)?) })
    }

    /// See [`Device::reclaim`].
    pub(crate) fn reclaim(&self) {
        if !self.process.is_current() {
            return;
        }
        let queues: Vec<_> = self.queues.lock().iter().filter_map(Weak::upgrade).collect();
        queues.into_iter().for_each(|queue| queue.reclaim());
        self.release_spares();
        self.reaper.flush(RECLAIM_LIMIT);
    }

    /// Lets go of what is kept only to make the next commands and copies cheap.
    pub(super) fn release_spares(&self) {
        self.recycler.trim();
        let _pipe = self.spare_pipe.lock().take();
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }
}

impl Eq for Device {}

impl fmt::Display for DeviceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Properties { backend, index, .. } = &self.properties;
        f.pad(&format!("{backend}:{index}"))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.state.fmt(f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self}, {:?})", self.state.properties.name)
    }
}
