//! One suite for every transport. See `support::everywhere`.

mod atomics;
mod collectives;
mod dynamic;
mod epochs;
mod failures;
mod layouts;
mod loans;
mod operations;
#[cfg(target_os = "linux")]
mod processes;
mod support;
mod windows;
