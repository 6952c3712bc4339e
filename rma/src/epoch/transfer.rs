//! Operations whose data is not simply a slice: it has a layout, is in the caller's own part, or is
//! on a device. The caller has checked the epoch.

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use hal_runtime::{Buffer, Result};

use crate::borrowing::refuse_in_loan;
use crate::element::{Kind, Op};
use crate::error::{invalid, zeroed};
use crate::operand::{Array, Layout, Operand, Position, Start};
use crate::state::WindowState;
use crate::transport::device::{DevicePart, PIECE, Selection};
use crate::transport::{Action, Span};

/// How sent data meets the target's: by an accumulate's operation, or by overwriting it.
pub(super) type Merge = Option<(Kind, Op)>;

/// An operand, checked against its array.
enum CheckedOperand<'a, S> {
    Host(S, Option<&'a Layout>),
    /// Elements of the caller's own part in host memory: where they start, and how many they are.
    Own(Position<'a>, usize),
    Device(Buffer<u8>, Span<'a>),
}

pub(super) fn pack<T: Pod>(state: &WindowState, data: Operand<'_, &[T], T>) -> Result<Vec<T>> {
    refuse_in_loan()?;
    read(state, check_operand(state, data, false)?).map(Cow::into_owned)
}

/// A put or an accumulate.
pub(super) fn send<T: Pod>(
    state: &WindowState,
    data: Operand<'_, &[T], T>,
    rank: usize,
    at: Position<'_>,
    merge: Merge,
) -> Result<()> {
    let size = size_of::<T>();
    let may_overlap = matches!(data.array, Array::Own(_)) && rank == state.rank();
    let (buffer, span) = match check_operand(state, data, false)? {
        CheckedOperand::Device(buffer, span) if !may_overlap => (buffer, span),
        operand => {
            let data = read(state, operand)?;
            return state.perform(rank, at, size, sending(merge, cast_slice(&data)));
        }
    };
    let alignment = sending(merge, &[]).alignment();
    let target = state.locate(rank, at, size, span.len, true)?.aligned(alignment)?;
    let source = Selection::new(&buffer, &span)?;
    match (state.routes.device(rank), merge) {
        (_, Some((_, Op::NoOp))) => {}
        (Some(part), None) => {
            state.team().endpoint.check()?;
            part.copy(source, Selection::new(&part.buffer, &target.span)?)?;
        }
        _ => {
            let (packed, layouts) = cut(&target.span)?;
            state.staging.with(buffer.device(), |staging| {
                staging.download(source, &packed, |index, bytes| {
                    state
                        .routes
                        .perform(&piece(&target.span, &layouts[index]), sending(merge, bytes))
                })
            })?;
        }
    }
    state.release(target)
}

pub(super) fn get<T: Pod>(
    state: &WindowState,
    into: Operand<'_, &mut [T], T>,
    rank: usize,
    at: Position<'_>,
) -> Result<()> {
    let size = size_of::<T>();
    let may_overlap = matches!(into.array, Array::Own(_)) && rank == state.rank();
    let (buffer, span) = match check_operand(state, into, true)? {
        CheckedOperand::Device(buffer, span) if !may_overlap => (buffer, span),
        operand => {
            return fill(state, operand, |data| {
                state.perform(rank, at, size, Action::Get(cast_slice_mut(data)))
            });
        }
    };
    let target = state.locate(rank, at, size, span.len, false)?;
    if let Some(part) = state.routes.device(rank) {
        state.team().endpoint.check()?;
        // Of two parts, the one that is written is locked. Locking both could deadlock.
        let locked = own_part_under(state, &buffer).unwrap_or(part);
        return locked
            .copy(Selection::new(&part.buffer, &target.span)?, Selection::new(&buffer, &span)?);
    }
    let destination = destination(state, &buffer, &span)?;
    let (packed, layouts) = cut(&target.span)?;
    state.staging.with(buffer.device(), |staging| {
        staging.upload(destination, &packed, |index, bytes| {
            state.routes.perform(&piece(&target.span, &layouts[index]), Action::Get(bytes))
        })
    })
}

/// Gives `exchange` the elements of `data`, and room for those of `into`, which are then stored.
pub(super) fn exchange<T: Pod>(
    state: &WindowState,
    data: Operand<'_, &[T], T>,
    into: Operand<'_, &mut [T], T>,
    exchange: impl FnOnce(&[T], &mut [T]) -> Result<()>,
) -> Result<()> {
    let data = read(state, check_operand(state, data, false)?)?;
    fill(state, check_operand(state, into, true)?, |room| exchange(&data, room))
}

fn check_operand<'a, S: AsRef<[T]>, T: Pod>(
    state: &WindowState,
    operand: Operand<'a, S, T>,
    is_written: bool,
) -> Result<CheckedOperand<'a, S>> {
    let (size, layout) = (size_of::<T>(), operand.layout);
    let selected = |len: usize| match layout {
        Some(layout) if is_written => {
            layout.check_within(len).and(layout.check_writable()).map(|()| layout.len())
        }
        Some(layout) => layout.check_within(len).map(|()| layout.len()),
        None => Ok(len),
    };
    let on_device = |buffer: Buffer<u8>, first: usize, len: usize| {
        let span = Span::contiguous(state.rank(), first * size, len.saturating_mul(size));
        CheckedOperand::Device(buffer, Span { layout: layout.map(|layout| (layout, size)), ..span })
    };
    match operand.array {
        Array::Host(array) => {
            selected(array.as_ref().len()).map(|_| CheckedOperand::Host(array, layout))
        }
        Array::Device(buffer) => Ok(on_device(buffer.cast()?, 0, selected(buffer.len())?)),
        Array::Own(range) => {
            let room = state.routes.peers[state.rank()].len / size;
            if range.start > range.end || range.end > room {
                return Err(invalid!("{range:?} is not within this rank's own {room} elements"));
            }
            let len = selected(range.len())?;
            Ok(match state.routes.device(state.rank()) {
                Some(part) => on_device(part.buffer.clone(), range.start, len),
                None => {
                    CheckedOperand::Own(Position { start: Start::Index(range.start), layout }, len)
                }
            })
        }
    }
}

