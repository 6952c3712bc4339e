//! The hook for pools: parts of an allocation that come back when their last handle goes.
//!
//! A lease is a plain [`Buffer`], tracked by itself. Commands in flight do not prolong it: it is
//! handed back at once with the uses still pending, and the next tenant inherits those. So a
//! pool's choice of when to reuse memory affects speed, but never the result.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::buffer::{byte_len, check_offset};
use crate::error::require;
use crate::track::{Handle, Header, Origin, Region};
use crate::{Buffer, Event, Pod, Result};

/// Whoever lends memory.
pub trait Lessor: Send + Sync {
    /// Takes a lease back. It is called once, by the thread that drops the last handle, under no
    /// lock of the core's, and not in the child of a `fork`. It should not block.
    fn give_back(self: Arc<Self>, returned: Returned);
}

/// A lease that has ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Returned {
    /// The tag that it was lent with.
    pub tag: usize,
    /// Commands that may still be using the memory. A failure seen through these events is still
    /// reported by its queue's next [mark](crate::Queue::mark).
    pub pending: Vec<Event>,
    /// Whether the allocation has been [lost](Buffer::is_lost).
    pub is_lost: bool,
    /// For the next lease.
    pub spare: Spare,
}

/// The bookkeeping of an ended lease, with which the next one needs no heap allocation. It keeps
/// its last arena allocated, and is quickest when used for that arena again. The default one is
/// empty.
#[derive(Default)]
pub struct Spare(pub(crate) Option<Box<Header>>);

impl Spare {
    /// Lends `len` elements of `arena`, from the byte `offset`. Every use of the lease will follow
    /// the commands in `after`, whose failures do not concern it.
    ///
    /// # Errors
    /// `InvalidInput` if the range is out of bounds or misaligned for `T`. The lessor is then not
    /// called.
    ///
    /// # Safety
    /// - Until the lease is given back, nothing else uses its bytes: no other lease, and no handle
    ///   to the arena.
    /// - `after` holds every unfinished command that uses them, and only commands that have used
    ///   the arena.
    /// - If the arena is itself a lease, it outlives this one and its pending uses.
    #[inline(always)]
    pub unsafe fn lend<T: Pod>(
        self,
        arena: &Buffer<u8>,
        offset: usize,
        len: usize,
        after: &[Event],
        lessor: Arc<dyn Lessor>,
        tag: usize,
    ) -> Result<Buffer<T>> {
        // With no destructor to run on unwinding, it stays in registers.
        let lessor = ManuallyDrop::new(lessor);
        let Range { start, end } = match locate::<T>(arena, offset, len) {
            Ok(range) => range,
            Err(error) => {
                drop(ManuallyDrop::into_inner(lessor));
                return Err(error);
            }
        };
        let mut header = match self.0 {
            Some(header) if Arc::ptr_eq(&header.region.allocation, &arena.region.allocation) => {
                header
            }
            _ => blank_header(arena),
        };
        let region = &mut header.region;
        region.range = start..end;
        region.tenant = next_tenant(region.tenant);
        region.origin.tag = tag;
        region.origin.lessor = Some(ManuallyDrop::into_inner(lessor));
        after.iter().for_each(|event| region.own_tracker().inherit(event.op()));
        Ok(Buffer::view(Handle::new(header), start, len))
    }
}

/// A lease's bytes within its allocation.
#[inline(always)]
fn locate<T>(arena: &Buffer<u8>, offset: usize, len: usize) -> Result<Range<usize>> {
    let (bytes, room) = (byte_len::<T>(len)?, arena.len());
    require!(offset <= room && bytes <= room - offset, "the lease lies outside its arena");
    let start = arena.byte_range().start + offset;
    check_offset::<T>(start)?;
    Ok(start..start + bytes)
}

#[cold]
fn blank_header(arena: &Buffer<u8>) -> Box<Header> {
    Header::new(Region {
        allocation: arena.region.allocation.clone(),
        range: 0..0,
        tenant: 0,
        origin: Origin::default(),
        tracker: Mutex::default(),
    })
}

/// Each spare counts through a range of its own, which saves an atomic operation per lease.
#[inline]
fn next_tenant(last: u64) -> u64 {
    const RANGE: u64 = 1 << 16;
    static NEXT_RANGE: AtomicU64 = AtomicU64::new(1);
    match last % RANGE {
        0 => NEXT_RANGE.fetch_add(RANGE, Ordering::Relaxed),
        _ => last + 1,
    }
}

impl fmt::Debug for Spare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spare").finish_non_exhaustive()
    }
}
