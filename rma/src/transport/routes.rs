//! A window's way to each of its ranks.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

use hal_runtime::Result;

use super::action::{Action, Span};
use super::control::{Awaited, Update, WaitLimit, Word};
use super::device::DevicePart;
use super::net::{Fetches, OneSided, Outboxes, Remote};
use super::shm::{Attachment, Loan, Part, RegionMemory, SharedWindow};
use super::team::Team;
use crate::borrowing::{Nesting, check_untouched};

/// The longest pause between two looks at another machine's word, each of which costs it work.
const LONGEST_PAUSE: Duration = Duration::from_micros(500);

/// Sends each operation through shared memory or the network, whichever reaches its target.
///
/// Callers have checked that ranks, spans and words are in range, and have pinned regions.
pub(crate) struct Routes {
    pub(crate) peers: Box<[Peer]>,
    pub(crate) team: Arc<Team>,
    pub(super) shared: Arc<SharedWindow>,
    pub(super) network_route: NetworkRoute,
    /// The parts that are device buffers of this process, by seat.
    pub(super) devices: Vec<Option<Arc<DevicePart>>>,
    /// Whether neighbours do operations on the memory that this process cannot map.
    pub(super) uses_mailboxes: bool,
    /// Whatever must last exactly as long as this rank has the window.
    pub(super) _held: Vec<Arc<dyn Send + Sync>>,
}

/// What every rank knows about one rank's part. Sizes are in bytes.
pub(crate) struct Peer {
    pub(crate) len: usize,
    pub(crate) unit: usize,
    /// The part, if every operation on it is just an access to shared memory.
    pub(crate) direct: Option<Part>,
}

/// How the window reaches other machines.
pub(super) enum NetworkRoute {
    None,
    Messages(Outboxes),
    OneSided(Box<dyn OneSided>),
}

impl Routes {
    /// Does an operation, and is done with its slices on return. The target may see the change only
    /// after a flush.
    #[inline]
    pub(crate) fn perform(&self, span: &Span<'_>, action: Action<'_>) -> Result<()> {
        self.team.endpoint.check()?;
        match self.remote_for(span.rank, action.is_atomic()) {
            Some(remote) => Fetches::perform(remote, span, action),
            None => self.perform_here(span, action),
        }
    }

    /// Adds a short operation that fetches nothing to the batch for `rank`, if there is one with room.
    #[inline]
    pub(crate) fn try_append(&self, rank: usize, offset: usize, action: &Action<'_>) -> bool {
        matches!(&self.network_route, NetworkRoute::Messages(outboxes)
            if !self.team.endpoint.health().has_failed() && outboxes.try_append(rank, offset, action))
    }

    /// Like [`perform`](Self::perform), but may leave what it fetches to be collected after a flush.
    pub(crate) fn begin(&self, span: &Span<'_>, action: Action<'_>) -> Result<Fetches> {
        self.team.endpoint.check()?;
        match self.remote_for(span.rank, action.is_atomic()) {
            Some(remote) => Fetches::begin(remote, span, action),
            None => self.perform_here(span, action).map(|()| Fetches::default()),
        }
    }

    /// Sends the operations that are being held back for `rank`, without waiting for them.
    pub(crate) fn send(&self, rank: usize) -> Result<()> {
        self.remote().map_or(Ok(()), |remote| remote.send(rank))
    }

    /// Waits until what was fetched from `rank` has arrived.
    pub(crate) fn wait_for_fetches(
        &self,
        rank: usize,
        fetches: &Fetches,
        deadline: Option<Instant>,
    ) -> Result<()> {
        self.remote().map_or(Ok(()), |remote| remote.advance(rank))?;
        let ready = || Ok(fetches.have_arrived().then_some(()));
        self.team.waiter().until(None, deadline, ready, || self.check_network())
    }

    /// Completes this rank's operations on `rank`.
    #[inline]
    pub(crate) fn flush(&self, rank: usize) -> Result<()> {
        match &self.peers[rank].direct {
            Some(part) => part.health.check(),
            None => self.flush_remote(Some(rank)),
        }
    }

    #[inline]
    pub(crate) fn flush_all(&self) -> Result<()> {
        self.flush_remote(None)
    }

    /// Completes the requests that fetch from one rank, or from all.
    pub(crate) fn flush_fetches(&self, rank: Option<usize>) -> Result<()> {
        self.team.endpoint.check()?;
        self.remote().map_or(Ok(()), |remote| remote.flush_fetches(rank))
    }

    /// Makes direct loads and stores of this rank's part agree with what others see.
    #[inline]
    pub(crate) fn sync(&self) -> Result<()> {
        fence(SeqCst);
        self.acquire().and(self.team.endpoint.check())
    }

    /// [`sync`](Self::sync), after a collective or a wait that has ordered this machine's accesses.
    #[inline]
    pub(crate) fn acquire(&self) -> Result<()> {
        if let NetworkRoute::OneSided(window) = &self.network_route {
            window.sync()
        } else {
            Ok(())
        }
    }

