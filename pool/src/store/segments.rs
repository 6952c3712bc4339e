//! All of a pool's segments, their totals, and the driver calls that keep them backed.
//!
//! The calls are planned here, under the lock, and made by the caller outside it.

use std::ops::{Index, IndexMut, Range};

use hal_runtime::{AddressRange, Device, Place, Result};
use slab::Slab;

use super::segment::{Backing, Segment, parts, total};
use crate::heap::SegmentId;

/// Whole pages of one segment.
pub(crate) type PageRun = (SegmentId, Range<usize>);

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    /// What counts against the budget.
    pub(crate) funded: usize,
    /// What the driver has given or is being asked for, and has not had back.
    pub(crate) reserved: usize,
    pub(crate) peak_reserved: usize,
    /// The part of `reserved` that the driver has yet to give.
    pub(crate) arriving: usize,
    /// The part of `reserved` that the driver has yet to take back.
    pub(crate) leaving: usize,
    /// The part of both `funded` and `reserved` that is known to be lost.
    pub(crate) lost: usize,
    pub(crate) lost_segments: usize,
    pub(crate) allocations: u64,
    pub(crate) frees: u64,
}

#[derive(Default)]
pub(crate) struct Segments {
    all: Slab<Segment>,
    pub(crate) totals: Totals,
    /// Planned calls that no thread has started yet.
    releases: Vec<ReleaseCall>,
}

/// What a granted request has to do next.
pub(crate) enum DriverStep {
    Lend,
    Release(Vec<ReleaseCall>),
    Map(MapCall),
    /// Until another thread's driver call has ended.
    Wait,
}

/// Memory to get from the driver.
pub(crate) struct MapCall {
    segment: SegmentId,
    range: Range<usize>,
    source: MapSource,
}

enum MapSource {
    Allocation,
    NewAddresses(usize),
    Addresses(AddressRange),
    Share,
}

/// Memory to give the driver back.
pub(crate) struct ReleaseCall {
    bytes: usize,
    /// Either the pages to unmap, or a whole segment to drop.
    pages: Option<(PageRun, AddressRange)>,
    segment: Option<Box<Segment>>,
}

impl Segments {
    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn ids(&self) -> Vec<SegmentId> {
        self.all.iter().map(|(id, _)| id as SegmentId).collect()
    }

    pub(super) fn add(&mut self, segment: Segment) -> SegmentId {
        self.all.insert(segment) as SegmentId
    }

    /// Removes a segment of which no part is taken, busy or in use, and plans its release.
    pub(super) fn remove(&mut self, id: SegmentId) {
        let segment = self.all.remove(id as usize);
        self.totals.funded -= total(&segment.funded);
        if segment.memory.is_some() {
            let bytes = total(&segment.mapped);
            self.queue(ReleaseCall { bytes, pages: None, segment: Some(Box::new(segment)) });
        }
    }

    pub(super) fn fund(&mut self, (id, range): &PageRun) {
        self.totals.funded += self[*id].funded.gaps(range).map(|gap| gap.len()).sum::<usize>();
        self[*id].funded.insert(range.clone());
    }

    /// Takes pages that are funded, idle and not busy out of the budget, and plans their release.
    pub(super) fn evict(&mut self, (id, range): PageRun) {
        self.totals.funded -= range.len();
        self[id].funded.remove(range.clone());
        let Some(Backing::Addresses(addresses)) = &self[id].memory else { return };
        let addresses = addresses.clone();
        for mapped in parts(&self[id].mapped, &range).collect::<Vec<_>>() {
            self[id].set_mapped(mapped.clone(), false);
            self[id].busy.insert(mapped.clone());
            let (bytes, pages) = (mapped.len(), Some(((id, mapped), addresses.clone())));
            self.queue(ReleaseCall { bytes, pages, segment: None });
        }
    }

    fn queue(&mut self, release: ReleaseCall) {
        self.totals.leaving += release.bytes;
        self.releases.push(release);
    }

    /// Whether a lost device may still be using the segment. Its memory then leaves the budget.
    #[inline(always)]
    pub(super) fn check_lost(&mut self, id: SegmentId) -> bool {
        let segment = &mut self.all[id as usize];
        let is_lost = segment.is_lost();
        if is_lost && !std::mem::replace(&mut segment.is_counted_as_lost, true) {
            self.totals.lost += total(&segment.mapped);
            self.totals.lost_segments += 1;
        }
        is_lost
    }

