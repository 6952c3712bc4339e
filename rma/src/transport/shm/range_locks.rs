//! The locks on the bytes of one rank's memory.
//!
//! Safe code can issue conflicting operations, so every operation locks the bytes that it touches.
//! That keeps plain copies and vector loops free of data races, and makes accumulates of every size
//! atomic against one another.
//!
//! Each byte has a *key*: its offset, plus a constant for its part or region. Keys are cut into
//! *granules* of 16 KiB, which map round robin onto a small table of spin locks, the *stripes*. An
//! operation holds the stripe of one granule at a time. A long copy takes several, while nobody else
//! wants them.
//!
//! A *loan* lasts as long as the user's closure, so it holds no stripe. It is listed in a table,
//! which operations look at once they have theirs.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;
use hal_runtime::Result;
use smallvec::SmallVec;

use super::health::Health;
use super::segment::Atomics;
use crate::primitive::{AtomicU32, AtomicU64};

/// Long enough for a vector loop to reach its speed, and short enough to hold a stripe only briefly.
pub(super) const GRANULE: usize = 16 << 10;
const STRIPES: usize = if cfg!(loom) { 2 } else { 64 };
/// The most loans at once, each with a bit of one word.
const LOANS: u32 = if cfg!(loom) { 2 } else { u64::BITS };
/// The most stripes that one copy takes. `memcpy` chooses its method by the length, and on some
/// processors its choice is slow both for one granule and for as much as the cache holds.
const LONGEST_RUN: usize = 8;
/// After this many attempts at a stripe, a waiter asks long copies to make way.
const PATIENCE: u32 = 32;

#[cfg_attr(loom, derive(Default))]
#[repr(C)]
pub(super) struct RangeLocks {
    stripes: [CachePadded<SpinLock>; STRIPES],
    /// A bit for each live entry of `loans`.
    lent: CachePadded<AtomicU64>,
    /// Held while a loan is being entered in `loans`.
    registering: SpinLock,
    /// How many operations and loans wait for a loan to end. They go before any later loan.
    waiters: AtomicU32,
    /// How many threads have waited long for a stripe. Long copies then take one at a time.
    impatient: AtomicU32,
    loans: [LoanEntry; LOANS as usize],
}

// SAFETY: `repr(C)`, of atomic integers, as are the types of its fields.
unsafe impl Atomics for RangeLocks {}

#[cfg_attr(loom, derive(Default))]
#[repr(C)]
struct LoanEntry {
    start: AtomicU64,
    end: AtomicU64,
    writes: AtomicU64,
}

/// Bytes that someone means to read, or to write.
#[derive(Clone)]
pub(super) struct Access {
    pub(super) keys: Range<u64>,
    pub(super) writes: bool,
}

