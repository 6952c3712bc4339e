//! Operations as messages, from the call until the target has answered.
//!
//! Short operations on one target gather in one message. Every message is answered, and a flush
//! waits for the last answer.

use std::collections::{BTreeMap, VecDeque};
use std::slice;
use std::sync::{Arc, Mutex, Weak};

use hal_runtime::Result;

use super::message::{Message, MessageKind};
use super::network::Network;
use super::remote::{Piece, Receipt, Remote, Reply, one_or_all};
use crate::error::lock;
use crate::transport::action::Action;
use crate::transport::control::{Update, Word};
use crate::transport::wire;

/// A message is sent once it, or its reply, is this long.
const FULL: usize = 16 << 10;
/// An operation waits while this many messages to its target are unanswered.
const MOST_UNANSWERED: usize = 32;

/// A window's operations on ranks of other machines.
pub(crate) struct Outboxes {
    network: Arc<Network>,
    team: u64,
    /// Each of the window's ranks, as the job numbers it.
    members: Arc<[usize]>,
    /// On a device any operation can fail. So each is sent by itself, and has a receipt that brings
    /// its error to the caller.
    is_on_device: bool,
    /// For each target at which something may be incomplete.
    outboxes: Mutex<BTreeMap<usize, Outbox>>,
}

#[derive(Default)]
struct Outbox {
    /// Operations that have not been sent yet.
    open_batch: Option<Batch>,
    unanswered: VecDeque<Arc<Reply>>,
    /// The reply to the last request that fetches.
    last_fetch: Weak<Reply>,
}

/// Operations that will travel as one request.
struct Batch {
    request: Message,
    reply: Arc<Reply>,
    /// How many bytes the reply will have.
    fetched: usize,
}

impl Outboxes {
    pub(crate) fn new(
        network: Arc<Network>,
        team: u64,
        members: Arc<[usize]>,
        is_on_device: bool,
    ) -> Self {
        Self { network, team, members, is_on_device, outboxes: Mutex::default() }
    }

    /// The common case of [`begin`](Remote::begin), for a contiguous action that fetches nothing.
    #[inline]
    pub(crate) fn try_append(&self, rank: usize, offset: usize, action: &Action<'_>) -> bool {
        let mut outboxes = lock(&self.outboxes);
        let batch = outboxes.get_mut(&rank).and_then(|outbox| outbox.open_batch.as_mut());
        let Some(batch) = batch.filter(|batch| batch.request.len() + action.len() < FULL) else {
            return false;
        };
        let run = offset..offset + action.len();
        wire::encode_operation(&mut batch.request, None, slice::from_ref(&run), action);
        true
    }

    /// Has `encode` add a record of about `len` bytes to the batch for `rank`. If the caller wants a
    /// receipt, `fetched` says for how many bytes. The batch is sent once it is full, or at once if
    /// `is_urgent`.
    #[inline]
    fn push(
        &self,
        rank: usize,
        len: usize,
        fetched: Option<usize>,
        is_urgent: bool,
        encode: impl FnOnce(&mut Vec<u8>),
    ) -> Result<Option<Receipt>> {
        let mut outboxes = lock(&self.outboxes);
        let outbox = outboxes.entry(rank).or_default();
        if len > FULL {
            self.send_batch(rank, outbox)?;
        }
        if outbox.open_batch.is_none() {
            self.network.link.check_thread()?;
        }
        let batch = outbox.open_batch.get_or_insert_with(|| Batch {
            request: Message::new(MessageKind::Request, self.team, 0, len + 256),
            reply: Arc::default(),
            fetched: 0,
        });
        encode(&mut batch.request);
        let receipt = fetched.map(|len| {
            outbox.last_fetch = Arc::downgrade(&batch.reply);
            batch.fetched += len;
            Receipt { reply: Arc::clone(&batch.reply), bytes: batch.fetched - len..batch.fetched }
        });
        if is_urgent || batch.request.len().max(batch.fetched) >= FULL {
            self.send_batch(rank, outbox)?;
            if outbox.unanswered.len() >= MOST_UNANSWERED {
                let oldest = Arc::clone(&outbox.unanswered[0]);
                drop(outboxes);
                self.wait_for(&oldest)?;
            }
        }
        Ok(receipt)
    }

