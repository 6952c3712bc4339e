//! The four forms of waiting, for one node, all, any and the whole graph.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use hal_events::{
    ErrorKind, Result, try_wait_all, try_wait_any, wait_all, wait_all_async, wait_all_timeout,
    wait_any, wait_any_async, wait_any_timeout,
};

use crate::support::{graph, oops, outcome};

const MOMENT: Duration = Duration::from_millis(3);

fn kind<T: std::fmt::Debug>(result: Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

#[test]
fn every_form_gives_up_while_a_node_is_unfinished() {
    let graph = graph();
    let event = graph.user_event("event");
    let nodes = [event.node().clone()];
    let tries = [
        nodes[0].try_wait(),
        try_wait_all(&nodes),
        try_wait_any(&nodes).map(drop),
        graph.try_wait(),
    ];
    assert_eq!(tries.map(kind), [ErrorKind::WouldBlock; 4]);

    let started = Instant::now();
    let waits = [
        nodes[0].wait_timeout(MOMENT),
        wait_all_timeout(&nodes, MOMENT),
        wait_any_timeout(&nodes, MOMENT).map(drop),
        graph.wait_timeout(MOMENT),
    ];
    assert_eq!(waits.map(kind), [ErrorKind::TimedOut; 4]);
    assert!(started.elapsed() >= 4 * MOMENT);

    event.complete();
    nodes[0].wait_timeout(Duration::ZERO).unwrap();
    graph.wait_timeout(Duration::MAX).unwrap();
}

#[test]
fn all_waits_past_a_failure_and_any_does_not_mind_one() -> Result<()> {
    let (slow, bad) = (graph().user_event("slow"), graph().user_event("bad"));
    let nodes = [slow.node().clone(), bad.node().clone()];
    std::thread::scope(|scope| {
        let all = scope.spawn(|| wait_all(&nodes));
        scope.spawn(|| bad.fail(oops()));
        assert_eq!(wait_any(&nodes).unwrap(), 1);
        assert_eq!(kind(try_wait_all(&nodes)), ErrorKind::WouldBlock);
        assert!(!all.is_finished());
        slow.complete();
        assert_eq!(all.join().unwrap().unwrap_err().to_string(), "bad failed: oops");
    });
    assert_eq!(kind(wait_any(&[])), ErrorKind::InvalidInput);
    wait_all(&[])
}

#[tokio::test]
async fn futures_work_on_a_runtime_with_one_thread() -> Result<()> {
    let graph = graph();
    let (first, second) = (graph.user_event("first"), graph.user_event("second"));
    let nodes = [&first, &second].map(|event| graph.node().after(event.node()).task(|| Ok(())));
    let (for_all, for_any, for_graph) = (nodes.clone(), nodes.clone(), graph.clone());
    let one = tokio::spawn(nodes[0].wait_async());
    let all = tokio::spawn(async move { wait_all_async(&for_all).await });
    let any = tokio::spawn(async move { wait_any_async(&for_any).await });
    let whole = tokio::spawn(async move { for_graph.wait_async().await });
    tokio::task::yield_now().await;

    second.complete();
    assert_eq!(any.await.unwrap()?, 1);
    assert!(!one.is_finished() && !all.is_finished() && !whole.is_finished());
    first.complete();
    for waiter in [one, all, whole] {
        waiter.await.unwrap()?;
    }
    nodes[1].clone().await
}

struct Bomb;

impl Wake for Bomb {
    fn wake(self: Arc<Self>) {
        panic!("in a waker");
    }
}

#[test]
fn a_waker_that_panics_when_the_graph_empties_harms_nothing() {
    let (graph, waker) = (graph(), Waker::from(Arc::new(Bomb)));
    let only = graph.user_event("only");
    let mut futures = [graph.wait_async(), graph.wait_async()].map(Box::pin);
    for future in &mut futures {
        assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    }
    drop(waker);
    only.complete();
    graph.try_wait().unwrap();
}

#[test]
fn a_waker_that_panics_strands_nobody_and_a_dropped_future_keeps_none() -> Result<()> {
    let (graph, bomb) = (graph(), Arc::new(Bomb));
    let start = graph.user_event("start");
    let task = graph.node().after(start.node()).task(|| Ok(()));
    let (child, waker) = (graph.node().after(&task).join(), Waker::from(bomb.clone()));
    let begin = || {
        let mut future = task.wait_async();
        assert!(Pin::new(&mut future).poll(&mut Context::from_waker(&waker)).is_pending());
        future
    };
    drop(begin());
    assert_eq!(Arc::strong_count(&bomb), 2, "only `waker` holds it too");
    let _waiting = begin();

    start.complete();
    outcome(&task).and(outcome(&child))
}

#[test]
#[cfg(unix)]
fn a_wait_after_a_fork_fails_instead_of_hanging() {
    let graph = graph();
    let event = graph.user_event("event");
    let nodes = [event.node().clone()];
    let mut begun = nodes[0].wait_async();
    assert!(Pin::new(&mut begun).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    // SAFETY: the child takes no lock that another thread may hold, and leaves through `_exit`.
    let status = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            // Neither may touch the graph, whose locks a thread that is gone may hold.
            nodes[0].cancel();
            drop(event);
            let waits = [
                hal_sync::block_on(begun),
                nodes[0].wait(),
                nodes[0].try_wait(),
                try_wait_all(&nodes),
                try_wait_any(&nodes).map(drop),
                graph.wait(),
                graph.try_wait(),
            ];
            let kinds = waits.map(|wait| wait.err().map(|error| error.kind()));
            libc::_exit(i32::from(kinds != [Some(ErrorKind::Unavailable); 7]));
        }
        let mut status = -1;
        libc::waitpid(child, &raw mut status, 0);
        status
    };
    assert_eq!(status, 0);
}
