//! `xpuhal run`.

use std::process::ExitCode;

use xpuhal::{ErrorKind, Result};

#[derive(clap::Args)]
pub(crate) struct Arguments {}

pub(crate) fn run(_arguments: &Arguments) -> Result<ExitCode> {
    Err(ErrorKind::Unsupported.into())
}
