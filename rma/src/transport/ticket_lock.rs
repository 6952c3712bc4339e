//! The lock that epochs take on a rank: for readers and writers, and fair to every kind of waiter.
//!
//! One word says who holds the lock, and it alone ensures exclusion. A rank that has to wait draws a
//! ticket and writes it to a word of its own, its *entry*. Nobody enters past an earlier ticket that
//! conflicts. The lock is never handed to a waiter, so giving up is just clearing the entry.
//!
//! A future may never be polled again, so its entry is *leased*: it counts only for a short while
//! after each poll. A future that comes back keeps its old ticket.

use std::sync::atomic::Ordering::{Release, SeqCst};
use std::time::UNIX_EPOCH;

use crate::primitive::{self, AtomicU64};

/// How long a leased entry counts, in milliseconds.
const LEASE: u32 = 100;
/// The `HOLDERS` word counts the readers. A value from this one up means that a writer has the lock.
const WRITER: u64 = 1 << 32;

const HOLDERS: usize = 0;
/// How many entries are in use.
const WAITING: usize = 1;
const TICKETS: usize = 2;
const ENTRIES: usize = 3;

/// What a rank can ask of the lock. No step waits.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LockStep {
    /// Takes the lock if it is free and no conflicting rank waits. Gives 1 if it did, and else 0.
    Try {
        exclusive: bool,
    },
    /// Writes `ticket`, or a new one if it is 0, to the rank's entry, and takes the lock if its turn
    /// has come. Gives twice the ticket, plus 1 if it took the lock. The entry stays either way.
    Queue {
        rank: u32,
        ticket: u32,
        exclusive: bool,
        leased: bool,
    },
    /// Clears the entry, if it still has `ticket`.
    Leave {
        rank: u32,
        ticket: u32,
    },
    Release {
        exclusive: bool,
    },
}

/// A lock's words, which begin as zeroes.
pub(crate) struct TicketLock<'a>(pub(crate) &'a [AtomicU64]);

