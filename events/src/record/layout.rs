//! Gives each recorded node a slice of time on a track, where no two overlap.

use std::collections::BTreeMap;
use std::time::Instant;

use super::snapshot::{Record, Snapshot};
use crate::Status;
use crate::engine::Kind;

/// Enough for an arrow to start or end inside the slice.
const SHORTEST: u64 = 4;

/// Tracks are shown in the order of their groups.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Group {
    Outside,
    Queues,
    Workers,
    Joins,
    NotRun,
}

/// A group, a name, and a row for slices that would overlap under that name.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Track<'a>(Group, &'a str, usize);

/// In nanoseconds since the recording began.
#[derive(Clone, Copy)]
pub(super) struct Slice<'a> {
    pub(super) track: Track<'a>,
    pub(super) start: u64,
    pub(super) end: u64,
}

impl Track<'_> {
    pub(super) fn name(&self) -> String {
        match self {
            Self(_, name, 0) => (*name).into(),
            Self(_, name, row) => format!("{name} ({})", row + 1),
        }
    }
}

/// One slice for each node, in the same order.
///
/// The host sees only when a command was submitted and when it had ended. It is drawn from the
/// earliest moment at which it could have started, for as long as the device says it ran.
pub(super) fn lay_out(snapshot: &Snapshot) -> Vec<Slice<'_>> {
    let mut slices: Vec<_> = snapshot.nodes.iter().map(|node| observed(snapshot, node)).collect();
    let mut order: Vec<_> = (0..slices.len()).collect();
    order.sort_by_key(|&index| slices[index].start);

    let mut free_from = BTreeMap::<(Group, &str), Vec<u64>>::new();
    for index in order {
        let node = &snapshot.nodes[index];
        let Slice { track: Track(group, name, _), mut start, mut end } = slices[index];
        let rows = free_from.entry((group, name)).or_default();
        if group == Group::Queues {
            let parents = snapshot.parents_of(node).map(|parent| slices[parent].end);
            start = parents.chain(rows.first().copied()).fold(start, u64::max);
            end = node.timings.on_device.map_or(end, |ran| start + ran.as_nanos() as u64);
        }
        end = end.max(start + SHORTEST);
        let row = rows.iter().position(|&free| free <= start).unwrap_or(rows.len());
        rows.resize(rows.len().max(row + 1), 0);
        rows[row] = end;
        slices[index] = Slice { track: Track(group, name, row), start, end };
    }
    slices
}

fn observed<'a>(snapshot: &Snapshot, node: &'a Record) -> Slice<'a> {
    let nanos = |instant: Instant| instant.duration_since(snapshot.began).as_nanos() as u64;
    let (added, end) = (node.timings.added, node.timings.ended.unwrap_or(snapshot.taken));
    let (group, name, start) = match (node.kind, node.track.as_deref().zip(node.timings.started)) {
        (Kind::UserEvent, _) => (Group::Outside, "user events", added),
        (Kind::Wrapped, _) => (Group::Outside, "wrapped events", added),
        (Kind::Command, Some((queue, started))) => (Group::Queues, queue, started),
        (_, Some((worker, started))) => (Group::Workers, worker, started),
        (Kind::Join, None) if node.status == Status::Succeeded => (Group::Joins, "joins", end),
        (_, None) => (Group::NotRun, "not run", end),
    };
    // Unfinished nodes that have not started would all fall on one instant.
    let start = if group == Group::NotRun && !node.status.is_finished() { added } else { start };
    let end = if group == Group::NotRun { start } else { end };
    Slice { track: Track(group, name, 0), start: nanos(start), end: nanos(end) }
}
