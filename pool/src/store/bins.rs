//! One arena's free blocks by size, found in constant time: a two-level segregated fit (TLSF).

use super::Id;
use super::blocks::{Block, Blocks, NONE};

/// Each power of two has this many size classes, so sizes in a class differ by 3% at most.
const STEPS: usize = u32::BITS as usize;
const LEVELS: usize = u64::BITS as usize;

pub(super) struct Bins {
    /// A bit for each level that has a free block.
    levels: u64,
    lists: Box<Lists>,
}

struct Lists {
    /// A bit for each class that has one.
    steps: [u32; LEVELS],
    heads: [Id; LEVELS * STEPS],
}

#[inline]
fn class_of(size: usize) -> usize {
    let shift = (size | STEPS).ilog2() - STEPS.ilog2();
    shift as usize * STEPS + (size >> shift)
}

impl Bins {
    pub(super) fn new() -> Self {
        let lists = Lists { steps: [0; LEVELS], heads: [NONE; LEVELS * STEPS] };
        Self { levels: 0, lists: Box::new(lists) }
    }

    /// A block of at least `size`. Blocks of its own class fit best but may be too small, so only
    /// `looks` of them are tried.
    #[inline]
    pub(super) fn find(&self, blocks: &Blocks, size: usize, looks: usize) -> Option<Id> {
        let class = class_of(size);
        if self.levels >> (class / STEPS) == 0 {
            return None;
        }
        let close = self.list(blocks, class).take(looks).find(|&id| blocks[id].size >= size);
        close.or_else(|| Some(self.lists.heads[self.class_above(class)?]))
    }

    #[inline]
    pub(super) fn insert(&mut self, blocks: &mut Blocks, id: Id) {
        let block = &mut blocks[id];
        let class = class_of(block.size);
        let next = std::mem::replace(&mut self.lists.heads[class], id);
        (block.class, block.previous, block.next) = (Some(class as u16), NONE, next);
        if next != NONE {
            blocks[next].previous = id;
        }
        self.lists.steps[class / STEPS] |= 1 << (class % STEPS);
        self.levels |= 1 << (class / STEPS);
    }

    /// Takes a block out of its list, if it is in one.
    #[inline]
    pub(super) fn remove(&mut self, blocks: &mut Blocks, id: Id) {
        let Some(class) = blocks[id].class.take().map(usize::from) else { return };
        let Block { previous, next, .. } = blocks[id];
        if next != NONE {
            blocks[next].previous = previous;
        }
        if previous != NONE {
            blocks[previous].next = next;
            return;
        }
        self.lists.heads[class] = next;
        let steps = &mut self.lists.steps[class / STEPS];
        *steps &= !(u32::from(next == NONE) << (class % STEPS));
        self.levels &= !(u64::from(*steps == 0) << (class / STEPS));
    }

    pub(super) fn all<'a>(&'a self, blocks: &'a Blocks) -> impl Iterator<Item = Id> {
        let classes = std::iter::successors(self.class_above(0), |&class| self.class_above(class));
        classes.flat_map(|class| self.list(blocks, class))
    }

    #[inline]
    fn list<'a>(&self, blocks: &'a Blocks, class: usize) -> impl Iterator<Item = Id> + use<'a> {
        let some = |id| (id != NONE).then_some(id);
        std::iter::successors(some(self.lists.heads[class]), move |&id| some(blocks[id].next))
    }

    /// The first class above this one that has a block.
    #[inline]
    fn class_above(&self, class: usize) -> Option<usize> {
        let mut level = class / STEPS;
        let mut steps = self.lists.steps[level] & (!1 << (class % STEPS));
        if steps == 0 {
            level = (self.levels & (!1 << level)).trailing_zeros() as usize;
            steps = *self.lists.steps.get(level)?;
        }
        Some(level * STEPS + steps.trailing_zeros() as usize)
    }
}
