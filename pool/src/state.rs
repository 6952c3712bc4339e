//! What a pool's lock guards, and which waiter is served when.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use hal_runtime::lease::Position;
use hal_runtime::wait::Key;
use hal_runtime::{Budget, Error, ErrorKind, Result};

use crate::clock::CoarseInstant;
use crate::heap::{BlockId, Occupancy};
use crate::last_return::LastReturn;
use crate::ledger::Ledger;
use crate::line::{Line, Shortage};
use crate::report::{Bytes, Stats};
use crate::request::{Request, Want};
use crate::store::{Grant, Store};

/// Once a pass over the line has failed to serve this many waiters, each waiter that it tries must
/// need at most half as much as the last that failed. That bounds the cost of returning a buffer.
const LOOK_AHEAD: usize = 16;
/// How often a request goes back to a driver that has refused it, each time for less.
const RETRIES: u32 = 2;

/// Work that may run other people's code, and so is put off until the lock has been released.
pub(crate) enum AfterUnlock {
    Wake(Waker),
    /// Serve the line when this command has ended.
    Watch(Position),
    /// Serve the line at this time.
    Alarm(Instant),
}

pub(crate) struct PoolState {
    pub(crate) store: Store,
    pub(crate) ledger: Ledger,
    pub(crate) line: Line,
    pub(crate) last_return: LastReturn,
    pub(crate) after_unlock: Vec<AfterUnlock>,
    /// Why every request fails: the pool is closed, or its device lost.
    pub(crate) refusal: Option<Error>,
    pub(crate) is_closed: bool,
    /// The earliest alarm that has yet to ring.
    pub(crate) alarm: Option<Instant>,
    /// In a share: the blocks of its growable buffers, and how much of the budget each keeps.
    growables: BTreeMap<BlockId, usize>,
    growable_bytes: usize,
    /// The waiter at the head of the line. When that changes, the heap starts a new generation.
    first: Option<Key>,
}

impl PoolState {
    pub(crate) fn new(store: Store) -> Self {
        Self {
            store,
            ledger: Ledger::default(),
            line: Line::default(),
            last_return: LastReturn::default(),
            after_unlock: Vec::new(),
            refusal: None,
            is_closed: false,
            alarm: None,
            growables: BTreeMap::new(),
            growable_bytes: 0,
            first: None,
        }
    }

    /// Whether a new request may take free memory without joining the line.
    #[inline(always)]
    pub(crate) fn admits_newcomers(&self) -> bool {
        self.refusal.is_none() & (self.line.len() == 0)
    }

    /// Puts a request in line, unless it can never be served.
    pub(crate) fn join(&mut self, request: &Arc<Request>) -> Result<Key> {
        self.refusal.clone().map_or_else(|| self.check_possible(&request.want), Err)?;
        let held = match request.want {
            Want::Growth { from, .. } => self.store.layout.footprint(from),
            _ => 0,
        };
        Ok(self.line.join(request.clone(), self.demand(&request.want) - held))
    }

    /// Answers the waiters that can be answered. `own` is the calling thread's own request, which
    /// [`LOOK_AHEAD`] never skips.
    pub(crate) fn serve(&mut self, own: Option<Key>) {
        if self.line.len() == 0 {
            return;
        }
        if let Some(refusal) = self.refusal.clone() {
            while let Some((key, _)) = self.line.find(None, usize::MAX) {
                self.answer(key, Err(refusal.clone()));
            }
            return;
        }
        // A command that ends during a pass may free just what a waiter lacked, so passes repeat
        // until nothing more has come back.
        loop {
            self.store.heap.sweep();
            let returns = self.store.heap.occupancy().returns;
            if self.serve_once(own) {
                return;
            }
            self.store.heap.park_all();
            if self.store.heap.occupancy().returns == returns {
                return self
                    .after_unlock
                    .extend(self.store.heap.unwatched().map(AfterUnlock::Watch));
            }
        }
    }

    /// One pass over the line. Returns whether every waiter that it tried was answered.
    fn serve_once(&mut self, own: Option<Key>) -> bool {
        let (mut last, mut failures, mut most) = (None, 0, usize::MAX);
        loop {
            let (available, fair) = self.room();
            let next = self.line.find(last, available.max(fair.unwrap_or(0)).min(most));
            let own = own.filter(|&own| Some(own) > last && self.line[own].answer.is_none());
            let own = own.map(|own| (own, self.line[own].need));
            let Some((key, need)) = next.into_iter().chain(own).min() else { break };
            last = Some(key);
            if need <= available && self.try_answer(key) {
                continue;
            }
            failures += 1;
            if failures >= LOOK_AHEAD {
                most = most.min(need / 2);
            }
            if fair.is_some_and(|fair| need <= fair) && self.holds_back(key, available) {
                break;
            }
        }
        failures == 0
    }

