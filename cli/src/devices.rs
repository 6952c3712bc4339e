//! `xpuhal devices`.

use std::process::ExitCode;

use xpuhal::{ErrorKind, Result};

use crate::output::Output;

pub(crate) fn run(_output: Output) -> Result<ExitCode> {
    Err(ErrorKind::Unsupported.into())
}
