//! The result of a check, with all that a bug report needs to say about the machine.

use std::env::consts::{ARCH, OS};
use std::fmt;

use hal_conformance::Report;
use serde::Serialize;
use xpuhal::Device;

use crate::devices::Description;

#[derive(Serialize)]
pub(super) struct Findings {
    device: String,
    passed: usize,
    failed: usize,
    skipped: usize,
    cases: Vec<Case>,
    version: &'static str,
    system: String,
    properties: Description,
    /// The cases that did not pass, and the totals.
    #[serde(skip)]
    summary: String,
}

#[derive(Serialize)]
struct Case {
    name: String,
    outcome: &'static str,
    reason: Option<String>,
    seconds: f64,
}

impl Findings {
    /// Asks the device before the run, after which it may no longer answer.
    pub(super) fn gather(device: &Device, run: impl FnOnce() -> Report) -> Self {
        let properties = Description::of(device);
        let report = run();
        let cases = report.cases().iter().map(|case| Case {
            name: case.name.clone(),
            outcome: case.outcome.label(),
            reason: case.outcome.reason().map(Into::into),
            seconds: case.duration.as_secs_f64(),
        });
        Self {
            device: device.to_string(),
            passed: report.passed(),
            failed: report.failed(),
            skipped: report.skipped(),
            cases: cases.collect(),
            version: env!("CARGO_PKG_VERSION"),
            system: format!("{OS} {ARCH}"),
            properties,
            summary: report.to_string(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.cases.is_empty()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failed > 0
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { version, system, properties, summary, .. } = self;
        let seconds: f64 = self.cases.iter().map(|case| case.seconds).sum();
        write!(
            f,
            "xpuhal {version} on {system}, checked in {seconds:.1} s\n{properties}\n{summary}"
        )
    }
}
