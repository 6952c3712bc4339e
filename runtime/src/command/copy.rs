//! Copies, plain and pitched.

use super::draft::Draft;
use super::fill::upload;
use super::prepared::Prepared;
use crate::backend::{Span, Work};
use crate::track::{Staging, write_pinned};
use crate::{Access, Buffer, Error, ErrorKind, Place, Pod, Rect, Result, require};

pub(crate) fn rows<T: Pod>(
    from: &Buffer<T>,
    to: &Buffer<T>,
    rect: Rect,
    is_image: bool,
) -> Result<Prepared> {
    let image = is_image.then(|| Box::new(to.span()));
    let (near, far) = match to.place() {
        Place::Pinned => (from.device(), to.device()),
        _ => (to.device(), from.device()),
    };
    if !near.state.reaches(&far.state) {
        let message =
            format!("{near} cannot reach {} in one command", near.state.describe_other(&far.state));
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let (from_len, to_len) = extents(rect, from.len(), to.len())?;
    let rect = in_bytes::<T>(rect);

    let mut draft = Draft::new(near);
    let from = draft.track(&from.slice(..from_len)?, Access::Read);
    let to = draft.track(&to.slice(..to_len)?, Access::Write);
    let distance = from.offset().abs_diff(to.offset());
    require!(
        !from.overlaps(&to) || rect.is_some_and(|rect| interleaves(rect, distance)),
        "the source and the destination of a copy overlap"
    );
    // Where the source lies in the gaps, they do hold something.
    let image = image.filter(|image| !image.overlaps(&from));
    let mut work = copy_work(from, to, rect);
    if let Some(Work::Copy(transfer)) = &mut work {
        transfer.image = image;
    }
    let mut command = draft.finish(work)?;
    command.peer = (near != far).then(|| far.clone());
    Ok(command)
}

pub(super) fn write<T: Pod>(from: &[T], to: &Buffer<T>) -> Result<Prepared> {
    check_lengths(from.len(), to.len())?;
    match to.byte_len() {
        ..=Staging::SMALL => upload(bytemuck::cast_slice(from).into(), to),
        // SAFETY: the memory is fresh, and has the buffer's size.
        bytes => unsafe { write_through(from, to.device().state.alloc_pinned_span(bytes)?, to) },
    }
}

/// # Safety
/// `staged` is pinned memory of the buffer's device that is ours alone. All three are one size.
pub(crate) unsafe fn write_through<T: Pod>(
    from: &[T],
    staged: Span,
    to: &Buffer<T>,
) -> Result<Prepared> {
    // SAFETY: the caller's promise.
    unsafe { write_pinned(bytemuck::cast_slice(from), &staged) };
    let mut draft = Draft::new(to.device());
    let to = draft.track(to, Access::Write);
    draft.finish(copy_work(staged, to, None))
}

/// Copies into staging memory of the same size.
pub(crate) fn download<T: Pod>(from: &Buffer<T>, to: Span) -> Result<Prepared> {
    let mut draft = Draft::new(from.device());
    let from = draft.track(from, Access::Read);
    draft.finish(copy_work(from, to, None))
}

fn copy_work(from: Span, to: Span, rect: Option<Rect>) -> Option<Work> {
    (!to.is_empty()).then(|| Work::copy(from, to, rect))
}

pub(crate) fn check_lengths(from: usize, to: usize) -> Result<()> {
    require!(from == to, "a copy needs equal lengths, not {from} and {to} elements");
    Ok(())
}

/// How many elements lie from the first to the last on each side, which must have that many.
pub(crate) fn extents(rect: Rect, from_len: usize, to_len: usize) -> Result<(usize, usize)> {
    Ok((extent(rect, rect.from_pitch, from_len)?, extent(rect, rect.to_pitch, to_len)?))
}

fn extent(Rect { width, rows, .. }: Rect, pitch: usize, len: usize) -> Result<usize> {
    require!(width <= pitch, "rows of {width} elements do not fit a pitch of {pitch}");
    if width == 0 || rows == 0 {
        return Ok(0);
    }
    let extent = (rows - 1).saturating_mul(pitch).saturating_add(width);
    require!(extent <= len, "{rows} rows of {width} at a pitch of {pitch} exceed {len} elements");
    Ok(extent)
}

/// The same rows in bytes, or `None` if they have no gaps.
fn in_bytes<T>(Rect { width, rows, from_pitch, to_pitch, .. }: Rect) -> Option<Rect> {
    let has_gaps = rows > 1 && width > 0 && (from_pitch, to_pitch) != (width, width);
    let size = size_of::<T>();
    has_gaps.then(|| Rect::new(width * size, rows).pitches(from_pitch * size, to_pitch * size))
}

/// Whether rows that start `distance` apart fall into each other's gaps.
fn interleaves(rect: Rect, distance: usize) -> bool {
    let shift = distance % rect.from_pitch;
    rect.from_pitch == rect.to_pitch && shift.min(rect.from_pitch - shift) >= rect.width
}
