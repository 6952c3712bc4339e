#![doc = include_str!("../README.md")]
// `tests/loom.rs` builds the two locks by themselves.
#![cfg(not(loom))]

// Each layer uses only those after it: `job`, `window`, `epoch`, `state`, `comm`,
// `bootstrap` and `transport`.
mod address;
mod bootstrap;
mod borrowing;
mod combine;
mod comm;
mod cores;
mod element;
mod epoch;
mod error;
mod group;
mod job;
mod operand;
mod primitive;
mod retry;
mod state;
mod transport;
mod window;

#[cfg(feature = "ascend")]
pub use hal_ascend as ascend;
#[cfg(feature = "cpu")]
pub use hal_cpu as cpu;
#[cfg(feature = "cuda")]
pub use hal_cuda as cuda;
#[cfg(feature = "opencl")]
pub use hal_opencl as opencl;
pub use hal_runtime as hal;
pub use hal_runtime::{Error, ErrorKind, Result};
pub use half;
#[cfg(feature = "mpi")]
pub use mpi;

pub use self::address::Address;
pub use self::comm::Comm;
pub use self::element::{Complex, Element, Integer, LocF32, LocF64, LocI16, LocI32, LocI64, Op};
pub use self::epoch::{Assert, Epoch, Exposure, Fence, Lock, LockMode, Request, Signal, Started};
pub use self::group::Group;
pub use self::job::{Job, launch};
pub use self::operand::{Destination, Layout, Origin, Own, Position};
pub use self::state::{ErrorHandler, Flavor, MemoryModel};
pub use self::window::{AttributeKey, Compare, Region, Segment, Window, WindowBuilder};
