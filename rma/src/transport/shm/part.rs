//! A rank's part or region, where it lies in this process's own address space.

use std::ops::Range;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use hal_runtime::Result;

use super::health::Health;
use super::range_locks::{Access, GRANULE, RangeLocks, SpinGuard};
use super::segment::{ShmRef, ShmSegment};
use super::words::ControlWords;
use crate::borrowing::Nesting;
use crate::error::{error, zeroed};
use crate::operand::Line;
use crate::transport::action::{Action, Span};

/// How long a nested loan waits where that could deadlock.
const NESTED_PATIENCE: Duration = Duration::from_secs(1);

/// Every access to the bytes, by any rank, goes through the same `locks` with the same keys.
#[derive(Clone)]
pub(crate) struct Part {
    pub(super) locks: ShmRef<RangeLocks>,
    pub(crate) health: Health,
    /// The control words of the rank whose memory this is.
    pub(crate) words: ControlWords,
    /// Valid for `len` bytes, through `_segment` or else by the promise of whoever exposed it.
    pub(crate) base: NonNull<u8>,
    pub(super) len: usize,
    /// The first byte's key in `locks`. A multiple of [`GRANULE`].
    pub(super) key: u64,
    pub(super) _segment: Option<Arc<ShmSegment>>,
}

// SAFETY: `locks` serialises every access through `base`.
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
            && let Some(_held) = self.locks.try_hold(self.key + offset as u64)
            && !self.health.has_failed()
        {
            // SAFETY: the bytes are in bounds and within the held stripe, and none is lent.
            unsafe { self.apply(offset, action.part(0..len)) };
            return true;
        }
        false
    }

    pub(crate) fn perform(&self, span: &Span<'_>, mut action: Action<'_>) -> Result<()> {
        let mut cursor = GranuleCursor { part: self, held: None, done: 0 };
        span.for_each_line(|mut line| {
            while line.count > 0 {
                let room = GRANULE - line.start % GRANULE;
                let mut count = 1;
                if line.len > room {
                    cursor.perform_long(line.start..line.start + line.len, &mut action)?;
                } else {
                    // Runs in one granule are done together, unless something is lent: a loan of only
                    // the gap between two runs must not hold them up.
                    if line.count > 1 && !self.locks.has_loans() {
                        let further = (room - line.len).checked_div(line.stride);
                        count = further.map_or(line.count, |further| line.count.min(further + 1));
                    }
                    cursor.perform(Line { count, ..line }, &mut action)?;
                }
                (line.start, line.count) = (line.start + count * line.stride, line.count - count);
            }
            Ok(())
        })
    }

    /// Waits until no other loan conflicts with the span, which is contiguous, and lends it.
    pub(crate) fn lend(self, span: &Span<'_>, writes: bool, nesting: Nesting) -> Result<Loan> {
        assert!(span.offset <= self.len && span.len <= self.len - span.offset);
        let access = self.access(span.offset, span.len, writes);
        let (mut waiting, locks) = (None, &*self.locks);
        let index = self.health.poll(|| {
            // Earlier waiters go first. A nested loan passes them, since they may be waiting for a
            // loan whose holder waits for this thread's.
            if nesting == Nesting::None && waiting.is_none() && locks.has_waiters() {
                return None;
            }
            locks.try_begin_loan(&access, &self.health).transpose().or_else(|| {
                let (since, _) =
                    waiting.get_or_insert_with(|| (Instant::now(), locks.join_waiters()));
                (nesting == Nesting::OutOfOrder && since.elapsed() > NESTED_PATIENCE).then(|| {
                    Err(error!(
                        InUse,
                        "a nested loan conflicts with one that may be waiting for it"
                    ))
                })
            })
        })??;
        drop(waiting);
        Ok(Loan { part: self, bytes: span.offset..span.offset + span.len, index })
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

    /// # Safety
    /// As for [`apply`](Self::apply), for each run.
    #[inline(always)]
    unsafe fn apply_line(&self, line: Line, mut action: Action<'_>) {
        for (index, start) in line.starts().enumerate() {
            // SAFETY: as the caller promises.
            unsafe { self.apply(start, action.part(index * line.len..(index + 1) * line.len)) };
        }
    }

    fn access(&self, offset: usize, len: usize, writes: bool) -> Access {
        let start = self.key + offset as u64;
        Access { keys: start..start + len as u64, writes }
    }
}

