//! The sizes that a pool gives its blocks and segments.

use hal_runtime::{AddressRange, Budget, Device, ErrorKind, Place, ok_or_log};

/// Without virtual memory, no slab is larger than this, nor than this fraction of the budget.
const MAX_SLAB: usize = 2 << 20;
const SLABS_IN_BUDGET: usize = 256;
/// Only buffers of which a full slab holds this many go into slabs.
const BUFFERS_IN_SLAB: usize = 8;

/// The addresses to reserve for each byte of a budget. With room to spare, one range holds
/// everything, however many holes it has.
const ADDRESSES_PER_BYTE: usize = 4;
/// The budget that an unbounded pool reserves addresses for on the host, where thousands of pools
/// have to share one address space. It reserves more when it needs them.
const HOST_ESTIMATE: usize = 4 << 30;
const MAX_ESTIMATE: usize = 128 << 30;

#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// In bytes, it is a multiple of the alignment.
    pub(crate) budget: Budget,
    /// The size of a page, if the pool has virtual memory.
    pub(crate) page: Option<usize>,
    pub(crate) alignment: usize,
    /// The bytes that the device wants after each buffer. They are part of its block.
    pub(crate) padding: usize,
    pub(crate) max_allocation: usize,
    pub(super) max_slab: usize,
    /// A share is sized to its buffers, so it wastes nothing on slabs or oversized allocations.
    pub(crate) is_share: bool,
}

impl Layout {
    pub(crate) fn new(device: &Device, budget: Budget) -> Self {
        let properties = device.properties();
        let alignment = properties.alignment.max(properties.argument_alignment).next_power_of_two();
        let round_down = |bytes: usize| bytes.min(isize::MAX as usize) / alignment * alignment;
        let (budget, max_slab) = match budget {
            Budget::Bytes(bytes) => (Budget::Bytes(round_down(bytes)), bytes / SLABS_IN_BUDGET),
            other => (other, MAX_SLAB),
        };
        Self {
            budget,
            page: None,
            alignment,
            padding: properties.padding.next_multiple_of(alignment),
            max_allocation: round_down(properties.max_allocation),
            max_slab: round_down(max_slab.min(MAX_SLAB).min(properties.max_allocation)),
            is_share: false,
        }
    }

    pub(crate) fn for_share(device: &Device, bytes: usize) -> Self {
        Self { max_slab: 0, is_share: true, ..Self::new(device, Budget::Bytes(bytes)) }
    }

    /// Reserves the pool's first range of addresses, if it can have virtual memory.
    pub(super) fn reserve_addresses(
        &mut self,
        device: &Device,
        place: Place,
    ) -> Option<AddressRange> {
        let estimate = match self.budget {
            Budget::Bytes(bytes) => bytes,
            Budget::Unlimited if device.properties().is_accelerator => usize::MAX,
            Budget::Unlimited => HOST_ESTIMATE,
            _ => return None,
        };
        let estimate = estimate.min(self.max_allocation).min(MAX_ESTIMATE);
        let mut sizes = [ADDRESSES_PER_BYTE, 1].map(|factor| factor * estimate).into_iter();
        let addresses = sizes.find_map(|bytes| match device.reserve_addresses(place, bytes) {
            Err(error) if error.kind() == ErrorKind::Unsupported => None,
            outcome => ok_or_log("reserving a pool's addresses", outcome),
        })?;
        self.page = Some(addresses.page_size()).filter(|&page| page <= self.bytes());
        self.page.map(|_| addresses)
    }

    /// The most bytes that the pool may hold. Even without a budget, two such sums cannot overflow.
    pub(crate) fn bytes(&self) -> usize {
        if let Budget::Bytes(bytes) = self.budget { bytes } else { isize::MAX as usize }
    }

    #[inline(always)]
    pub(crate) fn slots(&self) -> Option<usize> {
        if let Budget::Buffers(count) = self.budget { Some(count) } else { None }
    }

    /// The size of the block that holds `bytes`, which is at most `isize::MAX`.
    #[inline(always)]
    pub(crate) fn footprint(&self, bytes: usize) -> usize {
        ((bytes.max(1) + self.alignment - 1) & !(self.alignment - 1)) + self.padding
    }

    /// The same, except that a slot has just the size that was asked for.
    #[inline(always)]
    pub(super) fn block_size(&self, bytes: usize) -> usize {
        if self.slots().is_some() { bytes.max(1) } else { self.footprint(bytes) }
    }

    /// Whether a block of `size` is cut from a segment that holds others too.
    #[inline(always)]
    pub(super) fn is_cut(&self, size: usize) -> bool {
        self.page.is_some() || (self.slots().is_none() && size <= self.max_slab / BUFFERS_IN_SLAB)
    }
}
