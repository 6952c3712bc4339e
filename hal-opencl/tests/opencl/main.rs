//! The back end on the first OpenCL device. `scripts/checks/opencl-drivers.sh` varies the driver.

mod conformance;
mod devices;
mod interop;
mod kernels;
mod support;
