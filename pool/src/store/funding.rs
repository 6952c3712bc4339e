//! Counts the pages of taken blocks against the budget (*funds* them), and evicts idle memory to
//! make room.

use std::collections::BTreeMap;

use rangemap::RangeSet;

use super::layout::Layout;
use super::segment::total;
use super::segments::{PageRun, Segments};
use crate::heap::{BlockId, Heap, SegmentId, SegmentKind};

/// While the budget has room, a request maps this much beyond its own pages, or this fraction of
/// what the pool has if that is more. It saves many small requests a driver call each.
const LEAST_AHEAD: usize = 64 << 10;
const AHEAD_DIVISOR: usize = 64;

/// Idle memory that could be given back.
enum Victim {
    Pages(PageRun),
    /// A whole segment, named by the free block that covers it.
    Segment(BlockId),
}

pub(super) struct Funding<'a> {
    pub(super) layout: &'a Layout,
    pub(super) heap: &'a mut Heap,
    pub(super) segments: &'a mut Segments,
}

impl Funding<'_> {
    /// Funds the blocks' pages so that the total stays within `limit`, and returns those pages.
    /// If it cannot, it changes nothing.
    pub(super) fn fund(&mut self, blocks: &[BlockId], limit: usize) -> Option<Vec<PageRun>> {
        if let Some(count) = self.layout.slots() {
            return self.fund_slots(blocks, count, limit);
        }
        let wanted = self.pages_of(blocks);
        let funded = self.segments.totals.funded.saturating_add(self.unfunded(&wanted));
        let (excess, mut tail) = (funded.saturating_sub(limit), None);
        if excess > 0 {
            let (victims, freed) = self.find_victims(excess, limit);
            if freed < excess {
                tail = Some(self.find_tail(blocks, &wanted, &victims, excess - freed)?);
            }
            victims.into_iter().for_each(|victim| self.evict(victim));
        }
        wanted.iter().for_each(|pages| self.segments.fund(pages));
        if let Some((id, tail)) = tail {
            self.segments[id].short_end = Some(tail.start);
            self.segments.evict((id, tail));
        }
        Some(wanted)
    }

    fn fund_slots(
        &mut self,
        blocks: &[BlockId],
        count: usize,
        limit: usize,
    ) -> Option<Vec<PageRun>> {
        self.heap.park_all();
        let wanted = self.pages_of(blocks);
        let mut bytes = self.segments.totals.funded.saturating_add(self.unfunded(&wanted));
        let (mut slots, mut victims) = (self.segments.len(), Vec::new());
        let mut smallest_first = self.heap.fitting(SegmentKind::Whole, 1);
        while slots > count || bytes > limit {
            let id = smallest_first.next()?;
            if !self.segments.check_lost(self.heap[id].segment) {
                (slots, bytes) = (slots - 1, bytes - self.heap[id].size);
                victims.push(Victim::Segment(id));
            }
        }
        drop(smallest_first);
        victims.into_iter().for_each(|victim| self.evict(victim));
        wanted.iter().for_each(|pages| self.segments.fund(pages));
        Some(wanted)
    }

    /// Also funds some of the free block that follows `block`, if there is room.
    pub(super) fn fund_ahead(&mut self, block: BlockId, wanted: &mut [PageRun], limit: usize) {
        let Some(next) = self.heap.free_after(block).map(|next| self.heap[next]) else { return };
        let (segment, funded) = (&self.segments[next.segment], self.segments.totals.funded);
        let Some(free) = segment.pages_within(&next.range()) else { return };
        let held = if next.kind == SegmentKind::Growable { next.offset } else { funded };
        let ahead = LEAST_AHEAD.max(held / AHEAD_DIVISOR).min(limit.saturating_sub(funded));
        let end = free.end.min(free.start + ahead / segment.page * segment.page);
        let own =
            wanted.iter_mut().find(|(id, pages)| (*id, pages.end) == (next.segment, free.start));
        if let Some(pages) = own.filter(|_| end > free.start) {
            pages.1.end = end;
            self.segments.fund(pages);
        }
    }

    /// Gives back at least `bytes` of idle memory, or all of it.
    pub(super) fn evict_idle(&mut self, bytes: usize) {
        let (victims, _) = self.find_victims(bytes, usize::MAX);
        victims.into_iter().for_each(|victim| self.evict(victim));
    }

    /// Gives back the segments of one kind that are wholly idle.
    pub(super) fn evict_segments(&mut self, kind: SegmentKind) {
        self.heap.park_all();
        for id in self.heap.largest(kind, 1).collect::<Vec<_>>() {
            if self.is_removable(id) {
                self.evict(Victim::Segment(id));
            }
        }
    }

    /// Whether a free block without uses is all of a segment that can go.
    pub(super) fn is_removable(&mut self, id: BlockId) -> bool {
        let block = &self.heap[id];
        block.is_whole_segment()
            && self.segments[block.segment].busy.is_empty()
            && !self.segments.check_lost(block.segment)
    }

    pub(super) fn remove_segment(&mut self, id: BlockId) {
        self.segments.remove(self.heap[id].segment);
        self.heap.remove(id);
    }

    fn evict(&mut self, victim: Victim) {
        match victim {
            Victim::Pages(pages) => self.segments.evict(pages),
            Victim::Segment(id) => self.remove_segment(id),
        }
    }

    /// The pages that the blocks touch, each once.
    fn pages_of(&self, blocks: &[BlockId]) -> Vec<PageRun> {
        let mut by_segment = BTreeMap::<SegmentId, RangeSet<usize>>::new();
        for block in blocks.iter().map(|&id| &self.heap[id]) {
            let pages = self.segments[block.segment].pages_around(&block.range());
            by_segment.entry(block.segment).or_default().insert(pages);
        }
        let each = |(id, set): (_, RangeSet<usize>)| set.into_iter().map(move |pages| (id, pages));
        by_segment.into_iter().flat_map(each).collect()
    }

    fn unfunded(&self, wanted: &[PageRun]) -> usize {
        let gaps = wanted.iter().flat_map(|(id, pages)| self.segments[*id].funded.gaps(pages));
        gaps.map(|gap| gap.len()).fold(0, usize::saturating_add)
    }

    /// Idle memory that adds up to `bytes` if possible, and its sum. The largest holes come first,
    /// since best fit fills them last.
    fn find_victims(&mut self, bytes: usize, limit: usize) -> (Vec<Victim>, usize) {
        self.heap.park_all();
        let (occupancy, mut victims, mut sum) = (self.heap.occupancy(), Vec::new(), 0);
        if self.layout.slots().is_none() && occupancy.taken + occupancy.parked > limit {
            return (victims, sum);
        }
        for kind in SegmentKind::ALL {
            let is_range = kind == SegmentKind::Divided && self.layout.page.is_some();
            let least = self.layout.page.filter(|_| is_range).unwrap_or(1);
            for id in self.heap.largest(kind, least) {
                let block = &self.heap[id];
                if sum >= bytes {
                    return (victims, sum);
                } else if self.segments.check_lost(block.segment) {
                    continue;
                }
                let segment = &self.segments[block.segment];
                if !is_range && block.is_whole_segment() && segment.busy.is_empty() {
                    sum += total(&segment.funded);
                    victims.push(Victim::Segment(id));
                    continue;
                }
                for part in segment.evictable(block.range()) {
                    let Some(lacking) = bytes.checked_sub(sum).filter(|&n| n > 0) else { break };
                    let start = part.end.saturating_sub(lacking) / segment.page * segment.page;
                    let pages = start.max(part.start)..part.end;
                    sum += pages.len();
                    victims.push(Victim::Pages((block.segment, pages)));
                }
            }
        }
        (victims, sum)
    }

    /// Finds `bytes` at the end of a partly filled page that no block needs, to leave out of the
    /// budget. So a budget that is no whole number of pages can be used to its end. The page is one
    /// of the request's, or the one in which the pool's ordinary buffers end.
    fn find_tail(
        &self,
        blocks: &[BlockId],
        wanted: &[PageRun],
        victims: &[Victim],
        bytes: usize,
    ) -> Option<PageRun> {
        let own = blocks.iter().filter_map(|&id| self.heap.free_after(id));
        own.chain(self.heap.largest(SegmentKind::Divided, 1).take(1)).find_map(|id| {
            let (free, id) = (self.heap[id].range(), self.heap[id].segment);
            let segment = &self.segments[id];
            let has = |(other, pages): &PageRun, byte| *other == id && pages.contains(&byte);
            let is_wanted = |byte| wanted.iter().any(|pages| has(pages, byte));
            let is_evicted = |byte| {
                victims
                    .iter()
                    .any(|victim| matches!(victim, Victim::Pages(pages) if has(pages, byte)))
            };

            let page = segment.pages_around(&(free.start..free.start));
            let end = match is_wanted(free.start) {
                true => page.end,
                false => segment.funded.get(&free.start)?.end.min(page.end),
            };
            let tail = end.checked_sub(bytes)?..end;
            // The driver maps the whole page, so a segment may have only one that is cut short, as
            // any allocation does.
            let has_other = segment.short_end.is_some_and(|end| {
                let is_short = segment.funded.get(&(end - 1)).is_some_and(|run| run.end == end);
                is_short && !page.contains(&end) && !is_wanted(end - 1) && !is_evicted(end - 1)
            });
            let is_spare = free.start <= tail.start && page.end <= free.end;
            let is_quiet = !segment.busy.overlaps(&tail) && !segment.is_lost();
            (segment.has_pages && is_spare && is_quiet && !has_other).then_some((id, tail))
        })
    }
}
