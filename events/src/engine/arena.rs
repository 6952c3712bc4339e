//! Where vertices live.
//!
//! They are allocated and freed in blocks. One by one, they would be made on one thread and freed
//! on another, which is an allocator's worst case, and would end up scattered beyond the reach of
//! the processor's prefetcher. The price is that one handle keeps a whole block, of about 4 KiB.

use std::ops::Deref;
use std::sync::Arc;

use hal_sync::SpinLock;

use super::Vertex;
use crate::primitive::atomic::AtomicU64;
use crate::primitive::atomic::Ordering::{Acquire, Release};

/// A model is small, and should cross from one block to the next too.
const BLOCK: u64 = if cfg!(loom) { 2 } else { 32 };

type Block = [Vertex; BLOCK as usize];

/// A counted reference to a vertex.
#[derive(Clone)]
pub(crate) struct Handle {
    block: Arc<Block>,
    /// Nodes are numbered in the order in which they were added.
    pub(crate) id: u64,
}

impl Deref for Handle {
    type Target = Vertex;

    #[inline]
    fn deref(&self) -> &Vertex {
        &self.block[(self.id % BLOCK) as usize]
    }
}

pub(super) struct Arena {
    current: SpinLock<Arc<Block>>,
    /// Written under the lock.
    allocated: AtomicU64,
}

impl Arena {
    pub(super) fn new() -> Self {
        Self { current: SpinLock::new(new_block()), allocated: AtomicU64::new(0) }
    }

    /// A blank vertex. None is ever used twice.
    #[inline]
    pub(super) fn allocate(&self) -> Handle {
        let mut current = self.current.lock();
        let id = self.allocated.load(Acquire);
        self.allocated.store(id + 1, Release);
        let is_last = id % BLOCK == BLOCK - 1;
        let block =
            if is_last { std::mem::replace(&mut *current, new_block()) } else { current.clone() };
        Handle { block, id }
    }

    pub(super) fn allocated(&self) -> u64 {
        self.allocated.load(Acquire)
    }
}

#[inline(never)]
fn new_block() -> Arc<Block> {
    let vertices: Arc<[Vertex]> = (0..BLOCK).map(|_| Vertex::blank()).collect();
    vertices.try_into().unwrap_or_else(|_| unreachable!("the lengths are the same"))
}
