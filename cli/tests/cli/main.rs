//! The `xpuhal` binary, run as its users run it.

mod support;

// `devices` and `check`

// `replay`

// `run`

// `stats`

// On fake drivers
