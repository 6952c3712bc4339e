//! Which addresses are free, and which commands may still be using them.
//!
//! A block is *taken*, *free* or *parked*. A *use* is a range of addresses with the commands that
//! were still to touch it when its buffer was dropped.
//!
//! A returned block is free at once and merges with its neighbours, but remembers its uses. So a
//! program with one queue gets the same addresses however far the host runs ahead. When a request
//! meets a use of another queue, that range is cut out and parked: it leaves the free lists until its
//! commands end or its own queue asks for memory. So later requests do not search it again.
//!
//! Blocks never overlap, and no use is forgotten before it ends. The soundness of leases rests on
//! that.

mod bins;
mod blocks;
mod parked;
mod uses;

use std::mem;
use std::ops::{Index, Range};

use hal_runtime::lease::{Pending, Position};

use self::bins::Bins;
use self::blocks::Blocks;
pub(crate) use self::blocks::{Block, BlockId, SegmentId, SegmentKind};
use self::parked::ParkedBlocks;
use self::uses::UseTable;

/// Which pending uses a request accepts.
#[derive(Clone, Copy)]
pub(crate) enum Reuse {
    Idle,
    /// Those on the queue with this id.
    On(usize),
    Any,
}

/// What is out of the free lists: in bytes, or for a pool of slots in blocks.
#[derive(Clone, Copy, Default)]
pub(crate) struct Occupancy {
    pub(crate) taken: usize,
    pub(crate) parked: usize,
    /// The part of both that was taken in this generation: since the first waiter came.
    pub(crate) recent: usize,
    /// How often memory has come back, from a tenant or from the device.
    pub(crate) returns: u64,
}

pub(crate) struct Heap {
    blocks: Blocks,
    /// The free lists, indexed by the kind of segment.
    bins: [Bins; SegmentKind::ALL.len()],
    uses: UseTable,
    /// Every free block that has uses, and stale ids, which are cheaper to skip than to remove.
    listed: Vec<BlockId>,
    parked: ParkedBlocks,
    occupancy: Occupancy,
    /// Each taken block is stamped with this, so that its return can tell whether it was recent.
    generation: u32,
    /// The most that one block adds to the occupancy: 1 for slots, and otherwise no limit.
    max_weight: usize,
}

impl Heap {
    pub(crate) fn new(counts_blocks: bool) -> Self {
        Self {
            blocks: Blocks::new(),
            bins: SegmentKind::ALL.map(|_| Bins::new()),
            uses: UseTable::default(),
            listed: Vec::new(),
            parked: ParkedBlocks::default(),
            occupancy: Occupancy::default(),
            generation: 0,
            max_weight: if counts_blocks { 1 } else { usize::MAX },
        }
    }

    #[inline(always)]
    pub(crate) fn occupancy(&self) -> Occupancy {
        self.occupancy
    }

    /// From now on, what has been taken so far is not [recent](Occupancy::recent).
    pub(crate) fn start_generation(&mut self) {
        (self.generation, self.occupancy.recent) = (self.generation.wrapping_add(1), 0);
    }

    /// Adds a free block that covers a new segment.
    pub(crate) fn add(&mut self, segment: SegmentId, kind: SegmentKind, size: usize) -> BlockId {
        let id = self.blocks.insert(Block { size, segment, kind, ..Block::default() });
        self.insert_free(id);
        id
    }

    /// Forgets a free block without uses, which covers its segment.
    pub(crate) fn remove(&mut self, id: BlockId) {
        self.remove_free(id);
        self.blocks.discard(id);
    }

    /// Takes a free block out of the free lists. If nothing puts it back, it is never used again.
    #[inline(always)]
    pub(crate) fn remove_free(&mut self, id: BlockId) {
        self.bins[self.blocks[id].kind as usize].remove(&mut self.blocks, id);
    }

    /// About the smallest free block of at least `size`.
    #[inline(always)]
    pub(crate) fn find(&self, kind: SegmentKind, size: usize) -> Option<BlockId> {
        self.bins[kind as usize].find(&self.blocks, size)
    }

    /// Free blocks of at least `size`, roughly from the smallest.
    pub(crate) fn fitting(&self, kind: SegmentKind, size: usize) -> impl Iterator<Item = BlockId> {
        self.bins[kind as usize].fitting(&self.blocks, size)
    }

    /// All free blocks of at least about `size`, roughly from the largest.
    pub(crate) fn largest(&self, kind: SegmentKind, size: usize) -> impl Iterator<Item = BlockId> {
        self.bins[kind as usize].largest(&self.blocks, size)
    }

