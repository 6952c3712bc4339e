//! The Trace Event format, as Perfetto reads it.

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::layout::{Slice, Track, lay_out};
use super::{Record, Recording};
use crate::Status;

pub(super) fn write(recording: &Recording, to: &mut dyn Write) -> io::Result<()> {
    let slices = lay_out(recording);
    let tracks = Vec::from_iter(BTreeSet::from_iter(slices.iter().map(|slice| slice.track)));
    let process = json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "graph"}});
    write!(to, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{process}")?;

    let mut trace = Trace { to, tracks: &tracks, arrows: 0 };
    tracks.iter().try_for_each(|track| trace.track(track))?;
    for (node, slice) in recording.nodes.iter().zip(&slices) {
        trace.node(node, slice)?;
        recording.parents_of(node).try_for_each(|parent| trace.arrow(&slices[parent], slice))?;
    }
    writeln!(to, "\n],\"otherData\":{}}}", json!({"forgotten_nodes": recording.forgotten}))
}

struct Trace<'a> {
    to: &'a mut dyn Write,
    tracks: &'a [Track<'a>],
    arrows: u64,
}

impl Trace<'_> {
    fn track(&mut self, track: &Track<'_>) -> io::Result<()> {
        let name = json!({"ph": "M", "name": "thread_name", "args": {"name": track.name()}});
        self.event(track, 0, name)
    }

    fn node(&mut self, node: &Record, slice: &Slice<'_>) -> io::Result<()> {
        let name = match node.status {
            Status::Succeeded => node.name.to_string(),
            status => format!("{}: {}", status.to_string().to_uppercase(), node.name),
        };
        let mut args = json!({"node": node.id, "kind": node.kind.to_string(), "status": node.status.to_string()});
        args["parents"] = node.parents[..].into();
        if let Some(failure) = &node.failure {
            args["error"] = failure.to_string().into();
            // A slice can be too short to see. An instant has one size at any zoom.
            let mark = json!({"ph": "i", "s": "t", "cat": "failure", "name": name, "args": args});
            self.event(&slice.track, slice.end - 1, mark)?;
        }
        let duration = microseconds(slice.end - slice.start);
        let event = json!({"ph": "X", "cat": "node", "name": name, "dur": duration, "args": args});
        self.event(&slice.track, slice.start, event)
    }

    /// Each end binds to the slice around it, and an arrow cannot point back in time. So there is
    /// none from a parent that started after its child was cancelled.
    fn arrow(&mut self, from: &Slice<'_>, to: &Slice<'_>) -> io::Result<()> {
        self.arrows += 1;
        let id = self.arrows;
        let end = |phase| json!({"ph": phase, "bp": "e", "cat": "edge", "name": "edge", "id": id});
        if from.start < to.start {
            self.event(&from.track, from.start + 1, end("s"))?;
            self.event(&to.track, to.start + 1, end("f"))?;
        }
        Ok(())
    }

    fn event(&mut self, track: &Track<'_>, nanos: u64, mut event: Value) -> io::Result<()> {
        event["pid"] = 1.into();
        // Thread 1 would be taken for the process's main thread.
        event["tid"] = (self.tracks.partition_point(|other| other < track) + 2).into();
        event["ts"] = microseconds(nanos).into();
        write!(self.to, ",\n{event}")
    }
}

fn microseconds(nanos: u64) -> f64 {
    nanos as f64 / 1e3
}