    /// Returns the room that the live buffers leave, and the room that there would be had nobody
    /// overtaken the first waiter. A waiter that fits only the latter is being starved. The latter
    /// is `None` if nobody has overtaken, or if overtaking is allowed for now.
    fn room(&mut self) -> (usize, Option<usize>) {
        let first = self.line.find(None, usize::MAX).map(|(key, _)| key);
        if std::mem::replace(&mut self.first, first) != first {
            self.store.heap.start_generation();
        }
        let Occupancy { taken, parked, recent, .. } = self.store.heap.occupancy();
        // Lost memory is not subtracted, since it may also count as taken.
        let capacity = self.store.layout.slots().unwrap_or(self.store.layout.bytes());
        let fair = capacity.saturating_sub(taken + parked - recent);
        let fair = (recent > 0 && !self.line.holdback.is_open()).then_some(fair);
        (capacity.saturating_sub(taken), fair)
    }

    /// Stops later requests from overtaking `key`, for a limited time. Returns whether it has.
    fn holds_back(&mut self, key: Key, available: usize) -> bool {
        if self.line.find(Some(key), available).is_none() {
            return false;
        }
        let Some(until) = self.line.holdback.raise(key, self.store.heap.occupancy().returns) else {
            // The overtakers' memory is not coming back, so nobody is held back for it any longer.
            self.store.heap.start_generation();
            return false;
        };
        if self.alarm.is_none_or(|alarm| until < alarm) {
            self.alarm = Some(until);
            self.after_unlock.push(AfterUnlock::Alarm(until));
        }
        true
    }

    /// Grants a request, or refuses it for good. Otherwise it changes nothing, and returns `false`.
    pub(crate) fn try_answer(&mut self, key: Key) -> bool {
        let request = self.line[key].request.clone();
        let Some(grant) = self.store.grant(&request, self.limit(key)) else {
            let refusal =
                self.check_possible(&request.want).and_then(|()| self.check_worth_waiting(key));
            return refusal.map_err(|error| self.answer(key, Err(error))).is_err();
        };
        for (&id, bytes) in grant.blocks.iter().zip(request.want.sizes()) {
            self.ledger.assign(id, bytes, request.site, &request.label, CoarseInstant::now());
        }
        self.answer(key, Ok(grant));
        true
    }

    /// The most bytes that the pool may hold once this request is met.
    pub(crate) fn limit(&self, key: Key) -> usize {
        let shortage = self.line[key].shortage.as_ref();
        shortage.map_or(usize::MAX, |shortage| shortage.limit).min(self.store.layout.bytes())
    }

    /// Puts back what was set aside for a request.
    pub(crate) fn withdraw(&mut self, want: &Want, grant: Grant) {
        for id in grant.blocks.into_iter().rev() {
            if !matches!(want, Want::Reserve(_)) {
                self.ledger.release(id);
            }
            self.store.withdraw(id);
        }
    }

    /// Deals with a driver that did not map what was granted. If it was short of memory, and has
    /// only `free` bytes, the request goes back in line, limited to those and what the pool holds.
    pub(crate) fn note_failure(&mut self, key: Key, error: &Error, free: usize) {
        let waiter = &mut self.line[key];
        let request = waiter.request.clone();
        let refusals = waiter.shortage.as_ref().map_or(0, |shortage| shortage.refusals);
        if let Some(Ok(grant)) = waiter.answer.take() {
            self.withdraw(&request.want, grant);
        }
        self.line.rejoin(key);
        let may_retry = refusals < RETRIES && !matches!(request.want, Want::Reserve(_));
        if error.kind() == ErrorKind::OutOfMemory && may_retry {
            // A driver that has refused twice does not have what it says is free.
            let limit = self.store.segments.totals.reserved + if refusals == 0 { free } else { 0 };
            let limit = limit - limit % self.store.layout.page.unwrap_or(1);
            self.line[key].shortage =
                Some(Shortage { limit, refusals: refusals + 1, error: error.clone() });
        } else {
            self.answer(key, Err(error.clone()));
        }
    }

    /// Notes that a growable buffer of a share has come or grown, and refuses the waiters for which
    /// that leaves no room.
    pub(crate) fn note_growable(&mut self, id: BlockId) {
        self.forget_growable(id);
        let cost = self.store.growable_cost(id);
        self.growables.insert(id, cost);
        self.growable_bytes += cost;
        let mut last = None;
        while let Some((key, _)) = self.line.find(last, usize::MAX) {
            if let Err(error) = self.check_possible(&self.line[key].request.want) {
                self.answer(key, Err(error));
            }
            last = Some(key);
        }
        self.serve(None);
    }

    pub(crate) fn forget_growable(&mut self, id: BlockId) {
        self.growable_bytes -= self.growables.remove(&id).unwrap_or(0);
    }

