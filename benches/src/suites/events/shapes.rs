//! Graphs of empty host tasks.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hal_events::{Graph, Node};

use crate::Result;

#[derive(Clone, Copy)]
pub(super) enum Shape {
    Chain(usize),
    /// One node, then this many, then one.
    Fan(usize),
    /// A square in which each node follows the one above it and the one to its left.
    Wavefront(usize),
}

impl Shape {
    pub(super) fn nodes(self) -> u64 {
        match self {
            Self::Chain(length) => length as u64,
            Self::Fan(width) => width as u64 + 2,
            Self::Wavefront(side) => (side * side) as u64,
        }
    }

    /// As the native peers take it.
    pub(super) fn describe(self) -> (&'static str, usize) {
        match self {
            Self::Chain(length) => ("chain", length),
            Self::Fan(width) => ("fan", width),
            Self::Wavefront(side) => ("wavefront", side),
        }
    }

    /// Makes sure that every task has run by the time the last one has.
    pub(super) fn check(self, graph: &Graph) -> Result<()> {
        static RAN: AtomicU64 = AtomicU64::new(0);
        self.build(graph, || {
            RAN.fetch_add(1, Relaxed);
            Ok(())
        })
        .wait()?;
        match RAN.swap(0, Relaxed) {
            ran if ran == self.nodes() => Ok(()),
            ran => Err(format!("{ran} of {} tasks ran", self.nodes()).into()),
        }
    }

    /// Builds, runs and drops the shape, `graphs` times.
    pub(super) fn time(self, graph: &Graph, graphs: u64) -> Result<Duration> {
        let started = Instant::now();
        for _ in 0..graphs {
            self.build(graph, || Ok(()));
            graph.wait()?;
        }
        Ok(started.elapsed())
    }

    /// Returns the last node.
    fn build(
        self,
        graph: &Graph,
        task: impl FnOnce() -> hal_events::Result<()> + Copy + Send + 'static,
    ) -> Node {
        let first = graph.node().task(task);
        match self {
            Self::Chain(length) => {
                (1..length).fold(first, |last, _| graph.node().after(&last).task(task))
            }
            Self::Fan(width) => {
                let row: Vec<_> =
                    (0..width).map(|_| graph.node().after(&first).task(task)).collect();
                graph.node().after_all(&row).task(task)
            }
            Self::Wavefront(side) => {
                let mut row = vec![first];
                (1..side).for_each(|x| row.push(graph.node().after(&row[x - 1]).task(task)));
                for _ in 1..side {
                    row[0] = graph.node().after(&row[0]).task(task);
                    for x in 1..side {
                        row[x] = graph.node().after(&row[x]).after(&row[x - 1]).task(task);
                    }
                }
                row.swap_remove(side - 1)
            }
        }
    }
}