    /// Completes this rank's operations on the word's rank, and then changes the word.
    #[inline(always)]
    pub(crate) fn update(&self, word: Word, update: Update) -> Result<u64> {
        let Some(part) = &self.peers[word.rank].direct else {
            return self.update_indirectly(word, update);
        };
        let result = part.words.update(word.index, update);
        part.health.check().map(|()| result)
    }

    /// Waits until one of this rank's own words passes a test, and returns it.
    #[inline]
    pub(crate) fn wait(
        &self,
        index: usize,
        test: impl Fn(u64) -> bool,
        limit: WaitLimit,
    ) -> Result<u64> {
        let words = self.shared.words(self.shared.seat);
        let ready = || match (words.load(index), &self.network_route) {
            // MPI may be half way through writing it.
            (value, NetworkRoute::OneSided(window)) if test(value) => {
                let value = window.update(Word { rank: self.team.rank(), index }, Update::Load)?;
                Ok(test(value).then_some(value))
            }
            (value, _) => Ok(test(value).then_some(value)),
        };
        let check = || self.check_awaited(limit.awaited);
        let value = self.team.waiter().until(Some(&words.bell), limit.deadline, ready, check)?;
        self.team.endpoint.check().map(|()| value)
    }

    /// Repeats an attempt on `rank`'s words until it succeeds.
    pub(crate) fn retry(
        &self,
        rank: usize,
        deadline: Option<Instant>,
        mut attempt: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        let seat = self.team.roster.seat_of(rank).filter(|_| self.remote_for(rank, true).is_none());
        let bell = seat.map(|seat| &**self.shared.words(seat).bell);
        let (started, mut next) = (Instant::now(), None);
        let ready = || {
            if next.is_some_and(|next| Instant::now() < next) {
                return Ok(None);
            }
            let has_succeeded = attempt()?;
            next =
                bell.is_none().then(|| Instant::now() + LONGEST_PAUSE.min(started.elapsed() / 4));
            Ok(has_succeeded.then_some(()))
        };
        self.team.waiter().until(bell, deadline, ready, || self.team.check_loss())
    }

    /// Holds conflicting access off a contiguous span of a neighbour or of this rank, and says
    /// whether the bytes themselves may be lent. If not, it holds off only other loans.
    pub(crate) fn lend(&self, span: &Span<'_>, writes: bool, how: Nesting) -> Result<(Loan, bool)> {
        self.team.endpoint.check()?;
        self.keep_serving();
        match self.mapped_part(span)? {
            Some(part) if !matches!(self.network_route, NetworkRoute::OneSided(_)) => {
                Ok((part.lend(span, writes, how)?, true))
            }
            _ => Ok((self.shared.lend_copy(span, writes, how)?, false)),
        }
    }

    /// Stores the elements in which a lent copy has changed, unless an operation has changed one of
    /// them too. `element` is their size and alignment.
    pub(crate) fn store_copy(
        &self,
        span: &Span<'_>,
        [before, after]: [&[u8]; 2],
        (size, alignment): (usize, usize),
    ) -> Result<()> {
        let (Some(part), NetworkRoute::OneSided(window)) =
            (self.mapped_part(span)?, &self.network_route)
        else {
            let part = self.device(span.rank).expect("only these two lend copies");
            return part.store_changes(span.offset, before, after, size);
        };
        window.exclusively(span.rank, &mut || {
            let loan = part.clone().lend(span, true, Nesting::InOrder)?;
            check_untouched(size, before, after, &loan.snapshot()?)?;
            loan.swap_in(before, after, alignment);
            Ok(())
        })
    }

    /// Memory that others can reach until it is [detached](Self::detach): the caller's, or new.
    ///
    /// # Safety
    /// `in_place` is valid for `len` bytes for that long.
    pub(crate) unsafe fn attach(
        &self,
        in_place: Option<NonNull<u8>>,
        len: usize,
        alignment: usize,
    ) -> Result<Attachment> {
        let (start, memory) = match in_place.filter(|_| len > 0) {
            Some(start) => (start, None),
            None => {
                self.shared.allocate_region(len, alignment).map(|new| (new.start(), Some(new)))?
            }
        };
        if let NetworkRoute::OneSided(window) = &self.network_route {
            let (start, len) = memory.as_ref().map_or((start, len), RegionMemory::whole_slab);
            // SAFETY: a slab lasts as long as the window, and the caller vouches for the rest.
            unsafe { window.attach(start, len) }?;
        }
        Ok(Attachment { address: start.expose_provenance().get(), len, memory })
    }

    /// Lets go of attached memory, which no rank can reach any more.
    pub(crate) fn detach(&self, attachment: Attachment) -> Result<()> {
        let start = NonNull::new(std::ptr::with_exposed_provenance_mut(attachment.address));
        match (&self.network_route, start, &attachment.memory) {
            (NetworkRoute::OneSided(window), Some(start), None) => window.detach(start),
            _ => Ok(()),
        }
    }

