//! The three kinds of memory.

mod device;
mod host;

pub(crate) use device::{DeviceMemory, Window};
pub(crate) use host::{PinnedMemory, SharedMemory};