/// The elements of an origin, side by side.
fn read<'a, T: Pod>(
    state: &WindowState,
    operand: CheckedOperand<'_, &'a [T]>,
) -> Result<Cow<'a, [T]>> {
    let size = size_of::<T>();
    match operand {
        CheckedOperand::Host(data, None) => Ok(Cow::Borrowed(data)),
        CheckedOperand::Host(array, Some(layout)) => layout.pack(array).map(Cow::Owned),
        CheckedOperand::Own(place, len) => {
            let mut data = zeroed(len)?;
            state.perform(state.rank(), place, size, Action::Get(cast_slice_mut(&mut data)))?;
            Ok(Cow::Owned(data))
        }
        CheckedOperand::Device(buffer, span) => {
            let (mut data, from) = (zeroed(span.len / size)?, Selection::new(&buffer, &span)?);
            state
                .staging
                .with(buffer.device(), |staging| staging.read(from, cast_slice_mut(&mut data)))?;
            Ok(Cow::Owned(data))
        }
    }
}

/// Lets `fetch` fill the elements of a destination side by side, and stores them.
fn fill<T: Pod>(
    state: &WindowState,
    operand: CheckedOperand<'_, &mut [T]>,
    fetch: impl FnOnce(&mut [T]) -> Result<()>,
) -> Result<()> {
    let size = size_of::<T>();
    if let CheckedOperand::Host(data, None) = operand {
        return fetch(data);
    }
    let mut data = zeroed(match &operand {
        CheckedOperand::Host(array, layout) => layout.map_or(array.len(), Layout::len),
        CheckedOperand::Own(_, len) => *len,
        CheckedOperand::Device(_, span) => span.len / size,
    })?;
    fetch(&mut data)?;
    match operand {
        CheckedOperand::Host(array, layout) => {
            layout.map_or(Ok(()), |layout| layout.unpack(&data, array))
        }
        CheckedOperand::Own(place, _) => {
            state.perform_now(state.rank(), place, size, Action::Put(cast_slice(&data)))
        }
        CheckedOperand::Device(buffer, span) => {
            let to = destination(state, &buffer, &span)?;
            state.staging.with(buffer.device(), |staging| staging.write(cast_slice(&data), to))
        }
    }
}

#[inline(always)]
pub(super) fn sending(merge: Merge, data: &[u8]) -> Action<'_> {
    match merge {
        None => Action::Put(data),
        Some((kind, op)) => Action::Accumulate { kind, op, operands: data, previous: None },
    }
}

/// The caller's own part, if it is on a device and `buffer` overlaps it.
fn own_part_under<'a>(state: &'a WindowState, buffer: &Buffer<u8>) -> Option<&'a DevicePart> {
    state.routes.device(state.rank()).filter(|part| part.overlaps(buffer))
}

/// The bytes of `buffer` that receive what an operation fetches.
fn destination<'a>(
    state: &'a WindowState,
    buffer: &'a Buffer<u8>,
    span: &Span<'_>,
) -> Result<Selection<'a>> {
    let selection = Selection::new(buffer, span)?;
    Ok(match own_part_under(state, buffer) {
        Some(part) => part.guard(selection),
        None => selection,
    })
}

/// Cuts a target into the pieces in which it is staged. Gives each piece's range of the data, and
/// the bytes of the target's memory that it covers.
fn cut(target: &Span<'_>) -> Result<(Vec<Range<usize>>, Vec<Layout>)> {
    let mut pieces = (Vec::new(), Vec::new());
    target.for_each_piece(PIECE, usize::MAX, |runs, packed| {
        pieces.extend([(packed, Layout::indexed(runs.iter().cloned())?)]);
        Ok(())
    })?;
    Ok(pieces)
}

fn piece<'a>(target: &Span<'_>, bytes: &'a Layout) -> Span<'a> {
    Span {
        rank: target.rank,
        region: target.region,
        offset: 0,
        len: bytes.len(),
        layout: Some((bytes, 1)),
    }
}
