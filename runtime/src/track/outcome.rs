//! Decides how a command ended, from what its fence, its parents and its inputs say.

use std::sync::Arc;

use super::damage::{self, AsOf};
use super::damage_map::DisplacedErrors;
use super::entry::Entry;
use super::op::{Outcome, cancelled_by};
use super::{Block, DeviceState};
use crate::backend::Work;
use crate::{Error, ErrorKind, Result};

/// Works out a command's outcome from its fence's, and records what that means for its memory.
pub(super) fn decide(
    device: &Arc<DeviceState>,
    entry: &Entry,
    native: &Outcome,
    displaced: &mut DisplacedErrors,
) -> Outcome {
    let refusal = entry.refusal();
    let named = entry.parents().and_then(|parents| parents.failure());
    let mut errors =
        [native.as_ref().err(), refusal.map(|refusal| &refusal.error)].into_iter().flatten();
    if let Some(error) = errors.find(|error| error.kind() == ErrorKind::Lost) {
        return Err(lose(device, entry, error));
    }
    let Some(work) = &entry.work else {
        let refused = refusal.map(|refusal| refusal.error.clone());
        return refused.or(named.map(cancelled_by)).map_or(native.clone(), Err);
    };
    let failure = match (refusal, native, named) {
        (Some(refusal), ..) if !refusal.damages => return Err(refusal.error.clone()),
        (None, Err(error), _) if error.kind() == ErrorKind::Cancelled => {
            // It did not run. But if it would have read a failure, its outputs are no result.
            if let Err(cause) = damage::check_inputs(work, AsOf::Retired) {
                damage::record_outputs(work, AsOf::Retired, Some(&cause), displaced);
                displaced.push(cause.into());
            }
            return Err(error.clone());
        }
        // The driver ran on after the parent's failure.
        (.., Some(cause)) => Some(cause.clone().with_kind(ErrorKind::Failed)),
        (Some(refusal), ..) => Some(refusal.error.clone()),
        (None, Err(error), None) => Some(error.clone()),
        (None, Ok(_), None) => check_memory_was_sound(device, work).err(),
    };
    damage::record_outputs(work, AsOf::Retired, failure.as_ref(), displaced);
    failure.map_or_else(|| native.clone(), Err)
}

/// A driver may report success for a command that read a failure, or what a lost command left.
fn check_memory_was_sound(device: &DeviceState, work: &Work) -> Result<()> {
    damage::check_not_lost(work).map_err(|cause| match device.check() {
        // A peer was lost, and this device goes on.
        Ok(()) => cause.with_kind(ErrorKind::Failed),
        Err(_) => cause,
    })?;
    damage::check_inputs(work, AsOf::Retired)
}

#[cold]
fn lose(device: &Arc<DeviceState>, entry: &Entry, cause: &Error) -> Error {
    device.note(cause);
    if let Some(work) = &entry.work {
        work.for_each_span(&mut |span, _, _| Block::lose(span, cause));
    }
    cause.clone()
}
