//! The one word that the uncontended paths touch.

use crate::primitive::atomic::AtomicU64;
use crate::primitive::atomic::Ordering::{AcqRel, Acquire};
use crate::primitive::const_fn;

const CLOSED: u64 = 1 << 63;
const ALARM_SHIFT: u32 = 32;
const ALARM_MAX: u64 = (1 << 31) - 1;
const ALARM: u64 = ALARM_MAX << ALARM_SHIFT;

/// From the top: a bit for "closed", 31 bits of alarm, and 32 bits of free permits.
///
/// The alarm is zero while nobody is queued. Otherwise it is the number of free permits at which
/// a sleeper could be served. Sharing a word with the count, it cannot be missed by a release.
pub(super) struct Count(AtomicU64);

/// The count at one moment.
#[derive(Clone, Copy)]
pub(super) struct Snapshot(u64);

impl Snapshot {
    #[inline]
    pub(super) fn permits(self) -> u32 {
        self.0 as u32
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
        self.has_queue() && u64::from(self.permits()) >= (self.0 & ALARM) >> ALARM_SHIFT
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
            (now.permits() >= permits && !now.is_closed() && allowed(now))
                .then(|| now.0 - u64::from(permits))
        })
        .is_some()
    }

    /// Adds `permits`, unless that would make more than `max`.
    #[inline]
    pub(super) fn add(&self, permits: u32, max: u32) -> Option<Snapshot> {
        self.update(|now| {
            (u64::from(now.permits()) + u64::from(permits) <= u64::from(max))
                .then(|| now.0 + u64::from(permits))
        })
    }

    /// Adds as many of `permits` as fit under `max`.
    pub(super) fn add_saturating(&self, permits: u32, max: u32) {
        self.update(|now| Some(now.0 + u64::from(permits.min(max.saturating_sub(now.permits())))));
    }

    /// Sets the alarm. One that is too high for its field merely rings early.
    pub(super) fn set_alarm(&self, permits: u64) -> Snapshot {
        let alarm = permits.min(ALARM_MAX) << ALARM_SHIFT;
        self.update(|now| Some(now.0 & !ALARM | alarm)).expect("the change is never refused")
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
