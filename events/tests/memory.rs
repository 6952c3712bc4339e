//! A graph that runs for ever keeps memory flat. Counting needs a process with no other test in it.
#![cfg(not(loom))]

use std::time::Duration;

use hal_conformance::CountingHeap;
use hal_events::hal::Command;
use hal_events::{ErrorKind, Graph, Result};

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

#[test]
fn an_endless_graph_keeps_memory_flat() -> Result<()> {
    let fill = Command::fill(&hal_cpu::open(0)?.alloc::<u8>(1)?, 1)?;
    for recorded in [0, 200] {
        let graph = Graph::builder().workers(2).record(recorded).build()?;
        let shutdown = graph.user_event("shutdown");
        let (mut good, mut bad) = (graph.node().join(), graph.user_event("bad").node().clone());
        let mut live_bytes_after = |rounds| -> Result<usize> {
            for round in 0..rounds {
                let command = graph.node().after(&good).command(fill.clone());
                good = graph.node().label("good").after(&command).task(|| Ok(()));
                good.on_finish(drop);
                bad = graph.node().label("bad").after(&bad).command(fill.clone());
                graph.node().after(shutdown.node()).command(fill.clone()).cancel();
                let gave_up = shutdown.node().wait_timeout(Duration::ZERO).unwrap_err();
                assert_eq!(gave_up.kind(), ErrorKind::TimedOut);
                if round % 50 == 49 {
                    good.wait()?;
                }
            }
            Ok(HEAP.live_bytes())
        };
        let (warm, late) = (live_bytes_after(500)?, live_bytes_after(4000)?);
        // The slack is for what is in flight, and is 30 bytes for each round.
        assert!(late < warm + 120_000, "{warm} bytes grew to {late}");
    }
    Ok(())
}
