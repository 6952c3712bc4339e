//! The behaviour of `hal-sync`, through its public API.
#![cfg(not(loom))]

mod backoff;
mod block;
#[cfg(target_os = "linux")]
mod cuda;
#[cfg(feature = "cpu")]
mod device;
mod fairness;
mod lock;
mod notifier;
mod semaphore;
mod stress;
mod support;
