//! `xpuhal stats`.

use std::process::ExitCode;

use xpuhal::{ErrorKind, Result};

use crate::output::Output;

#[derive(clap::Args)]
pub(crate) struct Arguments {}

pub(crate) fn run(_arguments: &Arguments, _output: Output) -> Result<ExitCode> {
    Err(ErrorKind::Unsupported.into())
}