    /// Wakes those that waited for a driver call, and serves those that its end has made room for.
    pub(crate) fn note_driver_call_ended(&mut self) {
        self.after_unlock.extend(self.line.end_driver_wait().map(AfterUnlock::Wake));
        self.serve(None);
    }

    pub(crate) fn stats(&mut self) -> Stats {
        self.store.heap.sweep();
        self.serve(None);
        let (free_bytes, largest_free_block, pending_bytes) = self.store.survey();
        let (totals, ledger) = (self.store.segments.totals, &self.ledger);
        Stats {
            budget_bytes: matches!(self.store.layout.budget, Budget::Bytes(_))
                .then(|| self.store.capacity()),
            live_buffers: ledger.live_buffers as usize,
            live_bytes: ledger.live_bytes,
            live_footprint: match self.store.layout.slots() {
                Some(_) => ledger.live_bytes,
                None => self.store.heap.occupancy().taken,
            },
            peak_live_bytes: ledger.peak_live_bytes,
            reserved_bytes: totals.reserved - totals.arriving - totals.lost,
            peak_reserved_bytes: totals.peak_reserved,
            free_bytes,
            largest_free_block,
            pending_bytes,
            lost_bytes: totals.lost,
            waiting: self.line.len(),
            waits: ledger.waits,
            timeouts: ledger.timeouts,
            driver_allocations: totals.allocations,
            driver_frees: totals.frees,
        }
    }

    fn answer(&mut self, key: Key, answer: Result<Grant>) {
        self.after_unlock.extend(self.line.answer(key, answer).map(AfterUnlock::Wake));
    }

    /// How much of an empty pool a request would take, in bytes or slots.
    fn demand(&self, want: &Want) -> usize {
        let layout = &self.store.layout;
        match *want {
            Want::Buffers(ref sizes) if layout.slots().is_some() => sizes.len(),
            Want::Buffers(ref sizes) => {
                sizes.iter().map(|&bytes| layout.footprint(bytes)).fold(0, usize::saturating_add)
            }
            Want::Growable { bytes, .. } | Want::Growth { to: bytes, .. } => {
                layout.footprint(bytes)
            }
            Want::Share(bytes) => bytes,
            Want::Reserve(_) => 0,
        }
    }

    fn check_possible(&self, want: &Want) -> Result<()> {
        let (layout, capacity) = (&self.store.layout, self.store.capacity());
        let (demand, largest) = match *want {
            Want::Reserve(bytes) if layout.slots().is_some() => (0, bytes),
            Want::Reserve(bytes) => (bytes - bytes % layout.alignment, 0),
            Want::Share(bytes) => (bytes, 0),
            Want::Growable { max, .. } => (self.demand(want), max),
            _ => (self.demand(want), want.sizes().into_iter().max().unwrap_or(0)),
        };
        let growables = match want {
            Want::Reserve(_) => 0,
            Want::Growth { block, .. } => {
                self.growable_bytes - self.growables.get(block).unwrap_or(&0)
            }
            _ => self.growable_bytes,
        };
        let message = if largest > layout.max_allocation {
            let (limit, bytes) = (Bytes(layout.max_allocation), Bytes(largest));
            format!("the device allocates at most {limit:#} at once, not {bytes:#}")
        } else if demand.saturating_add(growables) <= capacity {
            return Ok(());
        } else if demand <= capacity {
            let [demand, share, held] = [demand, capacity, growables].map(Bytes);
            format!(
                "{demand:#} cannot fit a share of {share:#}, whose growable buffers hold {held:#}"
            )
        } else if layout.slots().is_some() {
            format!("a request for {demand} can never fit a pool of {capacity} slots")
        } else {
            let (demand, budget) = (Bytes(demand), Bytes(capacity));
            format!("{demand:#}, with alignment, can never fit a budget of {budget:#}")
        };
        Err(Error::new(ErrorKind::OutOfMemory, message))
    }

    /// Refuses a request that has just failed to fit, if nothing that it could wait for would help.
    fn check_worth_waiting(&self, key: Key) -> Result<()> {
        let waiter = &self.line[key];
        let Some(shortage) = &waiter.shortage else {
            if !self.store.is_at_rest() {
                return Ok(());
            }
            let (need, budget) = (Bytes(waiter.need), Bytes(self.store.capacity()));
            let message =
                format!("{need:#}, with the pages that it partly fills, exceeds {budget:#}");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        };
        // After the driver's refusal, a request waits only for pending memory that would do.
        let sizes = waiter.request.want.sizes().into_iter();
        let needed = sizes.fold(self.ledger.live_bytes, usize::saturating_add);
        if needed <= shortage.limit && self.store.heap.has_pending() {
            return Ok(());
        }
        Err(shortage.error.clone())
    }
}
