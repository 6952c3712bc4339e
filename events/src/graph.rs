//! The graph and its settings.

use std::fmt;
use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hal_runtime::{Error, ErrorKind, Event, Result};

use crate::block::block;
use crate::engine::{Attributes, Engine, Kind, Owner, Pass, Settings, StallWatch, Work, works_for};
use crate::{Node, NodeBuilder, Recording, UserEvent};

const MOST_WORKERS: usize = 4096;
const MOST_QUEUES: usize = 1024;

/// A graph of work that runs as it is built.
///
/// A node can depend only on nodes that exist, so there are no cycles. A node that has ended is
/// freed with its last handle, so a graph can run for ever.
///
/// Clones are the same graph. Dropping it does not block or cancel: what was added still runs, and
/// the graph's threads and queues go when that has ended and no [`Node`] is left.
#[derive(Clone)]
pub struct Graph(Arc<Owner>);

impl Graph {
    /// Starts a graph with the default settings of [`GraphBuilder`].
    ///
    /// # Errors
    /// `Failed` if a thread cannot be started.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// The default settings, to change and then [build](GraphBuilder::build).
    pub fn builder() -> GraphBuilder {
        GraphBuilder::default()
    }

    /// Starts to describe a command, a host task or a join.
    #[inline]
    pub fn node(&self) -> NodeBuilder<'_> {
        NodeBuilder::new(&self.0)
    }

    /// Adds a node that is completed or failed by hand.
    pub fn user_event(&self, label: impl Into<Arc<str>>) -> UserEvent {
        let attributes = Attributes::new(Kind::UserEvent, Some(label.into()));
        UserEvent::new(self.add_source(attributes))
    }

    /// Adds a node that ends as `event` does, for work that was submitted outside the graph.
    ///
    /// It cannot be cancelled. Commands on the event's device follow it as they would a command.
    pub fn wrap(&self, label: impl Into<Arc<str>>, event: Event) -> Node {
        let attributes = Attributes::new(Kind::Wrapped, Some(label.into()));
        let node = self.add_source(Attributes { device: event.device(), ..attributes });
        Pass::run(self.engine(), |pass| match self.engine().start_monitor() {
            Ok(()) => pass.wrap(&node.vertex, event),
            Err(error) => _ = pass.settle(&node.vertex, Err(error)),
        });
        node
    }

    /// Blocks until no node or callback is unfinished, including those added meanwhile.
    ///
    /// # Errors
    /// The first failure since the graph was last waited for; cancelling a node is not one.
    /// `InvalidInput` in one of the graph's own tasks, which would be waiting for itself. The wait
    /// can also fail as that of [`Node::wait`] does.
    pub fn wait(&self) -> Result<()> {
        self.wait_until(None)
    }

    /// Like [`wait`](Self::wait), but does not block.
    ///
    /// # Errors
    /// The first failure or a stall, as for `wait`; `WouldBlock`; or `Unavailable` after a `fork`.
    pub fn try_wait(&self) -> Result<()> {
        self.outcome(&mut StallWatch::default())
            .unwrap_or_else(|| Err(ErrorKind::WouldBlock.into()))
    }

    /// Like [`wait`](Self::wait), for at most `timeout`.
    ///
    /// # Errors
    /// As for `wait`, or `TimedOut`.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.wait_until(Instant::now().checked_add(timeout))
    }

    /// Like [`wait`](Self::wait), on any runtime. Dropping the future loses no failure.
    ///
    /// # Errors
    /// As for `wait`.
    pub async fn wait_async(&self) -> Result<()> {
        let engine = self.engine();
        if works_for(engine) {
            let message = "a task or callback cannot wait for the whole of its own graph";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let mut stall = StallWatch::default();
        engine.emptied.wait_async(|| self.outcome(&mut stall)).await
    }

    /// The recorded nodes as they are now, finished or not.
    ///
    /// # Errors
    /// `InvalidInput` unless the graph was built to [record](GraphBuilder::record).
    pub fn recording(&self) -> Result<Recording> {
        self.engine().recorder.as_ref().map(|recorder| recorder.snapshot()).ok_or_else(|| {
            let message = "the graph does not record: build it with `GraphBuilder::record`";
            Error::new(ErrorKind::InvalidInput, message)
        })
    }

    #[inline]
    fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    /// What a wait for the whole graph returns now, unless it has to go on.
    fn outcome(&self, stall: &mut StallWatch) -> Option<Result<()>> {
        self.engine().take_outcome().or_else(|| stall.check(self.engine()).map(Err))
    }

    fn wait_until(&self, deadline: Option<Instant>) -> Result<()> {
        block(self.wait_async(), deadline)
    }

    /// Adds a node that has no parents, and is ended from outside the graph.
    fn add_source(&self, attributes: Attributes) -> Node {
        Node { vertex: self.0.add(attributes, Work::Nothing, &[], None), owner: self.0.clone() }
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Graph").field(&self.engine().settings).finish()
    }
}

/// The settings of a [`Graph`].
#[derive(Clone, Debug)]
#[must_use = "a graph is made by `build`"]
pub struct GraphBuilder(Settings);

impl GraphBuilder {
    /// How many threads run host tasks and callbacks, from 1 to 4,096, not counting those whose
    /// task sleeps in one of xpuhal's waits. The default is one per core.
    pub fn workers(self, workers: usize) -> Self {
        Self(Settings { workers, ..self.0 })
    }

    /// The most queues that the graph makes on each device, from 1 to 1,024, and so how many
    /// independent commands can overlap there. The default is 8.
    pub fn queues_per_device(self, queues: usize) -> Self {
        Self(Settings { queues, ..self.0 })
    }

    /// Submits a command as soon as its parents on the same device have been submitted, even where
    /// the device does not [stop after a failure](hal_runtime::Properties::stops_after_failure).
    ///
    /// This saves a round trip to the host per edge on OpenCL and Ascend, and weakens the promise:
    /// such a command is still reported as failed when its parent fails, but may have run.
    pub fn pipelined(self, is_pipelined: bool) -> Self {
        Self(Settings { is_pipelined, ..self.0 })
    }

    /// Gives every node [timings](Node::timings). Off by default, since reading the clocks costs
    /// about as much as a node does.
    pub fn timed(self, is_timed: bool) -> Self {
        Self(Settings { is_timed, ..self.0 })
    }

    /// Keeps the latest `nodes` nodes for [`Graph::recording`], at a few hundred bytes each, and
    /// times them. The default, 0, records nothing.
    pub fn record(self, nodes: usize) -> Self {
        Self(Settings { record: nodes, ..self.0 })
    }

    /// Starts the graph's workers.
    ///
    /// # Errors
    /// `InvalidInput` for a count that is out of range; `Failed` if a thread cannot be started.
    pub fn build(self) -> Result<Graph> {
        let Self(settings) = self;
        check_count("workers", settings.workers, MOST_WORKERS)?;
        check_count("queues per device", settings.queues, MOST_QUEUES)?;
        let is_timed = settings.is_timed || settings.record > 0;
        Ok(Graph(Arc::new(Owner::start(Settings { is_timed, ..settings })?)))
    }
}

impl Default for GraphBuilder {
    fn default() -> Self {
        let workers =
            std::thread::available_parallelism().map_or(1, NonZero::get).min(MOST_WORKERS);
        Self(Settings { workers, queues: 8, is_pipelined: false, is_timed: false, record: 0 })
    }
}

fn check_count(what: &str, count: usize, most: usize) -> Result<()> {
    if (1..=most).contains(&count) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::InvalidInput, format!("a graph has 1 to {most} {what}, not {count}")))
}
