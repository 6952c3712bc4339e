//! A pool's memory: where each buffer lies, and what the budget is spent on. Nothing here locks,
//! waits or calls a driver, except to reserve the first range of addresses.
//!
//! A *segment* is one allocation or range of addresses, and the heap cuts it into *blocks*. A request
//! goes through three steps. [`placement`] chooses its blocks. [`funding`] counts their pages against
//! the budget, and evicts idle ones to make room. [`segments`] plans the driver calls that map them.

mod funding;
mod layout;
mod placement;
mod segment;
mod segments;

use std::any::Any;
use std::cmp::Reverse;
use std::sync::Arc;

use hal_runtime::lease::{Lessor, Returned};
use hal_runtime::{Budget, Buffer, Device, Place, Pod};

use self::funding::Funding;
pub(crate) use self::layout::Layout;
use self::placement::{CANDIDATES, Placement, Search};
use self::segment::{Backing, Segment, parts};
pub(crate) use self::segments::{DriverStep, MapCall, PageRun, ReleaseCall, Segments};
use crate::heap::{Block, BlockId, Heap, Reuse, SegmentKind};
use crate::request::{Request, Want};

/// Requests on different queues can park and unpark the same blocks over and over. So each return,
/// and each request that joins the line, allows only this many unparks, which bounds the mean cost.
const UNPARKS_EARNED: usize = 16;
/// Without a budget or virtual memory, idle allocations are kept only while the pool is at most
/// half as large again as the most it has had in use, or smaller than this.
const LEAST_KEPT: usize = 8 << 20;

/// Memory that has been set aside for a request.
#[derive(Default)]
pub(crate) struct Grant {
    /// In the order of the request.
    pub(crate) blocks: Vec<BlockId>,
    /// What may still have to be mapped.
    pub(crate) pages: Vec<PageRun>,
}

pub(crate) struct Store {
    pub(crate) layout: Layout,
    pub(crate) heap: Heap,
    pub(crate) segments: Segments,
    /// How many more blocks may be unparked.
    unparks: usize,
    /// The size of the newest range of addresses that buffers are cut from.
    last_range: usize,
    /// The most that was taken or parked at once, if there is no budget and no virtual memory.
    peak_held: usize,
}

impl Store {
    pub(crate) fn new(device: &Device, place: Place, layout: Layout) -> Self {
        let mut store = Self::empty(layout);
        if let Some(addresses) = store.layout.reserve_addresses(device, place) {
            let mut segment = Segment::new(addresses.byte_len(), store.layout.page);
            (store.last_range, segment.memory) =
                (segment.size, Some(Backing::Addresses(addresses)));
            store.heap.add(store.segments.add(segment), SegmentKind::Divided, store.last_range);
        }
        store
    }

    pub(crate) fn empty(layout: Layout) -> Self {
        let (heap, segments) = (Heap::new(layout.slots().is_some()), Segments::default());
        Self { layout, heap, segments, unparks: 0, last_range: 0, peak_held: 0 }
    }

    /// The store of a share that has ended, for the next. `None` if some of it was lost.
    pub(crate) fn reused(mut self) -> Option<Self> {
        self.segments.ids().into_iter().for_each(|id| _ = self.segments.check_lost(id));
        let totals = &mut self.segments.totals;
        (totals.peak_reserved, totals.allocations, totals.frees) = (totals.reserved, 0, 0);
        (totals.lost == 0).then_some(self)
    }

    /// Takes a block, if that needs neither the driver nor a wait.
    #[inline(never)]
    pub(crate) fn take_at_once(&mut self, bytes: usize, queue: usize) -> Option<BlockId> {
        if self.heap.occupancy().parked > 0 {
            self.catch_up(queue);
        }
        let size = self.layout.block_size(bytes);
        self.placement().take(size, Reuse::On(queue), Search::BestIfMapped)
    }

    /// Whether a taken block is not lost, and is just what a buffer of `bytes` takes.
    #[inline(always)]
    pub(crate) fn fits_exactly(&self, id: BlockId, bytes: usize) -> bool {
        let block = &self.heap[id];
        block.size == self.layout.block_size(bytes) && !self.segments[block.segment].is_lost()
    }

    /// Frees the parked blocks that have become idle, and the last two that `queue` used, since
    /// those are likely to be in its caches.
    #[inline(never)]
    fn catch_up(&mut self, queue: usize) {
        self.heap.sweep();
        _ = self.heap.unpark(Reuse::On(queue)) && self.heap.unpark(Reuse::On(queue));
    }

