//! Typed handles to memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::time::Duration;

use crate::backend::{Memory, Span};
use crate::track::{Allocation, Block, Counted, Handle, Mode, Origin, Patience, Pending, Region};
use crate::{Device, Error, ErrorKind, Mapping, MappingMut, Place, Pod, Result, mapping, require};

/// A handle to an array of `T` in device or pinned memory.
///
/// Clones, [slices](Self::slice) and [casts](Self::cast) are views of one region, whose uses are
/// ordered as one. [`split_off`](Self::split_off) makes regions that can be used at the same time.
///
/// Dropping never blocks. The memory is freed once the last handle has gone and the last command
/// that uses it has ended.
///
/// Any bytes may come back from a device, so the elements have to be [`Pod`]:
///
/// ```compile_fail,E0277
/// let flags = hal_cpu::open(0).unwrap().alloc::<bool>(4);
/// ```
pub struct Buffer<T> {
    pub(crate) region: Handle,
    /// In bytes, from the start of the allocation.
    offset: usize,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Buffer<T> {
    pub(crate) fn zeroed(device: &Device, place: Place, len: usize) -> Result<Self> {
        Ok(Self::whole(device, device.state.alloc_block(byte_len::<T>(len)?, place, true)?, len))
    }

    /// # Safety
    /// As for [`Device::alloc_uninit`].
    pub(crate) unsafe fn uninit(device: &Device, place: Place, len: usize) -> Result<Self> {
        Ok(Self::whole(device, device.state.alloc_block(byte_len::<T>(len)?, place, false)?, len))
    }

    pub(crate) fn whole(device: &Device, block: Arc<Block>, len: usize) -> Self {
        let allocation = Arc::new(Allocation { device: device.clone(), block });
        let region = Region::new(allocation, 0..len * size_of::<T>(), Origin::default());
        Self::view(Handle::new(Counted::new(region)), 0, len)
    }

    #[inline]
    pub(crate) fn view(region: Handle, offset: usize, len: usize) -> Self {
        Self { region, offset, len, element: PhantomData }
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its size in bytes.
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.len * size_of::<T>()
    }

    /// The device that it belongs to.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.region.allocation.device
    }

    /// Where it lies.
    #[inline]
    pub fn place(&self) -> Place {
        self.region.allocation.block.place
    }

