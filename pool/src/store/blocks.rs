//! The blocks that tile each arena, linked in the order of their addresses.

use std::ops::{Index, IndexMut};

use super::Id;

/// The end of a list.
pub(super) const NONE: Id = Id::MAX;

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) offset: usize,
    pub(super) size: usize,
    pub(super) arena: u32,
    /// The neighbours in the arena.
    pub(super) before: Id,
    pub(super) after: Id,
    /// The size class that lists the block, while it is free.
    pub(super) class: Option<u16>,
    /// The neighbours in that list.
    pub(super) previous: Id,
    pub(super) next: Id,
}

#[derive(Default)]
pub(super) struct Blocks {
    all: Vec<Block>,
    unused: Vec<Id>,
}

impl Blocks {
    /// A block that covers a new arena. It keeps its id however it is split and joined.
    pub(super) fn whole(&mut self, arena: u32, size: usize) -> Id {
        let [before, after, previous, next] = [NONE; 4];
        self.insert(Block { offset: 0, size, arena, before, after, class: None, previous, next })
    }

    #[inline]
    pub(super) fn is_free(&self, id: Id) -> bool {
        self.all.get(id as usize).is_some_and(|block| block.class.is_some())
    }

    /// Cuts a taken block down to `size`, and returns the rest, which is taken too.
    #[inline]
    pub(super) fn split(&mut self, id: Id, size: usize) -> Option<Id> {
        let block = self[id];
        if block.size == size {
            return None;
        }
        let (offset, left) = (block.offset + size, block.size - size);
        let rest = self.insert(Block { offset, size: left, before: id, class: None, ..block });
        (self[id].size, self[id].after) = (size, rest);
        if block.after != NONE {
            self[block.after].before = rest;
        }
        Some(rest)
    }

    /// Lets a taken block absorb the taken block after it.
    #[inline]
    pub(super) fn join(&mut self, id: Id, next: Id) {
        debug_assert_eq!(self[id].after, next);
        let Block { size, after, .. } = self[next];
        self[id].size += size;
        self[id].after = after;
        if after != NONE {
            self[after].before = id;
        }
        self.discard(next);
    }

    #[inline]
    pub(super) fn discard(&mut self, id: Id) {
        self.unused.push(id);
    }

    /// Closes the gaps that removed arenas leave in the numbering.
    pub(super) fn renumber(&mut self, removed: &[usize]) {
        for block in &mut self.all {
            block.arena -= removed.partition_point(|&gone| gone < block.arena as usize) as u32;
        }
    }

    #[inline]
    fn insert(&mut self, block: Block) -> Id {
        let Some(id) = self.unused.pop() else { return self.append(block) };
        self[id] = block;
        id
    }

    #[cold]
    fn append(&mut self, block: Block) -> Id {
        assert!(self.all.len() < NONE as usize, "a pool holds fewer than 2^32 blocks");
        self.all.push(block);
        (self.all.len() - 1) as Id
    }
}

impl Index<Id> for Blocks {
    type Output = Block;

    #[inline]
    fn index(&self, id: Id) -> &Block {
        &self.all[id as usize]
    }
}

impl IndexMut<Id> for Blocks {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut Block {
        &mut self.all[id as usize]
    }
}
