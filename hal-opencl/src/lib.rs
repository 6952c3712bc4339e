//! The OpenCL back end of xpuhal.