    /// Sets aside all that a request wants, within `limit` bytes, or leaves everything as it was.
    pub(crate) fn grant(&mut self, request: &Request, limit: usize) -> Option<Grant> {
        self.unparks += UNPARKS_EARNED;
        let (blocks, kind) = match request.want {
            Want::Buffers(ref sizes) => return self.grant_buffers(sizes, request, limit),
            Want::Reserve(bytes) => return Some(self.grant_reservation(bytes).unwrap_or_default()),
            Want::Growth { block, from, to, .. } => {
                let [from, to] = [from, to].map(|bytes| self.layout.footprint(bytes));
                let (rest, start) = (self.heap.free_after(block)?, self.heap[block].range().end);
                ([self.heap.take(rest, start..start + to - from, Reuse::Idle)?], None)
            }
            Want::Growable { max, .. } if self.layout.page.is_none() => {
                return self.grant_buffers(&[max], request, limit);
            }
            Want::Growable { bytes, max } => {
                let [size, max] = [bytes, max].map(|bytes| self.layout.footprint(bytes));
                let segment = Segment::new(max, self.layout.page);
                (
                    [self.take_dedicated(SegmentKind::Growable, segment, size)],
                    Some(SegmentKind::Growable),
                )
            }
            Want::Share(size) => (
                [self.take_dedicated(SegmentKind::Share, Segment::new(size, None), size)],
                Some(SegmentKind::Share),
            ),
        };
        let is_new = self.segments[self.heap[blocks[0]].segment].memory.is_none();
        let grant = self.fund(blocks.into(), limit)?;
        // Idle segments of this kind had the wrong size for it, and would otherwise pile up.
        kind.filter(|_| is_new).into_iter().for_each(|kind| self.funding().evict_segments(kind));
        Some(grant)
    }

    fn grant_buffers(&mut self, sizes: &[usize], request: &Request, limit: usize) -> Option<Grant> {
        let sizes = sizes.iter().map(|&bytes| self.layout.block_size(bytes));
        let mut largest_first: Vec<_> = sizes.enumerate().collect();
        largest_first.sort_by_key(|&(_, size)| Reverse(size));
        let (reuse, last_range) = (request.reuse(), self.last_range);

        let best_fit = self.grant_each(&largest_first, limit, |store, size| {
            (store.take_mapped(size, request, Search::BestIfMapped))
                .or_else(|| store.placement().take(size, reuse, Search::Best))
                .or_else(|| Some(store.placement().take_new(size, last_range)))
        });
        // The budget has no page to spare, but the buffers may fit in those that are in place.
        let in_place = best_fit.or_else(|| {
            self.grant_each(&largest_first, limit, |store, size| {
                store.take_mapped(size, request, Search::AnyMapped)
            })
        });
        let has_slabs = self.layout.page.is_none() && self.layout.slots().is_none();
        if in_place.is_some() || !has_slabs || largest_first.len() == 1 {
            return in_place;
        }
        // What slabs and oversized allocations waste may be all that keeps a batch from fitting.
        self.grant_each(&largest_first, limit, |store, size| {
            Some(store.placement().take_exact(size))
        })
    }

    /// Takes and funds a block for each of `sizes`, or none. Each is an index in the grant and a size.
    fn grant_each(
        &mut self,
        sizes: &[(usize, usize)],
        limit: usize,
        take: impl Fn(&mut Self, usize) -> Option<BlockId>,
    ) -> Option<Grant> {
        let mut blocks = vec![0; sizes.len()];
        for (done, &(place, size)) in sizes.iter().enumerate() {
            let Some(id) = take(self, size) else {
                sizes[..done].iter().rev().for_each(|&(place, _)| self.withdraw(blocks[place]));
                return None;
            };
            blocks[place] = id;
        }
        self.fund(blocks, limit)
    }

    fn take_mapped(&mut self, size: usize, request: &Request, search: Search) -> Option<BlockId> {
        let own = self.take_unparking(size, request.reuse(), search);
        own.or_else(|| {
            request
                .behind_events
                .then(|| self.take_unparking(size, Reuse::Any, Search::AnyMapped))?
        })
    }

    fn take_unparking(&mut self, size: usize, reuse: Reuse, search: Search) -> Option<BlockId> {
        loop {
            let taken = self.placement().take(size, reuse, search);
            if taken.is_some() || self.unparks == 0 || !self.heap.unpark(reuse) {
                return taken;
            }
            self.unparks -= 1;
        }
    }

