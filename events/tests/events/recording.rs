//! The trace and the Graphviz file.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use hal_events::{ErrorKind, Graph, Recording, Result};
use serde_json::Value;

use crate::support::{Mark, PATIENCE, graph, oops, outcome};

const AWKWARD: &str = "a \"b\" \\N &lt; <c> }; é\\";

/// Eight nodes and eight edges.
fn record() -> Result<Recording> {
    let (graph, device) = (Graph::builder().record(100).build()?, hal_cpu::open(0)?);
    let queues = [device.timed_queue()?, device.queue()?];
    let (start, pending) = (graph.user_event("start"), graph.user_event("pending"));
    let fill = |label, queue| graph.node().label(label).on(queue);
    let left = fill("left", &queues[0]).after(start.node()).command(Mark::new(&device).set());
    let right = fill(AWKWARD, &queues[1]).after(&left).command(Mark::new(&device).set());
    let join = graph.node().after(&left).after(&right).join();
    let bad = graph.node().label("bad").after(&join).task(|| Err(oops()));
    let doomed = graph.node().label("doomed").after(&bad).after(pending.node()).join();
    start.complete();
    _ = outcome(&doomed);
    graph.node().label("late").after(&left).join().on_finish(drop);
    graph.recording()
}

fn trace_events(recording: &Recording) -> Vec<Value> {
    let mut text = Vec::new();
    recording.write_trace(&mut text).unwrap();
    serde_json::from_value(serde_json::from_slice::<Value>(&text).unwrap()["traceEvents"].take())
        .unwrap()
}

fn phase<'a>(events: &'a [Value], phase: &'a str) -> impl Iterator<Item = &'a Value> + Clone {
    events.iter().filter(move |event| event["ph"] == phase)
}

fn nanos(microseconds: &Value) -> u64 {
    (microseconds.as_f64().unwrap() * 1e3).round() as u64
}

/// The node whose slice an event falls in. There must be just one.
fn slice_around<'a>(events: &'a [Value], event: &Value) -> &'a str {
    let mut around = phase(events, "X").filter(|slice| {
        let start = nanos(&slice["ts"]);
        slice["tid"] == event["tid"]
            && (start..start + nanos(&slice["dur"])).contains(&nanos(&event["ts"]))
    });
    let slice = around.next().expect("it is inside a slice");
    assert_eq!(around.next(), None);
    slice["name"].as_str().unwrap()
}

#[test]
fn the_trace_keeps_control_characters() -> Result<()> {
    let (graph, text) = (Graph::builder().record(1).build()?, "two\nlines\t\0");
    graph.user_event(text).complete();
    assert_eq!(phase(&trace_events(&graph.recording()?), "X").next().unwrap()["name"], text);
    Ok(())
}

#[test]
fn the_trace_has_tracks_arrows_and_marks() -> Result<()> {
    let events = trace_events(&record()?);
    let track_of = |name: &str| {
        let slice = phase(&events, "X").find(|slice| slice["name"] == name).unwrap();
        let track = phase(&events, "M").find(|track| track["tid"] == slice["tid"]).unwrap();
        track["args"]["name"].as_str().unwrap()
    };
    assert_eq!(phase(&events, "X").count(), 8);
    assert_eq!([track_of("left"), track_of(AWKWARD)], ["cpu:0 queue 0", "cpu:0 queue 1"]);
    assert!(track_of("FAILED: bad").starts_with("worker "));
    assert_eq!(track_of("CANCELLED: doomed"), "not run");
    assert_ne!(track_of("start"), track_of("WAITING: pending"));

    let arrows = phase(&events, "s").zip(phase(&events, "f")).map(|(from, to)| {
        assert!(from["id"] == to["id"] && nanos(&from["ts"]) < nanos(&to["ts"]));
        [slice_around(&events, from), slice_around(&events, to)]
    });
    let expected = [
        ["start", "left"],
        ["left", AWKWARD],
        ["left", "join #4"],
        [AWKWARD, "join #4"],
        ["join #4", "FAILED: bad"],
        ["FAILED: bad", "CANCELLED: doomed"],
        ["WAITING: pending", "CANCELLED: doomed"],
        ["left", "late"],
    ];
    assert_eq!(Vec::from_iter(arrows), expected);

    let errors = Vec::from_iter(phase(&events, "i").map(|mark| &mark["args"]["error"]));
    assert_eq!(errors, ["bad failed: oops", "cancelled (bad -> doomed): bad failed: oops"]);
    Ok(())
}

#[test]
fn graphviz_draws_labels_as_text_in_the_colours_of_their_status() -> Result<()> {
    let dot =
        Command::new("dot").arg("-Tjson").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let dot = dot.map_err(|error| format!("Graphviz's dot: {error}"));
    let Some(mut dot) = hal_conformance::or_skip(dot) else { return Ok(()) };
    record()?.write_graphviz(dot.stdin.take().unwrap()).unwrap();
    let drawn: Value = serde_json::from_slice(&dot.wait_with_output().unwrap().stdout).unwrap();

    let nodes = drawn["objects"].as_array().unwrap();
    let colour = |label: &str| {
        let shows = |node: &&Value| {
            node["_ldraw_"].as_array().unwrap().iter().any(|op| op["text"] == label)
        };
        nodes.iter().find(shows).expect(label)["fillcolor"].as_str().unwrap()
    };
    assert_eq!((nodes.len(), drawn["edges"].as_array().unwrap().len()), (8, 8));
    assert_eq!(colour(AWKWARD), colour("left"));
    let colours = std::collections::HashSet::from(["left", "bad", "doomed", "pending"].map(colour));
    assert_eq!(colours.len(), 4);
    Ok(())
}

#[test]
fn only_the_latest_nodes_are_kept() -> Result<()> {
    let graph = Graph::builder().record(10).build()?;
    (0..25).fold(None, |last, _| Some(graph.node().after_all(&last).task(|| Ok(()))));
    graph.wait_timeout(PATIENCE)?;
    let recording = graph.recording()?;
    let events = trace_events(&recording);
    let mut text = Vec::new();
    recording.write_trace(&mut text).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&text).unwrap()["otherData"]["forgotten_nodes"], 15);
    assert_eq!((phase(&events, "X").count(), phase(&events, "s").count()), (10, 9));
    Ok(())
}

#[test]
fn a_missing_recording_or_a_full_disk_is_an_error() -> Result<()> {
    assert_eq!(graph().recording().unwrap_err().kind(), ErrorKind::InvalidInput);
    let recording = record()?;
    let full = || Box::new(io::Cursor::new([0u8; 10])) as Box<dyn Write>;
    assert!(recording.write_trace(full()).is_err() && recording.write_graphviz(full()).is_err());
    Ok(())
}
