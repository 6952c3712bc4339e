//! Collectives that succeed on every rank or fail on every rank.
//!
//! Each begins with a vote, in which the ranks compare digests of their calls. Data then moves in two
//! levels: within each machine, and between the first ranks of the machines.

use std::sync::{Arc, MutexGuard};

use bytemuck::{Pod, bytes_of, cast_slice_mut};
use hal_runtime::{Error, Result};

use super::net::Exchange;
use super::shm::{LocalCollectives, SMALL_VOTE, ShmSegment};
use super::team::{Roster, Team};
use crate::borrowing::refuse_in_loan;
use crate::combine::Reduction;
use crate::error::{PACKED_ERROR, invalid, pack, unpack, zeroed};

/// The digest of a rank whose own arguments are bad.
const FAILED: u64 = 0x5bd1_e995_9e37_79b9;

/// A rank's part in one collective call. After the first vote, every rank takes the same steps.
pub(crate) struct Collective<'a> {
    pub(crate) team: &'a Team,
    local: MutexGuard<'a, LocalCollectives>,
}

impl<'a> Collective<'a> {
    #[inline]
    pub(crate) fn run<T>(team: &'a Team, steps: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        refuse_in_loan()?;
        if let Some(network) =
            team.endpoint.network.as_ref().filter(|_| team.roster.spans_machines())
        {
            network.link.check_thread()?;
        }
        let result = steps(&mut Self { team, local: team.lock_collectives()? });
        // Those who wait for this rank must hear that it has given up.
        if let (Err(_), Some(absence)) = (&result, team.membership.own()) {
            team.declare(absence);
            team.check_loss()?;
        }
        result
    }

    /// Fails everywhere unless all ranks are in the same `call`, with the same `arguments`, and
    /// each has a good `outcome` so far.
    #[inline]
    pub(crate) fn agree<T>(
        &mut self,
        call: &str,
        arguments: &[usize],
        outcome: Result<T>,
    ) -> Result<T> {
        self.agree_and_reduce(call, arguments, outcome, &mut [], Reduction::NONE)
    }

    /// [`agree`](Self::agree), within a call that is agreed already.
    pub(crate) fn all_succeed<T>(&mut self, outcome: Result<T>) -> Result<T> {
        self.agree("the same collective", &[], outcome)
    }

    /// [`agree`](Self::agree), and then reduces `data` on every rank.
    #[inline]
    pub(crate) fn agree_and_reduce<T>(
        &mut self,
        call: &str,
        arguments: &[usize],
        outcome: Result<T>,
        data: &mut [u8],
        how: Reduction,
    ) -> Result<T> {
        let is_small = data.len() <= SMALL_VOTE && outcome.is_ok();
        let digest = if outcome.is_ok() { digest(call, arguments) } else { FAILED };
        let agreed = self.vote(digest, if is_small { data } else { &mut [] }, how)?;
        if !agreed || outcome.is_err() {
            return Err(self.explain(call, outcome.err()));
        }
        if !is_small {
            self.local.all_reduce(data, how)?;
            if let Some(exchange) = self.exchange() {
                self.as_leader(|| exchange.all_reduce(data, how))?;
                self.local.broadcast(data, 0)?;
            }
        }
        outcome
    }

    pub(crate) fn broadcast(&mut self, data: &mut [u8], root: usize) -> Result<()> {
        let (machine, seat) = self.team.roster.seats[root];
        let is_here = machine == self.team.roster.machine();
        if is_here {
            self.local.broadcast(data, seat)?;
        }
        if let Some(exchange) = self.exchange() {
            self.as_leader(|| exchange.broadcast(data, machine))?;
        }
        if is_here { Ok(()) } else { self.local.broadcast(data, 0) }
    }

