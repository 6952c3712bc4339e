//! Which queue a command goes on, and when.

use hal_conformance::{Faulty, Operation};
use hal_events::{ErrorKind, Graph, Result, Status};

use crate::support::{Mark, PATIENCE, eventually, graph, kind, outcome, path, running_task};

fn faulty() -> Faulty {
    Faulty::new(hal_cpu::open(0).unwrap())
}

#[test]
fn independent_branches_overlap_and_a_chain_keeps_to_one_queue() -> Result<()> {
    let (graph, faulty) = (graph(), faulty());
    let gate = faulty.on(Operation::Run).gate();
    for _ in 0..3 {
        let mark = Mark::new(faulty.device());
        (0..5).fold(None, |last, _| Some(graph.node().after_all(&last).command(mark.set())));
    }
    gate.wait_for(3)?;
    assert_eq!((faulty.count(Operation::NewQueue), faulty.count(Operation::Submit)), (3, 15));
    gate.open();
    graph.wait_timeout(PATIENCE)
}

#[test]
fn a_command_waits_for_an_idle_queue_and_can_be_cancelled_meanwhile() -> Result<()> {
    let (graph, faulty) = (Graph::builder().queues_per_device(2).build()?, faulty());
    let marks: [_; 4] = std::array::from_fn(|_| Mark::new(faulty.device()));
    let gate = faulty.on(Operation::Run).once().gate();
    let stuck = graph.node().command(marks[0].set());
    gate.wait_for(1)?;
    let second_gate = faulty.on(Operation::Run).once().gate();
    let [_, third, fourth] = [1, 2, 3].map(|index| graph.node().command(marks[index].set()));
    assert_eq!((third.status(), fourth.status()), (Status::Ready, Status::Ready));

    assert!(third.cancel());
    second_gate.open();
    outcome(&fourth)?;
    assert_eq!((stuck.status(), faulty.count(Operation::NewQueue)), (Status::Running, 2));
    assert!(!marks[2].is_set() && marks[3].is_set());
    Ok(())
}

#[test]
fn a_named_queue_takes_commands_at_once() -> Result<()> {
    let (graph, faulty) = (graph(), faulty());
    let (queue, mark) = (faulty.device().queue()?, Mark::new(faulty.device()));
    let gate = faulty.on(Operation::Run).gate();
    let nodes = [(); 3].map(|()| graph.node().on(&queue).command(mark.set()));
    assert!(nodes.iter().all(|node| node.status() == Status::Running));
    assert_eq!(faulty.count(Operation::NewQueue), 1);
    gate.open();
    graph.wait_timeout(PATIENCE)
}

#[test]
#[cfg(target_os = "linux")]
fn a_pipelined_command_is_reported_failed_though_it_may_have_run() -> Result<()> {
    let fake = fake_ascend::Fake::new();
    let faulty = Faulty::new(fake.open(0));
    let graph = Graph::builder().pipelined(true).build()?;
    let (first, second) = (Mark::new(faulty.device()), Mark::new(faulty.device()));
    let gate = faulty.on(Operation::Run).once().gate();
    let bad = graph.node().label("bad").command(first.set());
    let child = graph.node().label("child").after(&bad).command(second.set());
    let host = graph.node().after(&child).task(|| unreachable!());
    assert_eq!(child.status(), Status::Running);

    gate.fail();
    assert_eq!((kind(&child), kind(&host)), (ErrorKind::Failed, ErrorKind::Cancelled));
    assert_eq!(path(&child), ["bad", "child"]);
    assert!(outcome(&child).unwrap_err().to_string().starts_with("failed, and may have run"));
    Ok(())
}

#[test]
fn a_refusal_by_the_device_fails_the_node_and_frees_its_queue() -> Result<()> {
    for operation in [Operation::NewQueue, Operation::Submit] {
        let (graph, faulty) = (Graph::builder().queues_per_device(1).build()?, faulty());
        let mark = Mark::new(faulty.device());
        faulty.on(operation).once().fail();
        let error = graph.node().command(mark.set()).try_wait().unwrap_err();
        assert!(error.to_string().contains("injected"), "{error}");
        outcome(&graph.node().command(mark.set()))?;
    }
    Ok(())
}

#[test]
fn devices_stay_busy_while_every_worker_is() -> Result<()> {
    let graph = Graph::builder().workers(1).build()?;
    let faulty = Faulty::builder(hal_cpu::open(0)?).may_run_on_after_failure().build();
    let (mark, _busy) = (Mark::new(faulty.device()), running_task(&graph, "busy"));
    let last = (0..5).fold(None, |last, _| Some(graph.node().after_all(&last).command(mark.set())));
    outcome(&last.unwrap())
}

#[test]
fn a_dropped_graph_finishes_its_work_and_then_lets_go() -> Result<()> {
    let (graph, faulty) = (graph(), faulty());
    let (first, last) = (Mark::new(faulty.device()), Mark::new(&hal_cpu::open(0)?));
    let gate = faulty.on(Operation::Run).gate();
    let command = graph.node().command(first.set());
    let task = graph.node().after(&command).task(|| Ok(()));
    graph.node().after(&task).command(last.set());
    drop((graph, command, task));
    gate.open();
    eventually("the last command runs", || last.is_set());
    Ok(())
}

#[test]
fn misuse_fails_the_node_and_says_why() -> Result<()> {
    let (graph, other) = (graph(), graph());
    let (mark, queue) = (Mark::new(&hal_cpu::open(0)?), hal_cpu::open(0)?.queue()?);
    let stranger = other.node().label("stranger").join();
    for (node, why) in [
        (graph.node().after(&stranger).command(mark.set()), "stranger is in another graph"),
        (graph.node().on(&queue).task(|| unreachable!()), "a task cannot be put on a queue"),
        (graph.node().on(&queue).command(mark.set()), "cannot run a command for"),
    ] {
        let error = node.try_wait().unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(why),
            "{error}"
        );
    }
    assert!(!mark.is_set());

    let builder = Graph::builder;
    for bad in [builder().workers(0), builder().workers(usize::MAX), builder().queues_per_device(0)]
    {
        assert_eq!(bad.build().unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    Ok(())
}
