//! Accelerators from safe Rust: pools, event graphs, channels, windows and semaphores on CUDA, Ascend, OpenCL and the CPU.
