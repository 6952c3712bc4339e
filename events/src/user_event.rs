//! Nodes that are ended by hand.

use hal_runtime::{Error, ErrorKind, Result};

use crate::Node;
use crate::engine::Pass;

/// The right to end a node from [`Graph::user_event`](crate::Graph::user_event).
///
/// Dropping it unset fails the node, so that an early return or a panic strands nobody. If the node
/// has been cancelled, or in the child of a `fork`, setting it does nothing.
#[derive(Debug)]
#[must_use = "a user event fails when it is dropped unset"]
pub struct UserEvent(Node);

impl UserEvent {
    pub(crate) fn new(node: Node) -> Self {
        Self(node)
    }

    /// The node, to depend on or wait for.
    pub fn node(&self) -> &Node {
        &self.0
    }

    /// Lets its dependents run. Commands that this makes ready are submitted before it returns.
    pub fn complete(self) {
        self.set(Ok(()));
    }

    /// Fails the node. Its dependents are cancelled, and what they hold is dropped, by this call.
    pub fn fail(self, cause: Error) {
        self.set(Err(cause));
    }

    fn set(&self, outcome: Result<()>) {
        let engine = &self.0.owner.engine;
        if engine.check_process().is_ok() {
            Pass::run(engine, |pass| pass.settle(&self.0.vertex, outcome));
        }
    }
}

impl Drop for UserEvent {
    fn drop(&mut self) {
        if !self.0.status().is_finished() {
            self.set(Err(Error::new(ErrorKind::Failed, "the user event was dropped unset")));
        }
    }
}
