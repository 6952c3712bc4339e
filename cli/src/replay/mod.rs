//! `xpuhal replay`.

mod play;
mod plot;
mod trace;

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;

use bytesize::ByteSize;
use serde::Serialize;
use xpuhal::pool::{Pool, Stats};
use xpuhal::{Device, ErrorKind, Place, Queue, Result};

use self::play::{Outcome, Refusal, Schedule};
use self::plot::Plot;
use crate::options::{DeviceOption, parse_size};
use crate::output::{Output, complain, file_error};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A CSV file with the columns id, lower, upper and size: a buffer of `size` bytes lives from
    /// the time `lower` up to but not including `upper`
    trace: PathBuf,
    #[command(flatten)]
    device: DeviceOption,
    /// The most memory that the pool may reserve, such as 2GiB [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    budget: Option<usize>,
    /// Use the first budget that fits, going up from the peak of live memory in steps of 1%
    #[arg(long, conflicts_with = "budget")]
    find_budget: bool,
    /// Draw live and reserved memory
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

pub(crate) fn run(arguments: &Arguments, output: Output) -> Result<ExitCode> {
    let path = &arguments.trace;
    let lifetimes = trace::read(path).map_err(|cause| file_error(path, cause))?;
    if let Some(plot) = &arguments.plot
        && plot.canonicalize().is_ok_and(|plot| path.canonicalize().is_ok_and(|path| path == plot))
    {
        return Err(file_error(plot, "the plot would overwrite the trace"));
    }
    let schedule = Schedule::new(&lifetimes);
    let device = arguments.device.open()?;
    let queue = device.queue()?;
    let budget = if arguments.find_budget {
        Some(find_budget(&schedule, &queue)?)
    } else {
        arguments.budget
    };

    let pool = new_pool(&device, budget);
    let mut plot = arguments.plot.as_ref().map(|file| (file, Plot::new(schedule.len(), budget)));
    let sample = |live| plot.iter_mut().for_each(|(_, plot)| plot.sample(live, &pool));
    let Outcome { driver_allocations, stats, refusal } = schedule.play(&pool, &queue, sample)?;

    let report = Report {
        device: device.to_string(),
        buffers: lifetimes.len(),
        budget_bytes: budget,
        peak_live_bytes: schedule.peak(|size| size),
        peak_reserved_bytes: stats.peak_reserved_bytes,
        driver_allocations,
        failed: refusal.map(|refusal| Failure::new(&refusal, &stats)),
    };
    if let Some((file, plot)) = plot {
        let title = path.file_name().unwrap_or_default().to_string_lossy();
        std::fs::write(file, plot.to_svg(&title, &report))
            .map_err(|error| file_error(file, error))?;
    }
    output.print(&report)?;
    report.failed.iter().for_each(|failure| complain(&failure.error));
    Ok(ExitCode::from(u8::from(report.failed.is_some())))
}

fn new_pool(device: &Device, budget: Option<usize>) -> Pool {
    match budget {
        Some(bytes) => Pool::with_budget(device, Place::Device, bytes).unzeroed(),
        None => Pool::unbounded(device, Place::Device).unzeroed(),
    }
}

/// Each budget places blocks in its own way, so one that fits proves nothing about the next, and
/// bisection could mislead. The search also ends where the device runs out.
fn find_budget(schedule: &Schedule<'_>, queue: &Queue) -> Result<usize> {
    let probe = new_pool(queue.device(), None);
    let mut budget = schedule.peak(|size| probe.footprint(size));
    loop {
        let outcome = schedule.play(&new_pool(queue.device(), Some(budget)), queue, drop)?;
        if outcome.refusal.is_none_or(|refusal| refusal.error.kind() != ErrorKind::WouldBlock) {
            return Ok(budget);
        }
        budget = budget.saturating_add(budget.div_ceil(100));
    }
}

#[derive(Serialize)]
struct Report {
    device: String,
    buffers: usize,
    budget_bytes: Option<usize>,
    /// Of the whole trace, even if it did not fit.
    peak_live_bytes: usize,
    peak_reserved_bytes: usize,
    driver_allocations: [u64; 2],
    failed: Option<Failure>,
}

#[derive(Serialize)]
struct Failure {
    id: Option<String>,
    line: usize,
    size: usize,
    pass: usize,
    error: String,
}

impl Failure {
    fn new(Refusal { request, pass, error }: &Refusal<'_>, stats: &Stats) -> Self {
        let name = request.id.as_ref().map_or("the buffer".into(), |id| format!("buffer {id:?}"));
        let cause = match error.kind() {
            ErrorKind::WouldBlock => format!(
                "{} is live, and the largest free block is {}",
                size(stats.live_bytes),
                size(stats.largest_free_block)
            ),
            _ => error.to_string(),
        };
        let (line, size, time) = (request.line, request.size, request.lower);
        let error = format!(
            "{name} on line {line} ({size} bytes at time {time}, pass {pass}) does not fit: {cause}"
        );
        Self { id: request.id.clone(), line, size, pass: *pass, error }
    }
}

impl Report {
    /// A size, and how it compares with the peak of live memory.
    fn compared(&self, bytes: usize) -> String {
        match self.peak_live_bytes {
            0 => size(bytes),
            live => format!("{}, {:.2} × peak live", size(bytes), bytes as f64 / live as f64),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, second] = self.driver_allocations;
        writeln!(f, "Device              {}", self.device)?;
        writeln!(f, "Buffers             {}", self.buffers)?;
        writeln!(f, "Peak live           {}", size(self.peak_live_bytes))?;
        writeln!(f, "Peak reserved       {}", self.compared(self.peak_reserved_bytes))?;
        writeln!(f, "Driver allocations  {first} in the first pass, {second} in the second")?;
        let verdict = if self.failed.is_some() { "does not fit" } else { "fits" };
        match self.budget_bytes {
            Some(bytes) => {
                writeln!(
                    f,
                    "Budget              {} ({bytes} bytes): {verdict}",
                    self.compared(bytes)
                )
            }
            None => writeln!(f, "Budget              none; --find-budget looks for one that fits"),
        }
    }
}

fn size(bytes: usize) -> String {
    format!("{:.2}", ByteSize(bytes as u64))
}
