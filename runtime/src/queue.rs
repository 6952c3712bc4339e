//! An in-order stream of commands.

use std::fmt;
use std::sync::Arc;

use crate::command::copy::check_lengths;
use crate::track::{Request, Timeline};
use crate::{
    Buffer, Command, Device, Error, ErrorKind, Event, Pod, Rect, Result, backend, transfer,
};

/// Runs commands in the order they were submitted, while the host goes on.
///
/// A command that conflicts with one on another queue waits for it on the device. Clones are the
/// same queue, and equal. Dropping the last does not block: what was submitted still runs.
#[derive(Clone)]
pub struct Queue(Arc<OpenQueue>);

struct OpenQueue {
    timeline: Arc<Timeline>,
    device: Device,
}

impl Drop for OpenQueue {
    fn drop(&mut self) {
        self.timeline.close();
    }
}

impl Queue {
    pub(crate) fn new(device: &Device, backend: Box<dyn backend::Queue>, is_adopted: bool) -> Self {
        let timeline = Timeline::new(&device.state, backend, is_adopted);
        device.state.register(Arc::<Timeline>::downgrade(&timeline));
        Self(Arc::new(OpenQueue { timeline, device: device.clone() }))
    }

    /// The device that it runs on.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Submits a command, without waiting for it. The queue keeps the command's memory and code
    /// alive until it has ended.
    ///
    /// # Errors
    /// `InvalidInput` for another device's command; `InUse` if it conflicts with a live mapping;
    /// the known failure of a command that was to write one of its inputs; or the driver's. If
    /// a foreign call, a sequence or a pitched copy is refused part-way, its outputs carry the error.
    #[inline]
    pub fn submit(&self, command: &Command) -> Result<Event> {
        self.submit_after(command, &[])
    }

    /// Submits a command that starts only after `events`, and fails if any of them does.
    ///
    /// Where the device [stops after a failure](crate::Properties::stops_after_failure) it then
    /// does not run. Elsewhere it may, and is reported as failed. The call blocks only for an
    /// unfinished event of a device that this one cannot wait for, such as another vendor's.
    ///
    /// # Errors
    /// As for [`submit`](Self::submit); or `Cancelled` if one of the events is known to have failed.
    #[inline]
    pub fn submit_after(&self, command: &Command, events: &[Event]) -> Result<Event> {
        command.0.submit_to(&self.0.timeline, events)
    }

    /// Copies a slice into a buffer of the same length. The slice is free again on return.
    ///
    /// Up to 64 KiB is staged, and the call returns without waiting, unless this queue already has
    /// 1 GiB of staged bytes in flight. A larger write blocks for the commands that use the buffer,
    /// and for the copy; to avoid that, [`copy`](Self::copy) from a pinned buffer.
    ///
    /// # Errors
    /// `InvalidInput` if the lengths differ; otherwise as for [`submit`](Self::submit).
    pub fn write<T: Pod>(&self, from: &[T], to: &Buffer<T>) -> Result<Event> {
        transfer::write(&self.0.timeline, from, to)
    }

    /// Copies a buffer into a slice of the same length, and blocks until that is done. Up to 64 KiB
    /// of device memory takes its turn in the queue; anything else waits only for the commands that
    /// write it. To wait in another way, [`copy`](Self::copy) into a pinned buffer and
    /// [map](Buffer::map) that.
    ///
    /// # Errors
    /// `InvalidInput` if the lengths differ; the failure of a command that was to write the
    /// buffer; otherwise as for [`submit`](Self::submit).
    pub fn read<T: Pod>(&self, from: &Buffer<T>, to: &mut [T]) -> Result<()> {
        transfer::read(&self.0.timeline, from, to)
    }

    /// [`read`](Self::read), into a new vector.
    ///
    /// # Errors
    /// As for `read`; or `OutOfMemory` if the host cannot hold the vector.
    pub fn read_to_vec<T: Pod>(&self, from: &Buffer<T>) -> Result<Vec<T>> {
        let mut elements = bytemuck::try_zeroed_vec(from.len()).map_err(|()| {
            let message =
                format!("the host has no {} bytes to read a buffer into", from.byte_len());
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        self.read(from, &mut elements)?;
        Ok(elements)
    }

    /// Submits a [`Command::copy`]. One of the buffers is this queue's device's. If the other
    /// belongs to a device that it cannot reach, the bytes go through the host and the call blocks.
    ///
    /// # Errors
    /// As for `Command::copy` and [`submit`](Self::submit).
    pub fn copy<T: Pod>(&self, from: &Buffer<T>, to: &Buffer<T>) -> Result<Event> {
        check_lengths(from.len(), to.len())?;
        self.copy_2d(from, to, Rect::new(from.len(), 1))
    }

    /// Submits a [`Command::copy_2d`], or goes through the host as [`copy`](Self::copy) does.
    ///
    /// # Errors
    /// As for `Command::copy_2d` and [`submit`](Self::submit).
    pub fn copy_2d<T: Pod>(&self, from: &Buffer<T>, to: &Buffer<T>, rect: Rect) -> Result<Event> {
        transfer::copy_2d(&self.0.timeline, from, to, rect)
    }

    /// Submits a [`Command::fill`].
    ///
    /// # Errors
    /// As for [`submit`](Self::submit).
    pub fn fill<T: Pod>(&self, buffer: &Buffer<T>, value: T) -> Result<Event> {
        self.submit(&Command::fill(buffer, value)?)
    }

    /// An event for everything submitted so far. It fails if one of those commands has failed or
    /// been cancelled, and no caller has yet been told so by the command's event or by a mark. A
    /// wait that timed out or was dropped has told nobody.
    ///
    /// # Errors
    /// `Lost`, if the device is.
    pub fn mark(&self) -> Result<Event> {
        Request { is_mark: true, ..Request::default() }.submit_to(&self.0.timeline).map(Event::new)
    }

    /// Blocks until everything submitted so far has ended. For the other forms of waiting, use
    /// the event from [`mark`](Self::mark).
    ///
    /// # Errors
    /// As for that event.
    pub fn finish(&self) -> Result<()> {
        self.mark()?.wait()
    }
}

/// For back ends and pools.
impl Queue {
    /// Wraps a native queue that a back end has adopted from its user.
    ///
    /// # Safety
    /// `backend` is of the type that `device`'s back end uses, and runs on that device.
    pub unsafe fn adopt(device: &Device, backend: Box<dyn backend::Queue>) -> Self {
        Self::new(device, backend, true)
    }

    /// What [`Position::queue_id`](crate::lease::Position::queue_id) gives for its commands.
    #[inline]
    pub fn id(&self) -> usize {
        Arc::as_ptr(self.0.timeline.progress()).addr()
    }

    /// The back end's side of this queue, from which it derives a raw handle.
    ///
    /// # Errors
    /// `InvalidInput` if it is not a `Q`.
    pub fn backend_as<Q: backend::Queue>(&self) -> Result<&Q> {
        backend::downcast(&*self.0.timeline.backend, "queue")
    }
}

impl PartialEq for Queue {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Queue {}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Queue(on {})", self.device())
    }
}
