//! Which of a team's ranks on this machine will not call again.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use hal_runtime::Error;

use super::health::Health;
use super::segment::{SegmentCursor, ShmRef};
use crate::error::echo;

/// Why a rank takes part in no more of a team's collectives. The low bits are flags, and the rest
/// name the rank that is to blame. It is never zero.
#[derive(Clone, Copy)]
pub(crate) struct Absence(pub(crate) u64);

impl Absence {
    /// It gave up a collective for want of another rank. It can still post, complete and signal.
    const STRANDED: u64 = 1;
    /// It has dropped its handle, or its code has returned.
    const GONE: u64 = 2;
    const DEVICE_LOST: u64 = 4;
    const FLAG_BITS: u32 = 3;

    pub(crate) fn left(name: usize) -> Self {
        Self((name as u64) << Self::FLAG_BITS | Self::GONE)
    }

    pub(crate) fn device_lost(name: usize) -> Self {
        Self(Self::left(name).0 | Self::DEVICE_LOST)
    }

    pub(crate) fn from_bits(bits: u64) -> Option<Self> {
        (bits != 0).then_some(Self(bits))
    }

    /// The absence of a rank that gave up a collective because of this one.
    pub(crate) fn passed_on(self) -> Self {
        Self(self.0 & !Self::GONE | Self::STRANDED)
    }

    pub(crate) fn and_gone(self) -> Self {
        Self(self.0 | Self::GONE)
    }

    /// Whether the rank has left windows too, and not only collectives.
    pub(crate) fn is_gone(self) -> bool {
        self.0 & Self::GONE != 0
    }

    /// Whether the rank has simply left: it was not stranded, and has lost no device.
    pub(crate) fn is_plain(self) -> bool {
        self.0 & (Self::STRANDED | Self::DEVICE_LOST) == 0
    }

    pub(crate) fn error(self) -> Error {
        let name = self.0 >> Self::FLAG_BITS;
        match self.0 & Self::DEVICE_LOST {
            0 => echo(format!("rank {name} left while others waited for it")),
            _ => echo(format!("rank {name} has lost its window's device")),
        }
    }
}

/// Each neighbour's [`Absence`], if it has one, by seat.
#[derive(Clone)]
pub(crate) struct Membership {
    absences: ShmRef<[AtomicU64]>,
    health: Health,
    /// Each rank's slot in `health`, and its name in errors.
    seats: Arc<[(usize, usize)]>,
    pub(crate) seat: usize,
}

impl Membership {
    pub(super) fn len(size: usize) -> usize {
        SegmentCursor::len::<AtomicU64>(size)
    }

    pub(super) fn new(
        memory: &mut SegmentCursor,
        health: Health,
        seats: Arc<[(usize, usize)]>,
        seat: usize,
    ) -> Self {
        Self { absences: memory.several(seats.len()), health, seats, seat }
    }

    pub(crate) fn size(&self) -> usize {
        self.seats.len()
    }

    #[inline]
    pub(crate) fn own(&self) -> Option<Absence> {
        Absence::from_bits(self.absences[self.seat].load(SeqCst))
    }

    pub(crate) fn of(&self, seat: usize) -> Option<Absence> {
        let (slot, name) = self.seats[seat];
        let absence = Absence::from_bits(self.absences[seat].load(SeqCst));
        match self.health.has_finished(slot) {
            true => Some(absence.map_or(Absence::left(name), Absence::and_gone)),
            false => absence,
        }
    }

    pub(super) fn of_anyone(&self) -> Option<Absence> {
        (0..self.size()).find_map(|seat| self.of(seat))
    }

    /// Records this rank's absence, and returns it. The first reason stands.
    pub(crate) fn record(&self, absence: Absence) -> Absence {
        let merge = |old| if old == 0 { absence.0 } else { old | absence.0 & Absence::GONE };
        let old = self.absences[self.seat].fetch_update(SeqCst, SeqCst, |old| Some(merge(old)));
        Absence(merge(old.unwrap_or_default()))
    }
}
