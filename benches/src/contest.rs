//! How a suite describes what it measures.

use std::fmt;
use std::time::Duration;

/// Any error ends the case that raised it.
pub type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// Does the operation the given number of times, checks the result, and returns the time that
/// the operations alone took.
pub type Workload = Box<dyn FnMut(u64) -> Result<Duration>>;

/// A named contest, which is set up only if it is going to run.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// The name in the output.
    pub name: &'static str,
    /// Opens devices, allocates and compiles.
    pub set_up: fn() -> Result<Contest>,
}

/// Someone else's way to do the same work.
pub struct Peer {
    /// The name in the output.
    pub name: &'static str,
    /// The workload, or a hint on how to install what it needs.
    pub workload: Result<Workload, String>,
}

/// Our workload and its peers.
pub struct Contest {
    /// xpuhal's safe public API, with its checks on.
    pub ours: Workload,
    /// None, for a figure that is only reported.
    pub peers: Vec<Peer>,
    /// Bytes that one operation processes, to report a throughput.
    pub bytes: Option<u64>,
    pub(crate) figures: Vec<(&'static str, Box<Figure>)>,
}

type Figure = dyn FnOnce() -> Result<f64>;

impl Contest {
    /// A contest without peers so far. See [`Workload`].
    pub fn new(ours: impl FnMut(u64) -> Result<Duration> + 'static) -> Self {
        Self { ours: Box::new(ours), peers: Vec::new(), bytes: None, figures: Vec::new() }
    }

    /// Adds a peer.
    #[must_use]
    pub fn peer(
        self,
        name: &'static str,
        peer: impl FnMut(u64) -> Result<Duration> + 'static,
    ) -> Self {
        self.optional_peer(name, Ok(Box::new(peer)))
    }

    /// Adds a peer that may not be installed.
    #[must_use]
    pub fn optional_peer(mut self, name: &'static str, workload: Result<Workload, String>) -> Self {
        self.peers.push(Peer { name, workload });
        self
    }

    /// Says how many bytes one operation processes.
    #[must_use]
    pub fn bytes(mut self, bytes: u64) -> Self {
        self.bytes = Some(bytes);
        self
    }

    /// Adds a figure that is taken once, after the timed rounds. Its name ends in its unit.
    #[must_use]
    pub fn figure(
        mut self,
        name: &'static str,
        take: impl FnOnce() -> Result<f64> + 'static,
    ) -> Self {
        self.figures.push((name, Box::new(take)));
        self
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl fmt::Debug for Contest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Contest").field("peers", &self.peers).finish_non_exhaustive()
    }
}