    pub(crate) fn is_neighbour(&self, rank: usize) -> bool {
        self.team.roster.seat_of(rank).is_some()
    }

    /// A rank's part, if it is a device buffer of this process.
    pub(crate) fn device(&self, rank: usize) -> Option<&DevicePart> {
        self.devices.get(self.team.roster.seat_of(rank)?)?.as_deref()
    }

    /// Where a rank's part lies in this process, if it does.
    pub(crate) fn base(&self, rank: usize) -> Option<NonNull<u8>> {
        Some(self.shared.part(self.team.roster.seat_of(rank)?)?.base)
    }

    /// Ends this rank's service of the window. It is collective, and no rank will use the window
    /// again.
    pub(crate) fn free(&self) -> Result<()> {
        self.team.endpoint.network.iter().for_each(|network| network.stop_serving(self.team.id));
        if let NetworkRoute::OneSided(window) = &self.network_route {
            window.free()
        } else {
            Ok(())
        }
    }

    #[inline]
    fn remote(&self) -> Option<&dyn Remote> {
        match &self.network_route {
            NetworkRoute::None => None,
            NetworkRoute::Messages(outboxes) => Some(outboxes),
            NetworkRoute::OneSided(window) => Some(&**window),
        }
    }

    /// The way to `rank`, unless that is shared memory.
    #[inline]
    fn remote_for(&self, rank: usize, is_atomic: bool) -> Option<&dyn Remote> {
        let is_forced = is_atomic && matches!(self.network_route, NetworkRoute::OneSided(_));
        self.remote().filter(|_| is_forced || self.team.roster.seat_of(rank).is_none())
    }

    #[inline]
    fn flush_remote(&self, rank: Option<usize>) -> Result<()> {
        self.team.endpoint.check()?;
        self.remote().map_or(Ok(()), |remote| remote.flush(rank))
    }

    fn update_indirectly(&self, word: Word, update: Update) -> Result<u64> {
        self.team.endpoint.check()?;
        match self.remote_for(word.rank, true) {
            Some(remote) => remote.update(word, update),
            None => Ok(self.shared.words(self.seat(word.rank)).update(word.index, update)),
        }
    }

    /// Does an operation on a rank of this machine.
    fn perform_here(&self, span: &Span<'_>, action: Action<'_>) -> Result<()> {
        if let NetworkRoute::OneSided(window) = &self.network_route {
            // Atomics that are being held back come first.
            window.flush(Some(span.rank))?;
        }
        if action.fetches() {
            self.keep_serving();
        }
        if let Some(part) = self.device(span.rank) {
            return part.perform(span, action);
        }
        let seat = self.seat(span.rank);
        let Some(action) = self.shared.try_perform(seat, span, action)? else { return Ok(()) };
        let check_owner = || self.team.departure_of(span.rank).map_or(Ok(()), Err);
        let performed = if self.uses_mailboxes {
            self.shared.mailbox(seat).perform(span, action, self.team.waiter(), &check_owner)
        } else {
            // The id of a process that has left may be another's by now.
            check_owner().and_then(|()| self.shared.perform_foreign(seat, span, action))
        };
        performed
            .map_err(|error| error.context(format!("rank {}", self.team.roster.name(span.rank))))
    }

    /// Polls the network, unless a thread does. A program may read its own memory in a loop until
    /// another machine's put arrives, and that put must be served meanwhile.
    fn keep_serving(&self) {
        let waiter = self.team.waiter();
        if self.remote().is_some() && waiter.progress.is_some_and(|mpi| !mpi.has_thread()) {
            waiter.poll();
        }
    }

    /// The part or region of a neighbour that `span` lies in, if this process has it mapped.
    fn mapped_part(&self, span: &Span<'_>) -> Result<Option<Part>> {
        match &span.region {
            Some(region) => self.shared.region(self.seat(span.rank), region),
            None => Ok(self.shared.part(self.seat(span.rank)).cloned()),
        }
    }

    fn seat(&self, neighbour: usize) -> usize {
        self.team.roster.seats[neighbour].1
    }

    fn check_network(&self) -> Result<()> {
        let network = self.team.endpoint.network.as_ref().filter(|_| self.remote().is_some());
        network.map_or(Ok(()), |network| network.link.check_thread())
    }

    /// Fails once nobody is left who could end the wait.
    fn check_awaited(&self, awaited: Awaited) -> Result<()> {
        let team = &self.team;
        team.check_loss()?;
        let mut others = (0..team.size()).filter(|rank| *rank != team.rank());
        let departure = match awaited {
            Awaited::Holder => None,
            Awaited::Rank(rank) => team.departure_of(rank),
            Awaited::AnyOther if others.clone().all(|rank| team.departure_of(rank).is_some()) => {
                others.next().and_then(|rank| team.departure_of(rank))
            }
            Awaited::AnyOther => None,
        };
        departure.map_or(Ok(()), Err)
    }
}
