//! The regions of a dynamic window.
//!
//! Each rank publishes its regions in a table of control words. An origin pins an entry for the
//! length of an operation, and learns in the same atomic step whether the region is still the one it
//! means. Detaching withdraws the entry, then waits for the pins, so no operation ever meets freed
//! memory or writes only part of its data.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ptr::NonNull;
use std::sync::Mutex;

use hal_runtime::{Error, Result, ok_or_log};
use rangemap::RangeSet;
use slab::Slab;

use super::words::{ControlLayout, REGION_SLOTS, SLOT_WORDS};
use crate::error::{error, invalid, lock};
use crate::transport::{Attachment, RegionRef, Routes, SlabRef, Update, WaitLimit, Word};

/// The first word of a slot. Its low `PIN_BITS` count the pins, and the rest are the region's
/// *generation*, which tells apart the regions that use one slot in turn. The slot's other words say
/// where the region lies.
const STATUS: usize = 0;
const PIN_BITS: u32 = 24;

/// A region's id is its slot, plus `REGION_SLOTS` times its generation, which is never 0.
pub(crate) struct RegionDirectory {
    words: ControlLayout,
    own: Mutex<OwnRegions>,
    /// The last region seen in each slot of each rank.
    seen: Mutex<HashMap<(usize, usize), RegionRef>>,
}

struct OwnRegions {
    /// By slot. A region that is being detached has no attachment here.
    regions: Slab<(RegionRef, Option<Attachment>)>,
    addresses: RangeSet<usize>,
    generation: u64,
}

impl RegionDirectory {
    pub(super) fn new(words: ControlLayout) -> Self {
        // Random, so that an address aimed at the wrong rank or window matches no region there.
        let generation = RandomState::new().hash_one(0) >> (PIN_BITS + 1);
        let own = OwnRegions { regions: Slab::new(), addresses: RangeSet::new(), generation };
        Self { words, own: Mutex::new(own), seen: Mutex::default() }
    }

    /// Makes `len` bytes reachable, and returns their id. Without `in_place` it allocates them, and
    /// does not clear them.
    ///
    /// # Safety
    /// `in_place` is valid until the region is detached or the window freed.
    pub(crate) unsafe fn attach(
        &self,
        routes: &Routes,
        in_place: Option<NonNull<u8>>,
        len: usize,
        alignment: usize,
    ) -> Result<u64> {
        let mut own = lock(&self.own);
        if own.regions.len() == REGION_SLOTS {
            return Err(error!(
                OutOfMemory,
                "a rank can have {REGION_SLOTS} regions attached at once"
            ));
        }
        let start = in_place.filter(|_| len > 0).map(|start| start.addr().get());
        if start.is_some_and(|start| own.addresses.overlaps(&(start..start + len))) {
            return Err(invalid!("the memory overlaps a region that is attached already"));
        }
        // SAFETY: as the caller promises.
        let memory = unsafe { routes.attach(in_place, len, alignment) }?;
        own.addresses.insert(memory.address..memory.address + len.max(1));
        own.generation += 1;
        let (slot, generation, slab) = (own.regions.vacant_key(), own.generation, memory.slab());
        let (id, address) = (generation * REGION_SLOTS as u64 + slot as u64, memory.address as u64);
        own.regions.insert((RegionRef { id, slot, len, address, slab }, Some(memory)));
        drop(own);

        let fields = [len as u64, address, slab.handle, slab.len as u64, slab.offset as u64];
        let word = |field| self.words.region(routes.team.rank(), slot, field);
        for (field, value) in (STATUS + 1..).zip(fields) {
            routes.update(word(field), Update::Set(value))?;
        }
        routes.update(word(STATUS), Update::Add(generation << PIN_BITS)).map(|_| id)
    }

