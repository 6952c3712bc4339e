//! Virtual memory: addresses that get memory behind them page by page.

use std::fmt;
use std::ops::Range;

use crate::backend::{Memory, Pages};
use crate::lease::Spare;
use crate::track::Block;
use crate::{Buffer, Device, Error, ErrorKind, Place, Result};

/// Reserved addresses, for a pool to map and [lend](crate::lease). Clones are the same range.
///
/// Dropping never blocks. The pages and the addresses are freed once no handle, lease or command
/// uses them.
#[derive(Clone)]
pub struct AddressRange {
    /// Never handed out, since most of it may have no memory.
    bytes: Buffer<u8>,
}

impl AddressRange {
    pub(crate) fn reserve(device: &Device, place: Place, bytes: usize) -> Result<Self> {
        // This leaves back ends room to round up.
        if bytes > isize::MAX as usize / 2 {
            let message = format!("{device} does not have {bytes} addresses");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        let memory = device.state.call(|backend| backend.reserve(bytes.max(1), place))?;
        let block = Block::new(device.state.reaper.guard(memory), place);
        Ok(Self { bytes: Buffer::whole(device, block, bytes) })
    }

    /// The size that was asked for.
    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    /// The unit in which memory is mapped, a power of two.
    pub fn page_size(&self) -> usize {
        self.pages().size()
    }

    /// Maps the pages that start within `bytes`. Blocks while the driver allocates. They may show
    /// what their last user left.
    ///
    /// # Errors
    /// As for [`Device::alloc`]. None of the pages is then mapped.
    ///
    /// # Safety
    /// `bytes` lies within the range. Its pages are not mapped, and no other thread maps or unmaps
    /// them during the call.
    pub unsafe fn map(&self, bytes: Range<usize>) -> Result<()> {
        // SAFETY: the caller's promise.
        self.bytes.device().state.allocate(|_| unsafe { self.pages().map(bytes.clone()) })
    }

    /// Frees the pages that start within `bytes`. Where a device's
    /// [frees may block](crate::backend::Device::drop_may_block), this can wait for its kernels.
    ///
    /// # Safety
    /// The pages are mapped, no lease or unfinished command uses them, and no other thread maps or
    /// unmaps them during the call.
    pub unsafe fn unmap(&self, bytes: Range<usize>) {
        // A lost device may still be using the pages, and a forked child has no driver.
        if !self.is_lost() && self.bytes.device().state.process.is_current() {
            // SAFETY: the caller's promise.
            unsafe { self.pages().unmap(bytes) };
        }
    }

    /// A spare for leases of this range. Whoever lends must see that only mapped bytes are used.
    pub fn spare(&self) -> Spare {
        Spare::new(&self.bytes)
    }

    /// As for [`Buffer::is_lost`]. The range is lost as a whole.
    #[inline]
    pub fn is_lost(&self) -> bool {
        self.bytes.is_lost()
    }

    fn pages(&self) -> &dyn Pages {
        let memory = self.bytes.region.allocation.block.inner();
        memory.and_then(Memory::pages).expect("back ends give reserved memory its pages")
    }
}

impl fmt::Debug for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bytes } = self;
        write!(f, "AddressRange({} B, {:?} on {})", bytes.len(), bytes.place(), bytes.device())
    }
}
