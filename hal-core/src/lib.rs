//! Devices, queues, buffers and events for accelerators.

mod error;

pub use error::{Error, ErrorKind, Result};
