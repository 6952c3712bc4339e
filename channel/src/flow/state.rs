//! What a channel's lock guards, and the rules for who gets room.

use std::collections::VecDeque;
use std::task::Waker;
use std::thread::ThreadId;

use hal_runtime::wait::WaitQueue;
use smallvec::SmallVec;

use crate::load::Load;
use crate::{Error, Result, Stats};

pub(super) struct FlowState<T> {
    pub(super) phase: Phase,
    /// Why the data is incomplete, if it is. Receivers get this in place of its end.
    pub(super) cut: Option<Error>,
    /// Why the device was lost, if it was.
    pub(super) loss: Option<Error>,
    /// With each item's bytes.
    pub(super) queue: VecDeque<(T, usize)>,
    /// All the room that has been given out, whether or not its item has been sent yet.
    pub(super) taken: Load,
    /// The footprints of the batches that have room, or whose receiver still holds them.
    pub(super) live: Load,
    /// Batches that have room and have not been sent.
    unsent: usize,
    /// Sends that have been accepted, and whose items are about to be queued.
    pub(super) committed: usize,
    /// The senders that wait for room, in order. Each is taken out as it is given its room.
    pub(super) senders: WaitQueue<(Request, Option<Waker>)>,
    /// Only where the channel has to leave some of a memory source to others.
    pub(super) share: Option<Share>,
    /// Without the waiting times, which the `Flow` keeps.
    pub(super) stats: Stats,
}

pub(super) enum Phase {
    Open,
    Closed,
    Stopped(Error),
}

/// A sender's request for room.
#[derive(Clone, Copy, Default)]
pub(crate) struct Request {
    /// The bytes of its tensors.
    pub(crate) bytes: usize,
    /// What it takes of the memory source: one buffer, or none for a marker.
    pub(crate) footprint: Load,
    /// The sender's thread, if the send blocks it and the channel has a [`Share`].
    pub(crate) blocks: Option<ThreadId>,
}

/// The part of a bounded source that the channel may fill ahead of its consumer.
pub(super) struct Share {
    pub(super) budget: Load,
    /// What the source's other users had when it was last asked.
    pub(super) others: Load,
    /// Whether a receiver has found the channel empty since the last item was queued.
    pub(super) is_receiver_waiting: bool,
    /// These threads cannot receive or send while they wait for room, so they may pass the share.
    pub(super) last_receiver: Option<ThreadId>,
    pub(super) last_sender: Option<ThreadId>,
}

/// An item, or `None` once a closed channel has drained.
pub(crate) type Delivery<T> = Result<Option<T>>;

pub(super) type Wakers = SmallVec<[Waker; 2]>;

impl<T> FlowState<T> {
    pub(super) fn new(budget: Option<Load>) -> Self {
        let share = budget.map(|budget| Share {
            budget,
            others: Load::default(),
            is_receiver_waiting: false,
            last_receiver: None,
            last_sender: None,
        });
        Self {
            phase: Phase::Open,
            cut: None,
            loss: None,
            queue: VecDeque::new(),
            taken: Load::default(),
            live: Load::default(),
            unsent: 0,
            committed: 0,
            senders: WaitQueue::new(),
            share,
            stats: Stats::default(),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    /// What a receiver gets from an empty queue, or `None` if it has to wait.
    pub(super) fn when_empty<R>(&self) -> Option<Delivery<R>> {
        match &self.phase {
            Phase::Open => None,
            Phase::Closed => (self.committed == 0).then_some(Ok(None)),
            Phase::Stopped(cause) => Some(Err(cause.clone())),
        }
    }

    /// Takes room for `request`, if there is any.
    pub(super) fn reserve(&mut self, request: &Request, limit: Load) -> bool {
        let taken = self.taken + Load::one(request.bytes);
        let fits = taken.is_within(limit) && self.is_within_share(request);
        if fits {
            self.taken = taken;
            self.live += request.footprint;
            self.unsent += request.footprint.items;
            if let Some(share) = self.share.as_mut().filter(|_| request.footprint.items > 0) {
                share.last_sender = request.blocks;
            }
        }
        fits
    }

    /// Gives room to the waiting senders, in order. They need not be polled for the next to get
    /// its own, so a future that has been left holds up nobody.
    pub(super) fn serve_senders(&mut self, limit: Load) -> Wakers {
        let mut served = Wakers::new();
        while let Some((key, &(request, _))) = self.senders.first()
            && self.is_open()
            && self.reserve(&request, limit)
        {
            served.extend(self.senders.remove(key).and_then(|(_, waker)| waker));
        }
        served
    }

    /// The channel takes at most half of what others leave of the source, counting the batches that
    /// its consumer holds. It goes beyond that only where nothing else would end the wait.
    fn is_within_share(&self, request: &Request) -> bool {
        let Some(share) = &self.share else { return true };
        let wanted = self.live + request.footprint;
        let is_on = |thread| request.blocks.is_some() && request.blocks == thread;
        let is_needed = match self.unsent {
            0 => share.is_receiver_waiting || is_on(share.last_receiver),
            // The thread may be asking for a second slot before it sends the first.
            _ => is_on(share.last_sender),
        };
        request.footprint.items == 0
            || self.live.items == 0
            || (wanted + wanted + share.others).is_within(share.budget)
            || (self.stats.depth == 0 && is_needed)
    }

    /// Counts an item as sent.
    pub(super) fn commit(&mut self, &Request { bytes, footprint, .. }: &Request) {
        self.unsent -= footprint.items;
        self.committed += 1;
        let stats = &mut self.stats;
        stats.sent += 1;
        stats.sent_bytes += bytes as u64;
        stats.depth += 1;
        stats.bytes += bytes;
        stats.peak_depth = stats.peak_depth.max(stats.depth);
        stats.peak_bytes = stats.peak_bytes.max(stats.bytes);
    }

    /// Counts an item as received.
    pub(super) fn release_sent(&mut self, bytes: usize) {
        self.taken -= Load::one(bytes);
        // A stop has already counted everything on its way as discarded.
        if !matches!(self.phase, Phase::Stopped(_)) {
            self.stats.received += 1;
            self.stats.depth -= 1;
            self.stats.bytes -= bytes;
        }
    }

    /// Takes back room that was not used.
    pub(super) fn release_reserved(&mut self, request: &Request) {
        self.taken -= Load::one(request.bytes);
        self.live -= request.footprint;
        self.unsent -= request.footprint.items;
    }
}
