//! The Trace Event format, as Perfetto reads it.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

use super::layout::{Slice, Track, lay_out};
use super::snapshot::{Record, Snapshot};
use crate::Status;

pub(super) fn write(snapshot: &Snapshot, to: &mut dyn Write) -> io::Result<()> {
    let slices = lay_out(snapshot);
    let tracks = Vec::from_iter(BTreeSet::from_iter(slices.iter().map(|slice| slice.track)));
    writeln!(to, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
    write!(to, r#"{{"ph":"M","pid":1,"name":"process_name","args":{{"name":"graph"}}}}"#)?;

    let mut trace = Trace { to, tracks: &tracks, arrows: 0 };
    tracks.iter().try_for_each(|track| trace.track(track))?;
    for (node, slice) in snapshot.nodes.iter().zip(&slices) {
        trace.node(node, slice)?;
        snapshot.parents_of(node).try_for_each(|parent| trace.arrow(&slices[parent], slice))?;
    }
    writeln!(to, "\n],\"otherData\":{{\"forgotten_nodes\":{}}}}}", snapshot.forgotten)
}

struct Trace<'a> {
    to: &'a mut dyn Write,
    tracks: &'a [Track<'a>],
    arrows: u64,
}

impl Trace<'_> {
    fn track(&mut self, track: &Track<'_>) -> io::Result<()> {
        let name = Quoted(track.name());
        self.event(
            track,
            0,
            format_args!(r#""ph":"M","name":"thread_name","args":{{"name":{name}}}"#),
        )
    }

    fn node(&mut self, node: &Record, slice: &Slice<'_>) -> io::Result<()> {
        let Record { id, kind, status, parents, .. } = node;
        let name = Quoted(match status {
            Status::Succeeded => node.name.to_string(),
            status => format!("{}: {}", status.to_string().to_uppercase(), node.name),
        });
        let mut args =
            format!(r#""node":{id},"kind":"{kind}","status":"{status}","parents":{parents:?}"#);
        args.extend(node.failure.iter().map(|failure| format!(r#","error":{}"#, Quoted(failure))));
        let about = format!(r#""name":{name},"args":{{{args}}}"#);
        if node.failure.is_some() {
            // A slice can be too short to see. An instant has one size at any zoom.
            let mark = format_args!(r#""ph":"i","s":"t","cat":"failure",{about}"#);
            self.event(&slice.track, slice.end - 1, mark)?;
        }
        let duration = microseconds(slice.end - slice.start);
        let fields = format_args!(r#""ph":"X","cat":"node","dur":{duration},{about}"#);
        self.event(&slice.track, slice.start, fields)
    }

    /// Each end binds to the slice around it, and an arrow cannot point back in time. So there is
    /// none from a parent that started after its child was cancelled.
    fn arrow(&mut self, from: &Slice<'_>, to: &Slice<'_>) -> io::Result<()> {
        self.arrows += 1;
        let id = self.arrows;
        let end =
            |phase| format!(r#""ph":"{phase}","bp":"e","cat":"edge","name":"edge","id":{id}"#);
        if from.start < to.start {
            self.event(&from.track, from.start + 1, end("s"))?;
            self.event(&to.track, to.start + 1, end("f"))?;
        }
        Ok(())
    }

    fn event(&mut self, track: &Track<'_>, nanos: u64, fields: impl Display) -> io::Result<()> {
        // Thread 1 would be taken for the process's main thread.
        let thread = self.tracks.partition_point(|other| other < track) + 2;
        writeln!(self.to, ",")?;
        write!(self.to, r#"{{"pid":1,"tid":{thread},"ts":{},{fields}}}"#, microseconds(nanos))
    }
}

/// Displays as a JSON string.
struct Quoted<T>(T);

impl<T: Display> Display for Quoted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for character in self.0.to_string().chars() {
            match character {
                '"' | '\\' => write!(f, "\\{character}")?,
                ..' ' => write!(f, "\\u{:04x}", u32::from(character))?,
                _ => f.write_char(character)?,
            }
        }
        f.write_char('"')
    }
}

fn microseconds(nanos: u64) -> f64 {
    nanos as f64 / 1e3
}