/// Carries out an operation one granule at a time.
struct GranuleCursor<'a> {
    part: &'a Part,
    /// The stripes that it holds. Beside them is their granule, if nothing was lent when they were
    /// taken: further lines in that granule then need no new lock or check.
    held: Option<([Option<SpinGuard<'a>>; 2], Option<usize>)>,
    /// How many of the action's bytes are done.
    done: usize,
}

impl GranuleCursor<'_> {
    fn perform_long(&mut self, mut run: Range<usize>, action: &mut Action<'_>) -> Result<()> {
        while !run.is_empty() {
            if let Some(len) = self.try_copy_at_once(&run, action) {
                run.start += len;
                continue;
            }
            let len = action.whole_elements(run.len().min(GRANULE - run.start % GRANULE));
            self.perform(Line::single(run.start, len), action)?;
            run.start += len;
        }
        Ok(())
    }

    /// Copies the start of a run of several granules, and returns how much.
    fn try_copy_at_once(&mut self, run: &Range<usize>, action: &mut Action<'_>) -> Option<usize> {
        if run.len() <= GRANULE || !matches!(action, Action::Put(_) | Action::Get(_)) {
            return None;
        }
        let part = self.part;
        assert!(run.end <= part.len);
        self.held = None;
        let sweep = part.locks.try_hold_run(part.key + run.start as u64..part.key + run.end as u64);
        let sweep = sweep.filter(|_| !part.health.has_failed())?;
        let packed = self.done..self.done + sweep.len;
        self.done = packed.end;
        // SAFETY: the bytes are in bounds and within the held stripes, and none is lent.
        unsafe { part.apply(run.start, action.part(packed)) };
        Some(sweep.len)
    }

    /// Applies the next bytes of `action` to a line within one granule, or to an element across two.
    #[inline]
    fn perform(&mut self, line: Line, action: &mut Action<'_>) -> Result<()> {
        let (part, granule) = (self.part, line.start / GRANULE);
        let extent = (line.count - 1) * line.stride + line.len;
        let straddles = line.start % GRANULE + extent > GRANULE;
        assert!(line.start + extent <= part.len && extent <= GRANULE);
        if straddles || self.held.as_ref().is_none_or(|(_, clear)| *clear != Some(granule)) {
            self.held = None;
            let held =
                part.locks.hold(&part.access(line.start, extent, action.writes()), &part.health)?;
            self.held = Some((held, (!part.locks.has_loans()).then_some(granule)));
        }
        let packed = self.done..self.done + line.count * line.len;
        self.done = packed.end;
        // SAFETY: the line is in bounds and within the held stripes, and no loan conflicts with it.
        unsafe {
            // A matrix's column is a line of 4 or 8 bytes at a time. Spelling those cases out lets
            // the compiler make each a loop of plain moves.
            match (action.part(packed), line.len) {
                (Action::Put(data), 8) => {
                    part.apply_line(Line { len: 8, ..line }, Action::Put(data))
                }
                (Action::Put(data), 4) => {
                    part.apply_line(Line { len: 4, ..line }, Action::Put(data))
                }
                (Action::Get(data), 8) => {
                    part.apply_line(Line { len: 8, ..line }, Action::Get(data))
                }
                (Action::Get(data), 4) => {
                    part.apply_line(Line { len: 4, ..line }, Action::Get(data))
                }
                (action, _) => part.apply_line(line, action),
            }
        }
        Ok(())
    }
}

/// Bytes that nobody else writes while this lives, nor reads if they were lent for writing.
pub(crate) struct Loan {
    part: Part,
    bytes: Range<usize>,
    index: u32,
}

impl Loan {
    pub(crate) fn start(&self) -> NonNull<u8> {
        self.part.base.map_addr(|base| base.saturating_add(self.bytes.start))
    }

    /// A copy of the lent bytes, which the network may be writing.
    pub(crate) fn snapshot(&self) -> Result<Vec<u8>> {
        let mut copy = zeroed(self.bytes.len())?;
        // SAFETY: the bytes are in bounds, and the loan holds off every thread.
        unsafe { self.part.apply(self.bytes.start, Action::Get(&mut copy)) };
        Ok(copy)
    }

    /// Changes the lent bytes from `before` to `after`, in units of `alignment`, while the network
    /// may be writing them too. A unit that the network has written meanwhile keeps that value.
    pub(crate) fn swap_in(&self, before: &[u8], after: &[u8], alignment: usize) {
        assert!(before.len() == self.bytes.len() && after.len() == self.bytes.len());
        macro_rules! swap_as {
            ($atomic:ty) => {{
                let (start, size) = (self.start().cast::<$atomic>(), size_of::<$atomic>());
                assert!(start.is_aligned());
                // SAFETY: the bytes are in bounds and aligned, and the loan holds off every thread.
                let cells = unsafe { slice::from_raw_parts(start.as_ptr(), before.len() / size) };
                let units = before.chunks_exact(size).zip(after.chunks_exact(size));
                for (cell, (old, new)) in cells.iter().zip(units).filter(|(_, (a, b))| a != b) {
                    let [old, new] = [old, new].map(bytemuck::pod_read_unaligned);
                    _ = cell.compare_exchange(old, new, Relaxed, Relaxed);
                }
            }};
        }
        match alignment {
            1 => swap_as!(AtomicU8),
            2 => swap_as!(AtomicU16),
            4 => swap_as!(AtomicU32),
            _ => swap_as!(AtomicU64),
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.part.locks.end_loan(self.index);
    }
}
