//! What a back end implements.
//!
//! A back end only drives its vendor's API. By the time it is called, the runtime has checked bounds,
//! limits and device identity, worked out the hazards, and arranged for everything that a command
//! names to outlive it.
//!
//! These rules hold for every trait here:
//! - Any object may be used and dropped on any thread, and dropped in any order. Each keeps alive
//!   what it needs, such as its context.
//! - No method panics.
//! - An error of kind [`Lost`](crate::ErrorKind::Lost) ends the whole device.

mod channel;
#[cfg(feature = "drivers")]
mod driver;
mod job;
#[cfg(feature = "drivers")]
mod library;
mod pages;
mod signal;
mod span;
mod work;

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

pub use channel::{Channel, Channels, HostTensor, Message};
#[cfg(feature = "drivers")]
pub use driver::{DriverLife, Release, at_exit, poll_until};
pub use job::{Job, Submitter};
#[cfg(feature = "drivers")]
pub use library::Library;
pub use pages::Pages;
pub use signal::Signal;
pub use span::Span;
pub use work::{
    Argument, Call, Foreign, Launch, LoadedKernel, Recorded, Sequence, Transfer, Value, Work,
};

use crate::{Error, ErrorKind, MemoryInfo, Place, Priority, Properties, Result};

/// Bytes of the host's, such as a mapped file, which stay in place for as long as this is held.
pub type HostBytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// One opened device.
///
/// # Safety
/// - [`alloc`](Self::alloc) returns memory of at least the size asked for, which overlaps nothing
///   else and is all zeros if that was asked for.
/// - Pinned and shared memory has a [host address](Memory::host_ptr), aligned to 64 bytes.
/// - [`read`](Self::read) and [`write`](Self::write) touch only the span and the slice, and never
///   touch the slice once they have returned, even with an error.
/// - [`is_peer`](Self::is_peer) is an equivalence relation.
pub unsafe trait Device: Any + Send + Sync {
    /// The device's facts and limits. The runtime asks once.
    fn properties(&self) -> Properties;

    /// Free and total memory.
    ///
    /// # Errors
    /// The driver's.
    fn memory_info(&self) -> Result<MemoryInfo>;

    /// Allocates `bytes`, which is not zero, without waiting for any queue.
    ///
    /// # Errors
    /// `OutOfMemory`, on which the runtime reclaims what it can and asks once more.
    fn alloc(&self, bytes: usize, place: Place, zeroed: bool) -> Result<Box<dyn Memory>>;

    /// Reserves `bytes` of addresses, as memory whose [`pages`](Memory::pages) are all unmapped.
    ///
    /// # Errors
    /// `Unsupported` without virtual memory in `place`; `OutOfMemory` without enough addresses.
    fn reserve(&self, _bytes: usize, _place: Place) -> Result<Box<dyn Memory>> {
        Err(unsupported("virtual memory"))
    }

    /// Allocates zeroed memory that the host and a running kernel both see. Called only if
    /// [`Properties::sharing`] offers it.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc).
    fn alloc_shared(&self, _bytes: usize) -> Result<Box<dyn Memory>> {
        Err(unsupported("memory shared with a running kernel"))
    }

    /// Makes an in-order queue that is independent of all others. Each command on a `timed` one
    /// has a fence of its own, with a [duration](Fence::duration).
    ///
    /// # Errors
    /// The driver's.
    fn queue(&self, timed: bool) -> Result<Box<dyn Queue>>;

    /// Like [`queue`](Self::queue), with a hint to the device's scheduler. By default it is ignored.
    ///
    /// # Errors
    /// The driver's.
    fn queue_with_priority(&self, timed: bool, _priority: Priority) -> Result<Box<dyn Queue>> {
        self.queue(timed)
    }

    /// Copies device memory into a slice of the same length, and blocks until that is done. It
    /// does not wait for any queue.
    ///
    /// # Errors
    /// The driver's.
    ///
    /// # Safety
    /// The span is this device's and not empty, and nothing writes it during the call.
    unsafe fn read(&self, from: &Span, to: &mut [u8]) -> Result<()>;

    /// The reverse of [`read`](Self::read).
    ///
    /// # Errors
    /// The driver's.
    ///
    /// # Safety
    /// The span is this device's and not empty, and nothing else uses it during the call.
    unsafe fn write(&self, from: &[u8], to: &Span) -> Result<()>;