    /// The block after this one, if it is free.
    pub(crate) fn free_after(&self, id: BlockId) -> Option<BlockId> {
        Some(self.blocks[id].after).filter(|&after| self.blocks[after].is_free())
    }

    /// Takes `range` out of a free block, or else parks a use in it that `reuse` does not accept.
    #[inline(always)]
    pub(crate) fn take(
        &mut self,
        id: BlockId,
        range: Range<usize>,
        reuse: Reuse,
    ) -> Option<BlockId> {
        if !self.blocks[id].uses.is_empty() && self.park_obstacle(id, &range, reuse) {
            return None;
        }
        let weight = range.len().min(self.max_weight);
        let id = self.cut_out(id, range);
        self.blocks[id].generation = self.generation;
        self.occupancy.taken += weight;
        self.occupancy.recent += weight;
        Some(id)
    }

    /// Removes a taken block's uses, for its tenant to inherit. The caller takes them all.
    #[inline(always)]
    pub(crate) fn take_uses(&mut self, id: BlockId) -> impl Iterator<Item = Position> {
        self.uses.drain(mem::take(&mut self.blocks[id].uses))
    }

    /// Removes a block's uses, which have all ended.
    pub(crate) fn forget_uses(&mut self, id: BlockId) {
        self.take_uses(id).for_each(drop);
    }

    /// Lets a taken block absorb the taken one after it, which is idle.
    pub(crate) fn extend(&mut self, id: BlockId, next: BlockId) {
        self.forget_uses(next);
        self.occupancy.recent -= self.recent_weight(id) + self.recent_weight(next);
        self.join(id, next);
        self.occupancy.recent += self.recent_weight(id);
    }

    /// Notes a command that the tenant of a block leaves behind.
    #[inline(always)]
    pub(crate) fn add_use(&mut self, id: BlockId, position: Position) {
        let block = &mut self.blocks[id];
        let range = block.range();
        self.uses.add(&mut block.uses, range, block.generation, position);
    }

    /// Frees a block whose tenant has gone, once its uses have been added.
    #[inline(always)]
    pub(crate) fn give_back(&mut self, id: BlockId) {
        self.occupancy.returns += 1;
        self.put_back(id);
    }

    /// Frees a taken block with the uses that it has. Returns the block that it is now part of.
    #[inline(always)]
    pub(crate) fn put_back(&mut self, id: BlockId) -> BlockId {
        self.occupancy.taken -= self.blocks[id].size.min(self.max_weight);
        self.occupancy.recent -= self.recent_weight(id);
        self.merge(id)
    }

    /// Parks every use that has not ended, so that all free blocks are idle.
    pub(crate) fn park_all(&mut self) {
        while let Some(id) = self.listed.pop() {
            let block = &mut self.blocks[id];
            block.is_listed = false;
            let (range, has_uses) = (block.range(), block.is_free() && !block.uses.is_empty());
            if has_uses && !self.park_obstacle(id, &range, Reuse::Idle) {
                self.occupancy.returns += 1;
                self.forget_uses(id);
            }
        }
    }

    /// Frees the parked blocks that the device is known to have finished with.
    pub(crate) fn sweep(&mut self) {
        while let Some(id) = self.parked.pop_finished() {
            self.occupancy.returns += 1;
            let next =
                self.uses.iter(self.blocks[id].uses).find_map(|entry| entry.unfinished(None));
            match next.cloned() {
                Some(position) => self.parked.insert(id, position),
                None => {
                    self.forget_uses(id);
                    self.free_parked(id);
                }
            }
        }
    }

    /// Frees a parked block, uses and all, that `reuse` is likely to accept. Returns whether there was one.
    pub(crate) fn unpark(&mut self, reuse: Reuse) -> bool {
        let id = match reuse {
            Reuse::Idle => None,
            Reuse::On(queue) => self.parked.pop_latest(queue),
            Reuse::Any => self.parked.pop_earliest(),
        };
        id.map(|id| self.free_parked(id)).is_some()
    }

    /// The last command on each queue that parked blocks wait for.
    pub(crate) fn awaited(&self) -> Vec<Position> {
        self.parked.latest()
    }

    /// The commands that will free parked blocks next, except those returned by an earlier call.
    pub(crate) fn unwatched(&mut self) -> impl Iterator<Item = Position> {
        self.parked.unwatched()
    }

