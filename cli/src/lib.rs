//! The `xpuhal` command. It is a library only so that the benchmarks can reach `stats`: nothing
//! here is an API.
#![doc(hidden)]

mod check;
mod devices;
mod options;
mod output;
mod replay;
mod run;
pub mod stats;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::output::Output;

/// Accelerators from safe Rust: CUDA, Ascend, OpenCL and the CPU
#[derive(Parser)]
#[command(name = "xpuhal", version, after_help = EXIT_STATUS)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print JSON, and nothing else, on standard output
    #[arg(long, global = true)]
    json: bool,
}

const EXIT_STATUS: &str = "Exit status: 0 for success, 1 when the job ran and part of it failed, \
    2 for a wrong call, unreadable input or an unusable device, 130 after Ctrl-C.";

#[derive(Subcommand)]
enum Command {
    /// List the devices, and say why each other back end is unavailable
    Devices,
    /// Give the per-channel histogram, mean and standard deviation of a set of images
    Stats(stats::Arguments),
    /// Run the conformance suite on a device
    Check(check::Arguments),
    /// Run a trace of buffer lifetimes through the pool, to find the budget that it needs
    Replay(replay::Arguments),
    /// Start a program as several ranks
    Run(run::Arguments),
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let Arguments { command, json } = Arguments::parse();
    let output = Output::new(json);
    let outcome = match command {
        Command::Devices => devices::run(output),
        Command::Stats(arguments) => stats::run(&arguments, output),
        Command::Check(arguments) => check::run(&arguments, output),
        Command::Replay(arguments) => replay::run(&arguments, output),
        Command::Run(arguments) => run::run(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        output::complain(error);
        ExitCode::from(2)
    })
}
