//! The parts of a window that lie on this machine. Ranks are numbered by seat, and operations are
//! complete when they return.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use hal_runtime::Result;

use super::machine::Machine;
use super::mailbox::Mailbox;
use super::part::{Loan, Part};
use super::range_locks::{GRANULE, RangeLocks};
use super::segment::{PAGE, SegmentCursor, ShmRef, ShmSegment, out_of_memory};
use super::slabs::{RegionMemory, Slabs};
use super::words::ControlWords;
use crate::borrowing::Nesting;
use crate::error::lock;
use crate::transport::action::{Action, RegionRef, Span};

/// A part's keys in [`RangeLocks`] begin at 0, and each region's at a multiple of this. It is longer
/// than any region, and the extra granule starts each region on a different stripe.
const REGION_KEYS: u64 = (1 << 47) + GRANULE as u64;
const MAILBOX_KEYS: u64 = 1 << 62;
/// Added to the keys of memory that is lent as a copy, so that only other such loans conflict.
const COPY_KEYS: u64 = 1 << 63;

/// Where a window's memory comes from.
#[derive(Clone, Copy)]
pub(crate) enum Memory {
    Allocated,
    /// Each rank's part follows the last without a gap.
    Shared,
    /// The caller's, which stays valid until the window has been freed.
    InPlace(NonNull<u8>),
    Dynamic,
    Device,
}

/// The window to open.
pub(crate) struct WindowPlan {
    pub(crate) memory: Memory,
    /// The bytes in each seat's part.
    pub(crate) lens: Vec<usize>,
    /// How many control words each rank has. They start at zero.
    pub(crate) words: usize,
    /// How many ranks the window has on all machines.
    pub(crate) ranks: usize,
    pub(crate) has_mailboxes: bool,
}

impl WindowPlan {
    pub(crate) fn segment_len(&self) -> Result<usize> {
        self.place_parts().map(|(_, len)| len)
    }

    /// The bytes of the segment that a part of `len` takes.
    pub(crate) fn room_for(&self, len: usize) -> usize {
        match self.memory {
            Memory::Shared => len,
            // With pages to itself, a part lands near the rank that first touches it.
            Memory::Allocated => len.next_multiple_of(PAGE),
            Memory::InPlace(_) | Memory::Dynamic | Memory::Device => 0,
        }
    }

    /// The segment has each rank's locks and control words, then the mailboxes, then the parts.
    fn first_mailbox(&self) -> usize {
        let control =
            SegmentCursor::len::<RangeLocks>(1) + ControlWords::len(self.words + Mailbox::WORDS);
        (control * self.lens.len()).next_multiple_of(PAGE)
    }

    /// Where each part starts in the segment, and where the last ends.
    fn place_parts(&self) -> Result<(Vec<usize>, usize)> {
        let mailboxes = if self.has_mailboxes { Mailbox::BYTES * self.lens.len() } else { 0 };
        let mut end = (self.first_mailbox() + mailboxes).next_multiple_of(PAGE);
        let offsets = self.lens.iter().map(|&len| {
            let start = end;
            end = end.checked_add(self.room_for(len)).ok_or_else(|| out_of_memory(len))?;
            Ok(start)
        });
        Ok((offsets.collect::<Result<_>>()?, end))
    }
}

/// A rank's process, and where in it the part lies that the rank exposes in place.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct AddressSpace {
    process: u64,
    /// A process id means something only within its namespace.
    namespace: u64,
    /// The address of a byte that can always be read.
    probe: u64,
    part: u64,
}

// SAFETY: four integers.
unsafe impl Zeroable for AddressSpace {}
// SAFETY: four integers, without padding.
unsafe impl Pod for AddressSpace {}

impl AddressSpace {
    pub(crate) fn own(memory: Memory) -> Self {
        static PROBE: u8 = 1;
        let mut space = Self { process: std::process::id().into(), ..Self::default() };
        space.probe = (&raw const PROBE).addr() as u64;
        if let Memory::InPlace(start) = memory {
            space.part = start.expose_provenance().get() as u64;
        }
        #[cfg(target_os = "linux")]
        if let Ok(namespace) = std::fs::metadata("/proc/self/ns/pid") {
            space.namespace = std::os::unix::fs::MetadataExt::ino(&namespace);
        }
        space
    }

    /// Whether the system lets this process copy to and from `other`'s memory.
    pub(crate) fn can_reach(&self, other: &Self) -> bool {
        #[cfg(target_os = "linux")]
        if self.namespace != 0 && self.namespace == other.namespace {
            return super::foreign::can_read(other.process as i32, other.probe);
        }
        let _ = other;
        false
    }
}

pub(crate) struct SharedWindow {
    pub(crate) machine: Machine,
    segment: Arc<ShmSegment>,
    neighbours: Vec<Neighbour>,
    pub(crate) seat: usize,
    first_mailbox: usize,
    first_mailbox_word: usize,
    slabs: Slabs,
    /// Other ranks' slabs, by handle.
    mapped: Mutex<HashMap<u64, Arc<ShmSegment>>>,
}

struct Neighbour {
    locks: ShmRef<RangeLocks>,
    words: ControlWords,
    space: AddressSpace,
    /// `None` if it lies in another process or on a device, or the window is dynamic.
    part: Option<Part>,
}

