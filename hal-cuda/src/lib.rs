//! The NVIDIA CUDA back end of xpuhal.
