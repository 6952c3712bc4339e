//! One answer on every driver. A buffer's contents show whether a command ran.

use std::error::Error as _;

use hal_conformance::{Faulty, Operation};
use hal_events::hal::{Device, Place, Queue};
use hal_events::{ErrorKind, Graph, NodeBuilder, Result, Status, wait_all_timeout};

use crate::support::{Mark, PATIENCE, foreign, graph, kind, oops, outcome, path, token};

on_every_back_end!(
    data_flows_along_a_diamond,
    data_flows_through_other_devices_and_the_host,
    a_failed_user_event_cancels_commands_however_far_down,
    a_panic_or_a_dropped_user_event_cancels_commands,
    a_failed_command_spares_its_siblings_and_its_queue,
    a_command_that_fails_late_cancels_those_behind_it,
    one_failed_parent_decides_whichever_ends_last,
    a_command_added_after_the_failure_never_runs,
    a_cancelled_command_does_not_run,
    what_cancelled_commands_hold_is_released_at_once,
    a_cleanup_command_runs_after_a_failure,
    commands_follow_wrapped_events,
    a_pipelined_chain_runs_in_order,
);

fn marks<const N: usize>(device: &Device) -> [Mark; N] {
    std::array::from_fn(|_| Mark::new(device))
}

fn data_flows_along_a_diamond(device: &Device) -> Result<()> {
    let (graph, [top, left, right, bottom]) = (graph(), marks(device));
    let start = graph.user_event("start");
    let set = graph.node().after(start.node()).command(top.set());
    let sides = [&left, &right].map(|side| graph.node().after(&set).command(side.copy_of(&top)));
    let last = graph.node().after_all(&sides).command(bottom.copy_of(&right));
    assert!(!top.is_set());
    start.complete();
    outcome(&last)?;
    assert!(sides.iter().chain([&set]).all(|node| node.status() == Status::Succeeded));
    assert!(left.is_set() && bottom.is_set());
    Ok(())
}

fn data_flows_through_other_devices_and_the_host(device: &Device) -> Result<()> {
    let (graph, here, there) = (graph(), Mark::new(device), Mark::new(&hal_cpu::open(0)?));
    let [last, spared] = marks(device);
    let first = graph.node().command(here.set());
    let second = graph.node().after(&first).command(there.set());
    let host = graph.node().after(&second).task(move || {
        assert!(here.is_set() && there.is_set());
        Ok(())
    });
    outcome(&graph.node().after(&host).command(last.set()))?;
    assert!(last.is_set());

    let elsewhere = graph.node().command(foreign(&hal_cpu::open(0)?, || Err(oops())));
    assert_eq!(kind(&graph.node().after(&elsewhere).command(spared.set())), ErrorKind::Cancelled);
    assert!(!spared.is_set());
    Ok(())
}

fn a_failed_user_event_cancels_commands_however_far_down(device: &Device) -> Result<()> {
    let (graph, [a, b, c]) = (graph(), marks(device));
    let input = graph.user_event("input");
    let first = graph.node().label("a").after(input.node()).command(a.set());
    let second = graph.node().label("b").after(&first).command(b.set());
    let join = graph.node().after(&second).join();
    let last = graph.node().label("c").after(&join).command(c.set());
    input.fail(oops().with_vendor_code(-42));

    let error = last.try_wait().unwrap_err();
    assert_eq!((error.kind(), error.vendor_code()), (ErrorKind::Cancelled, Some(-42)));
    assert_eq!(error.to_string(), "cancelled (input -> a -> b -> c): input failed: oops");
    assert_eq!(error.source().unwrap().to_string(), "oops");
    assert!(!a.is_set() && !b.is_set() && !c.is_set());
    Ok(())
}

