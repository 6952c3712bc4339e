//! What a recording holds.

use std::sync::Arc;
use std::time::Instant;

use crate::engine::{Kind, VertexRef};
use crate::{Failure, Status, Timings};

#[derive(Clone, Debug)]
pub(super) struct Snapshot {
    pub(super) began: Instant,
    pub(super) taken: Instant,
    /// By number, and so after their parents.
    pub(super) nodes: Vec<Record>,
    /// How many older nodes were dropped to stay within the recorder's capacity.
    pub(super) forgotten: u64,
}

impl Snapshot {
    /// The indices of those of a node's parents that have not been forgotten.
    pub(super) fn parents_of<'a>(&'a self, node: &'a Record) -> impl Iterator<Item = usize> + 'a {
        node.parents
            .iter()
            .filter_map(|id| self.nodes.binary_search_by_key(id, |node| node.id).ok())
    }
}

/// One node, as it was then.
#[derive(Clone, Debug)]
pub(super) struct Record {
    pub(super) id: u64,
    pub(super) name: Arc<str>,
    pub(super) kind: Kind,
    pub(super) parents: Arc<[u64]>,
    pub(super) status: Status,
    pub(super) failure: Option<Failure>,
    pub(super) timings: Timings,
    pub(super) track: Option<Arc<str>>,
}

impl Record {
    pub(super) fn of(vertex: &VertexRef, parents: Arc<[u64]>) -> Option<Self> {
        // The status comes first, so that the rest is no older.
        let status = vertex.status();
        Some(Self {
            id: vertex.id,
            name: vertex.name(),
            kind: vertex.kind(),
            parents,
            status,
            failure: vertex.failure().filter(|_| status.is_finished()),
            timings: vertex.timings()?,
            track: vertex.track(),
        })
    }
}
