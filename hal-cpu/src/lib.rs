//! The CPU back end of xpuhal: asynchronous queues and kernels that are safe closures.