impl RangeLocks {
    /// Locks the stripe of `key`, if it is free and nothing is lent.
    #[inline]
    pub(super) fn try_hold(&self, key: u64) -> Option<SpinGuard<'_>> {
        self.stripe(key).try_hold().filter(|_| !self.has_loans())
    }

    /// Locks the stripes of `access`, once no loan conflicts with it. It lies within one granule, or
    /// is an element that straddles two.
    pub(super) fn hold(
        &self,
        access: &Access,
        health: &Health,
    ) -> Result<[Option<SpinGuard<'_>>; 2]> {
        let attempt = || {
            let held = self.hold_stripes(access, health)?;
            Ok(Some(held).filter(|_| !self.conflicts(access)))
        };
        if let Some(held) = attempt()? {
            return Ok(held);
        }
        let _waiting = self.join_waiters();
        // A loan that is beginning needs each stripe once, so they are left alone until it has ended.
        health.poll(|| if self.conflicts(access) { None } else { attempt().transpose() })?
    }

    /// Locks the stripes of as many of the first `keys` as are free, if nothing is lent. It never
    /// waits, so it cannot deadlock.
    pub(super) fn try_hold_run(&self, keys: Range<u64>) -> Option<StripeRun<'_>> {
        if self.has_loans() || self.impatient.load(Relaxed) != 0 {
            return None;
        }
        let first = keys.start - keys.start % GRANULE as u64;
        let granules = (first..keys.end).step_by(GRANULE).take(LONGEST_RUN);
        let held: SmallVec<_> = granules.map_while(|key| self.stripe(key).try_hold()).collect();
        let end = keys.end.min(first + (held.len() * GRANULE) as u64);
        (!held.is_empty() && !self.has_loans())
            .then(|| StripeRun { len: (end - keys.start) as usize, _held: held })
    }

    /// If it is `false` while a stripe is held, no loan of that stripe's bytes begins until the
    /// stripe is released.
    #[inline]
    pub(super) fn has_loans(&self) -> bool {
        self.lent.load(Acquire) != 0
    }

    /// Makes later loans wait until the result is dropped, so that they cannot starve the caller.
    pub(super) fn join_waiters(&self) -> Waiting<'_> {
        self.waiters.fetch_add(1, Relaxed);
        Waiting(&self.waiters)
    }

    /// Whether anyone is waiting for a loan to end.
    pub(super) fn has_waiters(&self) -> bool {
        self.waiters.load(Relaxed) != 0
    }

    /// Holds off whatever conflicts with `access` until [`end_loan`](Self::end_loan), unless another
    /// loan conflicts with it now. It waits only for operations that are under way.
    pub(super) fn try_begin_loan(&self, access: &Access, health: &Health) -> Result<Option<u32>> {
        let registering = health.poll(|| self.registering.try_hold_gently())?;
        let index = self.lent.load(Acquire).trailing_ones();
        if index >= LOANS || self.conflicts(access) {
            return Ok(None);
        }
        let entry = &self.loans[index as usize];
        entry.start.store(access.keys.start, Release);
        entry.end.store(access.keys.end, Release);
        entry.writes.store(access.writes.into(), Release);
        self.lent.fetch_or(1 << index, Release);
        drop(registering);

        // Each stripe is taken and released once. Whoever had it before has then finished, and
        // whoever takes it afterwards sees the loan.
        let first = access.keys.start - access.keys.start % GRANULE as u64;
        for key in (first..access.keys.end).step_by(GRANULE).take(STRIPES) {
            self.hold_stripe(key, health).inspect_err(|_| self.end_loan(index))?;
        }
        Ok(Some(index))
    }

    pub(super) fn end_loan(&self, index: u32) {
        self.lent.fetch_and(!(1 << index), Release);
    }

    /// An entry may be reused while it is read. A mix of the two loans is harmless: the old one has
    /// ended, and the new one cannot begin while the caller holds a stripe of it, or `registering`.
    fn conflicts(&self, access: &Access) -> bool {
        let mut lent = self.lent.load(Acquire);
        while lent != 0 {
            let entry = &self.loans[lent.trailing_zeros() as usize];
            if entry.start.load(Acquire) < access.keys.end
                && access.keys.start < entry.end.load(Acquire)
                && (access.writes || entry.writes.load(Acquire) != 0)
            {
                return true;
            }
            lent &= lent - 1;
        }
        false
    }

    fn hold_stripes(&self, access: &Access, health: &Health) -> Result<[Option<SpinGuard<'_>>; 2]> {
        let (first, last) = (access.keys.start, access.keys.end - 1);
        if first / GRANULE as u64 == last / GRANULE as u64 {
            return Ok([Some(self.hold_stripe(first, health)?), None]);
        }
        // Everyone who waits for two stripes takes them in the table's order.
        let mut keys = [first, last];
        keys.sort_by_key(|key| key / GRANULE as u64 % STRIPES as u64);
        Ok([Some(self.hold_stripe(keys[0], health)?), Some(self.hold_stripe(keys[1], health)?)])
    }

    fn hold_stripe(&self, key: u64, health: &Health) -> Result<SpinGuard<'_>> {
        let (stripe, mut attempts) = (self.stripe(key), 0_u32);
        let held = health.poll(|| {
            attempts = attempts.saturating_add(1);
            if attempts == PATIENCE {
                self.impatient.fetch_add(1, Relaxed);
            }
            stripe.try_hold_gently()
        });
        if attempts >= PATIENCE {
            self.impatient.fetch_sub(1, Relaxed);
        }
        held
    }

    #[inline]
    fn stripe(&self, key: u64) -> &SpinLock {
        &self.stripes[(key / GRANULE as u64) as usize % STRIPES]
    }
}

/// Counts as one of a rank's waiters while it lives.
pub(super) struct Waiting<'a>(&'a AtomicU32);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// A lock for short work. It wakes nobody, so that unlocking is a plain store.
#[cfg_attr(loom, derive(Default))]
#[repr(transparent)]
struct SpinLock(AtomicU32);

impl SpinLock {
    #[inline]
    fn try_hold(&self) -> Option<SpinGuard<'_>> {
        self.0.compare_exchange(0, 1, Acquire, Relaxed).ok().map(|_| SpinGuard(self))
    }

    /// Reads before it writes, so that waiting does not take the cache line from the holder.
    fn try_hold_gently(&self) -> Option<SpinGuard<'_>> {
        if self.0.load(Relaxed) == 0 { self.try_hold() } else { None }
    }
}

/// Holds the stripes of `len` consecutive bytes.
pub(super) struct StripeRun<'a> {
    pub(super) len: usize,
    _held: SmallVec<[SpinGuard<'a>; LONGEST_RUN]>,
}

pub(super) struct SpinGuard<'a>(&'a SpinLock);

impl Drop for SpinGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.store(0, Release);
    }
}
