//! The Huawei Ascend back end of xpuhal.
