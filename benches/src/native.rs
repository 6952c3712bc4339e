//! Peers written in C or C++, which are compiled when their case is set up.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use crate::Result;

/// Where `benches/install-peers.sh` puts what the system's packages do not have.
pub fn tools_folder() -> PathBuf {
    let in_home = || std::env::home_dir().unwrap_or_default().join(".cache/xpuhal");
    std::env::var_os("XPUHAL_TOOLS").map_or_else(in_home, PathBuf::from)
}

/// A program from `benches/peers`, in a folder that is removed when this is dropped.
#[derive(Debug)]
pub struct NativePeer(TempDir);

impl NativePeer {
    /// Compiles `benches/peers/{file}` with full optimisation.
    ///
    /// # Errors
    /// A hint for the user, if the compiler or a library is missing.
    pub fn compile(compiler: &str, file: &str, flags: &[&str]) -> Result<Self, String> {
        let compile = || -> Result<Self> {
            let peer = Self(TempDir::new()?);
            let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("peers").join(file);
            output(
                Command::new(compiler).arg(source).args(flags).args(["-O3", "-o"]).arg(peer.path()),
            )?;
            Ok(peer)
        };
        compile().map_err(|error| format!("run benches/install-peers.sh ({compiler}: {error})"))
    }

    /// Where the program is.
    pub fn path(&self) -> PathBuf {
        self.0.path().join("peer")
    }

    /// Runs the program, which checks its own result and prints the nanoseconds that it measured.
    ///
    /// # Errors
    /// If it fails, or prints anything else.
    pub fn time(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Duration> {
        let printed = output(Command::new(self.path()).args(arguments))?;
        Ok(Duration::from_nanos(printed.trim().parse()?))
    }
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        let first_line = complaint.lines().next().unwrap_or_default();
        return Err(format!("{}: {first_line}", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
