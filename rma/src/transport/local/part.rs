//! A rank's part or region, where it lies in this process's own address space.

use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use hal_core::Result;

use super::arena::{Segment, View};
use super::guard::{Claim, GRANULE, Guard};
use super::health::Health;
use crate::transport::{Action, Span};

/// Every access to the bytes, by any rank, goes through the same guard with the same keys.
#[derive(Clone)]
pub(crate) struct Part {
    pub(super) guard: View<Guard>,
    pub(super) health: Health,
    /// Valid for `len` bytes, through `_segment` or else by the promise of whoever exposed it.
    pub(super) base: NonNull<u8>,
    pub(super) len: usize,
    /// What the guard calls the first byte. A multiple of [`GRANULE`].
    pub(super) key: u64,
    pub(super) _segment: Option<Arc<Segment>>,
}

// SAFETY: the guard serialises every access through `base`.
unsafe impl Send for Part {}
// SAFETY: as above.
unsafe impl Sync for Part {}

impl Part {
    /// Does a short action at once and returns `true`, if it is in bounds and nothing is in its way.
    #[inline(always)]
    pub(crate) fn try_perform(&self, offset: usize, action: &mut Action<'_>) -> bool {
        let len = action.len();
        if offset < self.len
            && len <= self.len - offset
            && offset % GRANULE + len <= GRANULE
            && let Some(_held) = self.guard.try_hold(self.key + offset as u64)
            && self.health.culprit().is_none()
        {
            // SAFETY: the bytes are in bounds and within the held stripe, and none is lent.
            unsafe { self.apply(offset, action.part(0..len)) };
            return true;
        }
        false
    }

    #[inline]
    pub(crate) fn check_health(&self) -> Result<()> {
        self.health.check()
    }

    pub(super) fn perform(&self, span: &Span<'_>, action: Action<'_>) -> Result<()> {
        // A loop for puts alone need not ask at every run what the action is.
        match action {
            Action::Put(data) => self.perform_runs(span, Action::Put(data)),
            Action::Get(data) => self.perform_runs(span, Action::Get(data)),
            action => self.perform_runs(span, action),
        }
    }

    #[inline(always)]
    fn perform_runs(&self, span: &Span<'_>, mut action: Action<'_>) -> Result<()> {
        let writes = action.writes();
        let mut held = None;
        // The granule that may be used without asking again.
        let mut clear = usize::MAX;
        let mut done = 0;
        span.for_each_run(
            #[inline(always)]
            |mut offset, len| {
                assert!(offset <= self.len && len <= self.len - offset);
                let end = offset + len;
                while offset < end {
                    let len = (end - offset).min(GRANULE - offset % GRANULE);
                    if clear != offset / GRANULE {
                        held = None;
                        held =
                            Some(self.guard.hold(&self.claim(offset, len, writes), &self.health)?);
                        clear = if self.guard.has_loans() { usize::MAX } else { offset / GRANULE };
                    }
                    // SAFETY: the bytes are in bounds and within the held stripe, and no loan
                    // conflicts with the action.
                    unsafe { self.apply(offset, action.part(done..done + len)) };
                    (offset, done) = (offset + len, done + len);
                }
                Ok(())
            },
        )
    }

    pub(super) fn lend(self, span: &Span<'_>, writes: bool) -> Result<Loan> {
        assert!(span.offset <= self.len && span.len <= self.len - span.offset);
        let index =
            self.guard.begin_loan(&self.claim(span.offset, span.len, writes), &self.health)?;
        Ok(Loan { part: self, offset: span.offset, index })
    }

    /// # Safety
    /// The action's bytes at `offset` are in bounds. Nobody else is writing them, nor reading them
    /// if the action writes.
    #[inline(always)]
    unsafe fn apply(&self, offset: usize, action: Action<'_>) {
        let len = action.len();
        // SAFETY: as the caller promises.
        unsafe {
            let start = self.base.add(offset).as_ptr();
            if action.writes() {
                action.apply(slice::from_raw_parts_mut(start, len));
            } else {
                action.read(slice::from_raw_parts(start, len));
            }
        }
    }

    fn claim(&self, offset: usize, len: usize, writes: bool) -> Claim {
        let start = self.key + offset as u64;
        Claim { keys: start..start + len as u64, writes }
    }
}

/// Bytes that nobody else writes while this lives, nor reads if they were lent for writing.
pub(crate) struct Loan {
    part: Part,
    offset: usize,
    index: u32,
}

impl Loan {
    pub(crate) fn start(&self) -> NonNull<u8> {
        // SAFETY: `lend` checked the bounds.
        unsafe { self.part.base.add(self.offset) }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.part.guard.end_loan(self.index);
    }
}