    /// Whether a block that nobody holds is still waiting for a command, as far as the heap knows.
    pub(crate) fn has_pending(&self) -> bool {
        let has_uses =
            |&id: &BlockId| self.blocks[id].is_free() && !self.blocks[id].uses.is_empty();
        self.occupancy.parked > 0 || self.listed.iter().any(has_uses)
    }

    /// The parked blocks.
    pub(crate) fn parked(&self) -> impl Iterator<Item = BlockId> {
        self.parked.blocks()
    }

    /// The last command on each queue that may be using any block which is not lent.
    pub(crate) fn pending(&self) -> Pending {
        self.uses.latest()
    }

    /// Parks the first use within `range` of a free block that `reuse` does not accept, if any.
    #[inline(always)]
    fn park_obstacle(&mut self, id: BlockId, range: &Range<usize>, reuse: Reuse) -> bool {
        let except = match reuse {
            Reuse::Idle => None,
            Reuse::On(queue) => Some(queue),
            Reuse::Any => return false,
        };
        let uses = self.uses.iter(self.blocks[id].uses);
        let obstacle = (uses.take_while(|entry| entry.range.start < range.end))
            .filter(|entry| entry.range.end > range.start)
            .find_map(|entry| Some((entry, entry.unfinished(except)?)));
        let Some((entry, position)) = obstacle else { return false };
        self.park(id, entry.range.clone(), entry.generation, position.clone());
        true
    }

    #[inline(never)]
    fn park(&mut self, id: BlockId, range: Range<usize>, generation: u32, position: Position) {
        let id = self.cut_out(id, range);
        self.blocks[id].generation = generation;
        self.occupancy.parked += self.blocks[id].size.min(self.max_weight);
        self.occupancy.recent += self.recent_weight(id);
        self.parked.insert(id, position);
    }

    fn free_parked(&mut self, id: BlockId) {
        self.occupancy.parked -= self.blocks[id].size.min(self.max_weight);
        self.occupancy.recent -= self.recent_weight(id);
        self.merge(id);
    }

    /// What a block adds to [`Occupancy::recent`].
    #[inline(always)]
    fn recent_weight(&self, id: BlockId) -> usize {
        let block = &self.blocks[id];
        if block.generation == self.generation { block.size.min(self.max_weight) } else { 0 }
    }

    /// Makes a block of `range`, which lies in a free block, and leaves the rest free.
    #[inline(always)]
    fn cut_out(&mut self, mut id: BlockId, range: Range<usize>) -> BlockId {
        self.remove_free(id);
        if self.blocks[id].offset < range.start {
            std::hint::cold_path();
            let before = id;
            id = self.split(before, range.start);
            self.insert_free(before);
        }
        if range.end < self.blocks[id].range().end {
            let rest = self.split(id, range.end);
            self.insert_free(rest);
        }
        id
    }

    #[inline(always)]
    fn split(&mut self, id: BlockId, offset: usize) -> BlockId {
        let Block { offset: start, uses, .. } = self.blocks[id];
        let rest = self.blocks.split(id, offset - start);
        if !uses.is_empty() {
            (self.blocks[id].uses, self.blocks[rest].uses) = self.uses.split(uses, offset);
        }
        rest
    }

    #[inline(always)]
    fn join(&mut self, id: BlockId, next: BlockId) {
        let uses = self.blocks[next].uses;
        if !uses.is_empty() {
            self.blocks[id].uses = self.uses.join(self.blocks[id].uses, uses);
        }
        self.blocks.join(id, next);
    }

    /// Frees a block, together with its free neighbours, and returns the block that they make.
    #[inline(always)]
    fn merge(&mut self, mut id: BlockId) -> BlockId {
        let Block { before, after, .. } = self.blocks[id];
        if self.blocks[after].is_free() {
            self.remove_free(after);
            self.join(id, after);
        }
        if self.blocks[before].is_free() {
            self.remove_free(before);
            self.join(before, id);
            id = before;
        }
        self.insert_free(id);
        id
    }

    /// Puts a block in the free lists. Its neighbours are not free.
    #[inline(always)]
    fn insert_free(&mut self, id: BlockId) {
        let block = &mut self.blocks[id];
        if !block.uses.is_empty() && !mem::replace(&mut block.is_listed, true) {
            self.listed.push(id);
        }
        self.bins[block.kind as usize].insert(&mut self.blocks, id);
    }
}

impl Index<BlockId> for Heap {
    type Output = Block;

    #[inline(always)]
    fn index(&self, id: BlockId) -> &Block {
        &self.blocks[id]
    }
}
