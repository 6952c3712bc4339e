//! A window on MPI's own one-sided calls.
//!
//! MPI holds an operation's memory until a flush succeeds, which may be never. So it is given only
//! copies, which are leaked if in doubt.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock, Mutex};

use bytemuck::{cast_slice, pod_read_unaligned};
use hal_runtime::Result;

use super::atomics::AtomicBatch;
use super::communicator::Communicator;
use super::library::{MpiGuard, enter};
use super::raw_window::{Direction, RawWindow, WindowKey, WindowPair};
use super::sys;
use crate::error::{error, lock_blocking, zeroed};
use crate::transport::action::Action;
use crate::transport::control::{Update, Word};
use crate::transport::net::{
    Message, OneSided, Piece, Receipt, Remote, Reply, WindowMemory, one_or_all,
};
use crate::transport::wire;

/// A target is flushed once MPI holds this many bytes for it.
const MOST_STAGED: usize = 4 << 20;
/// Past its limit, of 32 by default, Open MPI fails the attach and then hangs.
static MOST_ATTACHED: LazyLock<usize> =
    LazyLock::new(|| if sys::version_has(&["Open", "MPI"]) { 32 } else { usize::MAX });

pub(super) struct MpiWindow {
    key: WindowKey,
    pair: WindowPair,
    ranks: usize,
    /// Locked around every call, since a process can take MPI's lock on a rank only once at a time.
    state: Mutex<Outstanding>,
}

/// What MPI has been given and still holds.
#[derive(Default)]
struct Outstanding {
    /// By rank, for each target that has operations to complete.
    targets: BTreeMap<usize, Unflushed>,
    /// The start of each piece of memory attached to a dynamic window.
    attached: BTreeSet<usize>,
}

/// The operations on one target since its last flush.
#[derive(Default)]
struct Unflushed {
    /// Where in the target the displacements count from. One call must stay within one region.
    base: usize,
    /// The memory of each put, and of each get with the place for its result.
    staged: ManuallyDrop<Vec<(Message, Option<Arc<Reply>>)>>,
    staged_bytes: usize,
    atomics: AtomicBatch,
    /// Whether any of them fetches.
    fetches: bool,
}

impl MpiWindow {
    pub(super) fn open(comm: &Communicator, memory: WindowMemory<'_>) -> Result<Self> {
        let (key, pair) = WindowPair::open(comm, memory)?;
        Ok(Self { key, pair, ranks: comm.size, state: Mutex::default() })
    }

    /// The caller holds the state, so the window cannot be freed meanwhile.
    fn enter(&self) -> Result<MpiGuard> {
        let mpi = enter()?;
        if WindowPair::is_open(self.key) {
            Ok(mpi)
        } else {
            Err(error!(Closed, "the window was freed"))
        }
    }

    /// Flushes the puts and gets to `rank`, and then does the atomics held back for it.
    fn complete(&self, mpi: &MpiGuard, state: &mut Outstanding, rank: usize) -> Result<()> {
        let Some(Unflushed { staged, atomics, .. }) = state.targets.remove(&rank) else {
            return Ok(());
        };
        let data = self.pair.data;
        if !staged.is_empty() {
            data.flush(mpi, rank)?;
        }
        for (mut bytes, reply) in ManuallyDrop::into_inner(staged) {
            if let Some(reply) = reply {
                wire::end_reply(&mut bytes, 0, Ok(()));
                reply.fill(bytes, 0);
            }
        }
        if atomics.is_empty() {
            return Ok(());
        }
        self.while_locked(mpi, rank, || {
            // MPI may grant the lock lazily, so complete an operation under it before going on.
            get(mpi, self.pair.control, rank, slice::from_ref(&(0..1)))?;
            atomics.perform(
                |runs| get(mpi, data, rank, runs),
                |runs, bytes| put(mpi, data, rank, runs, bytes),
            )
        })
    }

    fn while_locked<T>(
        &self,
        mpi: &MpiGuard,
        rank: usize,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.pair.control.lock(mpi, rank)?;
        let result = work();
        self.pair.control.unlock(mpi, rank).and(result)
    }
}

fn get(mpi: &MpiGuard, window: RawWindow, rank: usize, runs: &[Range<usize>]) -> Result<Vec<u8>> {
    let mut bytes = ManuallyDrop::new(zeroed(runs.iter().map(Range::len).sum())?);
    // SAFETY: the bytes are as long as the runs, and are leaked unless the flush succeeds.
    unsafe { window.transfer(mpi, Direction::Get, bytes.as_mut_ptr(), rank, runs) }?;
    window.flush(mpi, rank).map(|()| ManuallyDrop::into_inner(bytes))
}

fn put(
    mpi: &MpiGuard,
    window: RawWindow,
    rank: usize,
    runs: &[Range<usize>],
    bytes: Vec<u8>,
) -> Result<()> {
    assert_eq!(bytes.len(), runs.iter().map(Range::len).sum());
    let mut bytes = ManuallyDrop::new(bytes);
    // SAFETY: the bytes are as long as the runs, and are leaked unless the flush succeeds.
    unsafe { window.transfer(mpi, Direction::Put, bytes.as_mut_ptr(), rank, runs) }?;
    window.flush(mpi, rank).map(|()| drop(ManuallyDrop::into_inner(bytes)))
}

