//! What a failure says, and how far it goes.

use std::fmt;
use std::sync::mpsc::channel;

use hal_events::{Error, ErrorKind, Graph, Result, Status};

use crate::support::{OnDrop, PATIENCE, graph, kind, oops, outcome, path, running_task, token};

#[test]
fn a_node_without_a_label_is_named_only_as_the_root() {
    let graph = graph();
    let root = graph.node().task(|| Err(oops()));
    let nameless = graph.node().after(&root).join();
    let leaf = graph.node().label("leaf").after(&nameless).join();
    assert_eq!(outcome(&root).unwrap_err().to_string(), "task #0 failed: oops");
    assert_eq!(outcome(&nameless).unwrap_err().to_string(), "cancelled: task #0 failed: oops");
    assert_eq!(path(&leaf), ["task #0", "leaf"]);
    assert_eq!((root.label(), leaf.label()), (None, Some("leaf")));
}

#[test]
fn a_long_path_keeps_both_ends() {
    let graph = graph();
    let root = graph.user_event("0");
    let step = |last, index: u32| graph.node().label(index.to_string()).after(&last).join();
    let last = (1..100).fold(root.node().clone(), step);
    root.fail(oops());
    assert_eq!(path(&last), Vec::from_iter((0..16).chain(84..100).map(|index| index.to_string())));
    assert!(outcome(&last).unwrap_err().to_string().contains("15 -> 68 more -> 84"));
}

#[test]
fn a_tasks_error_keeps_its_kind_unless_that_would_mislead() {
    use ErrorKind::{Cancelled, Failed, OutOfMemory, TimedOut, WouldBlock};
    let graph = graph();
    for (own, seen) in
        [(OutOfMemory, OutOfMemory), (WouldBlock, Failed), (TimedOut, Failed), (Cancelled, Failed)]
    {
        let task = graph.node().task(move || Err(own.into()));
        assert_eq!((kind(&task), task.status()), (seen, Status::Failed));
        assert_eq!(task.failure().unwrap().cause().kind(), own);
    }
}

#[test]
fn a_cleanup_node_waits_for_every_parent_and_stops_the_failure() -> Result<()> {
    let graph = graph();
    let (bad, slow) = (graph.user_event("bad"), graph.user_event("slow"));
    let cleanup = graph.node().after(bad.node()).after(slow.node()).cleanup().task(|| Ok(()));
    let next = graph.node().after(&cleanup).join();
    bad.fail(oops());
    assert_eq!(cleanup.status(), Status::Waiting);
    assert!(slow.node().cancel());
    outcome(&next)
}

#[test]
fn a_task_can_be_cancelled_until_it_starts() -> Result<()> {
    let graph = Graph::builder().workers(1).build()?;
    let ((running, end), (token, watch)) = (running_task(&graph, "running"), token());
    let ready = graph.node().label("ready").task(move || panic!("{token:?}"));
    assert_eq!(ready.status(), Status::Ready);
    assert!(ready.cancel() && !running.cancel());
    assert_eq!(watch.strong_count(), 0);
    assert_eq!(ready.try_wait().unwrap_err().to_string(), "ready did not run: it was cancelled");
    drop(end);
    graph.wait_timeout(PATIENCE)?;
    assert_eq!((running.status(), ready.status()), (Status::Succeeded, Status::Cancelled));
    Ok(())
}

#[test]
fn setting_a_cancelled_user_event_does_nothing() {
    let event = graph().user_event("event");
    let node = event.node().clone();
    assert!(node.cancel());
    event.complete();
    assert_eq!(node.status(), Status::Cancelled);
}

#[test]
fn the_graph_reports_its_first_failure_once() {
    let graph = graph();
    graph.user_event("first").fail(oops());
    graph.user_event("second").fail(oops());
    assert_eq!(graph.wait().unwrap_err().to_string(), "first failed: oops");
    graph.wait().unwrap();
}

#[test]
fn destructors_that_panic_harm_nothing() -> Result<()> {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in a destructor");
        }
    }
    impl fmt::Debug for Bomb {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("bomb")
        }
    }
    impl fmt::Display for Bomb {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            fmt::Debug::fmt(self, f)
        }
    }
    impl std::error::Error for Bomb {}

    let graph = Graph::builder().workers(1).build()?;
    let (start, bomb) = (graph.user_event("start"), Bomb);
    let bad = graph.node().after(start.node()).task(|| Err(oops().with_source(Bomb)));
    let holder = graph.node().after(&bad).task(move || {
        drop(bomb);
        Ok(())
    });
    let payload = graph.node().after(&holder).cleanup().task(|| std::panic::panic_any(Bomb));
    let first = graph.node().after(&payload).cleanup().join();
    drop((bad, holder, payload));
    start.complete();
    outcome(&(0..100).fold(first, |last, _| graph.node().after(&last).task(|| Ok(()))))
}

#[test]
fn a_destructor_may_use_the_graph_but_not_wait_for_it() -> Result<()> {
    let (graph, (report, reported)) = (graph(), channel());
    let (start, other) = (graph.user_event("start"), graph.user_event("other"));
    let (inner, pending) = (graph.clone(), other.node().clone());
    let guard =
        OnDrop(move || report.send((inner.node().task(|| Ok(())), pending.wait())).unwrap());
    graph.node().after(start.node()).task(move || {
        drop(guard);
        Ok(())
    });
    start.fail(Error::new(ErrorKind::Closed, "shutting down"));

    let (added, waited) = reported.try_recv().unwrap();
    assert_eq!(waited.unwrap_err().kind(), ErrorKind::InvalidInput);
    outcome(&added)
}
