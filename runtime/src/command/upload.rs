//! Small writes, whose bytes a command keeps until it is submitted or recorded.

use std::sync::Arc;

use crate::Result;
use crate::backend::{Sequence, Span, Work};
use crate::track::{Timeline, write_pinned};

/// Bytes of the host's, to be written to the start of a span and repeated over the rest.
#[derive(Debug)]
pub(super) struct Upload {
    pub(super) bytes: Box<[u8]>,
    pub(super) to: Span,
}

impl Upload {
    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The work for one submission to `queue`, which is the target's device's.
    pub(super) fn staged_on(&self, queue: &Timeline) -> Result<Arc<Work>> {
        // SAFETY: freshly staged memory is pinned, has this length, and is ours alone.
        let work = unsafe { self.through(queue.stage(self.len())?) };
        Ok(queue.device().recycler.cell(work))
    }

    /// Puts the bytes in `staged`, and gives the work that takes them from there.
    ///
    /// # Safety
    /// `staged` is pinned memory of the target's device, has this length, and is ours alone.
    pub(super) unsafe fn through(&self, staged: Span) -> Work {
        // SAFETY: the caller's promise.
        unsafe { write_pinned(&self.bytes, &staged) };
        let (to, mut filled) = (&self.to, self.len());
        let first = Work::copy(staged, to.part(0, filled), None);
        if filled == to.len() {
            return first;
        }
        let mut steps = vec![first];
        while filled < to.len() {
            let len = filled.min(to.len() - filled);
            steps.push(Work::copy(to.part(0, len), to.part(filled, len), None));
            filled += len;
        }
        let revisions = vec![0; steps.len()];
        Work::Sequence(Sequence::new(steps, revisions, None))
    }
}
