//! The `xpuhal` binary, run as its users run it.

mod support;

// `devices` and `check`

// `replay`

// `run`
#[cfg(target_os = "linux")]
mod run;

// `stats`
mod stats;

// On fake drivers
#[cfg(all(feature = "ascend", target_os = "linux"))]
mod ascend;
