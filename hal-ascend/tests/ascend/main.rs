//! The real back end, on the fake driver. This tests our reading of AscendCL, not an NPU.

mod channels;
mod support;
mod transfers;
