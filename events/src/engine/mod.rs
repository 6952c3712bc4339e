//! What runs behind the handles.
//!
//! A *vertex* is one node's state machine. Each change to it yields an `Action`, such as starting
//! or cancelling it. A [`Pass`] carries that out, and all that follows from it, in a loop that never
//! recurses. A pass runs on the thread that caused the change: a worker after a task, the monitor
//! after a device's event, or the user's thread when it adds, sets or cancels a node.
//!
//! A command is *held* from when it is added until it is submitted, and has *returned* once its
//! device has ended or refused it.
//!
//! Parents hold their children and nothing holds a parent, so what has ended is freed. No user
//! code runs under a lock.

mod arena;
mod kind;
mod monitor;
mod owner;
mod pass;
mod queues;
mod ready;
mod shared;
mod spares;
mod stall;
mod state;
mod throttle;
mod vertex;
mod waker;
mod worker;

pub(crate) use self::kind::Kind;
pub(crate) use self::owner::Owner;
pub(crate) use self::pass::{Pass, queues_of};
pub(crate) use self::shared::{Engine, Settings};
pub(crate) use self::stall::StallWatch;
pub(crate) use self::state::{AsyncTask, Attributes, HeldCommand, VertexRef, Work};
pub(crate) use self::worker::{awaiting_nodes, works_for};