    /// Takes the first `size` bytes of an idle segment as large as `new`, or else adds `new`.
    fn take_dedicated(&mut self, kind: SegmentKind, new: Segment, size: usize) -> BlockId {
        self.heap.park_all();
        let candidates: Vec<_> = self.heap.fitting(kind, new.size).take(CANDIDATES).collect();
        let idle = candidates
            .into_iter()
            .find(|&id| self.heap[id].size == new.size && self.funding().is_removable(id));
        let reused = idle.and_then(|id| self.heap.take(id, 0..size, Reuse::Idle));
        reused.unwrap_or_else(|| self.placement().add(kind, new, size))
    }

    /// Funds taken blocks, or else puts them back.
    fn fund(&mut self, blocks: Vec<BlockId>, limit: usize) -> Option<Grant> {
        let is_mapped =
            |&id: &BlockId| self.segments[self.heap[id].segment].is_mapped(&self.heap[id].range());
        let Some(&last) = blocks.iter().rfind(|id| !is_mapped(id)) else {
            return Some(Grant { blocks, pages: Vec::new() });
        };
        let Some(mut pages) = self.funding().fund(&blocks, limit) else {
            blocks.into_iter().rev().for_each(|id| self.withdraw(id));
            return None;
        };
        self.funding().fund_ahead(last, &mut pages, limit);
        let occupancy = self.heap.occupancy();
        if self.heap[last].kind == SegmentKind::Divided {
            self.last_range = self.last_range.max(self.segments[self.heap[last].segment].size);
        }
        if self.layout.budget == Budget::Unlimited && self.layout.page.is_none() {
            self.peak_held = self.peak_held.max(occupancy.taken + occupancy.parked);
            let kept = LEAST_KEPT.max(self.peak_held + self.peak_held / 2);
            let excess = self.segments.totals.funded.saturating_sub(kept);
            if excess > 0 {
                self.funding().evict_idle(excess);
            }
        }
        Some(Grant { blocks, pages })
    }

    /// A block whose mapping brings the pool nearer to `bytes`, if any does.
    fn grant_reservation(&mut self, bytes: usize) -> Option<Grant> {
        let totals = self.segments.totals;
        let missing = bytes.saturating_sub(totals.funded - totals.lost) / self.layout.alignment;
        let missing = (missing * self.layout.alignment).min(self.layout.max_allocation);
        self.heap.park_all();
        let id = if let Some(count) = self.layout.slots() {
            let mut free = self.heap.fitting(SegmentKind::Whole, 1);
            let small = free.find(|&id| !self.segments[self.heap[id].segment].is_lost());
            let has_small = small.is_some_and(|id| self.heap[id].size < bytes);
            drop(free);
            (bytes > 0 && (self.segments.len() < count || has_small)).then_some(())?;
            self.placement().add(SegmentKind::Whole, Segment::new(bytes, None), bytes)
        } else if missing == 0 {
            return None;
        } else if self.layout.page.is_none() {
            self.placement().add(SegmentKind::Divided, Segment::new(missing, None), missing)
        } else {
            let gap = self.heap.largest(SegmentKind::Divided, 1).find_map(|id| {
                let (block, segment) = (&self.heap[id], &self.segments[self.heap[id].segment]);
                Some((
                    id,
                    segment.funded.gaps(&block.range()).next().filter(|_| !segment.is_lost())?,
                ))
            });
            let last_range = self.last_range;
            match gap {
                Some((id, gap)) => {
                    self.heap.take(id, gap.start..gap.end.min(gap.start + missing), Reuse::Idle)?
                }
                None => self.placement().take_new(missing, last_range),
            }
        };
        let limit = self.layout.bytes();
        let pages = self.funding().fund(&[id], limit);
        if pages.is_none() {
            self.withdraw(id);
        }
        Some(Grant { blocks: vec![id], pages: pages? })
    }

    /// Puts back a block that was taken and not lent.
    pub(crate) fn withdraw(&mut self, id: BlockId) {
        let id = self.heap.put_back(id);
        if self.segments[self.heap[id].segment].memory.is_none() && self.funding().is_removable(id)
        {
            self.funding().remove_segment(id);
        }
    }

    /// The next driver call that a grant needs, which the caller has to make.
    pub(crate) fn next_step(&mut self, grant: &mut Grant, limit: usize) -> DriverStep {
        let is_share =
            grant.blocks.first().is_some_and(|&id| self.heap[id].kind == SegmentKind::Share);
        // A slot is freed before its successor is allocated.
        let limit = if self.layout.slots().is_some() { 0 } else { limit };
        self.segments.next_step(&mut grant.pages, is_share, limit)
    }