    /// Waits until no rank can reach a region, shows it to `last`, and frees it. After an error
    /// others may still be using it, so its memory goes only with the window's.
    pub(crate) fn detach(
        &self,
        routes: &Routes,
        id: u64,
        last: impl FnOnce(RegionRef) -> Result<()>,
    ) -> Result<()> {
        let (rank, (slot, generation)) = (routes.team.rank(), slot_and_generation(id));
        let taken = lock(&self.own)
            .regions
            .get_mut(slot)
            .and_then(|(region, memory)| Some((*region, memory.take_if(|_| region.id == id)?)));
        let (region, memory) = taken.ok_or_else(|| not_attached(rank))?;
        let status = self.words.region(rank, slot, STATUS);
        let detached = routes
            .update(status, Update::Add((generation << PIN_BITS).wrapping_neg()))
            .and_then(|_| routes.wait(status.index, |pins| pins == 0, WaitLimit::default()))
            .and_then(|_| last(region));
        if detached.is_err() {
            memory.abandon();
            return detached;
        }
        let mut own = lock(&self.own);
        own.regions.remove(slot);
        own.addresses.remove(memory.address..memory.address + memory.len.max(1));
        routes.detach(memory)
    }

    pub(super) fn detach_all(&self, routes: &Routes) {
        let ids: Vec<_> =
            lock(&self.own).regions.iter().map(|(_, (region, _))| region.id).collect();
        for id in ids {
            ok_or_log("detaching a region", self.detach(routes, id, |_| Ok(())));
        }
    }

    /// Frees every region without waiting for pins, so no rank may be able to reach them any more.
    pub(super) fn clear(&self) {
        lock(&self.own).regions.clear();
    }

    /// Finds a region of any rank, and keeps it attached until the result is dropped.
    pub(super) fn pin<'a>(
        &self,
        routes: &'a Routes,
        rank: usize,
        id: u64,
    ) -> Result<RegionPin<'a>> {
        let (slot, generation) = slot_and_generation(id);
        let word = |field| self.words.region(rank, slot, field);
        let status = routes.update(word(STATUS), Update::Add(1))?;
        let unknown = RegionRef { id, slot, len: 0, address: 0, slab: SlabRef::default() };
        let mut pin = RegionPin { region: unknown, routes, status: word(STATUS) };
        if generation == 0 || status >> PIN_BITS != generation {
            return Err(not_attached(rank));
        }
        let seen = lock(&self.seen).get(&(rank, slot)).copied();
        if let Some(region) = seen.filter(|region| region.id == id) {
            pin.region = region;
            return Ok(pin);
        }
        // The last three words say how to map the region, which only a rank of its machine can do.
        let wanted = if routes.is_neighbour(rank) { SLOT_WORDS - 1 } else { 2 };
        let mut fields = [0; SLOT_WORDS - 1];
        for (field, value) in (STATUS + 1..).zip(&mut fields[..wanted]) {
            *value = routes.update(word(field), Update::Load)?;
        }
        let [len, address, handle, slab_len, offset] = fields;
        let slab = SlabRef { handle, len: slab_len as usize, offset: offset as usize };
        pin.region = RegionRef { id, slot, len: len as usize, address, slab };
        lock(&self.seen).insert((rank, slot), pin.region);
        Ok(pin)
    }
}

/// Keeps a region attached.
pub(super) struct RegionPin<'a> {
    pub(super) region: RegionRef,
    routes: &'a Routes,
    status: Word,
}

impl Drop for RegionPin<'_> {
    fn drop(&mut self) {
        // This first completes whatever is still in flight to the region.
        if let Err(error) = self.routes.update(self.status, Update::Add(1_u64.wrapping_neg())) {
            self.routes.team.poison(&format!("cannot let go of a region: {error}"));
        }
    }
}

fn slot_and_generation(id: u64) -> (usize, u64) {
    ((id % REGION_SLOTS as u64) as usize, id / REGION_SLOTS as u64)
}

fn not_attached(rank: usize) -> Error {
    invalid!("rank {rank} has no such region: it was detached, or is another rank's")
}