    /// Compiles a module from source.
    ///
    /// # Errors
    /// `Build`, with the log in the message.
    fn build(&self, _source: &str, _options: &[&str]) -> Result<Box<dyn Module>> {
        Err(unsupported("a compiler"))
    }

    /// Loads a compiled module.
    ///
    /// # Errors
    /// `Build`, also for bytes that are no program at all.
    ///
    /// # Safety
    /// As for the runtime's `Device::load`.
    unsafe fn load(&self, _binary: &[u8], _options: &[&str]) -> Result<Box<dyn Module>> {
        Err(unsupported("compiled modules"))
    }

    /// Records steps for faster replay, without running them. The result comes back through
    /// [`Sequence::recording`]. With `None`, queues submit the steps one by one.
    ///
    /// # Errors
    /// The driver's, or a foreign call's.
    ///
    /// # Safety
    /// The steps are valid as for [`Queue::submit`], and outlive every use of the recording.
    unsafe fn record(&self, _steps: &[Work]) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        Ok(None)
    }

    /// Whether a recording follows changes to its steps' values, grids and buffers. If so, a queue
    /// brings it up to date with each [`Sequence`] that it submits, by the
    /// [revisions](Sequence::revisions). By default, no, and a changed sequence is recorded again.
    fn updates_recordings(&self) -> bool {
        false
    }

    /// Makes device memory of the host's own bytes, without a copy, if the device can read them
    /// where they are. They start on a page, and nothing will write them. By default, it cannot.
    ///
    /// # Errors
    /// The driver's.
    fn borrow_host(&self, _bytes: HostBytes) -> Result<Option<Box<dyn Memory>>> {
        Ok(None)
    }

    /// The longest pattern for [`Work::Fill`]. The runtime turns longer ones into copies. By default,
    /// one byte.
    fn max_fill_pattern(&self) -> usize {
        1
    }

    /// Whether dropping memory, a queue, a module, a recording or the device may wait for running
    /// work. If so, the runtime drops them on a thread of its own. By default, no.
    fn drop_may_block(&self) -> bool {
        false
    }

    /// Whether this device's queues can copy to and from `other`'s memory, and follow its fences.
    /// By default, no.
    fn is_peer(&self, _other: &dyn Device) -> bool {
        false
    }

    /// The vendor's own host-to-device channels, if it has them.
    fn channels(&self) -> Option<&dyn Channels> {
        None
    }

    /// The device that this one wraps, and whose memory and modules it hands out.
    fn inner(&self) -> Option<&dyn Device> {
        None
    }
}

/// One allocation, which is freed on drop. No command uses it by then.
///
/// # Safety
/// A host address stays the same, and is valid for the whole allocation, until the drop.
pub unsafe trait Memory: Any + Send + Sync {
    /// Where the host can reach the memory directly, if it can.
    fn host_ptr(&self) -> Option<NonNull<u8>> {
        None
    }

    /// The allocation that this one wraps and owns, which [`Span::memory`] then finds.
    fn inner(&self) -> Option<&dyn Memory> {
        None
    }

    /// Its pages, if it came from [`Device::reserve`].
    fn pages(&self) -> Option<&dyn Pages> {
        None
    }
}

/// A native in-order queue. The runtime makes one call at a time, and drops it only when idle.
///
/// # Safety
/// - Commands take effect in the order of the calls, each after those before it and after the
///   fences followed, however those ended. Each touches only what it names.
/// - A fence reports only when that holds for the command or marker it stands for and the device
///   has let go of the memory, unless it reports `Lost`. On success, the host sees what was written.
/// - A fence reports `Cancelled` only if its command did nothing.
/// - A back end that sets [`Properties::stops_after_failure`] either runs each job through
///   [`Job::run`], or loses the device with any failure.
pub unsafe trait Queue: Any + Send + Sync {
    /// Enqueues a command and returns without waiting. It starts without any further call, or, if
    /// it has no fence and cannot [stall](Job::may_stall), once a marker follows it.
    ///
    /// Return a fence if one comes cheaply, or if commands can fail one by one. With `None`, the
    /// command shares the outcome of the next fence, and the runtime asks for a
    /// [`marker`](Self::marker) when something needs one, and otherwise within 50 ms.
    ///
    /// # Errors
    /// The driver's. Unless the kind is `Lost`, or the work is a foreign call, a sequence or a
    /// pitched copy, nothing was enqueued.
    ///
    /// # Safety
    /// - The job's memory and kernels are this device's, or in a copy a peer's.
    /// - They stay alive until a fence at or after this command has reported.
    /// - All conflicting work is earlier in this queue, or has been [followed](Self::follow).
    unsafe fn submit(&self, job: &Job) -> Result<Option<Arc<dyn Fence>>>;

