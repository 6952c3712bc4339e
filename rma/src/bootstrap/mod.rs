//! How a process finds the other ranks of its job.

#[cfg(target_os = "linux")]
pub(crate) mod handshake;
pub(crate) mod launcher;
#[cfg(feature = "mpi")]
pub(crate) mod mpi;
