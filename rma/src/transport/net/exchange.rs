//! Collectives between machines. A machine's first rank, its *leader*, takes part for all its ranks.
//!
//! MPI's own reductions are not used: some get small integers or unsigned ones wrong, and none has
//! 16-bit floats.

use std::ops::Range;
use std::ptr::NonNull;
use std::time::{Duration, Instant};
use std::{process, thread};

use bytemuck::{bytes_of, pod_read_unaligned};
use hal_runtime::Result;

use super::message::{Message, MessageKind};
use super::network::Network;
use crate::combine::Reduction;
use crate::error::invalid;
use crate::transport::shm::Membership;
use crate::transport::wire::PIECE;

/// A piece this long is sent from the caller's own memory, which saves a copy, and costs a wait and
/// a message for its header.
const LEAST_BORROWED: usize = 256 << 10;
/// How long MPI may keep the caller's memory once the job has failed.
const LONGEST_HOLD: Duration = Duration::from_secs(10);
/// An all-reduce goes round a ring if each machine's share is this long. That takes more steps than
/// doubling does, but sends each byte only twice.
const LEAST_SHARE: usize = 32 << 10;
/// Stands for the digest once two machines have been found to disagree. No real digest has this
/// value, since each is halved.
const DISAGREED: u64 = u64::MAX;

/// One collective's messages between the leaders of a team.
pub(crate) struct Exchange<'a> {
    pub(crate) network: &'a Network,
    pub(crate) team: u64,
    pub(crate) membership: &'a Membership,
    /// The first rank of each machine, as the job numbers it.
    pub(crate) leaders: &'a [usize],
    /// The caller's machine.
    pub(crate) machine: usize,
}

