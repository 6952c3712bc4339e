//! Host tasks, callbacks and timings.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::channel;
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use hal_events::{ErrorKind, Graph, Node, Result, Status, wait_all_timeout};

use crate::support::{
    Mark, OnDrop, PATIENCE, eventually, graph, kind, oops, outcome, running_task,
};

#[test]
fn a_node_goes_through_its_statuses() -> Result<()> {
    let graph = Graph::builder().workers(1).build()?;
    let (start, (end, ended)) = (graph.user_event("start"), channel());
    let task = graph.node().after(start.node()).task(move || ended.recv().unwrap());
    assert_eq!((start.node().status(), task.status()), (Status::Waiting, Status::Waiting));
    let busy = running_task(&graph, "busy");
    start.complete();
    assert_eq!(task.status(), Status::Ready);
    drop(busy);
    eventually("it starts", || task.status() == Status::Running);
    end.send(Ok(())).unwrap();
    outcome(&task)?;
    assert!(task.status() == Status::Succeeded && task.failure().is_none());
    Ok(())
}

#[test]
fn ready_tasks_run_on_all_the_workers_at_once() -> Result<()> {
    let graph = Graph::builder().workers(6).build()?;
    for _ in 0..20 {
        let (root, barrier) = (graph.node().task(|| Ok(())), Arc::new(Barrier::new(6)));
        for barrier in vec![barrier; 6] {
            graph.node().after(&root).task(move || {
                barrier.wait();
                Ok(())
            });
        }
        graph.wait_timeout(PATIENCE)?;
    }
    Ok(())
}

#[test]
fn threads_extend_one_chain_while_it_runs() -> Result<()> {
    let (graph, ran) = (graph(), Arc::new(AtomicUsize::new(0)));
    let tail = Mutex::new((0, None::<Node>));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..500 {
                    let (mut tail, ran) = (tail.lock().unwrap(), ran.clone());
                    let (place, last) = (tail.0, tail.1.take());
                    let task = move || {
                        assert_eq!(ran.fetch_add(1, SeqCst), place);
                        Ok(())
                    };
                    *tail = (place + 1, Some(graph.node().after_all(&last).task(task)));
                    drop(tail);
                    graph.node().after_all(&last).task(|| Ok(()));
                }
            });
        }
    });
    graph.wait_timeout(PATIENCE)?;
    assert_eq!(ran.load(SeqCst), 2000);
    Ok(())
}

#[test]
fn a_task_can_add_nodes_and_wait_for_them_on_one_worker() -> Result<()> {
    fn nest(graph: Graph, depth: u32) -> Node {
        let inner = graph.clone();
        graph.node().task(move || if depth == 0 { Ok(()) } else { nest(inner, depth - 1).wait() })
    }
    let graph = Graph::builder().workers(1).build()?;
    outcome(&nest(graph.clone(), 8))?;

    let own = graph.clone();
    assert_eq!(kind(&graph.node().task(move || own.wait())), ErrorKind::InvalidInput);
    Ok(())
}

#[test]
fn an_endless_chain_does_not_starve_other_tasks() -> Result<()> {
    fn extend(graph: Graph, tail: Node, stop: Arc<AtomicBool>) {
        let (inner, (tell, told)) = (graph.clone(), channel());
        // Each link adds the one after next, so that a child is always waiting.
        let next = graph.node().after(&tail).task(move || {
            if !stop.load(SeqCst) {
                let own: Node = told.recv().unwrap();
                extend(inner, own, stop);
            }
            Ok(())
        });
        _ = tell.send(next);
    }
    let (graph, stop) = (Graph::builder().workers(1).build()?, Arc::new(AtomicBool::new(false)));
    let (first, end) = running_task(&graph, "first");
    extend(graph.clone(), first, stop.clone());
    graph.node().task(move || {
        stop.store(true, SeqCst);
        Ok(())
    });
    drop(end);
    graph.wait_timeout(PATIENCE)
}

#[test]
fn callbacks_fire_exactly_once_whenever_they_are_added() -> Result<()> {
    let (graph, (tell, told)) = (graph(), channel());
    let (good, bad) = (graph.user_event("good"), graph.user_event("bad"));
    let nodes = [good.node().clone(), bad.node().clone(), graph.node().after(bad.node()).join()];
    let add_callbacks = || {
        for (index, (node, tell)) in nodes.iter().zip(vec![tell.clone(); 3]).enumerate() {
            node.on_finish(|_| panic!("in a callback"));
            node.on_finish(move |outcome| {
                tell.send((index, outcome.err().map(|error| error.kind()))).unwrap()
            });
        }
    };
    add_callbacks();
    good.complete();
    bad.fail(oops());
    assert_eq!(graph.wait_timeout(PATIENCE).unwrap_err().to_string(), "bad failed: oops");
    add_callbacks();
    graph.wait_timeout(PATIENCE)?;

    let mut calls = Vec::from_iter(told.try_iter());
    calls.sort_by_key(|call| call.0);
    let expected = [(0, None), (1, Some(ErrorKind::Failed)), (2, Some(ErrorKind::Cancelled))];
    assert_eq!(calls, expected.map(|call| [call; 2]).concat());
    Ok(())
}

#[test]
fn workers_leave_when_the_graph_is_dropped_and_done() {
    thread_local!(static FAREWELL: Mutex<Option<Box<dyn Send>>> = const { Mutex::new(None) });
    let (graph, (tell, told)) = (graph(), channel());
    let start = graph.user_event("start");
    graph.node().after(start.node()).task(move || {
        let farewell = Box::new(OnDrop(move || _ = tell.send(())));
        FAREWELL.with(|slot| *slot.lock().unwrap() = Some(farewell));
        Ok(())
    });
    drop(graph);
    start.complete();
    told.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn a_timed_graph_times_tasks_and_commands() -> Result<()> {
    const NAP: Duration = Duration::from_millis(2);
    let (timed, mark) = (Graph::builder().timed(true).build()?, Mark::new(&hal_cpu::open(0)?));
    let task = timed.node().task(|| {
        std::thread::sleep(NAP);
        Ok(())
    });
    let command = timed.node().after(&task).command(mark.set());
    let skipped = timed.node().after(timed.user_event("dropped").node()).task(|| Ok(()));
    wait_all_timeout(&[task.clone(), command.clone()], PATIENCE)?;

    let [task, command, skipped] = [task, command, skipped].map(|node| node.timings().unwrap());
    assert!(
        Some(task.added) <= task.started && task.ended >= task.started.map(|start| start + NAP)
    );
    assert!(task.ended <= command.started && command.started <= command.ended);
    assert!(task.on_device.is_none() && command.on_device.is_some());
    assert!(skipped.started.is_none() && skipped.ended.is_some());
    assert_eq!(graph().node().join().timings(), None);
    Ok(())
}
