//! The bookkeeping behind the handles: who uses which memory, and what has finished.
//!
//! Each queue numbers its commands, and *retires* them in that order once the device has finished
//! with them. A use of memory is a [`Position`]: a queue and a number. So asking whether a use has
//! ended is one comparison, and a command needs no list of who depends on it.
//!
//! A command enters in `submit.rs`, reaches the back end in `turn.rs` and leaves in `in_flight.rs`.
//! The handles are built on this module, and it names none of them but for declaring [`Device`].
//! `docs/architecture.md` defines the terms: block, region, turn, fence, marker and damage.
//!
//! Locks are taken in this order: a queue's turn, regions by key, a queue's commands in flight, a
//! block's damage. Wakers and the destructors of users' values, errors among them, run after all
//! are released.

mod block;
mod counted;
mod damage;
mod damage_map;
mod device_state;
mod entry;
mod failures;
mod in_flight;
mod kernel;
mod op;
mod outcome;
mod parents;
mod pinned;
mod pipe;
mod position;
mod reaper;
mod recycle;
mod reentry;
mod region;
mod staging;
mod submit;
mod timeline;
mod turn;
mod uses;
mod watcher;

pub(crate) use block::Block;
pub(crate) use counted::Counted;
pub use device_state::Device;
pub(crate) use device_state::DeviceState;
pub(crate) use kernel::{HeldKernel, NamedKernel};
pub(crate) use op::Op;
pub(crate) use pinned::{pinned_ptr, read_pinned, write_pinned};
pub(crate) use pipe::Pipe;
pub use position::{Finished, Pending, Position};
pub(crate) use position::{HostCopy, Patience, Progress};
pub(crate) use reaper::{Deferred, Reaper};
pub(crate) use recycle::Recycler;
pub(crate) use region::{Allocation, Claim, Handle, Origin, Region};
pub use region::{Lessor, Returned};
pub(crate) use staging::Staging;
pub(crate) use submit::Request;
pub(crate) use timeline::Timeline;
pub(crate) use uses::{Mode, Uses};