    /// Fills each rank's part with its `mine`. Every rank knows how long they are.
    pub(crate) fn all_gather(&mut self, mine: &[u8], parts: &mut [&mut [u8]]) -> Result<()> {
        let Some(exchange) = self.exchange() else { return self.local.all_gather(mine, parts) };
        let roster = &self.team.roster;
        let len_of =
            |machine: usize| roster.machines[machine].iter().map(|rank| parts[*rank].len()).sum();
        let mut all = self.all_succeed(zeroed(parts.iter().map(|part| part.len()).sum()))?;
        let mut rest = &mut all[..];
        let cut = |rank: &usize| rest.split_off_mut(..parts[*rank].len());
        let mut here: Vec<_> = roster.neighbours().iter().filter_map(cut).collect();
        self.local.all_gather(mine, &mut here)?;
        self.as_leader(|| exchange.all_gather(&mut all, len_of))?;
        self.local.broadcast(&mut all, 0)?;
        let (before, after) = roster.machines.split_at(roster.machine());
        let mut rest = &all[..];
        for &rank in after.iter().chain(before).flatten() {
            let len = parts[rank].len();
            parts[rank].copy_from_slice(rest.split_off(..len).expect("every part's bytes"));
        }
        Ok(())
    }

    /// One value from each rank.
    pub(crate) fn gather<T: Pod>(&mut self, mine: T) -> Result<Vec<T>> {
        let mut all = vec![mine; self.team.size()];
        if size_of::<T>() > 0 {
            let parts = cast_slice_mut::<T, u8>(&mut all).chunks_mut(size_of::<T>());
            self.all_gather(bytes_of(&mine), &mut parts.collect::<Vec<_>>())?;
        }
        Ok(all)
    }

    /// Sends each rank its block of `sent`, and fills its block of `received`, which is as long.
    pub(crate) fn all_to_all(&mut self, sent: &[u8], received: &mut [u8]) -> Result<()> {
        let (roster, size) = (&self.team.roster, self.team.size());
        let len = sent.len() / size;
        if len == 0 {
            return Ok(());
        }
        let is_here = |(rank, _): &(usize, _)| roster.seat_of(*rank).is_some();
        let from: Vec<_> = roster.neighbours().iter().map(|at| &sent[at * len..][..len]).collect();
        let to = received.chunks_mut(len).enumerate().filter(is_here).map(|(_, block)| block);
        self.local.all_to_all(&from, &mut to.collect::<Vec<_>>())?;
        let Some(exchange) = self.exchange() else { return Ok(()) };
        // Each rank starts with a different peer, so that none is sent everything at once.
        for step in 1..size {
            let (to, from) = ((roster.rank + step) % size, (roster.rank + size - step) % size);
            // A neighbour's block has gone through shared memory already.
            let block = |rank: usize| match roster.seat_of(rank) {
                Some(_) => 0..0,
                None => rank * len..(rank + 1) * len,
            };
            exchange.send_and_receive(
                (roster.members[to], &sent[block(to)]),
                (roster.members[from], &mut received[block(from)]),
            )?;
        }
        exchange.finish()
    }

    /// A team of `ranks`, in that order, for a communicator. The caller is one of them, and the
    /// others pass the same list.
    pub(crate) fn split(&mut self, ranks: &[usize]) -> Result<Team> {
        let parent = &self.team.roster;
        let group = parent.group.include(ranks.iter().copied())?;
        let members = ranks.iter().map(|rank| parent.members[*rank]).collect();
        let roster = Arc::new(Roster::new(&self.team.endpoint, group, members));
        self.new_team(roster, LocalCollectives::LONG_BUFFER, |rank| ranks[rank])
    }

    /// A team of the same ranks, for a window.
    pub(crate) fn duplicate(&mut self) -> Result<Team> {
        self.new_team(Arc::clone(&self.team.roster), LocalCollectives::SHORT_BUFFER, |rank| rank)
    }

    /// Gives each rank the segment that `creator`, which is on its machine, makes.
    pub(super) fn share(&mut self, creator: usize, len: Result<usize>) -> Result<Arc<ShmSegment>> {
        let machine = self.team.endpoint.machine();
        let create = |len| (creator == self.team.rank()).then(|| machine.create_segment(len));
        let created = len.and_then(|len| Ok((len, create(len).transpose()?)));
        let (len, created) = self.all_succeed(created)?;
        let handle = self.gather_here(created.as_ref().map_or(0, |segment| segment.handle))?;
        let handle = handle[self.team.roster.seats[creator].1];
        self.all_succeed(created.map_or_else(|| machine.open_segment(handle, len), Ok))
    }

