//! MPI-style one-sided windows between threads, processes and machines.

#[cfg(feature = "ascend")]
pub use hal_ascend as ascend;
pub use hal_core as hal;
#[cfg(feature = "cpu")]
pub use hal_cpu as cpu;
#[cfg(feature = "cuda")]
pub use hal_cuda as cuda;
#[cfg(feature = "opencl")]
pub use hal_opencl as opencl;