impl TicketLock<'_> {
    pub(crate) const fn words(ranks: usize) -> usize {
        ENTRIES + ranks
    }

    #[inline(always)]
    pub(crate) fn step(&self, step: LockStep) -> u64 {
        match step {
            LockStep::Try { exclusive } => {
                let is_turn = self.0[WAITING].load(SeqCst) == 0 || self.is_turn(None, exclusive);
                u64::from(is_turn && self.enter(exclusive))
            }
            LockStep::Queue { rank, ticket, exclusive, leased } => {
                self.queue(rank, ticket, exclusive, leased)
            }
            LockStep::Leave { rank, ticket } => {
                self.replace(rank as usize, 0, |entry| entry.ticket() == ticket);
                0
            }
            LockStep::Release { exclusive: false } => self.0[HOLDERS].fetch_sub(1, SeqCst),
            LockStep::Release { exclusive: true } => {
                // Nobody else changes the word meanwhile, so a plain store will do. The caller then
                // looks for sleepers, which needs a fence. Without a waiter it is skipped: one that
                // comes just now spins for far longer than the store takes.
                self.0[HOLDERS].store(0, Release);
                if self.0[WAITING].load(SeqCst) != 0 {
                    primitive::fence(SeqCst);
                }
                0
            }
        }
    }

    /// Takes the lock for writing if nobody holds or awaits it, and leaves the writer's rank in it.
    #[inline(always)]
    pub(crate) fn try_write_as(&self, rank: usize) -> bool {
        self.0[WAITING].load(SeqCst) == 0
            && self.0[HOLDERS].compare_exchange(0, named_writer(rank), SeqCst, SeqCst).is_ok()
    }

    /// Whether `rank` holds the lock through [`try_write_as`](Self::try_write_as).
    pub(crate) fn is_written_by(&self, rank: usize) -> bool {
        self.0[HOLDERS].load(SeqCst) == named_writer(rank)
    }

    fn queue(&self, rank: u32, mut ticket: u32, exclusive: bool, leased: bool) -> u64 {
        if ticket == 0 {
            // Odd, so that it is never 0, even when the count wraps.
            ticket = self.0[TICKETS].fetch_add(2, SeqCst) as u32 | 1;
        }
        // A rank's threads and futures share its entry, which shows the earliest of them.
        let shown = QueueEntry::new(ticket, exclusive, leased);
        self.replace(rank as usize, shown.0, |entry| !entry.counts() || !entry.precedes(ticket));
        let holders = self.0[HOLDERS].load(SeqCst);
        let is_free = holders == 0 || !exclusive && holders < WRITER;
        let entered = is_free && self.is_turn(Some(ticket), exclusive) && self.enter(exclusive);
        u64::from(ticket) << 1 | u64::from(entered)
    }

    #[inline(always)]
    fn enter(&self, exclusive: bool) -> bool {
        let holders = &self.0[HOLDERS];
        if exclusive {
            return holders.compare_exchange(0, WRITER, SeqCst, SeqCst).is_ok();
        }
        holders.fetch_update(SeqCst, SeqCst, |held| (held < WRITER).then_some(held + 1)).is_ok()
    }

    /// Whether no conflicting waiter is ahead. Everyone is ahead of a rank without a ticket.
    fn is_turn(&self, ticket: Option<u32>, exclusive: bool) -> bool {
        !self.0[ENTRIES..].iter().map(|entry| QueueEntry(entry.load(SeqCst))).any(|entry| {
            ticket.is_none_or(|ticket| entry.precedes(ticket))
                && (exclusive || entry.is_exclusive())
                && entry.counts()
        })
    }

    /// Sets `rank`'s entry to `new` if the old one `is_wanted`, and keeps the count of entries.
    fn replace(&self, rank: usize, new: u64, is_wanted: impl Fn(QueueEntry) -> bool) {
        let update = |old| (old != new && is_wanted(QueueEntry(old))).then_some(new);
        match (self.0[ENTRIES + rank].fetch_update(SeqCst, SeqCst, update), new) {
            (Ok(0), _) => _ = self.0[WAITING].fetch_add(1, SeqCst),
            (Ok(_), 0) => _ = self.0[WAITING].fetch_sub(1, SeqCst),
            _ => {}
        }
    }
}

#[inline(always)]
fn named_writer(rank: usize) -> u64 {
    WRITER + 1 + rank as u64
}

/// A waiting rank's word. The high half is its ticket. The low half has two flags in its lowest bits,
/// and above them the time at which its lease began.
#[derive(Clone, Copy)]
struct QueueEntry(u64);

impl QueueEntry {
    const EXCLUSIVE: u32 = 1;
    const LEASED: u32 = 2;
    const MILLISECOND: u32 = 4;

    fn new(ticket: u32, exclusive: bool, leased: bool) -> Self {
        let lease = if leased { Self::now() | Self::LEASED } else { 0 };
        let mode = if exclusive { Self::EXCLUSIVE } else { 0 };
        Self(u64::from(ticket) << 32 | u64::from(lease | mode))
    }

    /// The time of day, which processes share. If it jumps, a future loses one turn at worst.
    fn now() -> u32 {
        let milliseconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        (if cfg!(loom) { 0 } else { milliseconds as u32 }).wrapping_mul(Self::MILLISECOND)
    }

    fn ticket(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn is_exclusive(self) -> bool {
        self.0 as u32 & Self::EXCLUSIVE != 0
    }

    fn precedes(self, ticket: u32) -> bool {
        self.ticket().wrapping_sub(ticket).cast_signed() < 0
    }

    /// Whether it is in use, and any lease has not run out.
    fn counts(self) -> bool {
        let age = || Self::now().wrapping_sub(self.0 as u32).cast_signed().unsigned_abs();
        self.0 != 0 && (self.0 as u32 & Self::LEASED == 0 || age() < LEASE * Self::MILLISECOND)
    }
}
