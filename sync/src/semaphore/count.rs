//! The one word that the uncontended paths touch.

use crate::primitive::atomic::AtomicU64;
use crate::primitive::atomic::Ordering::{AcqRel, Acquire};
use crate::primitive::const_fn;

const CLOSED: u64 = 1 << 63;
const ALARM_SHIFT: u32 = 33;
const ALARM_MAX: u64 = (1 << 30) - 1;
const ALARM: u64 = ALARM_MAX << ALARM_SHIFT;

/// From the top: a bit for "closed", 30 bits of alarm, and 33 bits of free permits. The 33rd is
/// room for releases that overflow and are about to be undone.
///
/// The alarm is zero while nobody is queued. Otherwise it is the number of free permits at which
/// a sleeper could be served. Sharing a word with the count, it cannot be missed by a release.
/// It has a cache line to itself, or reading the semaphore's settings would fetch it once more.
#[repr(align(64))]
pub(super) struct Count(AtomicU64);

/// The count at one moment.
#[derive(Clone, Copy)]
pub(super) struct Snapshot(u64);

impl Snapshot {
    #[inline]
    pub(super) fn permits(self) -> u32 {
        u32::try_from(self.wide_permits()).unwrap_or(u32::MAX)
    }

    #[inline]
    fn wide_permits(self) -> u64 {
        self.0 & ((1 << ALARM_SHIFT) - 1)
    }

    #[inline]
    pub(super) fn is_closed(self) -> bool {
        self.0 & CLOSED != 0
    }

    #[inline]
    pub(super) fn has_queue(self) -> bool {
        self.0 & ALARM != 0
    }

    /// Whether the free permits may be enough for someone who is asleep.
    #[inline]
    pub(super) fn alarm_rings(self) -> bool {
        self.has_queue() && self.wide_permits() >= (self.0 & ALARM) >> ALARM_SHIFT
    }
}

impl Count {
    const_fn! {
        pub(super) fn new(permits: u32) -> Self {
            Self(AtomicU64::new(permits as u64))
        }
    }

    #[inline]
    pub(super) fn load(&self) -> Snapshot {
        Snapshot(self.0.load(Acquire))
    }

    /// Takes `permits` if that many are free, the semaphore is open, and `allowed` agrees.
    #[inline]
    pub(super) fn take_if(&self, permits: u32, mut allowed: impl FnMut(Snapshot) -> bool) -> bool {
        self.update(|now| {
            (now.wide_permits() >= u64::from(permits) && !now.is_closed() && allowed(now))
                .then(|| now.0 - u64::from(permits))
        })
        .is_some()
    }

    /// Adds `permits`, unless that would make more than `max`.
    #[inline]
    pub(super) fn add(&self, permits: u32, max: u32) -> Option<Snapshot> {
        let (permits, max) = (u64::from(permits), u64::from(max));
        if max < u64::from(u32::MAX) || permits > u64::from(u8::MAX) {
            return self
                .update(|now| (now.wide_permits() + permits <= max).then(|| now.0 + permits));
        }
        // An overflow is so remote here that it pays to add first and check afterwards: the word
        // is fetched once instead of twice, and nothing is retried.
        let added = Snapshot(self.0.fetch_add(permits, AcqRel) + permits);
        if added.wide_permits() > max { self.undo_overflow(permits) } else { Some(added) }
    }

    /// Undoes a release that overflowed, unless acquires have made room for it since.
    #[cold]
    fn undo_overflow(&self, permits: u64) -> Option<Snapshot> {
        let overflows = |now: Snapshot| now.wide_permits() > u64::from(u32::MAX);
        self.update(|now| overflows(now).then(|| now.0 - permits)).is_none().then(|| self.load())
    }

    /// Adds as many of `permits` as fit under `max`.
    pub(super) fn add_saturating(&self, permits: u32, max: u32) {
        self.update(|now| Some(now.0 + u64::from(permits.min(max.saturating_sub(now.permits())))));
    }

    /// Sets the alarm. One that is too high for its field merely rings early. Returns the count
    /// as of then, or `None` if the alarm was already so, in which case no release has missed it.
    pub(super) fn set_alarm(&self, permits: u64) -> Option<Snapshot> {
        let alarm = permits.min(ALARM_MAX) << ALARM_SHIFT;
        self.update(|now| (now.0 & ALARM != alarm).then_some(now.0 & !ALARM | alarm))
    }

    pub(super) fn close(&self) {
        self.0.fetch_or(CLOSED, AcqRel);
    }

    /// Applies `change` atomically and returns the new count, unless `change` refuses.
    #[inline]
    fn update(&self, mut change: impl FnMut(Snapshot) -> Option<u64>) -> Option<Snapshot> {
        let mut old = self.load();
        loop {
            let new = change(old)?;
            match self.0.compare_exchange_weak(old.0, new, AcqRel, Acquire) {
                Ok(_) => return Some(Snapshot(new)),
                Err(actual) => old = Snapshot(actual),
            }
        }
    }
}
