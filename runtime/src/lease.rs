//! The hook for pools: parts of an allocation that come back when their last handle goes.
//!
//! A lease is a plain [`Buffer`], tracked by itself. Commands in flight do not prolong it: it is
//! handed back at once with the uses still pending, and the next tenant inherits those. So a
//! pool's choice of when to reuse memory affects speed, but never the result.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::track::{Counted, Handle, Origin, Region};
pub use crate::track::{Finished, Lessor, Pending, Position, Returned};
use crate::{Buffer, Pod};

/// The bookkeeping for one lease at a time of one arena. It comes back with the lease, so that the
/// next needs no heap allocation. It keeps the arena's memory allocated, and dropping it never
/// blocks.
pub struct Spare(Box<Counted<Region>>);

impl From<Returned> for Spare {
    #[inline]
    fn from(returned: Returned) -> Self {
        Self(returned.0)
    }
}

impl Spare {
    /// A spare for leases of the bytes in `arena`.
    pub fn new(arena: &Buffer<u8>) -> Self {
        let origin = Origin { arena: arena.byte_range(), ..Origin::default() };
        Self(Counted::new(Region::new(arena.region.allocation.clone(), 0..0, origin)))
    }

    /// Lends `len` elements of the arena, from its byte `offset`. Every use of the lease will follow
    /// the commands in `after`, whose failures do not concern it. Does not block.
    ///
    /// # Safety
    /// - The arena is not read-only.
    /// - `T` has a size, and the elements lie within the arena and are aligned.
    /// - Until the lease is given back, nothing else uses its bytes: no other lease, and no handle
    ///   to the arena.
    /// - `after` holds every unfinished command that uses them, and only commands that have used
    ///   the arena.
    /// - If the arena is itself a lease, it outlives this one and its pending uses.
    #[inline(always)]
    pub unsafe fn lend<T: Pod>(
        self,
        offset: usize,
        len: usize,
        after: impl IntoIterator<Item = Position>,
        lessor: Arc<dyn Lessor>,
        tag: usize,
    ) -> Buffer<T> {
        let Self(mut cell) = self;
        let Region { origin, uses, .. } = &mut cell.value;
        let start = origin.arena.start + offset;
        origin.tag = tag;
        after.into_iter().for_each(|position| uses.get_mut().inherit(position));
        begin(cell, start, len, lessor)
    }

    /// Lends `len` elements from the same first byte and with the same tag as its last lease, behind
    /// that one's pending commands. These stay where they are, so it is quicker than
    /// [`lend`](Self::lend).
    ///
    /// # Safety
    /// The spare is made of a [`Returned`] whose pending commands were not taken out. Otherwise as
    /// for `lend`.
    #[inline(always)]
    pub unsafe fn renew<T: Pod>(self, len: usize, lessor: Arc<dyn Lessor>) -> Buffer<T> {
        let Self(mut cell) = self;
        cell.value.uses.get_mut().inherit_all();
        let start = cell.value.range.start;
        begin(cell, start, len, lessor)
    }
}

/// Makes the first handle of a new tenant. `start` counts from the start of the allocation.
#[inline(always)]
fn begin<T: Pod>(
    mut cell: Box<Counted<Region>>,
    start: usize,
    len: usize,
    lessor: Arc<dyn Lessor>,
) -> Buffer<T> {
    let region = &mut cell.value;
    region.range = start..start + len * size_of::<T>();
    debug_assert!(region.range.end <= region.origin.arena.end);
    debug_assert!(size_of::<T>() > 0 && start.is_multiple_of(align_of::<T>()));
    region.tenant = next_tenant(region.tenant);
    region.is_read_only = false;
    region.uses.get_mut().forget_mappings();
    // The last lessor was taken when its lease ended, so there is nothing to drop.
    std::mem::forget(region.origin.lessor.replace(lessor));
    Buffer::view(Handle::new(cell), start, len)
}

/// Each spare counts through a range of its own, which saves an atomic operation per lease.
#[inline]
fn next_tenant(last: u64) -> u64 {
    const RANGE: u64 = 1 << 16;
    static NEXT_RANGE: AtomicU64 = AtomicU64::new(1);
    if last.is_multiple_of(RANGE) {
        std::hint::cold_path();
        return NEXT_RANGE.fetch_add(RANGE, Ordering::Relaxed);
    }
    last + 1
}

impl fmt::Debug for Spare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spare").finish_non_exhaustive()
    }
}
