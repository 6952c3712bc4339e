//! The protocol on the shared words. The headers in `include/` do the same, and
//! `docs/sync.md` specifies it. A change that built kernels would notice is a new [`LAYOUT_VERSION`].

use crate::primitive::atomic::AtomicU32;
use crate::primitive::atomic::Ordering::{Acquire, Relaxed, Release};

/// The version of the word layout. A kernel built against another gets `XPUHAL_INVALID`.
pub const LAYOUT_VERSION: u32 = 1;

/// How many [`SharedWords`](hal_runtime::SharedWords) a semaphore takes.
pub const WORDS: usize = 96;

/// The most permits that may be free, or asked for at once. The counters wrap, and this keeps
/// their difference far from doing so.
pub const MAX_PERMITS: u32 = 1 << 24;

// Each word has 128 bytes to itself, the largest cache line on either side.
const STATE: usize = 0;
const RELEASED: usize = 32;
const TAKEN: usize = 64;
// Two words each, for CUDA kernels: the address of their tally, and the tally if that is null.
const TALLY_ADDRESS: usize = 2;
const TALLY: usize = 4;

// The state word is "XS", the version, and flags. Only `CLOSED` ever changes, and everyone who
// sets it stores the same value, so it needs no read-modify-write.
const SIGNATURE: u32 = 0x5853_0000 | LAYOUT_VERSION << 8;
const CLOSED: u32 = 1;
pub(super) const KERNEL_ACQUIRES: u32 = 2;
pub(super) const KERNEL_RELEASES: u32 = 4;
const HAS_TALLY: u32 = 8;

/// The first value of the *tally*: a copy in device memory of the one counter that kernels change.
/// `None` if they change both counters, and so have no tally.
pub(super) fn first_tally(roles: u32, permits: u32) -> Option<u32> {
    match roles {
        KERNEL_ACQUIRES => Some(0),
        KERNEL_RELEASES => Some(permits),
        _ => None,
    }
}

/// Why an attempt got no permits, or added none.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Refusal {
    NotYet,
    Closed,
    /// The count is zero, or more than the maximum.
    BadCount,
    Full,
}

/// Two counters that only grow: permits released, and permits taken or spoken for. A *ticket* is
/// the value that the second had before a taker raised it.
#[derive(Clone, Copy)]
pub(super) struct Counters<'a>(pub(super) &'a [AtomicU32]);

impl Counters<'_> {
    /// Sets up words that no kernel uses yet. False if they are in use.
    pub(super) fn initialise(self, roles: u32, permits: u32, tally_address: u64) -> bool {
        let tally = first_tally(roles, permits);
        let state = SIGNATURE | roles | tally.map_or(0, |_| HAS_TALLY);
        let is_blank = self.0[STATE].compare_exchange(0, state, Relaxed, Relaxed).is_ok();
        if is_blank {
            for half in 0..2 {
                self.0[TALLY_ADDRESS + half].store((tally_address >> (32 * half)) as u32, Relaxed);
                self.0[TALLY + half].store(tally.unwrap_or(0), Relaxed);
            }
            self.0[TAKEN].store(0, Relaxed);
            self.0[RELEASED].store(permits, Release);
        }
        is_blank
    }

    /// Whether the words hold a semaphore of this layout, in which a kernel may play `roles`.
    pub(super) fn has_roles(self, roles: u32) -> bool {
        self.0.len() >= WORDS && self.0[STATE].load(Acquire) & (!0xff | roles) == SIGNATURE | roles
    }

    pub(super) fn close(self) {
        self.0[STATE].store(self.0[STATE].load(Relaxed) | CLOSED, Release);
    }

    #[inline]
    pub(super) fn is_closed(self) -> bool {
        self.0[STATE].load(Acquire) & CLOSED != 0
    }

    #[inline]
    pub(super) fn released(self) -> u32 {
        self.0[RELEASED].load(Acquire)
    }

    /// Free permits, or if negative, those that ticket holders still lack.
    #[inline]
    pub(super) fn balance(self) -> i32 {
        // In this order, a stale reading errs on the low side.
        let released = self.released();
        released.wrapping_sub(self.0[TAKEN].load(Relaxed)).cast_signed()
    }

    /// Releases that race may pass the maximum together, which the counters have room for.
    #[inline]
    pub(super) fn release(self, permits: u32) -> Result<(), Refusal> {
        admit(permits)?;
        if self.is_closed() {
            return Err(Refusal::Closed);
        }
        if self.balance() > (MAX_PERMITS - permits).cast_signed() {
            return Err(Refusal::Full);
        }
        self.0[RELEASED].fetch_add(permits, Release);
        Ok(())
    }

    /// Takes a ticket only if it is served at once, since an abandoned ticket would lose permits.
    #[inline]
    pub(super) fn try_take(self, permits: u32) -> Result<u32, Refusal> {
        admit(permits)?;
        let mut ticket = self.0[TAKEN].load(Relaxed);
        loop {
            self.poll(ticket, permits)?;
            let next = ticket.wrapping_add(permits);
            match self.0[TAKEN].compare_exchange_weak(ticket, next, Relaxed, Relaxed) {
                Ok(_) => return Ok(ticket),
                Err(later) => ticket = later,
            }
        }
    }

    /// Joins the queue. The caller must [`poll`](Self::poll) until it is served or closed.
    #[inline]
    pub(super) fn draw_ticket(self, permits: u32) -> Result<u32, Refusal> {
        admit(permits)?;
        if self.is_closed() {
            return self.try_take(permits);
        }
        Ok(self.0[TAKEN].fetch_add(permits, Relaxed))
    }

    /// Whether `ticket` has been served. Permits released before closing still count, so the
    /// state is read first.
    #[inline]
    pub(super) fn poll(self, ticket: u32, permits: u32) -> Result<(), Refusal> {
        let refusal = if self.is_closed() { Refusal::Closed } else { Refusal::NotYet };
        let covered = self.released().wrapping_sub(ticket).cast_signed();
        if covered >= permits.cast_signed() { Ok(()) } else { Err(refusal) }
    }
}

#[inline]
fn admit(permits: u32) -> Result<(), Refusal> {
    if (1..=MAX_PERMITS).contains(&permits) { Ok(()) } else { Err(Refusal::BadCount) }
}
