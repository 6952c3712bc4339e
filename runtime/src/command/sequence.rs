//! Commands that are recorded once and replayed as one.

use std::mem::discriminant;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::draft::Draft;
use super::prepared::{Body, Part, Prepared};
use crate::backend::{Recorded, Sequence, Work};
use crate::track::Staging;
use crate::{Device, Error, ErrorKind, Result};

pub(super) fn record<'a>(
    device: &Device,
    commands: impl IntoIterator<Item = &'a Prepared>,
) -> Result<Prepared> {
    assemble(device, prepare(device, commands.into_iter().collect(), 0)?, None)
}

pub(super) fn replace<'a>(
    sequence: &mut Prepared,
    changes: impl IntoIterator<Item = (usize, &'a Prepared)>,
) -> Result<()> {
    static REVISIONS: AtomicU64 = AtomicU64::new(1);
    let invalid = |message: String| Error::new(ErrorKind::InvalidInput, message);
    let parts = sequence
        .parts
        .as_deref()
        .ok_or_else(|| invalid("only a sequence has commands to replace".into()))?;
    let (mut parts, count) = (parts.to_vec(), parts.len());
    let (indices, commands): (Vec<_>, Vec<_>) = changes.into_iter().unzip();
    let revision = REVISIONS.fetch_add(1, Ordering::Relaxed);
    let mut keeps_shape = true;
    for (index, new) in indices.into_iter().zip(prepare(sequence.device(), commands, revision)?) {
        let old = parts.get_mut(index).ok_or_else(|| {
            invalid(format!("a sequence of {count} commands has no command {index}"))
        })?;
        let (before, after) = (old.command.steps(), new.command.steps());
        keeps_shape &= before.len() == after.len() && before.iter().zip(after).all(is_alike);
        *old = new;
    }
    let recording = recorded(sequence)
        .filter(|_| keeps_shape && sequence.device().state.backend.updates_recordings());
    *sequence = assemble(sequence.device(), parts, recording)?;
    Ok(())
}

fn recorded(command: &Prepared) -> Option<Recorded> {
    let Body::Ready(work) = &command.body else { return None };
    let Work::Sequence(sequence) = &**work else { return None };
    sequence.recorded().cloned()
}

/// Whether two steps differ at most in values, grids and buffers.
fn is_alike(steps: (&Work, &Work)) -> bool {
    match steps {
        (Work::Launch(old), Work::Launch(new)) => Arc::ptr_eq(&old.kernel, &new.kernel),
        (Work::Foreign(_), _) => false,
        (old, new) => discriminant(old) == discriminant(new),
    }
}

/// Checks commands, and gives the uploads among them one lasting block of pinned memory.
fn prepare(device: &Device, commands: Vec<&Prepared>, revision: u64) -> Result<Vec<Part>> {
    let mut bytes = 0;
    for command in &commands {
        command.check_runs_on(&device.state)?;
        if let Body::Upload(upload) = &command.body {
            bytes += Staging::footprint(upload.len());
        }
    }
    let pinned = (bytes > 0).then(|| device.state.alloc_pinned_span(bytes)).transpose()?;
    let mut offset = 0;
    let parts = commands.into_iter().cloned().map(|mut command| {
        if let (Body::Upload(upload), Some(pinned)) = (&command.body, &pinned) {
            let staged = pinned.part(offset, upload.len());
            offset += Staging::footprint(upload.len());
            // SAFETY: each upload has a part of the fresh block to itself.
            command.body = Body::Ready(Arc::new(unsafe { upload.through(staged) }));
        }
        // Only the outermost sequence can be changed, so nesting need not build a chain.
        command.parts = None;
        Part { command, revision }
    });
    Ok(parts.collect())
}

/// Makes the sequence, and records it unless it has a recording already.
fn assemble(
    device: &Device,
    mut parts: Vec<Part>,
    mut recording: Option<Recorded>,
) -> Result<Prepared> {
    let mut draft = Draft::new(device);
    let (mut steps, mut revisions) = (Vec::new(), Vec::new());
    for part in &mut parts {
        if recording.is_none() {
            part.revision = 0;
        }
        draft.declared.regions.extend_from_slice(&part.command.declared.regions);
        draft.declared.may_stall |= part.command.declared.may_stall;
        steps.extend_from_slice(part.command.steps());
        revisions.resize(steps.len(), part.revision);
    }
    if recording.is_none() && !steps.is_empty() {
        // SAFETY: each step was checked as a command of this device, and is kept with the recording.
        let recorded = device.state.call(|backend| unsafe { backend.record(&steps) })?;
        recording =
            recorded.map(|recorded| Arc::new(device.state.reaper.guard(recorded)) as Recorded);
    }
    let work =
        (!steps.is_empty()).then(|| Work::Sequence(Sequence::new(steps, revisions, recording)));
    let mut command = draft.finish(work)?;
    command.parts = Some(parts.into());
    Ok(command)
}
