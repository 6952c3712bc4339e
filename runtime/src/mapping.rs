//! The host's direct access to pinned memory.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use crate::track::{Block, Claim, Handle, Mode, Patience, Position, pinned_ptr};
use crate::wait::block_on_until;
use crate::{ErrorKind, Place, Pod, Result, require};

/// A pinned buffer's elements, as a slice.
///
/// While it lives, a command that would write the buffer is refused with [`ErrorKind::InUse`].
/// Forgetting it leaves the buffer mapped for good. The slice cannot outlive it:
///
/// ```compile_fail,E0505
/// # use hal_runtime::Place;
/// let pinned = hal_cpu::open(0).unwrap().alloc_in::<u8>(Place::Pinned, 4).unwrap();
/// let mapping = pinned.map().unwrap();
/// let bytes: &[u8] = &mapping;
/// drop(mapping);
/// assert_eq!(bytes[0], 0);
/// ```
pub struct Mapping<T> {
    region: Handle,
    elements: NonNull<[T]>,
}

/// A pinned buffer's elements, as a mutable slice.
///
/// While it lives, any other use of the buffer is refused with [`ErrorKind::InUse`]. Forgetting it
/// leaves the buffer mapped for good.
#[derive(Debug)]
pub struct MappingMut<T: Pod>(pub(crate) Mapping<T>);

// SAFETY: a mapping acts as a borrow of the elements, and may be released from any thread.
unsafe impl<T: Send + Sync> Send for Mapping<T> {}
// SAFETY: a shared mapping gives only `&[T]`.
unsafe impl<T: Sync> Sync for Mapping<T> {}

impl<T: Pod> Mapping<T> {
    pub(crate) fn now(
        region: &Handle,
        bytes: Range<usize>,
        mode: Mode,
        patience: Patience,
    ) -> Result<Self> {
        Self::attempt(region, bytes, mode, patience)?.map_err(|_| ErrorKind::WouldBlock.into())
    }

    pub(crate) fn within(
        region: &Handle,
        bytes: Range<usize>,
        mode: Mode,
        timeout: Duration,
    ) -> Result<Self> {
        block_on_until(Self::later(region, bytes, mode), Instant::now().checked_add(timeout))?
    }

    pub(crate) async fn later(region: &Handle, bytes: Range<usize>, mode: Mode) -> Result<Self> {
        loop {
            let conflict = match Self::attempt(region, bytes.clone(), mode, Patience::Poll)? {
                Ok(mapping) => return Ok(mapping),
                Err(conflict) => conflict,
            };
            conflict.await?;
        }
    }

    /// Maps the bytes, or returns the command that is in the way.
    fn attempt(
        region: &Handle,
        bytes: Range<usize>,
        mode: Mode,
        patience: Patience,
    ) -> Result<Result<Self, Position>> {
        let span = region.span(bytes);
        // Refused even where it could work, so that what runs on the CPU runs on a GPU.
        require!(span.place() == Place::Pinned, "only pinned memory can be mapped");
        let first = pinned_ptr(&span).cast::<T>();
        require!(first.is_aligned(), "the memory is misaligned for {}", std::any::type_name::<T>());
        let mut uses = match region.claim(mode, None, patience)? {
            Claim::Granted(uses) => uses,
            Claim::Behind(conflict) => return Ok(Err(conflict)),
        };
        Block::check_undamaged(&span)?;
        uses.map(mode);
        let elements = NonNull::slice_from_raw_parts(first, span.len() / size_of::<T>());
        Ok(Ok(Self { region: region.clone(), elements }))
    }
}

pub(crate) fn borrow_if_idle<T: Pod>(region: &mut Handle, bytes: Range<usize>) -> Option<&mut [T]> {
    let span = region.span(bytes);
    let first = span.host_ptr()?.cast::<T>();
    // A back end that wraps another, to trace it or to inject faults, has to see every copy.
    let is_idle = first.is_aligned()
        && region.allocation.device.state.backend.inner().is_none()
        && region.get_mut().is_some()
        && matches!(region.claim(Mode::Write, None, Patience::Poll), Ok(Claim::Granted(_)))
        && Block::check_undamaged(&span).is_ok();
    // SAFETY: the host can address the elements. No command uses them, and none can be made while
    // their only handle is borrowed.
    is_idle.then(|| unsafe {
        NonNull::slice_from_raw_parts(first, span.len() / size_of::<T>()).as_mut()
    })
}

impl<T> Deref for Mapping<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the handle keeps the memory, and its tracker admits no writer until the drop.
        unsafe { self.elements.as_ref() }
    }
}

impl<T: Pod> Deref for MappingMut<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Pod> DerefMut for MappingMut<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the handle keeps the memory, and its tracker admits nobody else until the drop.
        unsafe { self.0.elements.as_mut() }
    }
}

impl<T> Drop for Mapping<T> {
    fn drop(&mut self) {
        // After a fork, the lock may be held by a thread that no longer exists.
        if self.region.allocation.device.state.process.is_current() {
            self.region.uses.lock().unmap();
        }
    }
}

impl<T> fmt::Debug for Mapping<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mapping").field("len", &self.len()).finish_non_exhaustive()
    }
}
