//! Waiting for all of several nodes, or for any.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use hal_runtime::{Error, ErrorKind, Result};

use crate::Node;
use crate::block::block;

/// Blocks until every node has ended, even if one fails early. They may be from several graphs.
///
/// To hear of the first failure at once, wait for a [join](crate::NodeBuilder::join) instead.
///
/// # Errors
/// As for [`Node::wait`], from the first node in the slice that did not succeed.
pub fn wait_all(nodes: &[Node]) -> Result<()> {
    block(wait_all_async(nodes), None)
}

/// Like [`wait_all`], but does not block.
///
/// # Errors
/// As for `wait_all`, or `WouldBlock`.
pub fn try_wait_all(nodes: &[Node]) -> Result<()> {
    if let Some(unfinished) = nodes.iter().find(|node| !node.status().is_finished()) {
        return unfinished.owner.engine.would_block();
    }
    nodes.iter().try_for_each(Node::try_wait)
}

/// Like [`wait_all`], for at most `timeout`.
///
/// # Errors
/// As for `wait_all`, or `TimedOut`.
pub fn wait_all_timeout(nodes: &[Node], timeout: Duration) -> Result<()> {
    block(wait_all_async(nodes), Instant::now().checked_add(timeout))
}

/// Like [`wait_all`], on any runtime.
///
/// # Errors
/// As for `wait_all`.
pub async fn wait_all_async(nodes: &[Node]) -> Result<()> {
    // The last is likely to end last, and then one sleep is enough.
    for node in nodes.iter().rev().filter(|node| !node.status().is_finished()) {
        let mut future = node.wait_async();
        poll_fn(|context| future.poll_finished(context)).await?;
    }
    try_wait_all(nodes)
}

/// Blocks until a node has ended, in any way, and returns the index of the first that has.
///
/// # Errors
/// `InvalidInput` for an empty slice, or a failure of the wait itself as for [`Node::wait`].
pub fn wait_any(nodes: &[Node]) -> Result<usize> {
    block(wait_any_async(nodes), None)
}

/// Like [`wait_any`], but does not block.
///
/// # Errors
/// As for `wait_any`, or `WouldBlock`.
pub fn try_wait_any(nodes: &[Node]) -> Result<usize> {
    let Some(first) = nodes.first() else {
        return Err(Error::new(ErrorKind::InvalidInput, "there is no node to wait for"));
    };
    let finished = nodes.iter().position(|node| node.status().is_finished());
    finished.map_or_else(|| first.owner.engine.would_block(), Ok)
}

/// Like [`wait_any`], for at most `timeout`.
///
/// # Errors
/// As for `wait_any`, or `TimedOut`.
pub fn wait_any_timeout(nodes: &[Node], timeout: Duration) -> Result<usize> {
    block(wait_any_async(nodes), Instant::now().checked_add(timeout))
}

/// Like [`wait_any`], on any runtime.
///
/// # Errors
/// As for `wait_any`.
pub async fn wait_any_async(nodes: &[Node]) -> Result<usize> {
    if try_wait_any(nodes).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
        let mut futures: Vec<_> = nodes.iter().map(Node::wait_async).collect();
        poll_fn(|context| {
            let mut polls = futures.iter_mut().map(|future| future.poll_finished(context));
            polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
        })
        .await?;
    }
    try_wait_any(nodes)
}
