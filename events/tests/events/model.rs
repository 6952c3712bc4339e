//! Random graphs with random failures, against a model that reads them in order.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use fastrand::Rng;
use hal_events::hal::Device;
use hal_events::{Graph, Node, Result, Status, UserEvent};

use crate::support::{Mark, PATIENCE, foreign, oops};

on_every_back_end!(random_graphs_match_the_model);

fn random_graphs_match_the_model(device: &Device) -> Result<()> {
    let devices = [device.clone(), hal_cpu::open(0)?];
    let rounds = std::env::var("XPUHAL_GRAPHS").map_or(25, |rounds| rounds.parse().unwrap());
    for seed in 0..rounds {
        let mut rng = Rng::with_seed(seed);
        let graph = Graph::builder().workers(rng.usize(1..4)).queues_per_device(rng.usize(1..4));
        let mut run =
            Run { graph: graph.build()?, rng, seed, nodes: Vec::new(), unset: Vec::new() };
        for _ in 0..40 {
            run.add(&devices);
            run.meddle();
        }
        while run.set_one() {}
        let outcome = run.graph.wait_timeout(PATIENCE);
        run.check();
        assert_eq!(outcome.is_err(), run.nodes.iter().any(|it| it.node.status() == Status::Failed));
    }
    Ok(())
}

struct Run {
    graph: Graph,
    rng: Rng,
    seed: u64,
    nodes: Vec<Planned>,
    /// With whether each is to fail.
    unset: Vec<(UserEvent, bool)>,
}

struct Planned {
    node: Node,
    parents: Vec<usize>,
    is_cleanup: bool,
    fails: bool,
    was_cancelled: bool,
    trace: Trace,
}

/// What shows that a node ran.
enum Trace {
    None,
    Flag(Arc<AtomicBool>),
    Mark(Mark),
}

impl Run {
    fn add(&mut self, devices: &[Device; 2]) {
        let Self { graph, rng, nodes, unset, .. } = self;
        let (index, kind) = (nodes.len(), rng.u8(..10));
        let count = if index == 0 || kind == 0 { 0 } else { rng.usize(..4) };
        let parents: Vec<_> =
            (0..count).map(|_| rng.usize(index.saturating_sub(8)..index)).collect();
        let (is_cleanup, fails) = (rng.u8(..6) == 0, kind != 1 && rng.u8(..10) == 0);
        let before: Vec<_> = parents.iter().map(|&parent| nodes[parent].node.clone()).collect();
        let builder = graph.node().label(index.to_string()).after_all(&before);
        let builder = if is_cleanup { builder.cleanup() } else { builder };

        let (flag, seen) = (Arc::new(AtomicBool::new(false)), before.clone());
        let raise = flag.clone();
        let body = move || {
            assert!(!raise.swap(true, SeqCst), "it ran twice");
            if fails { Err(oops()) } else { Ok(()) }
        };
        let device = &devices[usize::from(rng.u8(..4) == 0)];
        let (node, trace) = match kind {
            0 => {
                let event = graph.user_event(index.to_string());
                (unset.push_mut((event, fails)).0.node().clone(), Trace::None)
            }
            1 => (builder.join(), Trace::None),
            2..5 => {
                let task = move || {
                    assert!(seen.iter().all(|parent| parent.status().is_finished()));
                    body()
                };
                (builder.task(task), Trace::Flag(flag))
            }
            _ if fails => (builder.command(foreign(device, body)), Trace::Flag(flag)),
            _ => {
                let mark = Mark::new(device);
                (builder.command(mark.set()), Trace::Mark(mark))
            }
        };
        nodes.push(Planned { node, parents, is_cleanup, fails, was_cancelled: false, trace });
    }

    fn meddle(&mut self) {
        let index = self.rng.usize(..self.nodes.len());
        match self.rng.u8(..12) {
            0 => self.nodes[index].was_cancelled |= self.nodes[index].node.cancel(),
            1 => _ = self.set_one(),
            2 => std::thread::yield_now(),
            _ => {}
        }
    }

    fn set_one(&mut self) -> bool {
        self.rng.shuffle(&mut self.unset);
        let set = |(event, fails): (UserEvent, _)| {
            if fails { event.fail(oops()) } else { event.complete() }
        };
        self.unset.pop().map(set).is_some()
    }

    fn check(&self) {
        let mut statuses = Vec::new();
        for (index, planned) in self.nodes.iter().enumerate() {
            let is_doomed = !planned.is_cleanup
                && planned.parents.iter().any(|&parent| statuses[parent] != Status::Succeeded);
            let expected = *statuses.push_mut(match planned {
                _ if is_doomed || planned.was_cancelled => Status::Cancelled,
                Planned { fails: true, .. } => Status::Failed,
                _ => Status::Succeeded,
            });
            let place = format!("seed {}, node {index}: {:?}", self.seed, planned.node.failure());
            assert_eq!(planned.node.status(), expected, "{place}");
            let ran = match &planned.trace {
                Trace::None => None,
                Trace::Flag(flag) => Some(flag.load(SeqCst)),
                Trace::Mark(mark) => Some(mark.is_set()),
            };
            assert!(ran.is_none_or(|ran| ran == (expected != Status::Cancelled)), "{place}");
            assert!(self.has_a_true_path(index), "{place}");
        }
    }

    /// Whether its failure, if any, leads along edges from a node that failed by itself.
    fn has_a_true_path(&self, index: usize) -> bool {
        let Some(failure) = self.nodes[index].node.failure() else { return true };
        let path: Vec<usize> = failure.path().map(|label| label.parse().unwrap()).collect();
        let root = &self.nodes[path[0]];
        (root.was_cancelled || root.node.status() == Status::Failed)
            && path.windows(2).all(|edge| self.nodes[edge[1]].parents.contains(&edge[0]))
            && path.last() == Some(&index)
    }
}
