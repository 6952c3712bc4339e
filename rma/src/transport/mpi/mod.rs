//! The system's MPI, which finds the ranks of each machine and carries what passes between machines.

mod atomics;
mod communicator;
mod creation_turn;
mod library;
mod lifetime;
mod link;
#[cfg(target_os = "linux")]
mod open_mpi_hook;
mod progress;
mod raw_window;
mod sys;
mod window;

pub(crate) use self::communicator::Communicator;
pub(crate) use self::lifetime::{connect, finalize, start, wait_for_all};
pub(crate) use super::endpoint::Location;