    /// The next step towards mapping all that is funded of `wanted`, from which it drops what is
    /// done. If mapping would reserve more than `limit`, it waits for releases under way.
    pub(super) fn next_step(
        &mut self,
        wanted: &mut Vec<PageRun>,
        is_share: bool,
        limit: usize,
    ) -> DriverStep {
        while let Some((id, pages)) = wanted.last() {
            let segment = &self[*id];
            let gap =
                parts(&segment.funded, pages).find_map(|part| segment.mapped.gaps(&part).next());
            let Some(range) = gap else {
                wanted.pop();
                continue;
            };
            let is_busy = match segment.memory {
                Some(_) => segment.busy.overlaps(&segment.pages_around(&range)),
                None => !segment.busy.is_empty(),
            };
            let source = match &segment.memory {
                Some(Backing::Addresses(addresses)) => MapSource::Addresses(addresses.clone()),
                _ if segment.has_pages => MapSource::NewAddresses(segment.size),
                _ if is_share => MapSource::Share,
                _ => MapSource::Allocation,
            };
            let Totals { reserved, leaving, .. } = self.totals;
            if !self.releases.is_empty() {
                return DriverStep::Release(self.take_releases());
            } else if is_busy || (leaving > 0 && reserved.saturating_add(range.len()) > limit) {
                return DriverStep::Wait;
            }
            self[*id].busy.insert(range.clone());
            self.totals.reserved += range.len();
            self.totals.arriving += range.len();
            return DriverStep::Map(MapCall { segment: *id, range, source });
        }
        DriverStep::Lend
    }

    pub(crate) fn take_releases(&mut self) -> Vec<ReleaseCall> {
        std::mem::take(&mut self.releases)
    }

    /// Books what [`MapCall::run`] achieved.
    pub(crate) fn end_mapping(&mut self, mapping: &MapCall, new: Option<Backing>, is_mapped: bool) {
        let MapCall { segment: id, range, source } = mapping;
        let (segment, totals) = (&mut self.all[*id as usize], &mut self.totals);
        segment.busy.remove(range.clone());
        segment.memory = new.or(segment.memory.take());
        totals.arriving -= range.len();
        if is_mapped {
            segment.set_mapped(range.clone(), true);
            totals.allocations += u64::from(!matches!(source, MapSource::Share));
            totals.peak_reserved = totals.peak_reserved.max(totals.reserved - totals.arriving);
        } else {
            totals.reserved -= range.len();
        }
    }

    /// Books what [`ReleaseCall::run`] did.
    pub(crate) fn end_release(&mut self, release: &ReleaseCall) {
        if let Some(((id, range), _)) = &release.pages {
            self[*id].busy.remove(range.clone());
        }
        self.totals.reserved -= release.bytes;
        self.totals.leaving -= release.bytes;
        self.totals.frees += 1;
    }
}

impl MapCall {
    pub(crate) fn bytes(&self) -> usize {
        self.range.len()
    }

    /// Calls the driver. Returns the segment's memory, if that is new, even after a failure.
    pub(crate) fn run(&self, device: &Device, place: Place) -> (Option<Backing>, Result<()>) {
        // SAFETY: the range is not mapped, and while it is busy nobody else touches its pages. It
        // starts at a page, or where the mapped part of one ends.
        let map = |addresses: &AddressRange| unsafe { addresses.map(self.range.clone()) };
        let made = match &self.source {
            MapSource::Addresses(addresses) => return (None, map(addresses)),
            MapSource::NewAddresses(bytes) => device.reserve_addresses(place, *bytes).map(|new| {
                let outcome = map(&new);
                (Backing::Addresses(new), outcome)
            }),
            MapSource::Allocation => {
                // Only the padding can lie past the limit, and every allocation has its own.
                let bytes = self.bytes().min(device.properties().max_allocation);
                device.alloc_in(place, bytes).map(|new| (Backing::Allocation(new), Ok(())))
            }
            MapSource::Share => Ok((Backing::Share(None), Ok(()))),
        };
        made.map_or_else(|error| (None, Err(error)), |(new, outcome)| (Some(new), outcome))
    }
}

impl ReleaseCall {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Calls the driver, which may wait for the device.
    pub(crate) fn run(all: &mut [Self], device: &Device) {
        let mut has_dropped = false;
        for release in all {
            if let Some(((_, range), addresses)) = &release.pages {
                // SAFETY: the pages were mapped, no tenant or command has them, and while they are
                // busy nobody else touches them.
                unsafe { addresses.unmap(range.clone()) };
            }
            has_dropped |= release.segment.take().is_some();
        }
        if has_dropped {
            device.reclaim();
        }
    }
}

impl Index<SegmentId> for Segments {
    type Output = Segment;

    #[inline(always)]
    fn index(&self, id: SegmentId) -> &Segment {
        &self.all[id as usize]
    }
}

impl IndexMut<SegmentId> for Segments {
    #[inline(always)]
    fn index_mut(&mut self, id: SegmentId) -> &mut Segment {
        &mut self.all[id as usize]
    }
}
