#![doc = include_str!("../README.md")]

mod clock;
mod growable;
mod heap;
mod inner;
mod last_return;
mod ledger;
mod line;
mod matrix;
mod pool;
mod recording;
mod report;
mod request;
mod requester;
mod sequence;
mod state;
mod store;
mod ticket;

pub use growable::Growable;
#[cfg(feature = "ascend")]
pub use hal_ascend as ascend;
#[cfg(feature = "cpu")]
pub use hal_cpu as cpu;
#[cfg(feature = "cuda")]
pub use hal_cuda as cuda;
#[cfg(feature = "opencl")]
pub use hal_opencl as opencl;
pub use hal_runtime as hal;
pub use hal_runtime::{Error, ErrorKind, Place, Result};
pub use matrix::{HostMatrix, Matrix, Shape};
pub use pool::Pool;
pub use recording::Recording;
pub use report::{Holder, Stats};
pub use sequence::SequenceBuilder;