impl SharedWindow {
    /// `spaces` has an entry for each seat.
    pub(crate) fn new(
        machine: &Machine,
        segment: Arc<ShmSegment>,
        plan: &WindowPlan,
        spaces: &[AddressSpace],
        seat: usize,
    ) -> Result<Self> {
        let mut memory = segment.cursor(0);
        let neighbours = spaces.iter().map(|&space| Neighbour {
            locks: memory.one(),
            words: ControlWords::new(&mut memory, plan.words + Mailbox::WORDS, plan.ranks),
            space,
            part: None,
        });
        let mut window = Self {
            machine: machine.clone(),
            neighbours: neighbours.collect(),
            segment,
            seat,
            first_mailbox: plan.first_mailbox(),
            first_mailbox_word: plan.words,
            slabs: Slabs::default(),
            mapped: Mutex::default(),
        };
        for (seat, (offset, &len)) in plan.place_parts()?.0.into_iter().zip(&plan.lens).enumerate()
        {
            window.neighbours[seat].part = match plan.memory {
                Memory::InPlace(_) => window.at_address(seat, spaces[seat].part, len, 0),
                Memory::Dynamic | Memory::Device => None,
                _ => Some(window.in_segment(seat, &window.segment, offset, len, 0)),
            };
        }
        Ok(window)
    }

    #[inline]
    pub(crate) fn words(&self, seat: usize) -> &ControlWords {
        &self.neighbours[seat].words
    }

    pub(crate) fn has_loans(&self) -> bool {
        self.neighbours[self.seat].locks.has_loans()
    }

    /// A rank's mailbox. The plan must have had mailboxes.
    pub(crate) fn mailbox(&self, seat: usize) -> Mailbox {
        let offset = self.first_mailbox + seat * Mailbox::BYTES;
        let buffers = self.in_segment(seat, &self.segment, offset, Mailbox::BYTES, MAILBOX_KEYS);
        Mailbox { buffers, first_word: self.first_mailbox_word }
    }

    pub(crate) fn allocate_region(&self, len: usize, alignment: usize) -> Result<RegionMemory> {
        self.slabs.allocate(&self.machine, len, alignment)
    }

    /// A rank's part, if it lies in this process's address space.
    pub(crate) fn part(&self, seat: usize) -> Option<&Part> {
        self.neighbours[seat].part.as_ref()
    }

    /// A rank's region, if it lies in this process's address space.
    pub(crate) fn region(&self, seat: usize, region: &RegionRef) -> Result<Option<Part>> {
        let (slab, key) = (region.slab, region.slot as u64 * REGION_KEYS);
        // Even another thread's slab is opened, so that it outlasts an owner that fails.
        if slab.handle == 0 || seat == self.seat {
            return Ok(self.at_address(seat, region.address, region.len, key));
        }
        let mut mapped = lock(&self.mapped);
        let segment = match mapped.entry(slab.handle) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.machine.open_segment(slab.handle, slab.len)?),
        };
        Ok(Some(self.in_segment(seat, segment, slab.offset, region.len, key)))
    }

    /// Does the action and returns `None`, unless the memory is out of this process's reach.
    pub(crate) fn try_perform<'a>(
        &self,
        seat: usize,
        span: &Span<'_>,
        action: Action<'a>,
    ) -> Result<Option<Action<'a>>> {
        let region = span.region.map(|region| self.region(seat, &region)).transpose()?.flatten();
        match region.as_ref().or(self.part(seat)) {
            Some(part) => part.perform(span, action).map(|()| None),
            None => Ok(Some(action)),
        }
    }

    /// Has the kernel copy to and from memory that another process exposes in place.
    pub(crate) fn perform_foreign(
        &self,
        seat: usize,
        span: &Span<'_>,
        action: Action<'_>,
    ) -> Result<()> {
        let Neighbour { locks, space, .. } = &self.neighbours[seat];
        let (address, key) = (span.region)
            .map_or((space.part, 0), |region| (region.address, region.slot as u64 * REGION_KEYS));
        let (health, process) = (&self.machine.health, space.process as i32);
        #[cfg(target_os = "linux")]
        return super::foreign::ForeignMemory { locks, health, process, address, key }
            .perform(span, action);
        #[cfg(not(target_os = "linux"))]
        {
            let _ = (locks, health, process, address, key, action);
            unreachable!("only Linux has ranks that are processes")
        }
    }

    /// Holds conflicting loans of copies off a span, but no operation. The loan's address is not valid.
    pub(crate) fn lend_copy(
        &self,
        span: &Span<'_>,
        writes: bool,
        nesting: Nesting,
    ) -> Result<Loan> {
        let key = COPY_KEYS + span.region.map_or(0, |region| region.slot as u64 * REGION_KEYS);
        let stand_in = self.new_part(self.seat, NonNull::dangling(), span.offset + span.len, key);
        stand_in.lend(span, writes, nesting)
    }

    fn new_part(&self, seat: usize, base: NonNull<u8>, len: usize, key: u64) -> Part {
        let (Neighbour { locks, words, .. }, health) =
            (&self.neighbours[seat], self.machine.health.clone());
        Part { locks: locks.clone(), words: words.clone(), health, base, len, key, _segment: None }
    }

    fn in_segment(
        &self,
        seat: usize,
        segment: &Arc<ShmSegment>,
        offset: usize,
        len: usize,
        key: u64,
    ) -> Part {
        assert!(offset + len <= segment.len);
        // SAFETY: within the segment, as just asserted.
        let base = unsafe { segment.base.add(offset) };
        Part { _segment: Some(Arc::clone(segment)), ..self.new_part(seat, base, len, key) }
    }

    fn at_address(&self, seat: usize, address: u64, len: usize, key: u64) -> Option<Part> {
        let base = NonNull::new(ptr::with_exposed_provenance_mut(address as usize))?;
        let is_this_process = seat == self.seat || self.machine.is_one_process();
        is_this_process.then(|| self.new_part(seat, base, len, key))
    }
}