    /// A fence for everything enqueued so far, by the runtime or through the raw handle.
    ///
    /// # Errors
    /// With no fence there is no proof that the device has let go, so any error loses the device.
    /// Where it can, a back end drains the queue instead and returns a fence that has passed.
    fn marker(&self) -> Result<Arc<dyn Fence>>;

    /// Holds later commands back until `fence` has reported, whatever it reports. The fence is from
    /// another queue of this device, or of a peer. The call itself does not block.
    ///
    /// # Errors
    /// The driver's.
    fn follow(&self, fence: &Arc<dyn Fence>) -> Result<()>;

    /// Runs one command to its end, and returns its duration on a timed queue. This is for a wrapper
    /// that passes commands on one at a time. A queue that is a host thread can do the work on the
    /// calling thread instead, which saves two switches between threads.
    ///
    /// # Errors
    /// As for `submit`, or the command's own. Unless it is `Lost`, the device has let go of the memory.
    ///
    /// # Safety
    /// As for `submit`. All earlier work in this queue has ended, and no other call overlaps this one.
    unsafe fn submit_and_wait(&self, job: &Job) -> Result<Option<Duration>> {
        // SAFETY: the caller's promise.
        let submitted = unsafe { self.submit(job) };
        let fence = match &submitted {
            Ok(Some(fence)) => fence.clone(),
            // A refused command may have been enqueued in part.
            _ => self.marker().map_err(|error| error.with_kind(ErrorKind::Lost))?,
        };
        fence.wait().and(submitted).map(|_| fence.duration())
    }
}

/// A point in a queue. Any number of threads may ask it, any number of times. It may be dropped
/// while a queue still waits for it.
///
/// # Safety
/// - It reports as [`Queue`] says. If it cannot tell whether the device has let go, it reports
///   `Lost`.
/// - Users can reach it and downcast it, so no safe, public method changes what it reports.
pub unsafe trait Fence: Any + Send + Sync {
    /// The outcome, if there is one yet. Does not block.
    fn poll(&self) -> Option<Result<()>>;

    /// Blocks until there is an outcome.
    ///
    /// # Errors
    /// The command's failure.
    fn wait(&self) -> Result<()>;

    /// How long the command ran, on a timed queue, once it has succeeded.
    fn duration(&self) -> Option<Duration> {
        None
    }
}

/// Loaded code. The runtime keeps it alive for as long as any of its kernels, but safe code that calls
/// [`Device::build`] itself may not: a kernel whose `check` uses the module has to hold it.
pub trait Module: Any + Send + Sync {
    /// Finds a kernel by name.
    ///
    /// # Errors
    /// `InvalidInput` if there is none.
    fn kernel(&self, name: &str) -> Result<Box<dyn Kernel>>;

    /// The compiled form, which [`Device::load`] accepts.
    ///
    /// # Errors
    /// `Unsupported` if the driver does not give it out.
    fn binary(&self) -> Result<Vec<u8>> {
        Err(unsupported("a module's binary"))
    }
}

/// One entry point of a module.
pub trait Kernel: Any + Send + Sync {
    /// Refuses a launch that this kernel cannot take, such as one with too few arguments. The
    /// core has checked the device's limits.
    ///
    /// # Errors
    /// `InvalidInput` or `Unsupported`.
    fn check(&self, _launch: &Launch) -> Result<()> {
        Ok(())
    }
}

/// A back end's object as its own type.
///
/// # Errors
/// `InvalidInput`, saying that `what` is another back end's.
#[inline]
pub fn downcast<'a, T: Any>(object: &'a dyn Any, what: &str) -> Result<&'a T> {
    let foreign =
        || Error::new(ErrorKind::InvalidInput, format!("the {what} is another back end's"));
    object.downcast_ref().ok_or_else(foreign)
}

fn unsupported(what: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("this back end does not offer {what}"))
}