    fn send_batch(&self, rank: usize, outbox: &mut Outbox) -> Result<()> {
        while let Some(reply) = outbox.unanswered.pop_front_if(|reply| reply.has_arrived()) {
            self.check(&reply)?;
        }
        let Some(Batch { request, reply, fetched }) = outbox.open_batch.take() else {
            return Ok(());
        };
        self.network.request(self.members[rank], request, &reply, fetched)?;
        outbox.unanswered.push_back(reply);
        Ok(())
    }

    fn wait_for(&self, reply: &Reply) -> Result<()> {
        if !reply.has_arrived() {
            self.network.link.check_thread()?;
            let ready = || Ok(reply.has_arrived().then_some(()));
            self.network.waiter.until(None, None, ready, || Ok(()))?;
        }
        self.check(reply)
    }

    /// Reports the reply's error, unless a receipt is going to.
    fn check(&self, reply: &Reply) -> Result<()> {
        if self.is_on_device { Ok(()) } else { reply.fetched().map(drop) }
    }
}

impl Remote for Outboxes {
    fn begin(&self, piece: Piece<'_>, action: &Action<'_>) -> Result<Option<Receipt>> {
        let sent = if let Action::Get(_) = action { 0 } else { action.len() };
        let fetched = action.fetches().then(|| action.len()).or(self.is_on_device.then_some(0));
        self.push(piece.rank, sent + size_of_val(piece.runs), fetched, self.is_on_device, |bytes| {
            wire::encode_operation(bytes, piece.region, piece.runs, action);
        })
    }

    fn send(&self, rank: usize) -> Result<()> {
        lock(&self.outboxes).get_mut(&rank).map_or(Ok(()), |outbox| self.send_batch(rank, outbox))
    }

    fn flush(&self, rank: Option<usize>) -> Result<()> {
        let mut last = smallvec::SmallVec::<[Arc<Reply>; 4]>::new();
        let settle = |last: &mut smallvec::SmallVec<_>| {
            let mut outboxes = lock(&self.outboxes);
            for (rank, outbox) in outboxes.range_mut(one_or_all(rank)) {
                self.send_batch(*rank, outbox)?;
                last.extend(outbox.unanswered.back().cloned());
            }
            if rank.is_none() {
                outboxes.retain(|_, outbox| !outbox.unanswered.is_empty());
            }
            Ok(())
        };
        settle(&mut last)?;
        last.iter().try_for_each(|reply| self.wait_for(reply))?;
        // Once more, to collect the errors of the replies before the last.
        if last.is_empty() { Ok(()) } else { settle(&mut last) }
    }

    fn flush_fetches(&self, rank: Option<usize>) -> Result<()> {
        let is_fetching = |(_, outbox): (_, &Outbox)| {
            outbox.last_fetch.upgrade().is_some_and(|reply| !reply.has_arrived())
        };
        let any = lock(&self.outboxes).range(one_or_all(rank)).any(is_fetching);
        if any { self.flush(rank) } else { Ok(()) }
    }

    fn update(&self, word: Word, update: Update) -> Result<u64> {
        let encode = |bytes: &mut Vec<u8>| wire::encode_update(bytes, word.index, update);
        let receipt = self.push(word.rank, 0, Some(size_of::<u64>()), true, encode)?;
        let Receipt { reply, bytes } = receipt.expect("an update fetches");
        self.wait_for(&reply)?;
        wire::take(&mut &reply.fetched()?[bytes])
    }
}

impl Drop for Outboxes {
    fn drop(&mut self) {
        // A leaked epoch may have left a request on its way, which must still find the window.
        let is_answered = |outbox: &Outbox| outbox.unanswered.iter().all(|it| it.has_arrived());
        if lock(&self.outboxes).values().all(is_answered) {
            self.network.drop_window(self.team);
        }
    }
}
