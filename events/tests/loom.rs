//! Models of the real code, under every interleaving within a bound. A lost wake-up shows as
//! a deadlock, and so does a worker that never leaves.
//!
//!     RUSTFLAGS="--cfg loom" cargo test -p hal-events --release --test loom
#![cfg(loom)]

use std::sync::Arc;

use hal_events::{Error, ErrorKind, Graph, Result, Status};
use loom::cell::UnsafeCell;
use loom::thread;

/// How many preemptions a model explores. Each further one takes about twenty times as long.
struct Preemptions {
    usual: usize,
    /// `LOOM_MAX_PREEMPTIONS` goes no deeper than this, which takes under a minute.
    most: usize,
}

const DEEP: Preemptions = Preemptions { usual: 2, most: 3 };
/// For models with a second worker, which has many more steps to interleave than a user's thread.
const SHALLOW: Preemptions = Preemptions { usual: 2, most: 2 };

fn model(workers: usize, Preemptions { usual, most }: Preemptions, body: fn(Graph)) {
    let settings = Graph::builder().workers(workers);
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(builder.preemption_bound.unwrap_or(usual).min(most));
    builder.check(move || body(settings.clone().build().unwrap()));
}

fn oops() -> Error {
    Error::new(ErrorKind::Failed, "oops")
}

/// Plain memory, so that `loom` reports any two uses that the graph has not ordered.
#[derive(Clone, Default)]
struct Runs(Arc<Count>);

#[derive(Default)]
struct Count(UnsafeCell<u32>);

// SAFETY: `loom` checks every access.
unsafe impl Sync for Count {}

impl Runs {
    fn task(&self) -> impl FnOnce() -> Result<()> + Send + use<> {
        let runs = self.clone();
        // SAFETY: `loom` checks the access.
        move || {
            runs.0.0.with_mut(|count| unsafe { *count += 1 });
            Ok(())
        }
    }

    fn get(&self) -> u32 {
        // SAFETY: `loom` checks the access.
        self.0.0.with(|count| unsafe { *count })
    }
}

#[test]
fn a_child_added_while_its_parent_ends_runs_once_and_after_it() {
    model(1, DEEP, |graph| {
        let runs = Runs::default();
        let parent = graph.node().task(runs.task());
        graph.node().after(&parent).task(runs.task()).wait().unwrap();
        assert_eq!(runs.get(), 2);
    });
}

#[test]
fn a_child_added_while_its_parent_fails_carries_the_cause() {
    model(1, DEEP, |graph| {
        let parent = graph.node().task(|| Err(oops()));
        let child = graph.node().after(&parent).task(|| unreachable!());
        assert_eq!(child.wait().unwrap_err().to_string(), "cancelled: task #0 failed: oops");
        assert!(graph.wait().is_err());
    });
}

#[test]
fn one_failed_parent_decides_and_cleanup_follows_both() {
    model(1, DEEP, |graph| {
        let (runs, bad) = (Runs::default(), graph.user_event("bad"));
        let parents = [bad.node().clone(), graph.node().task(runs.task())];
        let child = graph.node().after_all(&parents).task(|| unreachable!());
        let cleanup = graph.node().after_all(&parents).cleanup().task(runs.task());
        bad.fail(oops());
        assert_eq!(child.status(), Status::Cancelled);
        cleanup.wait().unwrap();
        assert_eq!(runs.get(), 2);
    });
}

#[test]
fn a_task_either_runs_or_is_cancelled() {
    model(1, DEEP, |graph| {
        let (runs, parent) = (Runs::default(), graph.node().task(|| Ok(())));
        let task = graph.node().after(&parent).task(runs.task());
        let child = graph.node().after(&task).join();
        let was_cancelled = task.cancel();
        graph.wait().unwrap();
        let expected = if was_cancelled { (0, Status::Cancelled) } else { (1, Status::Succeeded) };
        assert_eq!((runs.get(), child.status()), expected);
    });
}

#[test]
fn a_callback_fires_once_while_a_user_event_is_both_set_and_cancelled() {
    model(1, DEEP, |graph| {
        let (runs, event) = (Runs::default(), graph.user_event("event"));
        let (node, count) = (event.node().clone(), runs.task());
        let setter = thread::spawn(|| event.complete());
        node.on_finish(|_| count().unwrap());
        let was_cancelled = node.cancel();
        graph.wait().unwrap();
        assert_eq!((runs.get(), node.try_wait().is_err()), (1, was_cancelled));
        setter.join().unwrap();
    });
}

#[test]
fn a_ready_task_never_waits_while_a_worker_sleeps() {
    model(2, SHALLOW, |graph| {
        // The graph does not see a wait in `loom`'s channel. One that it saw would start a third
        // worker, which would find the second task even if the sleeping worker was never woken.
        let (opener, gate) = loom::sync::mpsc::channel();
        graph.node().task(move || gate.recv().map_err(|_| oops()));
        // Dropping the graph wakes every worker too, so it lives until the second task runs.
        let kept = graph.clone();
        graph.node().task(move || {
            drop(kept);
            opener.send(()).map_err(|_| oops())
        });
    });
}

#[test]
fn a_task_that_waits_gets_a_stand_in() {
    model(1, SHALLOW, |graph| {
        let inner = graph.clone();
        graph.node().task(move || inner.node().task(|| Ok(())).wait());
    });
}

#[test]
fn an_async_task_is_polled_again_whenever_its_wake_up_comes() {
    model(1, DEEP, |graph| {
        let gate = Arc::new(hal_sync::Semaphore::new(0));
        let task = graph.node().task_async(enter(gate.clone()));
        gate.release(1).unwrap();
        task.wait().unwrap();
    });
}

#[test]
fn an_async_task_that_is_cancelled_at_any_moment_ends_and_is_dropped() {
    model(1, DEEP, |graph| {
        let gate = Arc::new(hal_sync::Semaphore::new(0));
        let task = graph.node().task_async(enter(gate.clone()));
        assert!(task.cancel());
        graph.wait().unwrap();
        assert_eq!((task.status(), Arc::strong_count(&gate)), (Status::Cancelled, 1));
    });
}

async fn enter(gate: Arc<hal_sync::Semaphore>) -> Result<()> {
    gate.acquire_async(1).await.map(drop)
}