    /// One value from each rank on the caller's machine, by seat.
    pub(super) fn gather_here<T: Pod>(&mut self, mine: T) -> Result<Vec<T>> {
        let mut all = vec![mine; self.team.roster.neighbours().len()];
        let parts = cast_slice_mut::<T, u8>(&mut all).chunks_mut(size_of::<T>());
        self.local.all_gather(bytes_of(&mine), &mut parts.collect::<Vec<_>>())?;
        Ok(all)
    }

    /// Whether `holds` is true on any rank.
    pub(super) fn any(&mut self, holds: bool) -> Result<bool> {
        Ok(!self.vote(if holds { FAILED } else { 0 }, &mut [], Reduction::NONE)? || holds)
    }

    /// Makes the team of `roster`. `in_parent` turns a rank of the new team into one of this team.
    fn new_team(
        &mut self,
        roster: Arc<Roster>,
        buffer_len: usize,
        in_parent: impl Fn(usize) -> usize,
    ) -> Result<Team> {
        let endpoint = Arc::clone(&self.team.endpoint);
        let id = self.gather(endpoint.new_team_id())?[in_parent(0)];
        let len = LocalCollectives::len(roster.neighbours().len(), buffer_len);
        let segment = self.share(in_parent(roster.neighbours()[0]), Ok(len))?;
        self.all_succeed(Ok(Team::new(endpoint, roster, id, segment, buffer_len)))
    }

    /// Whether all ranks gave the same digest. Only then is `small` changed, to its reduction.
    #[inline]
    fn vote(&mut self, digest: u64, small: &mut [u8], how: Reduction) -> Result<bool> {
        let Some(exchange) = self.exchange() else { return self.local.vote(digest, small, how) };
        // The leader's verdict, then the reduction. The length is fixed, since ranks that disagree
        // may have given `small` different lengths.
        let mut result = [0; 1 + SMALL_VOTE];
        let (verdict, reduced) = result[..=small.len()].split_at_mut(1);
        reduced.copy_from_slice(small);
        let digest = self.local.vote(digest, reduced, how)?.then_some(digest);
        self.as_leader(|| exchange.vote(digest, reduced, how).map(|yes| verdict[0] = yes.into()))?;
        self.local.broadcast(&mut result, 0)?;
        if result[0] != 0 {
            small.copy_from_slice(&result[1..=small.len()]);
        }
        Ok(result[0] != 0)
    }

    /// The error to return after a vote has failed: this rank's own, or else that of the first rank
    /// that has one. If none has, the ranks were in different calls.
    #[cold]
    fn explain(&mut self, call: &str, own: Option<Error>) -> Error {
        let mut packet = own.as_ref().map_or([0; PACKED_ERROR], pack);
        let first = self.gather(u8::from(own.is_some())).and_then(|failed| {
            let Some(first) = failed.iter().position(|failed| *failed != 0) else {
                return Ok(invalid!(
                    "not every rank called {call}, or not with matching arguments"
                ));
            };
            self.broadcast(&mut packet, first)?;
            Ok(unpack(&packet).context(format!("rank {}", self.team.roster.name(first))))
        });
        own.unwrap_or(first.unwrap_or_else(|error| error))
    }

    /// The messages between machines, if the team has more than one.
    #[inline]
    fn exchange(&self) -> Option<Exchange<'a>> {
        let Team { endpoint, roster, id, membership, .. } = self.team;
        let network = endpoint.network.as_ref().filter(|_| roster.spans_machines())?;
        let (leaders, machine) = (&roster.leaders, roster.machine());
        Some(Exchange { network, team: *id, membership, leaders, machine })
    }

    /// Runs `step` only on the first rank of each machine.
    fn as_leader(&self, step: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.team.membership.seat == 0 { step() } else { Ok(()) }
    }
}

/// A hash of a call's name and arguments, for the ranks to compare.
#[inline(always)]
fn digest(call: &str, arguments: &[usize]) -> u64 {
    let words = call.bytes().map(u64::from).chain(arguments.iter().map(|word| *word as u64));
    words.fold(0, |digest: u64, word| {
        let mixed = (digest ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ mixed >> 29
    })
}
