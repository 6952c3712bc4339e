//! One suite for every transport. See `support::everywhere`.

#![cfg(not(loom))]

#[cfg(feature = "mpi")]
mod adopted;
mod atomics;
mod collectives;
mod devices;
mod dynamic;
mod epochs;
mod failures;
mod layouts;
mod loans;
#[cfg(feature = "mpi")]
mod mpi;
mod operations;
mod panicking_device;
#[cfg(target_os = "linux")]
mod processes;
mod support;
mod waiting;
mod windows;