    /// Lends a taken block, which is mapped.
    ///
    /// # Safety
    /// `T` has a size and needs no more than the device's alignment. The block holds `len` of them;
    /// or it is a growable buffer's, whose segment does, and only what is mapped will be used.
    #[inline(always)]
    pub(crate) unsafe fn lend<T: Pod>(
        &mut self,
        id: BlockId,
        len: usize,
        pool: Arc<dyn Lessor>,
    ) -> Buffer<T> {
        let Block { offset, segment, .. } = self.heap[id];
        let spare = self.segments[segment].take_spare();
        // SAFETY: the caller's promise. The heap gives a block to nobody else until its lease has
        // ended, and has kept all its earlier uses. No handle to a segment leaves the pool.
        unsafe { spare.lend(offset, len, self.heap.take_uses(id), pool, id as usize) }
    }

    #[inline(never)]
    pub(crate) fn give_back(&mut self, mut returned: Returned) {
        let id = returned.tag() as BlockId;
        returned.take_pending().for_each(|position| self.heap.add_use(id, position));
        self.segments[self.heap[id].segment].spares.push(returned.into());
        self.unparks += UNPARKS_EARNED;
        self.heap.give_back(id);
    }

    /// Exchanges the store that a share's block keeps for the next share.
    pub(crate) fn swap_kept(
        &mut self,
        id: BlockId,
        kept: Option<Box<dyn Any + Send>>,
    ) -> Option<Box<dyn Any + Send>> {
        match self.segments[self.heap[id].segment].memory.replace(Backing::Share(kept)) {
            Some(Backing::Share(earlier)) => earlier,
            _ => unreachable!("a share's segment has no other memory"),
        }
    }

    /// Queues everything that is idle for release.
    pub(crate) fn evict_idle(&mut self) {
        self.heap.sweep();
        self.funding().evict_idle(usize::MAX);
    }

    /// The bytes that are idle, the largest buffer that could be served now, and the bytes that only
    /// commands still use.
    pub(crate) fn survey(&mut self) -> (usize, usize, usize) {
        self.heap.park_all();
        self.segments.ids().into_iter().for_each(|id| _ = self.segments.check_lost(id));
        let sound =
            |id| Some(&self.heap[id]).filter(|block| !self.segments[block.segment].is_lost());
        let free = SegmentKind::ALL
            .into_iter()
            .flat_map(|kind| self.heap.largest(kind, 1))
            .filter_map(sound);
        let idle =
            free.flat_map(|block| parts(&self.segments[block.segment].mapped, &block.range()));
        let (mut sum, mut most, mut movable) = (0, 0, 0);
        for part in idle {
            (sum, most) = (sum + part.len(), most.max(part.len()));
            if let Some(page) = self.layout.page {
                movable += (part.end / page).saturating_sub(part.start.div_ceil(page)) * page;
            }
        }
        // Whole idle pages can be moved together, and joined by what the budget has yet to map.
        if let (Budget::Bytes(budget), Some(_)) = (self.layout.budget, self.layout.page) {
            most = most
                .max(budget.saturating_sub(self.segments.totals.reserved.saturating_sub(movable)));
        }
        let padding = if self.layout.slots().is_some() { 0 } else { self.layout.padding };
        let pending = self.heap.parked().filter_map(sound).map(|block| block.size).sum();
        (sum, most.saturating_sub(padding), pending)
    }

    /// How much of the budget a growable buffer keeps from others, counting its partly filled page.
    pub(crate) fn growable_cost(&self, id: BlockId) -> usize {
        let (block, segment) = (&self.heap[id], &self.segments[self.heap[id].segment]);
        if block.kind != SegmentKind::Growable {
            return block.size;
        }
        parts(&segment.funded, &segment.pages_around(&block.range())).map(|part| part.len()).sum()
    }

    /// Whether no return and no driver call is to come, so that waiting would change nothing.
    pub(crate) fn is_at_rest(&self) -> bool {
        let totals = &self.segments.totals;
        [self.heap.occupancy().taken, totals.arriving, totals.leaving] == [0; 3]
            && !self.heap.has_pending()
    }

    /// What the budget can hold after losses, in bytes or slots.
    pub(crate) fn capacity(&self) -> usize {
        let totals = &self.segments.totals;
        match self.layout.slots() {
            Some(count) => count - totals.lost_segments,
            None => self.layout.bytes() - totals.lost,
        }
    }

    #[inline(always)]
    fn placement(&mut self) -> Placement<'_> {
        Placement { layout: &self.layout, heap: &mut self.heap, segments: &mut self.segments }
    }

    fn funding(&mut self) -> Funding<'_> {
        Funding { layout: &self.layout, heap: &mut self.heap, segments: &mut self.segments }
    }
}
