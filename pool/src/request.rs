//! What a caller asks of a pool.

use std::panic::Location;
use std::sync::Arc;

use hal_runtime::{Buffer, Queue};

use crate::heap::{BlockId, Reuse};

pub(crate) type Site = &'static Location<'static>;

/// Sizes are in bytes.
pub(crate) enum Want {
    /// A buffer of each size, all or nothing.
    Buffers(Vec<usize>),
    /// A growable buffer. Without virtual memory it takes its maximum at once, so `bytes` is `max`.
    Growable {
        bytes: usize,
        max: usize,
    },
    /// Lengthens a growable buffer's block from `from` to `to`. `_lease` keeps the block taken.
    Growth {
        block: BlockId,
        from: usize,
        to: usize,
        _lease: Buffer<u8>,
    },
    Share(usize),
    /// One step towards a reservation of this much.
    Reserve(usize),
}

impl Want {
    /// The bytes that each part adds to what is live.
    pub(crate) fn sizes(&self) -> Vec<usize> {
        match *self {
            Self::Buffers(ref sizes) => sizes.clone(),
            Self::Growable { bytes, .. } | Self::Share(bytes) => vec![bytes],
            Self::Growth { from, to, .. } => vec![to - from],
            Self::Reserve(_) => Vec::new(),
        }
    }
}

/// It may own the last handle to a queue or a buffer, so it is never dropped under the pool's lock.
pub(crate) struct Request {
    pub(crate) want: Want,
    /// Where the memory will be used first.
    pub(crate) queue: Option<Queue>,
    pub(crate) behind_events: bool,
    pub(crate) site: Site,
    pub(crate) label: Option<Arc<str>>,
}

impl Request {
    /// Which memory that is still in use it accepts: that of its own queue, which runs in order.
    pub(crate) fn reuse(&self) -> Reuse {
        self.queue.as_ref().map_or(Reuse::Idle, |queue| Reuse::On(queue.id()))
    }
}
