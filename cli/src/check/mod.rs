//! `xpuhal check`.

#[cfg(feature = "ascend")]
mod ascend;
mod foreign;
mod report;
mod semaphores;

use std::process::ExitCode;
use std::time::Duration;

use hal_conformance::Suite;
use indicatif::ProgressBar;
use xpuhal::{Device, Error, ErrorKind, Result};

use crate::options::DeviceOption;
use crate::output::Output;
use report::Findings;

/// With these, the command ends within a minute whatever the device does.
const CASE_LIMIT: Duration = Duration::from_secs(20);
const TOTAL_LIMIT: Duration = Duration::from_secs(55);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    device: DeviceOption,
    /// Run only the cases whose names contain this text
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
}

pub(crate) fn run(arguments: &Arguments, output: Output) -> Result<ExitCode> {
    let device = arguments.device.open()?;
    let only = arguments.only.as_deref().unwrap_or_default();
    let progress = ProgressBar::new_spinner();
    let findings = Findings::gather(&device, || {
        suite(&device).only(only).run_with(|case| progress.set_message(case.name.clone()))
    });
    progress.finish_and_clear();
    if findings.is_empty() {
        return Err(Error::new(
            ErrorKind::InvalidInput,
            format!("no case has `{only}` in its name"),
        ));
    }
    output.print(&findings)?;
    #[cfg(unix)]
    if findings.has_failed() {
        // A hung case still has a thread in the driver, whose exit handlers might wait for it.
        signal_hook::low_level::exit(1);
    }
    Ok(ExitCode::from(u8::from(findings.has_failed())))
}

fn suite(device: &Device) -> Suite {
    let id = device.to_string();
    let suite =
        Suite::new(move || xpuhal::open(&id)).case_limit(CASE_LIMIT).total_limit(TOTAL_LIMIT);
    #[cfg(feature = "ascend")]
    let suite = ascend::add_cases(suite, device);
    let add =
        |suite: Suite, (name, case): &(_, _)| suite.case(format!("semaphores::{name}"), *case);
    semaphores::CASES.iter().fold(foreign::supply(suite, device), add)
}