    /// A view of some of the elements.
    ///
    /// # Errors
    /// `InvalidInput` if the range is out of bounds.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        let len = self.len;
        require!(start <= end && end <= len, "{start}..{end} is not within {len} elements");
        Ok(Self::view(self.region.clone(), self.offset + start * size_of::<T>(), end - start))
    }

    /// A view of the same bytes as another type.
    ///
    /// # Errors
    /// `InvalidInput` if the bytes are not a whole number of `U`, or are misaligned for it.
    pub fn cast<U: Pod>(&self) -> Result<Buffer<U>> {
        let (bytes, name) = (self.byte_len(), std::any::type_name::<U>());
        byte_len::<U>(0)?;
        require!(
            bytes.is_multiple_of(size_of::<U>()),
            "{bytes} bytes are not a whole number of {name}"
        );
        check_offset::<U>(self.offset)?;
        Ok(Buffer::view(self.region.clone(), self.offset, bytes / size_of::<U>()))
    }

    /// Keeps the first `at` elements and returns the rest, as regions that are tracked separately.
    /// Both follow the commands already submitted. A pool's buffer returns when all parts have gone.
    ///
    /// # Errors
    /// `InUse` if a clone, view, mapping or [`Command`](crate::Command) still holds the region, and
    /// `InvalidInput` if `at` is out of bounds. The buffer is then unchanged.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        require!(at <= self.len, "cannot split {} elements at {at}", self.len);
        self.only_handle("split")?;
        let tail = self.part(at..self.len);
        *self = self.part(0..at);
        Ok(tail)
    }

    /// Makes the buffer read-only for good, with all its future clones and views. From then on, a
    /// command or a mapping that would write it is refused with `InvalidInput`.
    ///
    /// # Errors
    /// `InUse` if a clone, view, mapping or [`Command`](crate::Command) still holds the region.
    pub fn make_read_only(&mut self) -> Result<()> {
        self.only_handle("made read-only")?.is_read_only = true;
        Ok(())
    }

    /// Whether writes to it are refused.
    pub fn is_read_only(&self) -> bool {
        self.region.is_read_only
    }

    /// Maps a pinned buffer for reading. Blocks until the commands that write it have ended.
    ///
    /// # Errors
    /// `InvalidInput` for device memory; `InUse` if it is mapped for writing; or the failure of a
    /// command that was to write it.
    pub fn map(&self) -> Result<Mapping<T>> {
        Mapping::now(&self.region, self.byte_range(), Mode::Read, Patience::Block)
    }

    /// [`map`](Self::map), without waiting.
    ///
    /// # Errors
    /// Also `WouldBlock`.
    pub fn try_map(&self) -> Result<Mapping<T>> {
        Mapping::now(&self.region, self.byte_range(), Mode::Read, Patience::Poll)
    }

    /// [`map`](Self::map), waiting for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`.
    pub fn map_timeout(&self, timeout: Duration) -> Result<Mapping<T>> {
        Mapping::within(&self.region, self.byte_range(), Mode::Read, timeout)
    }

    /// [`map`](Self::map), as a future.
    ///
    /// # Errors
    /// As for `map`.
    pub async fn map_async(&self) -> Result<Mapping<T>> {
        Mapping::later(&self.region, self.byte_range(), Mode::Read).await
    }

    /// Maps a pinned buffer for writing. Blocks until all commands that use it have ended.
    ///
    /// # Errors
    /// `InvalidInput` for device memory; `InUse` if it is mapped; or the failure of a command that
    /// was to write it.
    pub fn map_mut(&self) -> Result<MappingMut<T>> {
        Mapping::now(&self.region, self.byte_range(), Mode::Write, Patience::Block).map(MappingMut)
    }

    /// [`map_mut`](Self::map_mut), without waiting.
    ///
    /// # Errors
    /// Also `WouldBlock`.
    pub fn try_map_mut(&self) -> Result<MappingMut<T>> {
        Mapping::now(&self.region, self.byte_range(), Mode::Write, Patience::Poll).map(MappingMut)
    }

    /// [`map_mut`](Self::map_mut), waiting for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`.
    pub fn map_mut_timeout(&self, timeout: Duration) -> Result<MappingMut<T>> {
        Mapping::within(&self.region, self.byte_range(), Mode::Write, timeout).map(MappingMut)
    }

    /// [`map_mut`](Self::map_mut), as a future.
    ///
    /// # Errors
    /// As for `map_mut`.
    pub async fn map_mut_async(&self) -> Result<MappingMut<T>> {
        Mapping::later(&self.region, self.byte_range(), Mode::Write).await.map(MappingMut)
    }

    /// The elements, if the host can use them at once: it can address the memory, this is the only
    /// handle, no command uses it, and it holds no failure. Unlike a mapping this takes device
    /// memory, which saves a copy on the CPU. A GPU's gives `None`, so have another way ready.
    pub fn try_host_mut(&mut self) -> Option<&mut [T]> {
        let bytes = self.byte_range();
        mapping::borrow_if_idle(&mut self.region, bytes)
    }

    fn only_handle(&mut self, action: &str) -> Result<&mut Region> {
        self.region.get_mut().ok_or_else(|| {
            Error::new(
                ErrorKind::InUse,
                format!("a buffer can be {action} only through its last handle"),
            )
        })
    }

    fn part(&self, elements: Range<usize>) -> Self {
        // Repeated splits form no chain, but a part with a release hook has to outlive its parts.
        let Origin { whole, on_release, .. } = &self.region.origin;
        let whole = whole.as_ref().filter(|_| on_release.is_none()).unwrap_or(&self.region);
        let [start, end] =
            [elements.start, elements.end].map(|at| self.offset + at * size_of::<T>());
        let origin = Origin { whole: Some(whole.clone()), ..Origin::default() };
        let mut region = Region::new(self.region.allocation.clone(), start..end, origin);
        (region.tenant, region.is_read_only) = (self.region.tenant, self.region.is_read_only);
        *region.uses.get_mut() = self.region.uses.lock().clone();
        Self::view(Handle::new(Counted::new(region)), start, elements.len())
    }

    #[inline]
    pub(crate) fn byte_range(&self) -> Range<usize> {
        self.offset..self.offset + self.byte_len()
    }
}

