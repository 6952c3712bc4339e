//! Chooses the block for a buffer.

use hal_runtime::Budget;

use super::layout::Layout;
use super::segment::{Segment, parts};
use super::segments::Segments;
use crate::heap::{BlockId, Heap, Reuse, SegmentKind};

/// How many free blocks a search looks at, beyond the best fit.
pub(super) const CANDIDATES: usize = 32;
/// An allocation of its own may be larger than its buffer by this fraction.
const SLACK_DIVISOR: usize = 8;

/// Which free blocks will do.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Search {
    /// The best fit, if it has memory behind it. Where a buffer lies then depends on neither the
    /// budget nor the past, so a sequence of requests that repeats finds its pages in place.
    BestIfMapped,
    /// The best fit, even if it has to be mapped first.
    Best,
    /// Any part of any block that has memory behind it.
    AnyMapped,
}

pub(super) struct Placement<'a> {
    pub(super) layout: &'a Layout,
    pub(super) heap: &'a mut Heap,
    pub(super) segments: &'a mut Segments,
}

impl Placement<'_> {
    /// Takes a free block of at least `size`.
    #[inline(always)]
    pub(super) fn take(&mut self, size: usize, reuse: Reuse, search: Search) -> Option<BlockId> {
        loop {
            let (id, start) = match search {
                Search::AnyMapped => self.find_mapped(size)?,
                _ => self.find_best(size).map(|id| (id, self.heap[id].offset))?,
            };
            let block = &self.heap[id];
            let range = if block.kind == SegmentKind::Divided {
                start..start + size
            } else {
                block.range()
            };
            let segment = &self.segments[block.segment];
            if segment.is_lost() {
                std::hint::cold_path();
                self.segments.check_lost(block.segment);
                self.heap.remove_free(id);
            } else if search != Search::Best && !segment.is_mapped(&range) {
                return None;
            } else if let Some(taken) = self.heap.take(id, range, reuse) {
                return Some(taken);
            }
        }
    }

    #[inline(always)]
    fn find_best(&self, size: usize) -> Option<BlockId> {
        if self.layout.is_cut(size) {
            self.heap.find(SegmentKind::Divided, size)
        } else if self.layout.slots().is_some() {
            self.heap.find(SegmentKind::Whole, size)
        } else {
            self.find_large(size)
        }
    }

    /// Without virtual memory: an allocation of about this size, or a part of a reservation.
    #[inline(never)]
    fn find_large(&self, size: usize) -> Option<BlockId> {
        // The slack must not cost the budget a whole buffer of this size.
        let left = self.layout.bytes().saturating_sub(self.heap.occupancy().taken);
        let spare = match self.layout.budget {
            Budget::Unlimited => size,
            _ if self.layout.is_share => 0,
            _ => left % size,
        };
        let most = size + spare.min(size / SLACK_DIVISOR);
        let mut whole = self.heap.fitting(SegmentKind::Whole, size).take(CANDIDATES);
        let is_reservation =
            |&id: &BlockId| self.segments[self.heap[id].segment].size > self.layout.max_slab;
        (whole.find(|&id| self.heap[id].size <= most)).or_else(|| {
            self.heap.fitting(SegmentKind::Divided, size).take(CANDIDATES).find(is_reservation)
        })
    }

    #[inline(never)]
    fn find_mapped(&self, size: usize) -> Option<(BlockId, usize)> {
        if !self.layout.is_cut(size) {
            return self.find_best(size).map(|id| (id, self.heap[id].offset));
        }
        let by_fit = self.heap.fitting(SegmentKind::Divided, size).take(CANDIDATES);
        by_fit.chain(self.heap.largest(SegmentKind::Divided, size).take(1)).find_map(|id| {
            let block = &self.heap[id];
            let mut mapped = parts(&self.segments[block.segment].mapped, &block.range());
            Some((id, mapped.find(|part| part.len() >= size)?.start))
        })
    }

    /// Takes a block of `size` from a new segment, which has no memory yet.
    pub(super) fn take_new(&mut self, size: usize, last_range: usize) -> BlockId {
        let (kind, segment) = match self.layout.page {
            // Each range is larger than the last. Best fit then tries it last, and so puts buffers in
            // the same places when a program repeats itself.
            Some(page) => {
                let size = size.saturating_add(last_range).next_multiple_of(page);
                (SegmentKind::Divided, Segment::new(size, Some(page)))
            }
            None if self.layout.is_cut(size) => {
                (SegmentKind::Divided, Segment::new(self.slab(size), None))
            }
            None => (SegmentKind::Whole, Segment::new(size, None)),
        };
        self.add(kind, segment, size)
    }

    /// Takes a block that is all of a new allocation.
    pub(super) fn take_exact(&mut self, size: usize) -> BlockId {
        let kind = if self.layout.is_cut(size) { SegmentKind::Divided } else { SegmentKind::Whole };
        self.add(kind, Segment::new(size, None), size)
    }

    /// Adds a segment, and takes its first `size` bytes.
    pub(super) fn add(&mut self, kind: SegmentKind, segment: Segment, size: usize) -> BlockId {
        let whole = segment.size;
        let id = self.heap.add(self.segments.add(segment), kind, whole);
        self.heap.take(id, 0..size, Reuse::Any).expect("a new block has no uses")
    }

    /// Slabs grow with the pool, so that a lone small buffer pins next to nothing. Each holds a
    /// whole number of the buffer that caused it, because programs repeat their sizes.
    fn slab(&self, size: usize) -> usize {
        let occupancy = self.heap.occupancy();
        let held = occupancy.taken + occupancy.parked;
        let room = self.layout.bytes().saturating_sub(held.max(self.segments.totals.funded));
        (held.min(self.layout.max_slab).min(room) / size).max(1) * size
    }
}