impl Exchange<'_> {
    /// Whether all machines gave the same digest. If so, each has the reduction of their `small`.
    /// A machine whose own ranks disagree gives none.
    pub(crate) fn vote(
        &self,
        digest: Option<u64>,
        small: &mut [u8],
        how: Reduction,
    ) -> Result<bool> {
        let digest = digest.map_or(DISAGREED, |digest| digest >> 1);
        let mut ballot = smallvec::SmallVec::<[u8; 64]>::from_slice(bytes_of(&digest));
        ballot.extend_from_slice(small);
        self.double(&mut ballot, |ballot, from, merge| {
            let (message, start) = self.next_message(from)?;
            let (digest, own) = ballot.split_at_mut(size_of::<u64>());
            match message[start..].split_at_checked(digest.len()) {
                Some((other, theirs)) if other == digest && theirs.len() == own.len() => {
                    merge.apply(how, own, theirs);
                }
                _ => digest.copy_from_slice(bytes_of(&DISAGREED)),
            }
            Ok(())
        })?;
        let (digest, reduced) = ballot.split_at(size_of::<u64>());
        small.copy_from_slice(reduced);
        Ok(pod_read_unaligned::<u64>(digest) != DISAGREED)
    }

    /// Reduces `data` over all machines. Long data goes in segments, so that few messages wait at a
    /// machine at once.
    pub(crate) fn all_reduce(&self, data: &mut [u8], how: Reduction) -> Result<()> {
        let count = self.leaders.len();
        if data.len() >= count * LEAST_SHARE {
            let mut segments = data.chunks_mut(count.saturating_mul(PIECE));
            return segments.try_for_each(|segment| self.reduce_in_ring(segment, how));
        }
        self.double(data, |data, from, merge| {
            self.receive(from, data, |own, theirs| merge.apply(how, own, theirs))
        })
    }

    fn reduce_in_ring(&self, data: &mut [u8], how: Reduction) -> Result<()> {
        let (count, len) = (self.leaders.len(), data.len());
        let step = len.div_ceil(count).next_multiple_of(64);
        let share = |machine: usize| -> Range<usize> {
            len.min(machine % count * step)..len.min((machine % count + 1) * step)
        };
        let (next, previous) = (self.leader_after(1), self.leader_after(count - 1));
        // Each share goes round once to be reduced, and once more to be copied.
        for round in 0..2 * (count - 1) {
            let turn = self.machine + 2 * count - round;
            let [sent, received] = data
                .get_disjoint_mut([share(turn), share(turn - 1)])
                .expect("two different shares");
            if round < count - 1 {
                self.send(next, sent)?;
                self.receive(previous, received, |own, theirs| how.apply(own, theirs))?;
            } else {
                self.send_and_receive((next, sent), (previous, received))?;
            }
        }
        self.finish()
    }

    /// Sends `data` from the machine `root` to all others, down a binomial tree.
    pub(crate) fn broadcast(&self, data: &mut [u8], root: usize) -> Result<()> {
        let count = self.leaders.len();
        let distance = (self.machine + count - root) % count;
        let reach =
            if distance == 0 { count.next_power_of_two() } else { 1 << distance.trailing_zeros() };
        for piece in data.chunks_mut(PIECE) {
            if distance != 0 {
                self.receive_piece(self.leader_after(count - reach), piece, || Ok(()))?;
            }
            for step in (0..reach.ilog2()).rev().map(|level| 1 << level) {
                if distance + step < count {
                    self.send(self.leader_after(step), piece)?;
                }
            }
        }
        self.finish()
    }

    /// `all` begins with this machine's block. It ends up with every machine's, in their order from
    /// this one on and round again. Each step doubles the blocks that a machine has.
    pub(crate) fn all_gather(&self, all: &mut [u8], len_of: impl Fn(usize) -> usize) -> Result<()> {
        let count = self.leaders.len();
        let end_of = |blocks| (0..blocks).map(|at| len_of((self.machine + at) % count)).sum();
        for held in (0..).map(|level| 1 << level).take_while(|held| *held < count) {
            let more = held.min(count - held);
            let (blocks, room) = all[..end_of(held + more)].split_at_mut(end_of(held));
            let (to, from) = (self.leader_after(count - held), self.leader_after(held));
            self.send_and_receive((to, &blocks[..end_of(more)]), (from, room))?;
        }
        self.finish()
    }

    /// Sends data to one rank, and fills a room with another's. They are any ranks of the team, as the
    /// job numbers them. The pieces alternate, so that few wait to be received.
    pub(crate) fn send_and_receive(
        &self,
        (to, sent): (usize, &[u8]),
        (from, room): (usize, &mut [u8]),
    ) -> Result<()> {
        let mut sent = sent.chunks(PIECE);
        for piece in room.chunks_mut(PIECE) {
            self.receive_piece(from, piece, || self.send(to, sent.next().unwrap_or_default()))?;
        }
        sent.try_for_each(|piece| self.send(to, piece))
    }

    fn send(&self, to: usize, data: &[u8]) -> Result<()> {
        self.network.link.check_thread()?;
        for piece in data.chunks(PIECE) {
            if piece.len() >= LEAST_BORROWED {
                self.send_borrowed(to, piece)?;
                continue;
            }
            let mut message = Message::new(MessageKind::Collective, self.team, 0, piece.len());
            message.extend_from_slice(piece);
            self.network.link.send(to, self.team, message)?;
        }
        Ok(())
    }

    /// Gives `merge` each piece of `data`, with what `from` sent for it.
    fn receive(
        &self,
        from: usize,
        data: &mut [u8],
        mut merge: impl FnMut(&mut [u8], &[u8]),
    ) -> Result<()> {
        for piece in data.chunks_mut(PIECE) {
            let (message, start) = self.next_message(from)?;
            merge(piece, expect_len(&message[start..], piece.len(), from)?);
        }
        Ok(())
    }

    /// Waits until no message is in flight, since MPI may send nothing while the program computes.
    pub(crate) fn finish(&self) -> Result<()> {
        let ready = || Ok((self.network.link.in_flight(self.team) == 0).then_some(()));
        self.network.waiter.until(None, None, ready, || Ok(()))
    }

    /// Recursive doubling: machines swap `data` in pairs, ever further apart. Those beyond a power
    /// of two hand theirs to another first, and are given the result.
    fn double(
        &self,
        data: &mut [u8],
        mut receive: impl FnMut(&mut [u8], usize, MergeOrder) -> Result<()>,
    ) -> Result<()> {
        let (own, paired) = (self.machine, 1 << self.leaders.len().ilog2());
        if own >= paired {
            self.send(self.leaders[own - paired], data)?;
            receive(data, self.leaders[own - paired], MergeOrder::Replace)?;
            return self.finish();
        }
        let extra = self.leaders.get(own + paired);
        extra.into_iter().try_for_each(|extra| receive(data, *extra, MergeOrder::OwnFirst))?;
        for other in (0..paired.ilog2()).map(|level| own ^ 1 << level) {
            let merge = if own < other { MergeOrder::OwnFirst } else { MergeOrder::TheirsFirst };
            self.send(self.leaders[other], data)?;
            receive(data, self.leaders[other], merge)?;
        }
        extra.into_iter().try_for_each(|extra| self.send(*extra, data))?;
        self.finish()
    }

    fn leader_after(&self, machines: usize) -> usize {
        self.leaders[(self.machine + machines) % self.leaders.len()]
    }

    /// Waits for the next message of `from`, and returns it with the offset at which its data starts.
    fn next_message(&self, from: usize) -> Result<(Message, usize)> {
        self.network.link.check_thread()?;
        let absence = || self.membership.own().or(self.network.absence_of(self.team, from));
        let ready = || Ok(self.network.take_message(self.team, from));
        let check = || absence().map_or(Ok(()), |absence| Err(absence.error()));
        let message = self.network.waiter.until(None, None, ready, check);
        message.inspect_err(|_| _ = absence().map(|who| self.membership.record(who.passed_on())))
    }

    /// Sends `piece` without copying it, and waits until MPI is done with it.
    fn send_borrowed(&self, to: usize, piece: &[u8]) -> Result<()> {
        let head = Message::new(MessageKind::Bulk, self.team, piece.len() as u64, 0);
        let _lent = LentMemory(self);
        // SAFETY: dropping `_lent` waits until nothing is in flight.
        unsafe { self.network.link.send_borrowed(to, self.team, head, piece) }?;
        self.finish()
    }

    /// Fills `piece` with the next message of `from`, which may arrive while `meanwhile` runs. MPI
    /// writes a long one there itself, unless it comes before this call.
    fn receive_piece(
        &self,
        from: usize,
        piece: &mut [u8],
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let offer = (piece.len() >= LEAST_BORROWED).then(|| {
            // SAFETY: dropping the result withdraws the offer, and waits until nothing is in flight.
            unsafe { self.network.offer_room(self.team, from, NonNull::from(&mut *piece)) };
            OfferedMemory(LentMemory(self))
        });
        meanwhile()?;
        let (message, start) = self.next_message(from)?;
        drop(offer);
        if !message.is_empty() {
            piece.copy_from_slice(expect_len(&message[start..], piece.len(), from)?);
        }
        Ok(())
    }
}

