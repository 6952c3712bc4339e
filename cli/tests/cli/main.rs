//! The `xpuhal` binary, run as its users run it.

mod support;

// `devices` and `check`
mod check;
mod devices;
mod semaphores;

// `replay`
mod replay;

// `run`
#[cfg(target_os = "linux")]
mod run;

// `stats`
#[cfg(feature = "mpi")]
mod mpi;
mod stats;

// On fake drivers
#[cfg(all(feature = "ascend", target_os = "linux"))]
mod ascend;
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod cuda;