impl Remote for MpiWindow {
    fn begin(&self, piece: Piece<'_>, action: &Action<'_>) -> Result<Option<Receipt>> {
        let (mut state, rank) = (lock_blocking(&self.state), piece.rank);
        let mpi = self.enter()?;
        let base = piece.region.map_or(0, |region| region.address as usize);
        if let Some(target) = state.targets.get(&rank)
            && (target.base != base
                || target.staged_bytes >= MOST_STAGED
                || target.atomics.is_full()
                || !action.is_atomic() && !target.atomics.is_empty())
        {
            self.complete(&mpi, &mut state, rank)?;
        }
        let target =
            state.targets.entry(rank).or_insert_with(|| Unflushed { base, ..Default::default() });
        target.fetches |= action.fetches();
        let runs = piece.runs.iter().map(|run| base + run.start..base + run.end);
        let runs: smallvec::SmallVec<[_; 1]> = runs.collect();
        let (mut bytes, reply) = match action {
            Action::Put(_) => (Message::with_capacity(action.len()), None),
            Action::Get(_) => (Message::with_capacity(action.len() + 1), Some(Arc::default())),
            _ => return Ok(target.atomics.push(&runs, action)),
        };
        match action {
            Action::Put(data) => bytes.extend_from_slice(data),
            _ => bytes.resize(action.len(), 0),
        }
        let start = bytes.as_mut_ptr();
        target.staged_bytes += bytes.capacity() + size_of::<Message>();
        target.staged.push((bytes, reply.clone()));
        let direction = if reply.is_some() { Direction::Get } else { Direction::Put };
        // SAFETY: the bytes are as long as the runs, and are leaked unless a flush succeeds.
        unsafe { self.pair.data.transfer(&mpi, direction, start, rank, &runs) }?;
        Ok(reply.map(|reply| Receipt { reply, bytes: 0..action.len() }))
    }

    fn send(&self, _: usize) -> Result<()> {
        Ok(())
    }

    fn advance(&self, rank: usize) -> Result<()> {
        self.flush(Some(rank))
    }

    fn flush(&self, rank: Option<usize>) -> Result<()> {
        let mut state = lock_blocking(&self.state);
        while let Some((&rank, _)) = state.targets.range(one_or_all(rank)).next() {
            self.complete(&self.enter()?, &mut state, rank)?;
        }
        Ok(())
    }

    fn flush_fetches(&self, rank: Option<usize>) -> Result<()> {
        let any = lock_blocking(&self.state)
            .targets
            .range(one_or_all(rank))
            .any(|(_, target)| target.fetches);
        if any { self.flush(rank) } else { Ok(()) }
    }

    fn update(&self, Word { rank, index }: Word, update: Update) -> Result<u64> {
        const WORD: usize = size_of::<u64>();
        let mut state = lock_blocking(&self.state);
        let (mpi, control) = (self.enter()?, self.pair.control);
        self.complete(&mpi, &mut state, rank)?;
        let run = index * WORD..(index + update.width(self.ranks)) * WORD;
        self.while_locked(&mpi, rank, || {
            let before = get(&mpi, control, rank, slice::from_ref(&run))?;
            let words = before.chunks(WORD).map(|word| AtomicU64::new(pod_read_unaligned(word)));
            let words: Vec<_> = words.collect();
            let result = update.apply(&words);
            let after: Vec<_> = words.into_iter().map(AtomicU64::into_inner).collect();
            if cast_slice::<u64, u8>(&after) != before {
                put(&mpi, control, rank, slice::from_ref(&run), cast_slice(&after).to_vec())?;
            }
            Ok(result)
        })
    }
}

impl OneSided for MpiWindow {
    fn exclusively(&self, rank: usize, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let mut state = lock_blocking(&self.state);
        let mpi = self.enter()?;
        self.complete(&mpi, &mut state, rank)?;
        // MPI grants a rank's lock on itself before the call returns.
        self.while_locked(&mpi, rank, work)
    }

    fn sync(&self) -> Result<()> {
        let _state = lock_blocking(&self.state);
        self.pair.data.sync(&self.enter()?)
    }

    unsafe fn attach(&self, start: NonNull<u8>, len: usize) -> Result<()> {
        let mut state = lock_blocking(&self.state);
        if state.attached.contains(&start.addr().get()) {
            return Ok(());
        }
        if state.attached.len() == *MOST_ATTACHED {
            return Err(error!(
                OutOfMemory,
                "Open MPI's windows take only {} attachments: attach fewer regions in place",
                *MOST_ATTACHED
            ));
        }
        // SAFETY: as the caller promises.
        unsafe { self.pair.data.attach(&self.enter()?, start, len) }?;
        state.attached.insert(start.addr().get());
        Ok(())
    }

    fn detach(&self, start: NonNull<u8>) -> Result<()> {
        let mut state = lock_blocking(&self.state);
        state.attached.remove(&start.addr().get());
        self.pair.data.detach(&self.enter()?, start)
    }

    fn free(&self) -> Result<()> {
        let mut state = lock_blocking(&self.state);
        *state = Outstanding::default();
        WindowPair::free(self.key)
    }
}
