//! Graphviz's DOT language.

use std::io::{self, Write};

use super::snapshot::{Record, Snapshot};
use crate::Status;
use crate::engine::Kind;

/// Longer text is cut short, since a node is as wide as its longest line.
const LONGEST_LINE: usize = 80;

pub(super) fn write(snapshot: &Snapshot, to: &mut dyn Write) -> io::Result<()> {
    writeln!(to, "digraph events {{")?;
    writeln!(to, "  node [style=filled, fontname=\"Helvetica\", fontsize=11, color=\"#555555\"];")?;
    writeln!(to, "  edge [color=\"#555555\"];")?;
    for node in &snapshot.nodes {
        let (id, shape, fill) = (node.id, shape(node.kind), fill(node.status));
        writeln!(to, "  n{id} [label=\"{}\", shape={shape}, fillcolor=\"{fill}\"];", label(node))?;
        for parent in snapshot.parents_of(node).map(|index| &snapshot.nodes[index]) {
            let is_broken = parent.failure.is_some();
            let style = if is_broken { " [color=\"#c0392b\", style=dashed]" } else { "" };
            writeln!(to, "  n{} -> n{id}{style};", parent.id)?;
        }
    }
    writeln!(to, "}}")
}

fn label(node: &Record) -> String {
    let mut lines = vec![escape(&node.name), node.status.to_string()];
    lines.extend(node.track.as_deref().filter(|_| node.kind == Kind::Command).map(escape));
    let cause = node.failure.as_ref().filter(|_| node.status == Status::Failed);
    lines.extend(cause.map(|failure| escape(&failure.cause().to_string())));
    lines.join("\\n")
}

/// Within quotes, Graphviz still expands backslashes and HTML entities.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for (index, character) in text.chars().enumerate() {
        match character {
            _ if index == LONGEST_LINE => return escaped + "…",
            '"' | '\\' => escaped.extend(['\\', character]),
            '&' => escaped.push_str("&amp;"),
            _ if character.is_control() => escaped.push(' '),
            _ => escaped.push(character),
        }
    }
    escaped
}

fn shape(kind: Kind) -> &'static str {
    match kind {
        Kind::Command => "box",
        Kind::Task | Kind::Callback => "ellipse",
        Kind::Join => "octagon",
        Kind::UserEvent | Kind::Wrapped => "note",
    }
}

fn fill(status: Status) -> &'static str {
    match status {
        Status::Waiting => "#ffffff",
        Status::Ready => "#fff3bf",
        Status::Running => "#a5d8ff",
        Status::Succeeded => "#b2f2bb",
        Status::Failed => "#ff8787",
        Status::Cancelled => "#ced4da",
    }
}
