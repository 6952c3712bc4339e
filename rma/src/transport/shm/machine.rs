//! What all of a job's ranks on one machine share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use hal_runtime::Result;

use super::arena::Arena;
use super::budget::Charge;
use super::health::Health;
use super::segment::{SegmentCursor, ShmRef, ShmSegment};
use crate::cores;

/// The length of `Machine::cores`: 16 words hold a bit for each of 1,024 cores, and one holds their
/// count.
const CORE_WORDS: usize = 16 + 1;
const ROOT_LEN: usize =
    Health::LEN + SegmentCursor::len::<AtomicU64>(1) + SegmentCursor::len::<AtomicU64>(CORE_WORDS);

#[derive(Clone)]
pub(crate) struct Machine {
    pub(super) arena: Arc<Arena>,
    pub(crate) health: Health,
    /// How many of the job's ranks are here.
    pub(crate) size: usize,
    /// The memory of the first team, which has all the job's ranks.
    pub(crate) first_team: Arc<ShmSegment>,
    /// The bytes that all the ranks' windows hold.
    charged: ShmRef<AtomicU64>,
    /// A count of the cores that any rank may run on, then a bit for each.
    cores: ShmRef<[AtomicU64]>,
}

impl Machine {
    /// `team_len` is the size of [`first_team`](Self::first_team).
    pub(crate) fn for_threads(size: usize, team_len: usize) -> Result<Self> {
        Self::create(Arena::Heap(Default::default()), size, team_len)
    }

    /// Other processes [`join`](Self::join) with the descriptor.
    #[cfg(target_os = "linux")]
    pub(crate) fn for_processes(
        size: usize,
        team_len: usize,
    ) -> Result<(Self, std::os::fd::OwnedFd)> {
        let file = super::file::SharedFile::create()?;
        let descriptor = file.share()?;
        Ok((Self::create(Arena::File(file), size, team_len)?, descriptor))
    }

    /// # Safety
    /// `descriptor` came from [`for_processes`](Self::for_processes) with these sizes, in a process
    /// of this protocol version that still holds the result.
    #[cfg(target_os = "linux")]
    pub(crate) unsafe fn join(
        descriptor: std::os::fd::OwnedFd,
        size: usize,
        team_len: usize,
    ) -> Result<Self> {
        let file = super::file::SharedFile::open(descriptor)?;
        let first = file.first_handle();
        let arena = Arena::File(file);
        let root = arena.open(first, team_len + ROOT_LEN)?;
        Ok(Self::new(arena, root, size))
    }

    fn create(arena: Arena, size: usize, team_len: usize) -> Result<Self> {
        let root = arena.create(team_len + ROOT_LEN)?;
        Ok(Self::new(arena, root, size))
    }

    fn new(arena: Arena, root: Arc<ShmSegment>, size: usize) -> Self {
        let mut memory = root.cursor(root.len - ROOT_LEN);
        Self {
            arena: Arc::new(arena),
            health: Health::new(&mut memory),
            charged: memory.one(),
            cores: memory.several(CORE_WORDS),
            first_team: root,
            size,
        }
    }

    /// Whether the ranks are threads of one process.
    pub(crate) fn is_one_process(&self) -> bool {
        matches!(*self.arena, Arena::Heap(_))
    }

    pub(crate) fn create_segment(&self, len: usize) -> Result<Arc<ShmSegment>> {
        self.arena.create(len)
    }

    /// Its creator must still hold the segment.
    pub(crate) fn open_segment(&self, handle: u64, len: usize) -> Result<Arc<ShmSegment>> {
        self.arena.open(handle, len)
    }

    /// Counts `bytes` against the machine's memory, until the result is dropped.
    pub(crate) fn charge(&self, bytes: usize) -> Result<impl Send + Sync + use<>> {
        Charge::new(&self.charged, bytes)
    }

    /// Adds the calling thread's cores to the job's. A launcher may have given each rank its own.
    pub(crate) fn add_own_cores(&self) {
        let (count, bits) = (&self.cores[0], &self.cores[1..]);
        for core in cores::allowed() {
            bits[core / 64 % bits.len()].fetch_or(1 << (core % 64), SeqCst);
        }
        let all = bits.iter().map(|word| word.load(SeqCst).count_ones() as usize).sum::<usize>();
        count.fetch_max(all.min(cores::quota()) as u64, Relaxed);
    }

    /// How many cores the ranks that have started have between them.
    #[inline]
    pub(crate) fn cores(&self) -> usize {
        self.cores[0].load(Relaxed) as usize
    }
}