fn expect_len(data: &[u8], len: usize, from: usize) -> Result<&[u8]> {
    if data.len() == len { Ok(data) } else { Err(invalid!("rank {from} is in another collective")) }
}

/// Dropping it waits until MPI is done with the caller's memory, however the collective ends.
struct LentMemory<'a>(&'a Exchange<'a>);

impl Drop for LentMemory<'_> {
    fn drop(&mut self) {
        let (&Exchange { network, team, .. }, mut failed_at) = (self.0, None);
        // Even the ranks of a failed job go on sending and receiving, until they exit.
        while network.link.in_flight(team) > 0 {
            if network.has_failed()
                && failed_at.get_or_insert_with(Instant::now).elapsed() > LONGEST_HOLD
            {
                eprintln!("aborting: MPI does not give back the memory of a failed collective");
                process::abort();
            }
            network.waiter.poll();
            thread::yield_now();
        }
    }
}

/// Withdraws the offer before it waits.
struct OfferedMemory<'a>(LentMemory<'a>);

impl Drop for OfferedMemory<'_> {
    fn drop(&mut self) {
        let Exchange { network, team, .. } = self.0.0;
        network.withdraw_room(*team);
    }
}

/// Both machines of a pair combine in the same order, so that they get the same bits.
#[derive(Clone, Copy)]
enum MergeOrder {
    OwnFirst,
    TheirsFirst,
    Replace,
}

impl MergeOrder {
    fn apply(self, how: Reduction, own: &mut [u8], theirs: &[u8]) {
        match self {
            Self::OwnFirst => how.apply(own, theirs),
            Self::TheirsFirst => {
                let second = smallvec::SmallVec::<[u8; 64]>::from_slice(own);
                own.copy_from_slice(theirs);
                how.apply(own, &second);
            }
            Self::Replace => own.copy_from_slice(theirs),
        }
    }
}
