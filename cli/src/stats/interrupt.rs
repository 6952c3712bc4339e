//! Ctrl-C.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use xpuhal::channel::Registry;
use xpuhal::{Error, ErrorKind, Result};

const STATUS: u8 = 130;

/// Whether the user has asked to stop.
pub(super) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// Makes Ctrl-C shut the registry down, which ends the run through its ordinary error paths.
    pub(super) fn shuts_down(registry: &Registry) -> Result<Self> {
        let flag = Arc::default();
        listen(&flag, registry.clone()).map_err(|error| {
            Error::new(ErrorKind::Failed, format!("cannot catch Ctrl-C: {error}"))
        })?;
        Ok(Self(flag))
    }

    pub(super) fn exit_code(&self) -> Option<ExitCode> {
        self.0.load(Ordering::SeqCst).then(|| STATUS.into())
    }
}

#[cfg(unix)]
fn listen(flag: &Arc<AtomicBool>, registry: Registry) -> std::io::Result<()> {
    use std::thread;
    use std::time::{Duration, Instant};

    use signal_hook::consts::SIGINT;
    use signal_hook::iterator::Signals;

    /// For what a registry cannot stop: one huge image, a kernel compiler or another rank.
    const GRACE: Duration = Duration::from_millis(600);

    // Set in the handler itself, so it is up before another rank's exit can look like a failure.
    signal_hook::flag::register(SIGINT, flag.clone())?;
    let mut signals = Signals::new([SIGINT])?;
    let shut_down = move || {
        signals.forever().next();
        let start = Instant::now();
        drop(registry.shutdown(GRACE));
        thread::sleep(GRACE.saturating_sub(start.elapsed()));
        signal_hook::low_level::exit(STATUS.into())
    };
    thread::Builder::new().name("ctrl-c".into()).spawn(shut_down).map(drop)
}

/// The system ends the process.
#[cfg(not(unix))]
fn listen(_flag: &Arc<AtomicBool>, _registry: Registry) -> std::io::Result<()> {
    Ok(())
}
