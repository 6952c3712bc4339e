//! Windows: memory that each rank exposes to the others.

mod builder;
mod dynamic;
mod epochs;
mod loan;
mod properties;
mod shared;
mod signal;

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;
use hal_runtime::{Buffer, Result};

pub use self::builder::WindowBuilder;
pub use self::dynamic::Region;
pub use self::properties::{AttributeKey, MemoryModel};
pub use self::shared::Segment;
pub use self::signal::Compare;
use crate::borrowing::refuse_in_loan;
use crate::comm::Comm;
use crate::state::WindowState;

/// Memory of which each rank exposes a part, for all to read and write without its help.
///
/// Creating and [freeing](Self::free) a window are [collective](Comm). Operations need an epoch,
/// which [`fence`](Self::fence), [`start`](Self::start), [`lock`](Self::lock) or
/// [`lock_all`](Self::lock_all) opens.
///
/// Every method fails with `Lost`, naming the rank, once a rank of the job has failed. Errors pass
/// through the window's [`ErrorHandler`](crate::ErrorHandler). When a window's device is lost, that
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

impl<T: Pod> Window<T> {
    /// Starts a window with a name, hints, signals or a displacement unit.
    pub fn builder(comm: &Comm) -> WindowBuilder<'_, T> {
        WindowBuilder::new(comm)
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
