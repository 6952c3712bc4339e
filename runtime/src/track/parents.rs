//! Works out whom a command has to follow on other queues, and how.

use std::sync::Arc;

use super::damage::{self, AsOf};
use super::in_flight::FenceStatus;
use super::turn::Turn;
use super::{Mode, Op, Position, Timeline, Uses};
use crate::Result;
use crate::backend::{Fence, Work};
use crate::wait::SpinLockGuard;

/// A command's regions, locked, each with how the command uses it.
pub(super) type Locked<'a> = [(SpinLockGuard<'a, Uses>, Mode)];

/// How a command will follow its parents on other queues.
pub(super) enum Route {
    /// The device waits for their fences.
    Follow,
    /// A parent is the host's own copy, or is behind one. No device can wait for that, so the
    /// command is held back until its parents have ended.
    Hold,
    /// A parent needs a marker first.
    Retry(Arc<Timeline>, u64),
}

/// The last command on each other queue that a new one has to follow, and does not already.
pub(super) fn find(
    turn: &Turn<'_>,
    regions: &Locked<'_>,
    after: &[&Arc<Op>],
) -> Result<Vec<Position>> {
    let (own, mut waits) = (&turn.in_flight.progress, Vec::<Position>::new());
    let mut add = |parent: Position| {
        if !turn.state.followed.iter().chain(&waits).any(|known| parent.precedes(known)) {
            waits.retain(|known| !known.precedes(&parent));
            waits.push(parent);
        }
    };
    for (uses, mode) in regions {
        uses.check_unmapped(*mode)?;
        uses.conflicts(*mode, Some(own)).for_each(&mut add);
    }
    for position in after.iter().map(|op| &op.position) {
        if !position.is_finished() && !Arc::ptr_eq(&position.progress, own) {
            add(position.clone());
        }
    }
    Ok(waits)
}

/// Decides how to follow `waits`.
///
/// The queues that it looks at go to `others`, and their fences to `fences`. Dropping either can
/// run the destructor of a user's error, so the caller does that under no lock.
pub(super) fn route(
    turn: &Turn<'_>,
    waits: &[Position],
    others: &mut Vec<Arc<Timeline>>,
    fences: &mut Vec<Arc<dyn Fence>>,
) -> Result<Route> {
    if turn.state.has_held {
        return Ok(Route::Hold);
    }
    for wait in waits {
        let Some(other) = Timeline::of(wait) else {
            if wait.is_finished() {
                continue;
            }
            return Ok(Route::Hold);
        };
        others.push(other.clone());
        match other.in_flight.fence_status(wait.sequence) {
            FenceStatus::Retired => {}
            FenceStatus::Held => return Ok(Route::Hold),
            FenceStatus::Unfenced => return Ok(Route::Retry(other, wait.sequence)),
            // Where a marker failed, the fence is the runtime's own, which no back end can follow.
            // That device is lost, so the check stops it here.
            FenceStatus::Fence(fence) => {
                fences.push(fence);
                other.device().check()?;
            }
        }
    }
    Ok(Route::Follow)
}

/// Refuses work that names lost memory, or is already known to read a failure.
pub(super) fn check_memory(
    work: &Work,
    regions: &Locked<'_>,
    are_writers_issued: bool,
) -> Result<()> {
    damage::check_not_lost(work)?;
    if regions.iter().all(|(uses, _)| uses.conflicts(Mode::Read, None).next().is_none()) {
        damage::check_inputs(work, AsOf::Retired)?;
    }
    if are_writers_issued {
        damage::check_inputs(work, AsOf::Submitted)?;
    }
    Ok(())
}
