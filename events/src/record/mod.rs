//! Recording a graph, to look at it afterwards.

mod graphviz;
mod layout;
mod snapshot;
mod trace;

use std::collections::VecDeque;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Instant;

use hal_runtime::Queue;
use hal_runtime::wait::SpinLock;

use self::snapshot::{Record, Snapshot};
use crate::engine::{Kind, VertexRef};

pub(crate) struct Recorder {
    began: Instant,
    capacity: usize,
    log: SpinLock<Log>,
    tracks: SpinLock<Vec<(Queue, Arc<str>)>>,
}

#[derive(Clone, Default)]
struct Log {
    /// Each node, with the numbers of its parents.
    nodes: VecDeque<(VertexRef, Arc<[u64]>)>,
    forgotten: u64,
}

impl Recorder {
    pub(crate) fn new(capacity: usize) -> Option<Self> {
        let (log, tracks) = Default::default();
        (capacity > 0).then(|| Self { began: Instant::now(), capacity, log, tracks })
    }

    pub(crate) fn add(&self, vertex: &VertexRef, parents: &[&VertexRef]) {
        if vertex.kind() == Kind::Callback {
            return;
        }
        let entry = (vertex.clone(), parents.iter().map(|parent| parent.id).collect());
        let _oldest;
        let mut log = self.log.lock();
        if log.nodes.len() == self.capacity {
            _oldest = log.nodes.pop_front();
            log.forgotten += 1;
        }
        log.nodes.push_back(entry);
    }

    /// Names a queue after its device, and numbers it in the order of first use.
    pub(crate) fn track_of(&self, queue: &Queue) -> Arc<str> {
        let mut tracks = self.tracks.lock();
        if let Some((_, name)) = tracks.iter().find(|(known, _)| known == queue) {
            return name.clone();
        }
        let prefix = format!("{} queue ", queue.device());
        let number = tracks.iter().filter(|(_, name)| name.starts_with(&prefix)).count();
        tracks.push_mut((queue.clone(), format!("{prefix}{number}").into())).1.clone()
    }

    pub(crate) fn snapshot(&self) -> Recording {
        let Log { nodes, forgotten } = self.log.lock().clone();
        let mut nodes: Vec<_> = nodes
            .into_iter()
            .filter_map(|(vertex, parents)| Record::of(&vertex, parents))
            .collect();
        nodes.sort_unstable_by_key(|node| node.id);
        Recording(Snapshot { began: self.began, taken: Instant::now(), nodes, forgotten })
    }
}

/// A graph's recorded nodes at one moment, from [`Graph::recording`](crate::Graph::recording).
#[derive(Clone, Debug)]
pub struct Recording(Snapshot);

impl Recording {
    /// Writes a trace in the Trace Event JSON format, which Perfetto opens. It has a track for each
    /// queue and worker, an arrow for each edge, and a mark on each failure.
    ///
    /// # Errors
    /// The writer's. There is no need to buffer it.
    pub fn write_trace(&self, to: impl Write) -> io::Result<()> {
        buffered(to, |to| trace::write(&self.0, to))
    }

    /// Writes the graph in Graphviz's DOT language, coloured by status.
    ///
    /// # Errors
    /// The writer's. There is no need to buffer it.
    pub fn write_graphviz(&self, to: impl Write) -> io::Result<()> {
        buffered(to, |to| graphviz::write(&self.0, to))
    }
}

fn buffered(
    to: impl Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut to = BufWriter::new(to);
    write(&mut to)?;
    to.flush()
}
