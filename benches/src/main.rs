//! Runs one suite beside its peers.

use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use hal_benches::{Measurement, measure, suites};
use serde_json::json;

/// Runs a benchmark suite beside its peers. A ratio is the peer's time over ours.
#[derive(Parser)]
struct Arguments {
    #[arg(value_parser = PossibleValuesParser::new(suites::ALL.iter().map(|(name, _)| name)))]
    suite: String,
    /// Run only these cases
    cases: Vec<String>,
    /// Print a line of JSON for each case and peer
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    suites::serve_if_rank();
    let arguments = Arguments::parse();
    let suite = suites::ALL.iter().filter(|(name, _)| *name == arguments.suite);
    let mut cases: Vec<_> = suite.flat_map(|(_, cases)| *cases).collect();
    if let Some(name) = arguments.cases.iter().find(|name| cases.iter().all(|c| c.name != *name)) {
        eprintln!("suite {} has no case {name}", arguments.suite);
        return ExitCode::from(2);
    }
    if !arguments.cases.is_empty() {
        cases.retain(|case| arguments.cases.iter().any(|name| name == case.name));
    }

    let mut status = ExitCode::SUCCESS;
    for case in cases {
        match (case.set_up)().and_then(measure) {
            Ok(measurement) if arguments.json => print_json(case.name, &measurement),
            Ok(measurement) => print_table(case.name, &measurement),
            Err(error) => {
                eprintln!("{}: {error}", case.name);
                status = ExitCode::FAILURE;
            }
        }
    }
    status
}

fn print_json(case: &str, measurement: &Measurement) {
    let mut line =
        json!({"case": case, "peer": null, "ours_ns": measurement.ours_ns, "peer_ns": null});
    for (name, value) in &measurement.figures {
        line[*name] = json!(value);
    }
    if measurement.peers.is_empty() {
        println!("{line}");
    }
    for (peer, time) in &measurement.peers {
        let mut line = line.clone();
        line["peer"] = json!(peer);
        match time {
            Ok(peer_ns) => line["peer_ns"] = json!(peer_ns),
            Err(hint) => line["hint"] = json!(hint),
        }
        println!("{line}");
    }
}

fn print_table(case: &str, measurement: &Measurement) {
    let ours_ns = measurement.ours_ns;
    println!("{case:<32}{ours_ns:>16.1} ns");
    for (peer, time) in &measurement.peers {
        match time {
            Ok(ns) => println!("  {peer:<30}{ns:>16.1} ns   ratio {:.2}", ns / ours_ns),
            Err(hint) => println!("  {peer:<30}not run: {hint}"),
        }
    }
    for (name, value) in &measurement.figures {
        println!("  {name:<30}{value:>16.2}");
    }
}
