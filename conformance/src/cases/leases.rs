//! Parts of one allocation that come and go, as they do in a pool.

use std::sync::{Arc, mpsc};

use hal_runtime::lease::{Lessor, Pending, Returned, Spare};
use hal_runtime::{Buffer, Result};

use crate::fixture::{Fixture, holds, words};
use crate::stall::Stall;
use crate::verdict::{Verdict, failure};

cases![neighbours_keep_their_bytes, a_lease_is_an_argument, a_tenant_follows_the_last_one];

/// The words in a slot.
const LEN: usize = 50;

/// An allocation in slots that obey the device's alignment and padding.
struct Arena {
    memory: Buffer<u8>,
    stride: usize,
    lessor: Arc<ReturnSender>,
    returns: mpsc::Receiver<Returned>,
}

struct ReturnSender(mpsc::Sender<Returned>);

impl Lessor for ReturnSender {
    fn give_back(self: Arc<Self>, returned: Returned) {
        _ = self.0.send(returned);
    }
}

impl Arena {
    fn new(fixture: &Fixture, slots: usize) -> Result<Self> {
        let facts = fixture.device.properties();
        let padded = (LEN * size_of::<u32>()).next_multiple_of(facts.alignment) + facts.padding;
        let stride = padded.next_multiple_of(facts.alignment);
        let (sender, returns) = mpsc::channel();
        Ok(Self {
            memory: fixture.device.alloc(slots * stride)?,
            stride,
            lessor: Arc::new(ReturnSender(sender)),
            returns,
        })
    }

    /// # Safety
    /// The slot holds `len` words and is not lent, and `after` is what its last lease left pending.
    unsafe fn lend(&self, slot: usize, len: usize, after: Pending) -> Buffer<u32> {
        let (spare, offset) = (Spare::new(&self.memory), slot * self.stride);
        // SAFETY: the caller's promise, and nothing but leases uses the memory.
        unsafe { spare.lend(offset, len, after, self.lessor.clone(), slot) }
    }

    fn all<const N: usize>(fixture: &Fixture) -> Result<Vec<Buffer<u32>>> {
        let arena = Self::new(fixture, N)?;
        // SAFETY: each slot is lent once.
        Ok((0..N).map(|slot| unsafe { arena.lend(slot, LEN, Pending::new()) }).collect())
    }
}

fn neighbours_keep_their_bytes(fixture: &Fixture) -> Verdict {
    let (leases, (first, second)) = (Arena::all::<4>(fixture)?, fixture.two_queues()?);
    for round in 0..5 {
        first.write(&words(LEN, round), &leases[0])?;
        second.fill(&leases[1], round)?;
        second.copy(&leases[0], &leases[2])?;
        first.copy(&leases[1].slice(1..)?, &leases[3].slice(..LEN - 1)?)?;
        holds(&first, &leases[2], &words(LEN, round))?;
        holds(&second, &leases[3], &[vec![round; LEN - 1], vec![0]].concat())?;
    }
    Ok(())
}

fn a_lease_is_an_argument(fixture: &Fixture) -> Verdict {
    let (leases, queue) = (Arena::all::<3>(fixture)?, fixture.queue()?);
    queue.write(&words(LEN, 1), &leases[2])?;
    queue.submit(&fixture.add(&leases[2], &leases[1])?)?;
    holds(&queue, &leases[1], &words(LEN, 1))?;
    holds(&queue, &leases[0], &[0; LEN])
}

/// The second lease is shorter, so that a driver sees two overlapping views.
fn a_tenant_follows_the_last_one(fixture: &Fixture) -> Verdict {
    let (arena, (first, second), copy) =
        (Arena::new(fixture, 2)?, fixture.two_queues()?, fixture.zeros(LEN)?);
    let stall = Stall::new(fixture, &first)?;
    // SAFETY: the slot has not been lent before.
    let lease = unsafe { arena.lend(1, LEN, Pending::new()) };
    first.fill(&lease, 1)?;
    first.copy(&lease, &copy)?;
    drop(lease);

    let mut returned =
        arena.returns.try_recv().map_err(|_| failure("the lease did not come back"))?;
    // SAFETY: the slot has come back, with these uses pending.
    let lease = unsafe { arena.lend(1, 3, returned.take_pending().collect()) };
    stall.holds_back(&second.fill(&lease.slice(..2)?, 2)?)?;
    stall.release()?;
    holds(&second, &lease, &[2, 2, 1])?;
    holds(&second, &copy, &[1; LEN])
}
