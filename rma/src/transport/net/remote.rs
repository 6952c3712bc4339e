//! A window's way to ranks on other machines. Ranks are numbered as in the window.

use std::ops::{Range, RangeInclusive};
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use hal_runtime::Result;
use smallvec::SmallVec;

use super::message::Message;
use crate::error::error;
use crate::transport::action::{Action, RegionRef, Span};
use crate::transport::control::{Update, Word};
use crate::transport::wire;

/// Operations by messages, or by MPI's windows.
pub(crate) trait Remote: Send + Sync {
    /// Copies what the action sends. If it fetches, the receipt has that after the next flush.
    fn begin(&self, piece: Piece<'_>, action: &Action<'_>) -> Result<Option<Receipt>>;

    /// Sends what is being held back for `rank`, without waiting for it.
    fn send(&self, rank: usize) -> Result<()>;

    /// Does what it takes, besides polling, for the receipts of `rank` to be filled.
    fn advance(&self, _rank: usize) -> Result<()> {
        Ok(())
    }

    /// Completes this rank's operations on one target, or on all.
    fn flush(&self, rank: Option<usize>) -> Result<()>;

    /// Like [`flush`](Self::flush), but may pass over a target from which nothing is being fetched.
    fn flush_fetches(&self, rank: Option<usize>) -> Result<()>;

    /// Completes this rank's operations on the word's rank, and then changes the word.
    fn update(&self, word: Word, update: Update) -> Result<u64>;
}

/// The range of just `rank`, or of every rank.
pub(crate) fn one_or_all(rank: Option<usize>) -> RangeInclusive<usize> {
    rank.map_or(0..=usize::MAX, |rank| rank..=rank)
}

/// MPI's own windows, which need no help from the target's program or threads.
///
/// They are not atomic with a processor's own instructions. So every rank's atomics and control
/// words go this way, even a neighbour's and the target's own.
pub(crate) trait OneSided: Remote {
    /// Runs `work` while no atomic is under way at `rank`, which is the caller.
    fn exclusively(&self, rank: usize, work: &mut dyn FnMut() -> Result<()>) -> Result<()>;

    /// Makes this rank's loads and stores agree with what others see.
    fn sync(&self) -> Result<()>;

    /// Adds memory to a dynamic window, unless it is there already.
    ///
    /// # Safety
    /// It stays valid until it is detached, or the window is freed.
    unsafe fn attach(&self, start: NonNull<u8>, len: usize) -> Result<()>;

    fn detach(&self, start: NonNull<u8>) -> Result<()>;

    /// Frees the window. It is collective.
    fn free(&self) -> Result<()>;
}

/// Runs of bytes at a rank, within the limits of one record on the wire.
#[derive(Clone, Copy)]
pub(crate) struct Piece<'a> {
    pub(crate) rank: usize,
    pub(crate) region: Option<RegionRef>,
    pub(crate) runs: &'a [Range<usize>],
}

/// The place where a request's reply arrives, in the format of [`wire`].
#[derive(Default)]
pub(crate) struct Reply(OnceLock<(Message, usize)>);

impl Reply {
    /// Stores the reply, which begins at byte `start` of `message`.
    pub(crate) fn fill(&self, message: Message, start: usize) {
        _ = self.0.set((message, start));
    }

    pub(super) fn has_arrived(&self) -> bool {
        self.0.get().is_some()
    }

    pub(super) fn fetched(&self) -> Result<&[u8]> {
        let arrived = self.0.get().ok_or_else(|| error!(Closed, "the window has gone"));
        arrived.and_then(|(message, start)| wire::decode_reply(&message[*start..]))
    }
}

/// The bytes of a reply that one piece fetched.
pub(crate) struct Receipt {
    pub(crate) reply: Arc<Reply>,
    pub(crate) bytes: Range<usize>,
}

/// The receipts of an operation's pieces, in order.
#[derive(Default)]
pub(crate) struct Fetches(SmallVec<[Receipt; 1]>);

impl Fetches {
    /// How many pieces a blocking operation has in flight.
    const DEPTH: usize = 8;

    /// Begins every piece of an operation.
    pub(crate) fn begin(
        remote: &dyn Remote,
        span: &Span<'_>,
        mut action: Action<'_>,
    ) -> Result<Self> {
        let mut fetches = Self::default();
        span.for_each_piece(wire::PIECE, wire::RUNS, |runs, packed| {
            let piece = Piece { rank: span.rank, region: span.region, runs };
            fetches.0.extend(remote.begin(piece, &action.part(packed))?);
            Ok(())
        })?;
        Ok(fetches)
    }

    /// Does an operation, and waits for whatever it fetches.
    #[inline]
    pub(crate) fn perform(
        remote: &dyn Remote,
        span: &Span<'_>,
        mut action: Action<'_>,
    ) -> Result<()> {
        let (mut fetches, mut collected) = (Self::default(), 0);
        span.for_each_piece(wire::PIECE, wire::RUNS, |runs, packed| {
            let piece = Piece { rank: span.rank, region: span.region, runs };
            let Some(receipt) = remote.begin(piece, &action.part(packed.clone()))? else {
                return Ok(());
            };
            fetches.0.push(receipt);
            if fetches.0.len() == Self::DEPTH || packed.end == span.len {
                remote.flush(Some(span.rank))?;
                let mut done = action.part(collected..packed.end);
                std::mem::take(&mut fetches).collect(done.fetched().unwrap_or_default())?;
                collected = packed.end;
            }
            Ok(())
        })
    }

    pub(crate) fn have_arrived(&self) -> bool {
        self.0.iter().all(|receipt| receipt.reply.has_arrived())
    }

    /// Copies out what was fetched, which has arrived.
    pub(crate) fn collect(self, mut into: &mut [u8]) -> Result<()> {
        for Receipt { reply, bytes } in self.0 {
            let room = into.split_off_mut(..bytes.len()).expect("room for every piece");
            room.copy_from_slice(&reply.fetched()?[bytes]);
        }
        Ok(())
    }
}
