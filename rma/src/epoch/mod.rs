//! Epochs: the stretches of time in which a rank may operate on a window.

mod access;
mod assert;
mod fence;
mod lock;
mod lock_queue;
mod open;
mod pscw;
mod request;
mod signal;
mod transfer;

pub use self::access::Epoch;
pub use self::assert::Assert;
pub use self::fence::Fence;
pub use self::lock::{Lock, LockMode};
pub use self::pscw::{Exposure, Started};
pub use self::request::Request;
pub use self::signal::Signal;
