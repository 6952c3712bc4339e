//! Lending window memory to a closure as a slice.

use std::ops::{Bound, Range, RangeBounds};
use std::{mem, ptr, slice};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use hal_runtime::Result;

use crate::borrowing::{RunDeferred, WindowId, nesting, while_lent};
use crate::error::{invalid, zeroed};
use crate::operand::Position;
use crate::state::{CheckedSpan, WindowState};
use crate::transport::{Action, Loan, Span, Team};

/// Lends `len` elements at `place` to `read`. `T` is the window's own element type, so `place` is
/// aligned for it.
pub(super) fn lend<T: Pod, R>(
    state: &WindowState,
    rank: usize,
    place: Position<'_>,
    len: usize,
    read: impl FnOnce(&[T]) -> R,
) -> Result<R> {
    let _after_the_loan = RunDeferred;
    let (target, loan) = borrow::<T>(state, rank, place, len, false)?;
    let copied;
    let slice = match &loan {
        // SAFETY: the loan is of `len` aligned elements, which nobody writes until it is dropped.
        Some((loan, true)) => unsafe { slice::from_raw_parts(loan.start().cast().as_ptr(), len) },
        _ => {
            copied = copy(state, &target.span)?;
            &copied
        }
    };
    Ok(while_lent(id(state), || read(slice)))
}

pub(super) fn lend_mut<T: Pod, R>(
    state: &WindowState,
    rank: usize,
    place: Position<'_>,
    len: usize,
    write: impl FnOnce(&mut [T]) -> R,
) -> Result<R> {
    let _after_the_loan = RunDeferred;
    let (target, loan) = borrow::<T>(state, rank, place, len, true)?;
    let write = |slice: &mut [T]| {
        let poison = PoisonOnDrop(state.team());
        let result = while_lent(id(state), || write(slice));
        mem::forget(poison);
        result
    };
    match &loan {
        None => Ok(write(&mut [])),
        Some((loan, true)) => {
            // SAFETY: the loan is of `len` aligned elements, which nobody touches until it is dropped.
            Ok(write(unsafe { slice::from_raw_parts_mut(loan.start().cast().as_ptr(), len) }))
        }
        Some((_, false)) => {
            let (before, mut after) = (copy::<T>(state, &target.span)?, zeroed(len)?);
            after.copy_from_slice(&before);
            let result = write(&mut after);
            let copies = [cast_slice(&before), cast_slice(&after)];
            state.routes.store_copy(&target.span, copies, (size_of::<T>(), align_of::<T>()))?;
            Ok(result)
        }
    }
}

/// Fails the job when a borrower panics, before the loan ends.
struct PoisonOnDrop<'a>(&'a Team);

impl Drop for PoisonOnDrop<'_> {
    fn drop(&mut self) {
        self.0.poison("panicked");
    }
}

/// An empty range gets no loan. The flag says whether the bytes themselves are lent, or a copy.
fn borrow<'a, T>(
    state: &'a WindowState,
    rank: usize,
    place: Position<'a>,
    len: usize,
    writes: bool,
) -> Result<(CheckedSpan<'a>, Option<(Loan, bool)>)> {
    let nesting = nesting(id(state))?;
    let target = state.locate(rank, place, size_of::<T>(), len * size_of::<T>(), writes)?;
    let loan = (len > 0).then(|| state.routes.lend(&target.span, writes, nesting)).transpose()?;
    Ok((target, loan))
}

fn copy<T: Pod>(state: &WindowState, span: &Span<'_>) -> Result<Vec<T>> {
    let mut copy = zeroed(span.len / size_of::<T>())?;
    if span.len > 0 {
        state.routes.perform(span, Action::Get(cast_slice_mut(&mut copy)))?;
    }
    Ok(copy)
}

fn id(state: &WindowState) -> WindowId {
    (state.team().id, ptr::from_ref(state).addr())
}

pub(super) fn within(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    let start = match range.start_bound() {
        Bound::Included(start) => *start,
        Bound::Excluded(start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(last) => last.saturating_add(1),
        Bound::Excluded(end) => *end,
        Bound::Unbounded => len,
    };
    if start > end || end > len {
        return Err(invalid!("the range {start}..{end} is not within {len} elements"));
    }
    Ok(start..end)
}