/// For back ends and pools.
impl<T: Pod> Buffer<T> {
    /// Wraps memory that a back end has adopted from its user. It is dropped, on any thread, once
    /// no handle or command uses it.
    ///
    /// # Errors
    /// `InvalidInput` if `T` has no size.
    ///
    /// # Safety
    /// - `memory` is of the type that `device`'s back end uses, and lies in `place`.
    /// - It holds `len` initialised elements, and pinned memory has a host address.
    /// - Until it is dropped, it is used only through this buffer, or in an order that the caller
    ///   keeps with this buffer's uses.
    pub unsafe fn adopt(
        device: &Device,
        memory: Box<dyn Memory>,
        place: Place,
        len: usize,
    ) -> Result<Self> {
        byte_len::<T>(len)?;
        Ok(Self::whole(device, Block::new(device.state.reaper.guard(memory), place), len))
    }

    /// Has `released` called with the commands still pending, once the last handle to the buffer or
    /// to a part split from it has gone. It is called as [`Lessor::give_back`] is, and after that.
    ///
    /// # Errors
    /// `InUse` if a clone, view, mapping or [`Command`](crate::Command) still holds the region.
    ///
    /// [`Lessor::give_back`]: crate::lease::Lessor::give_back
    pub fn on_release(
        &mut self,
        released: impl FnOnce(Pending) + Send + Sync + 'static,
    ) -> Result<()> {
        let slot = &mut self.only_handle("watched")?.origin.on_release;
        let earlier = slot.take();
        *slot = Some(Box::new(|pending| {
            earlier.into_iter().for_each(|tell| tell(pending.clone()));
            released(pending);
        }));
        Ok(())
    }

    /// The back end's view of these bytes, from which it derives raw handles.
    #[inline]
    pub fn span(&self) -> Span {
        self.region.span(self.byte_range())
    }

    /// How many views, mappings and commands hold its region at this moment.
    pub fn handles(&self) -> usize {
        self.region.count()
    }

    /// Whether a lost device may still be using its allocation, which is then never freed.
    #[inline]
    pub fn is_lost(&self) -> bool {
        self.region.is_lost()
    }
}

/// The size of `len` elements.
#[inline]
pub(crate) fn byte_len<T>(len: usize) -> Result<usize> {
    let name = std::any::type_name::<T>;
    require!(size_of::<T>() > 0, "a buffer cannot hold {}, which has no size", name());
    let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| bytes <= isize::MAX as usize);
    bytes.ok_or_else(|| {
        Error::new(ErrorKind::OutOfMemory, format!("no memory can hold {len} of {}", name()))
    })
}

#[inline]
fn check_offset<T>(offset: usize) -> Result<()> {
    let name = std::any::type_name::<T>;
    require!(offset.is_multiple_of(align_of::<T>()), "byte {offset} is misaligned for {}", name());
    Ok(())
}

impl<T> Clone for Buffer<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self { region: self.region.clone(), ..*self }
    }
}

impl<T: Pod> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = std::any::type_name::<T>();
        write!(f, "Buffer([{name}; {}], {:?} on {})", self.len, self.place(), self.device())
    }
}
