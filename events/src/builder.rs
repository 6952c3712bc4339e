//! Describes a node, and adds it.

use std::fmt;
use std::sync::Arc;

use hal_runtime::{Command, Error, ErrorKind, Queue, Result};
use smallvec::SmallVec;

use crate::engine::{
    AsyncTask, Attributes, HeldCommand, Kind, Owner, Pass, VertexRef, Work, queues_of,
};
use crate::{Node, Status};

/// A node in the making, which [`command`](Self::command), [`task`](Self::task),
/// [`task_async`](Self::task_async) or [`join`](Self::join) adds to the graph.
///
/// Adding waits for no other node, and returns no error: a node that can never run has failed by
/// the time it is returned, and says why.
#[must_use = "a node is added by `command`, `task`, `task_async` or `join`"]
pub struct NodeBuilder<'a> {
    owner: &'a Arc<Owner>,
    parents: Parents<'a>,
    /// Boxed, so that a plain task's builder passes from call to call in registers.
    details: Option<Box<Details<'a>>>,
}

#[derive(Clone, Copy)]
enum Parents<'a> {
    None,
    One(&'a VertexRef),
    Two([&'a VertexRef; 2]),
    /// They are among the details.
    Many,
}

#[derive(Default)]
struct Details<'a> {
    parents: SmallVec<[&'a VertexRef; 4]>,
    label: Option<Arc<str>>,
    queue: Option<&'a Queue>,
    is_cleanup: bool,
    /// Why the node can never run, if it cannot.
    refusal: Option<Error>,
}

impl<'a> NodeBuilder<'a> {
    #[inline]
    pub(crate) fn new(owner: &'a Arc<Owner>) -> Self {
        Self { owner, parents: Parents::None, details: None }
    }

    /// Names the node in errors and recordings.
    #[inline]
    pub fn label(mut self, label: impl Into<Arc<str>>) -> Self {
        self.details().label = Some(label.into());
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
        self.details().is_cleanup = true;
        self
    }

    /// Puts a command on this queue, behind whatever is there, instead of on one of the graph's.
    /// A task or a join fails with `InvalidInput`.
    #[inline]
    pub fn on(mut self, queue: &'a Queue) -> Self {
        self.details().queue = Some(queue);
        self
    }

    /// Adds a device command. The graph drops it as soon as it is submitted or will never be.
    ///
    /// It is submitted by whichever thread makes it ready, which may be this one. A foreign call
    /// that runs as it is submitted should not block, since that thread may serve the whole graph.
    pub fn command(mut self, command: Command) -> Node {
        let engine = &self.owner.engine;
        let queue = self.details().queue.take().cloned();
        let device = queue.as_ref().map_or(command.device(), Queue::device).clone();
        if let Err(error) = device.check().and_then(|()| engine.start_monitor()) {
            self.details().refusal = Some(error);
        }
        let queues = queues_of(engine, &device);
        let runs_ahead = engine.settings.is_pipelined || device.properties().stops_after_failure;
        let is_eager = runs_ahead && !self.details().is_cleanup;
        let attributes =
            Attributes { device: Some(device.clone()), is_eager, ..self.attributes(Kind::Command) };
        let held = HeldCommand { command, queues, queue, follows: Vec::new() };
        let node = self.add(attributes, Work::Command(Box::new(held)));
        // A loss since the check above may have been dealt with before this node was held.
        if let Err(loss) = device.check() {
            Pass::run(engine, |pass| pass.settle(&node.vertex, Err(loss)));
        }
        node
    }

    /// Adds a host task, which one of the graph's workers runs. An error or a panic fails the node.
    ///
    /// The task may add nodes, and may block in any of xpuhal's waits, though not for itself or its
    /// dependents: another thread runs tasks meanwhile. The closure is dropped before the node
    /// ends, whether or not it has run.
    #[inline]
    pub fn task(mut self, task: impl FnOnce() -> Result<()> + Send + 'static) -> Node {
        let attributes = self.attributes(Kind::Task);
        self.add(attributes, Work::Task(Box::new(task)))
    }

    /// Adds a host task that holds no thread while it waits. An error or a panic fails the node.
    ///
    /// The graph's workers poll the future, once the parents have succeeded. It can be
    /// [cancelled](Node::cancel) until it ends, and is dropped before the node ends.
    pub fn task_async(mut self, future: impl Future<Output = Result<()>> + Send + 'static) -> Node {
        let attributes = self.attributes(Kind::Task);
        self.add(
            attributes,
            Work::Future(Box::new(AsyncTask { future: Box::pin(future), waker: None })),
        )
    }

    /// Adds a node that does nothing, and so stands for all its parents.
    pub fn join(mut self) -> Node {
        let attributes = self.attributes(Kind::Join);
        self.add(attributes, Work::Nothing)
    }

    #[inline(always)]
    fn add_parent(&mut self, parent: &'a Node) {
        if !Arc::ptr_eq(&parent.owner, self.owner) {
            self.details().refuse_foreign_parent(parent);
        } else if parent.status() != Status::Succeeded || self.owner.engine.recorder.is_some() {
            let parent = &parent.vertex;
            self.parents = match self.parents {
                Parents::None => Parents::One(parent),
                Parents::One(first) => Parents::Two([first, parent]),
                Parents::Two([first, second]) => {
                    self.details().add_parents(&[first, second, parent])
                }
                Parents::Many => self.details().add_parents(&[parent]),
            };
        }
    }

    #[inline(always)]
    fn details(&mut self) -> &mut Details<'a> {
        self.details.get_or_insert_default()
    }

    #[inline]
    fn attributes(&mut self, kind: Kind) -> Attributes {
        let Some(details) = &mut self.details else { return Attributes::new(kind, None) };
        if details.queue.is_some() {
            details.refuse(format!("a {kind} cannot be put on a queue"));
        }
        Attributes { is_cleanup: details.is_cleanup, ..Attributes::new(kind, details.label.take()) }
    }

    #[inline(always)]
    fn add(&mut self, attributes: Attributes, work: Work) -> Node {
        let refusal = self.details.as_mut().and_then(|details| details.refusal.take());
        let parents = match &self.parents {
            Parents::None => &[],
            Parents::One(parent) => std::slice::from_ref(parent),
            Parents::Two(parents) => parents,
            Parents::Many => self.details.as_ref().map_or(&[][..], |details| &details.parents),
        };
        Node {
            vertex: self.owner.add(attributes, work, parents, refusal),
            owner: self.owner.clone(),
        }
    }
}

impl<'a> Details<'a> {
    fn add_parents(&mut self, parents: &[&'a VertexRef]) -> Parents<'a> {
        self.parents.extend_from_slice(parents);
        Parents::Many
    }

    #[cold]
    fn refuse_foreign_parent(&mut self, parent: &Node) {
        self.refuse(format!("its parent {} is in another graph", parent.vertex.name()));
    }

    #[cold]
    fn refuse(&mut self, message: String) {
        self.refusal = Some(Error::new(ErrorKind::InvalidInput, message));
    }
}

impl fmt::Debug for NodeBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = self.details.as_ref().and_then(|details| details.label.as_ref());
        f.debug_struct("NodeBuilder").field("label", &label).finish_non_exhaustive()
    }
}
