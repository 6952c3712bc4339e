//! The bounded queue inside a channel, and everything that waits on it. It knows no device.
//!
//! A send has three steps. It *reserves* a [`Room`], which counts against the channel's bounds
//! while the batch is filled. It *commits*, after which a close can no longer refuse it. Then it
//! *pushes* its item, which keeps the room until a receiver takes it.

#[cfg(all(test, loom))]
mod loom;
mod queue;
mod room;
mod state;

pub(crate) use self::queue::{Flow, Side};
pub(crate) use self::room::Room;
pub(crate) use self::state::{Delivery, Request};
