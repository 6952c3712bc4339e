//! The memory of a dynamic window's regions.
//!
//! Regions are cut from slabs, each as large as all before it together. So other processes, and MPI,
//! need only a few mappings for any number of regions.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use hal_runtime::{FreeList, Result};

use super::machine::Machine;
use super::segment::{PAGE, ShmSegment};
use crate::error::lock;
use crate::transport::action::SlabRef;

const FIRST_SLAB: usize = 1 << 20;
/// Regions are this far apart at least, so that no two share a cache line.
const GRAIN: usize = 64;
/// A shorter region's pages are kept for the next, which saves a system call and page faults.
const WORTH_DISCARDING: usize = 64 << 10;

#[derive(Clone, Default)]
pub(super) struct Slabs(Arc<Mutex<SlabList>>);

#[derive(Default)]
struct SlabList {
    slabs: Vec<Arc<ShmSegment>>,
    /// Free addresses. The last grain of each slab is never listed, so no range spans two slabs.
    free: FreeList,
}

impl Slabs {
    pub(super) fn allocate(
        &self,
        machine: &Machine,
        len: usize,
        alignment: usize,
    ) -> Result<RegionMemory> {
        let charge = Box::new(machine.charge(len)?);
        let room = len.max(1).next_multiple_of(GRAIN) + alignment.saturating_sub(GRAIN);
        let mut list = lock(&self.0);
        let taken = loop {
            if let Some(taken) = list.free.take(room) {
                break taken;
            }
            let total = list.slabs.iter().map(|slab| slab.len).sum::<usize>();
            let len = (room + GRAIN).max(total).max(FIRST_SLAB).next_multiple_of(PAGE);
            let slab = machine.arena.reserve(len)?;
            list.free.insert(addresses(&slab).start..addresses(&slab).end - GRAIN);
            list.slabs.push(slab);
        };
        let slab = list.slabs.iter().find(|slab| addresses(slab).contains(&taken.start));
        let slab = Arc::clone(slab.expect("a free range lies in a slab"));
        drop(list);
        let offset = taken.start.next_multiple_of(alignment) - addresses(&slab).start;
        let memory = RegionMemory { slabs: self.clone(), slab, taken, offset, _charge: charge };
        memory.slab.backing.commit(offset..offset + len).map(|()| memory)
    }
}

fn addresses(slab: &ShmSegment) -> Range<usize> {
    let start = slab.base.expose_provenance().get();
    start..start + slab.len
}

/// A region's share of a slab. Its bytes are whatever the last region there left.
pub(crate) struct RegionMemory {
    slabs: Slabs,
    slab: Arc<ShmSegment>,
    /// The addresses that go back to the free list.
    taken: Range<usize>,
    offset: usize,
    _charge: Box<dyn Send + Sync>,
}

impl RegionMemory {
    pub(crate) fn start(&self) -> NonNull<u8> {
        // SAFETY: the region lies within its slab.
        unsafe { self.slab.base.add(self.offset) }
    }

    /// The start and the length of the whole slab, which lasts as long as the window's memory.
    pub(crate) fn whole_slab(&self) -> (NonNull<u8>, usize) {
        (self.slab.base, self.slab.len)
    }

    pub(crate) fn slab(&self) -> SlabRef {
        SlabRef { handle: self.slab.handle, len: self.slab.len, offset: self.offset }
    }
}

impl Drop for RegionMemory {
    fn drop(&mut self) {
        if self.taken.is_empty() {
            return;
        }
        if self.taken.len() >= WORTH_DISCARDING {
            let base = addresses(&self.slab).start;
            self.slab.backing.discard(self.taken.start - base..self.taken.end - base);
        }
        lock(&self.slabs.0).free.insert(self.taken.clone());
    }
}

/// The memory of a dynamic region.
pub(crate) struct Attachment {
    /// Where it lies in this process.
    pub(crate) address: usize,
    pub(crate) len: usize,
    /// `None` if it was attached in place.
    pub(crate) memory: Option<RegionMemory>,
}

impl Attachment {
    /// Lets go of memory that others may still be using. It is not used again, and goes with its slab.
    pub(crate) fn abandon(self) {
        if let Some(mut memory) = self.memory {
            memory.taken = 0..0;
        }
    }

    pub(crate) fn slab(&self) -> SlabRef {
        self.memory.as_ref().map(RegionMemory::slab).unwrap_or_default()
    }
}
