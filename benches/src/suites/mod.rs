//! The suites. Each is a feature of this crate.

#[cfg(feature = "channel")]
mod channel;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "events")]
mod events;
#[cfg(feature = "hal")]
mod hal;
#[cfg(feature = "mpi")]
mod mpi;
#[cfg(feature = "pool")]
mod pool;
#[cfg(feature = "rma")]
mod rma;
#[cfg(feature = "sync")]
mod sync;

use crate::Case;

/// Every suite in this build, by name.
pub const ALL: &[(&str, &[Case])] = &[
    #[cfg(feature = "hal")]
    ("hal", hal::CASES),
    #[cfg(feature = "cuda")]
    ("cuda", cuda::CASES),
    #[cfg(feature = "sync")]
    ("sync", sync::CASES),
    #[cfg(feature = "pool")]
    ("pool", pool::CASES),
    #[cfg(feature = "events")]
    ("events", events::CASES),
    #[cfg(feature = "channel")]
    ("channel", channel::CASES),
    #[cfg(feature = "rma")]
    ("rma", rma::CASES),
    #[cfg(feature = "mpi")]
    ("mpi", mpi::CASES),
];
