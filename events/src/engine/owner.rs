//! The hold that a graph's public handles have on its engine.

use std::sync::Arc;

use hal_runtime::{Error, Result};

use super::worker::{self, depth_of_subtask};
use super::{Attributes, Engine, Pass, Settings, VertexRef, Work};

/// What `Graph`s and `Node`s share, and the graph's own threads do not. When it is dropped, the
/// workers finish the graph and leave.
pub(crate) struct Owner {
    pub(crate) engine: Arc<Engine>,
}

impl Owner {
    pub(crate) fn start(settings: Settings) -> Result<Self> {
        let owner = Self { engine: Arc::new(Engine::new(settings)) };
        (0..settings.workers).try_for_each(|_| worker::start(&owner.engine))?;
        Ok(owner)
    }

    /// Adds a node that starts after `parents`, or that fails at once with `refusal`.
    ///
    /// Inlined, so that a task's description is never built in memory only to be read back.
    #[inline(always)]
    pub(crate) fn add(
        &self,
        attributes: Attributes,
        work: Work,
        parents: &[&VertexRef],
        refusal: Option<Error>,
    ) -> VertexRef {
        let (engine, kind) = (&self.engine, attributes.kind);
        let attributes = Attributes { depth: depth_of_subtask(), ..attributes };
        let vertex = engine.create(attributes, work, parents.len());
        if let Some(recorder) = &engine.recorder {
            recorder.add(&vertex, parents);
        }
        Pass::run(engine, |pass| match refusal {
            Some(error) => _ = pass.settle(&vertex, Err(error)),
            None => pass.link(&vertex, kind, parents),
        });
        vertex
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.engine.abandon();
    }
}
