//! The handle to a node.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hal_runtime::Result;
use hal_runtime::wait::{Notifier, Registration};

use crate::block::block;
use crate::engine::{Attributes, Kind, Owner, Pass, StallWatch, VertexRef, Work};
use crate::{Failure, Status, Timings};

/// One piece of work in a [`Graph`](crate::Graph).
///
/// Clones are the same node, and equal. Dropping a handle does not affect the work, and keeping one
/// keeps none of its buffers.
#[derive(Clone)]
pub struct Node {
    pub(crate) vertex: VertexRef,
    pub(crate) owner: Arc<Owner>,
}

impl Node {
    /// How far it has come.
    #[inline]
    pub fn status(&self) -> Status {
        self.vertex.status()
    }

    /// The label that it was given.
    pub fn label(&self) -> Option<&str> {
        self.vertex.label().map(|label| &**label)
    }

    /// Its timings so far, if the graph is [timed](crate::GraphBuilder::timed).
    pub fn timings(&self) -> Option<Timings> {
        self.vertex.timings()
    }

    /// The root cause and the way from there, once it has failed or been cancelled.
    pub fn failure(&self) -> Option<Failure> {
        self.vertex.failure()
    }

    /// Blocks until the node has ended.
    ///
    /// # Errors
    /// The node's [`Failure`], with one of these kinds:
    /// - `Cancelled`: it did not run, and its buffers are as they were; or it is an async task that
    ///   was cancelled part-way.
    /// - `Lost`: its device is gone, or that of one of its buffers.
    /// - Any other: it failed itself, or was [pipelined](crate::GraphBuilder::pipelined) behind a
    ///   failure.
    ///
    /// The wait itself fails with `Unavailable` after a `fork`, and with `InvalidInput` in a
    /// destructor or foreign call that a graph runs.
    ///
    /// Outside the graph's own tasks it also gives `Failed`, and can be made again, if tasks cannot
    /// start: the system refuses the threads for them, or over 4,096 from one closure are asleep and
    /// none of those has ended for ten minutes.
    pub fn wait(&self) -> Result<()> {
        block(self.wait_async(), None)
    }

    /// Like [`wait`](Self::wait), but does not block.
    ///
    /// # Errors
    /// The node's; `WouldBlock`; or `Unavailable` after a `fork`.
    pub fn try_wait(&self) -> Result<()> {
        self.vertex.outcome().unwrap_or_else(|| self.owner.engine.would_block())
    }

    /// Like [`wait`](Self::wait), for at most `timeout`.
    ///
    /// # Errors
    /// As for `wait`, or `TimedOut`.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        block(self.wait_async(), Instant::now().checked_add(timeout))
    }

    /// A future of the outcome, for any runtime. A node can also be awaited directly.
    pub fn wait_async(&self) -> NodeFuture {
        self.clone().into_future()
    }

    /// Has a worker call `callback` with the outcome, exactly once, even if the node has ended
    /// already. Callbacks run in no particular order, and one that panics harms nothing else.
    pub fn on_finish(&self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        let vertex = self.vertex.clone();
        let call = move || {
            callback(vertex.outcome().expect("a clean-up node runs after its parent"));
            Ok(())
        };
        let attributes = Attributes { is_cleanup: true, ..Attributes::new(Kind::Callback, None) };
        self.owner.add(attributes, Work::Task(Box::new(call)), &[&self.vertex], None);
    }

    /// Cancels the node and its dependents, and drops what they hold.
    ///
    /// Returns `false`, and changes nothing, if it has started, been submitted or ended, or in the
    /// child of a `fork`. An [async task](crate::NodeBuilder::task_async) can be cancelled after it
    /// has started: its future is dropped by this call or, during a poll, when that returns.
    pub fn cancel(&self) -> bool {
        let engine = &self.owner.engine;
        engine.check_process().is_ok() && Pass::run(engine, |pass| pass.cancel(&self.vertex))
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.vertex == other.vertex
    }
}

impl Eq for Node {}

impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.vertex.id.hash(state);
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Node({:?}, {})", self.vertex.name(), self.status())
    }
}

/// The future of a [`Node`]. Dropping it does not affect the node.
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct NodeFuture {
    node: Node,
    waiters: Option<Arc<Notifier>>,
    registration: Registration,
    stall: StallWatch,
}

impl NodeFuture {
    /// Ready when the node has ended. An `Err` means that the wait failed, not the node.
    pub(crate) fn poll_finished(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { node, waiters, registration, stall } = self;
        if node.status().is_finished() {
            return Poll::Ready(Ok(()));
        }
        node.owner.engine.check_process()?;
        if waiters.is_none() {
            *waiters = node.vertex.waiters();
            node.owner.engine.ready.hurry();
        }
        let Some(waiters) = waiters else { return Poll::Ready(Ok(())) };
        let check = || node.status().is_finished().then_some(());
        match waiters.poll_wait(registration, context, check) {
            Poll::Ready(()) => Poll::Ready(Ok(())),
            Poll::Pending => stall.poll(&node.owner.engine, context).map(Err),
        }
    }
}

impl Future for NodeFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_finished(context)?.map(|()| self.node.try_wait())
    }
}

impl Drop for NodeFuture {
    fn drop(&mut self) {
        if let Some(waiters) = &self.waiters {
            waiters.cancel(&mut self.registration);
            self.stall.cancel(&self.node.owner.engine);
        }
    }
}

impl IntoFuture for Node {
    type Output = Result<()>;
    type IntoFuture = NodeFuture;

    fn into_future(self) -> NodeFuture {
        let (waiters, registration, stall) = Default::default();
        NodeFuture { node: self, waiters, registration, stall }
    }
}