fn a_panic_or_a_dropped_user_event_cancels_commands(device: &Device) -> Result<()> {
    let (graph, mark) = (graph(), Mark::new(device));
    let panicked = graph.node().task(|| panic!("out of ink"));
    let dropped = graph.user_event("forgotten").node().clone();
    for (parent, cause) in [(panicked, "panicked: out of ink"), (dropped, "dropped unset")] {
        let error = outcome(&graph.node().after(&parent).command(mark.set())).unwrap_err();
        assert_eq!((parent.status(), error.kind()), (Status::Failed, ErrorKind::Cancelled));
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert!(!mark.is_set());
    Ok(())
}

fn a_failed_command_spares_its_siblings_and_its_queue(device: &Device) -> Result<()> {
    fn node<'a>(graph: &'a Graph, queue: Option<&'a Queue>) -> NodeBuilder<'a> {
        queue.into_iter().fold(graph.node(), NodeBuilder::on)
    }
    let own = device.queue()?;
    for queue in [None, Some(&own)] {
        let graph = Graph::builder().workers(1).queues_per_device(1).build()?;
        let [child, sibling, later] = marks(device);
        let start = graph.user_event("start");
        let bad = node(&graph, queue)
            .label("bad")
            .after(start.node())
            .command(foreign(device, || Err(oops())));
        let doomed = node(&graph, queue).label("child").after(&bad).command(child.set());
        let spared = node(&graph, queue).after(start.node()).command(sibling.set());
        start.complete();

        assert_eq!((kind(&bad), kind(&doomed)), (ErrorKind::Failed, ErrorKind::Cancelled));
        assert_eq!(path(&doomed), ["bad", "child"]);
        outcome(&spared)?;
        outcome(&node(&graph, queue).command(later.set()))?;
        assert!(!child.is_set() && sibling.is_set() && later.is_set());
    }
    Ok(())
}

fn a_command_that_fails_late_cancels_those_behind_it(inner: &Device) -> Result<()> {
    let faulty = Faulty::new(inner.clone());
    let (graph, [first, left, right, last]) = (graph(), marks(faulty.device()));
    let gate = faulty.on(Operation::Run).once().gate();
    let bad = graph.node().label("bad").command(first.set());
    gate.wait_for(1)?;
    let sides =
        [&left, &right].map(|side| graph.node().label("side").after(&bad).command(side.set()));
    let end = graph.node().label("end").after_all(&sides).command(last.set());
    let is_submitted = inner.properties().stops_after_failure;
    assert_eq!(end.status(), if is_submitted { Status::Running } else { Status::Waiting });

    gate.fail();
    assert_eq!(path(&end), ["bad", "side", "end"]);
    assert!(sides.iter().chain([&end]).all(|node| kind(node) == ErrorKind::Cancelled));
    assert!(!left.is_set() && !right.is_set() && !last.is_set());
    Ok(())
}

fn one_failed_parent_decides_whichever_ends_last(device: &Device) -> Result<()> {
    let (graph, mark) = (graph(), Mark::new(device));
    for fails_first in [true, false] {
        let (good, bad) = (graph.user_event("good"), graph.user_event("bad"));
        let child = graph.node().after(good.node()).after(bad.node()).command(mark.set());
        if fails_first {
            bad.fail(oops());
            assert_eq!(child.status(), Status::Cancelled);
            good.complete();
        } else {
            good.complete();
            assert_eq!(child.status(), Status::Waiting);
            bad.fail(oops());
        }
        assert_eq!((kind(&child), path(&child)), (ErrorKind::Cancelled, vec!["bad".into()]));
    }
    assert!(!mark.is_set());
    Ok(())
}

fn a_command_added_after_the_failure_never_runs(device: &Device) -> Result<()> {
    let (graph, mark) = (graph(), Mark::new(device));
    let bad = graph.node().label("bad").command(foreign(device, || Err(oops())));
    assert_eq!(kind(&bad), ErrorKind::Failed);
    let late = graph.node().label("late").after(&bad).command(mark.set());
    assert_eq!(late.status(), Status::Cancelled);
    assert!(late.failure().unwrap().cause().to_string().contains("oops"));
    assert!(!mark.is_set());
    Ok(())
}

fn a_cancelled_command_does_not_run(device: &Device) -> Result<()> {
    let (graph, [own, child, sibling]) = (graph(), marks(device));
    let start = graph.user_event("start");
    let cancelled = graph.node().label("own").after(start.node()).command(own.set());
    let doomed = graph.node().label("child").after(&cancelled).command(child.set());
    let spared = graph.node().after(start.node()).command(sibling.set());
    assert!(cancelled.cancel() && !cancelled.cancel() && !doomed.cancel());
    start.complete();
    assert!(!spared.cancel(), "it has been submitted");

    graph.wait_timeout(PATIENCE)?;
    assert_eq!((kind(&cancelled), kind(&doomed)), (ErrorKind::Cancelled, ErrorKind::Cancelled));
    assert!(!own.is_set() && !child.is_set() && sibling.is_set());
    Ok(())
}

fn what_cancelled_commands_hold_is_released_at_once(inner: &Device) -> Result<()> {
    let faulty = Faulty::new(inner.clone());
    let (graph, device, (token, watch)) = (graph(), faulty.device(), token());
    let (slow, bad) = (graph.user_event("slow"), graph.user_event("bad"));
    let fill = graph.node().after(slow.node()).after(bad.node()).command(Mark::new(device).set());
    let call = graph.node().after(&fill).command(foreign(device, move || {
        _ = &token;
        Ok(())
    }));
    assert_eq!((faulty.usage(Place::Device).live_allocations, watch.strong_count()), (1, 1));

    bad.fail(oops());
    assert_eq!((call.status(), watch.strong_count()), (Status::Cancelled, 0));
    device.reclaim();
    assert_eq!(faulty.usage(Place::Device).live_allocations, 0);
    assert_eq!(faulty.count(Operation::Submit), 0);
    Ok(())
}

fn a_cleanup_command_runs_after_a_failure(device: &Device) -> Result<()> {
    let (graph, [tidy, next]) = (graph(), marks(device));
    let bad = graph.node().command(foreign(device, || Err(oops())));
    let cleanup = graph.node().after(&bad).cleanup().command(tidy.set());
    outcome(&graph.node().after(&cleanup).command(next.copy_of(&tidy)))?;
    assert!(bad.status() == Status::Failed && next.is_set());
    Ok(())
}

fn commands_follow_wrapped_events(inner: &Device) -> Result<()> {
    let faulty = Faulty::new(inner.clone());
    let (graph, queue) = (graph(), faulty.device().queue()?);
    let [good, bad, copied, spared] = marks(faulty.device());
    // Not the copy, which may reach its queue before the second fill does.
    let gate = faulty.on(Operation::Fill).times(2).gate();
    let wrapped = [
        graph.wrap("good", queue.submit(&good.set())?),
        graph.wrap("bad", queue.submit(&bad.set())?),
    ];
    let copy = graph.node().after(&wrapped[0]).command(copied.copy_of(&good));
    let doomed = graph.node().label("child").after(&wrapped[1]).command(spared.set());
    assert!(!wrapped[0].cancel());
    assert_eq!(copy.status() == Status::Running, inner.properties().stops_after_failure);

    gate.pass(1);
    gate.fail();
    outcome(&copy)?;
    assert_eq!(path(&doomed), ["bad", "child"]);
    assert!(copied.is_set() && !spared.is_set());

    let finished = queue.mark()?;
    _ = finished.wait();
    assert!(graph.wrap("finished", finished).status().is_finished());
    Ok(())
}

fn a_pipelined_chain_runs_in_order(device: &Device) -> Result<()> {
    let (graph, marks) = (Graph::builder().pipelined(true).build()?, marks::<20>(device));
    let mut nodes = vec![graph.node().command(marks[0].set())];
    for pair in marks.windows(2) {
        nodes.push(graph.node().after_all(nodes.last()).command(pair[1].copy_of(&pair[0])));
    }
    assert!(nodes.iter().all(|node| !node.cancel()), "all were submitted as they were added");
    wait_all_timeout(&nodes, PATIENCE)?;
    assert!(marks[19].is_set());
    Ok(())
}
