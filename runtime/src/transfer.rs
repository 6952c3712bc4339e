//! Copies that the host takes part in: to and from slices, and between unrelated devices.

use std::sync::Arc;

use crate::backend::Span;
use crate::command::copy::{self, check_lengths, download, extents, write_through};
use crate::track::{
    Block, Claim, HostCopy, Mode, Patience, Pipe, Progress, Request, Staging, Timeline,
    read_pinned, write_pinned,
};
use crate::{Buffer, ErrorKind, Event, Place, Pod, Rect, Result, require};

/// How much of a copy between unrelated devices is in host memory at a time.
const RELAY_BYTES: usize = 4 << 20;

pub(crate) fn write<T: Pod>(queue: &Arc<Timeline>, from: &[T], to: &Buffer<T>) -> Result<Event> {
    check_own(queue, to, from.len())?;
    if to.byte_len() <= Staging::SMALL {
        let staged = queue.stage(to.byte_len())?;
        // SAFETY: freshly staged memory is ours alone, and the lengths have been checked.
        return unsafe { write_through(from, staged, to) }?.submit_to(queue, &[]);
    }
    wait_for_native_work(queue)?;
    write_now(to, from, Some(queue.progress())).map(|()| Event::succeeded())
}

pub(crate) fn read<T: Pod>(queue: &Arc<Timeline>, from: &Buffer<T>, to: &mut [T]) -> Result<()> {
    check_own(queue, from, to.len())?;
    let bytes = from.byte_len();
    if from.place() == Place::Pinned || bytes > Staging::SMALL {
        wait_for_native_work(queue)?;
        return read_now(from, to, Some(queue.progress()));
    }
    let staged = queue.stage(bytes)?;
    download(from, staged.clone())?.submit_to(queue, &[])?.wait().inspect_err(|_| {
        // Otherwise the next write that is staged in these bytes would inherit the failure.
        Block::of(&staged).forget_damage(staged.offset()..staged.offset() + bytes);
    })?;
    // SAFETY: the staged bytes are ours alone, and the copy into them has ended.
    unsafe { read_pinned(&staged, bytemuck::cast_slice_mut(to)) };
    Ok(())
}

pub(crate) fn copy_2d<T: Pod>(
    queue: &Arc<Timeline>,
    from: &Buffer<T>,
    to: &Buffer<T>,
    rect: Rect,
) -> Result<Event> {
    if from.device().state.reaches(&to.device().state) {
        return copy::rows(from, to, rect, false)?.submit_to(queue, &[]);
    }
    let (extent, _) = extents(rect, from.len(), to.len())?;
    let own = if Arc::ptr_eq(&from.device().state, queue.device()) { from } else { to };
    check_own(queue, own, own.len())?;
    wait_for_native_work(queue)?;
    if extent == 0 {
        return Ok(Event::succeeded());
    }
    let piece = (RELAY_BYTES / size_of::<T>()).max(1);
    let mut relay = vec![T::zeroed(); piece.min(rect.width)];
    for start in (0..rect.width).step_by(piece) {
        let relay = &mut relay[..piece.min(rect.width - start)];
        for row in 0..rect.rows {
            let (source, target) = (row * rect.from_pitch + start, row * rect.to_pitch + start);
            read_now(&from.slice(source..source + relay.len())?, relay, Some(queue.progress()))?;
            write_now(&to.slice(target..target + relay.len())?, relay, Some(queue.progress()))?;
        }
    }
    Ok(Event::succeeded())
}

fn check_own<T: Pod>(queue: &Timeline, buffer: &Buffer<T>, len: usize) -> Result<()> {
    check_lengths(buffer.len(), len)?;
    let (own, other) = (queue.device(), &buffer.device().state);
    require!(
        Arc::ptr_eq(own, other),
        "a queue of {own} cannot use a buffer of {}",
        own.describe_other(other)
    );
    own.check()
}

/// Blocks for what others have put on an adopted queue, whose uses of memory we cannot know.
fn wait_for_native_work(queue: &Arc<Timeline>) -> Result<()> {
    if queue.is_adopted {
        Request::default().submit_to(queue)?.position.advance(Patience::Block)?;
    }
    Ok(())
}

/// Copies on this thread, in place of a command on `queue`. The slice has the buffer's length.
fn read_now<T: Pod>(buffer: &Buffer<T>, to: &mut [T], queue: Option<&Arc<Progress>>) -> Result<()> {
    let to = bytemuck::cast_slice_mut(to);
    with_claim(buffer, Mode::Read, queue, |span| {
        Block::check_undamaged(span)?;
        // SAFETY: the claim keeps writers away, and the span is this device's and not empty.
        unsafe {
            match span.place() {
                Place::Pinned => read_pinned(span, to),
                _ if is_worth_a_pipe(buffer) => {
                    buffer.device().state.with_pipe(|pipe| pipe.read(span, to))?
                }
                _ => buffer.device().state.call(|backend| backend.read(span, to))?,
            }
        }
        Ok(())
    })
}

/// As [`read_now`], the other way.
pub(crate) fn write_now<T: Pod>(
    buffer: &Buffer<T>,
    from: &[T],
    queue: Option<&Arc<Progress>>,
) -> Result<()> {
    let from = bytemuck::cast_slice(from);
    // An error's destructor may wait for this buffer, so it runs after the claim has ended.
    let mut overwritten = Vec::new();
    with_claim(buffer, Mode::Write, queue, |span| {
        // SAFETY: the claim keeps everyone away, and the span is this device's and not empty.
        let outcome = unsafe {
            match span.place() {
                Place::Pinned => {
                    write_pinned(from, span);
                    Ok(())
                }
                _ if is_worth_a_pipe(buffer) => {
                    buffer.device().state.with_pipe(|pipe| pipe.write(from, span))
                }
                _ => buffer.device().state.call(|backend| backend.write(from, span)),
            }
        };
        overwritten = Block::record_host_write(span, &outcome);
        outcome
    })
}

/// Where device memory is the host's own, one direct copy is the fastest.
fn is_worth_a_pipe<T: Pod>(buffer: &Buffer<T>) -> bool {
    buffer.byte_len() > Pipe::PIECE && !buffer.device().state.properties.unified_memory
}

/// Waits for conflicting commands, then runs `copy` as a use that later ones have to follow.
fn with_claim<T: Pod>(
    buffer: &Buffer<T>,
    mode: Mode,
    queue: Option<&Arc<Progress>>,
    copy: impl FnOnce(&Span) -> Result<()>,
) -> Result<()> {
    if buffer.is_empty() {
        return Ok(());
    }
    let (span, in_progress) = (buffer.span(), HostCopy::begin());
    match buffer.region.claim(mode, queue, Patience::Block)? {
        Claim::Granted(mut uses) => {
            uses.record(&in_progress.0.progress, in_progress.0.sequence, mode)
        }
        Claim::Behind(_) => unreachable!("a blocking claim waits until it is granted"),
    }
    copy(&span).inspect_err(|error| {
        if error.kind() == ErrorKind::Lost {
            Block::lose(&span, error);
        }
    })
}
