//! Describes a node, and adds it.

use std::fmt;
use std::sync::Arc;

use hal_core::{Command, Error, ErrorKind, Queue, Result};
use smallvec::SmallVec;

use crate::engine::{Handle, Identity, Kind, Launch, Pass, Work};
use crate::{Graph, Node, Status};

/// A node in the making, which [`command`](Self::command), [`task`](Self::task) or
/// [`join`](Self::join) adds to the graph.
///
/// Adding waits for no other node, and returns no error: a node that can never run has failed by
/// the time it is returned, and says why.
#[must_use = "a node is added by `command`, `task` or `join`"]
pub struct NodeBuilder<'a> {
    graph: &'a Graph,
    parents: SmallVec<[&'a Handle; 4]>,
    label: Option<Arc<str>>,
    queue: Option<&'a Queue>,
    is_cleanup: bool,
    refusal: Option<Error>,
}

impl<'a> NodeBuilder<'a> {
    #[inline]
    pub(crate) fn new(graph: &'a Graph) -> Self {
        let parents = SmallVec::new();
        Self { graph, parents, label: None, queue: None, is_cleanup: false, refusal: None }
    }

    /// Names the node in errors and recordings.
    #[inline]
    pub fn label(mut self, label: impl Into<Arc<str>>) -> Self {
        self.label = Some(label.into());
        self
    }

    /// Adds a parent, which may have ended already. One from another graph fails the node with
    /// `InvalidInput`.
    #[inline(always)]
    pub fn after(mut self, parent: &'a Node) -> Self {
        self.add_parent(parent);
        self
    }

    /// Adds any number of parents, such as a slice or an `Option` of them.
    #[inline]
    pub fn after_all(mut self, parents: impl IntoIterator<Item = &'a Node>) -> Self {
        parents.into_iter().for_each(|parent| self.add_parent(parent));
        self
    }

    /// Makes it a clean-up node, which runs once all its parents have ended, however they did.
    /// Their failures stop here: its own children see only its own outcome.
    #[inline]
    pub fn cleanup(mut self) -> Self {
        self.is_cleanup = true;
        self
    }

    /// Puts a command on this queue, behind whatever is there, instead of on one of the graph's.
    /// A task or a join fails with `InvalidInput`.
    #[inline]
    pub fn on(mut self, queue: &'a Queue) -> Self {
        self.queue = Some(queue);
        self
    }

    /// Adds a device command. The graph drops it as soon as it is submitted or will never be.
    ///
    /// It is submitted by whichever thread makes it ready, which may be this one. A foreign call
    /// that runs as it is submitted should not block, since that thread may serve the whole graph.
    pub fn command(mut self, command: Command) -> Node {
        let engine = self.graph.engine();
        let queue = self.queue.take().cloned();
        let device = queue.as_ref().map_or(command.device(), Queue::device).clone();
        if let Err(error) = device.check().and_then(|()| engine.start_monitor()) {
            self.refusal = Some(error);
        }
        let lanes = engine.devices.lanes(&device, engine.settings.queues);
        let runs_ahead = engine.settings.is_pipelined || device.properties().stops_after_failure;
        let is_eager = runs_ahead && !self.is_cleanup;
        let identity = Identity { device: Some(device), is_eager, ..self.identity(Kind::Command) };
        let launch = Launch { command, lanes, queue, follows: Vec::new() };
        self.add(identity, Work::Command(Box::new(launch)))
    }

    /// Adds a host task, which one of the graph's workers runs. An error or a panic fails the node.
    ///
    /// The task may add nodes and wait for them, though not for itself or its dependents. The
    /// closure is dropped before the node ends, whether or not it has run.
    #[inline]
    pub fn task(mut self, task: impl FnOnce() -> Result<()> + Send + 'static) -> Node {
        let identity = self.identity(Kind::Task);
        self.add(identity, Work::Task(Box::new(task)))
    }

    /// Adds a node that does nothing, and so stands for all its parents.
    pub fn join(mut self) -> Node {
        let identity = self.identity(Kind::Join);
        self.add(identity, Work::Nothing)
    }

    pub(crate) fn callback(mut self, call: impl FnOnce() -> Result<()> + Send + 'static) {
        let identity = self.identity(Kind::Callback);
        self.add(identity, Work::Task(Box::new(call)));
    }

    #[inline(always)]
    fn add_parent(&mut self, parent: &'a Node) {
        if !Arc::ptr_eq(&parent.graph.0, &self.graph.0) {
            self.refuse_stranger(parent);
        } else if parent.status() != Status::Succeeded || self.graph.engine().recorder.is_some() {
            self.parents.push(&parent.vertex);
        }
    }

    #[cold]
    fn refuse_stranger(&mut self, parent: &Node) {
        self.refuse(format!("its parent {} is in another graph", parent.vertex.name()));
    }

    #[cold]
    fn refuse(&mut self, message: String) {
        self.refusal = Some(Error::new(ErrorKind::InvalidInput, message));
    }

    #[inline]
    fn identity(&mut self, kind: Kind) -> Identity {
        if self.queue.is_some() {
            self.refuse(format!("a {kind} cannot be put on a queue"));
        }
        Identity { is_cleanup: self.is_cleanup, ..Identity::new(kind, self.label.take()) }
    }

    /// Inlined, so that a task's description is never built in memory only to be read back.
    #[inline(always)]
    fn add(&mut self, identity: Identity, work: Work) -> Node {
        let (engine, kind) = (self.graph.engine(), identity.kind);
        let vertex = engine.create(identity, work, self.parents.len());
        if let Some(recorder) = &engine.recorder {
            recorder.add(&vertex, &self.parents);
        }
        Pass::run(engine, |pass| match self.refusal.take() {
            Some(error) => _ = pass.settle(&vertex, Err(error)),
            None => pass.link(&vertex, kind, &self.parents),
        });
        Node { vertex, graph: self.graph.clone() }
    }
}

impl fmt::Debug for NodeBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeBuilder").field("label", &self.label).finish_non_exhaustive()
    }
}
