//! What a rank alone knows about its window.

use std::any::Any;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::{fmt, process};

use hal_runtime::Error;

/// How a window was created.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Flavor {
    /// By [`allocate`](crate::WindowBuilder::allocate).
    Allocated,
    /// By [`create`](crate::WindowBuilder::create).
    Created,
    /// By [`create_in_place`](crate::WindowBuilder::create_in_place).
    InPlace,
    /// By [`dynamic`](crate::WindowBuilder::dynamic).
    Dynamic,
    /// By [`shared`](crate::WindowBuilder::shared).
    Shared,
    /// By [`on_device`](crate::WindowBuilder::on_device).
    Device,
}

/// Whether a rank's own loads and stores meet the same copy of its part as operations do. It
/// matters only to code that goes through [`Window::base`](crate::Window::base).
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum MemoryModel {
    /// They do.
    Unified,
    /// There may be two copies, which [`sync`](crate::Epoch::sync) reconciles.
    Separate,
}

/// What happens when a call on a window fails. `WouldBlock` and `TimedOut` are always just returned.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum ErrorHandler {
    /// The error is returned.
    #[default]
    Return,
    /// The error is printed and the process aborts, which fails the job.
    Abort,
    /// The closure is called on the failing thread, and then the error is returned.
    Call(Arc<dyn Fn(&Error) + Send + Sync>),
}

impl ErrorHandler {
    /// A handler that calls `closure`.
    pub fn new(closure: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        Self::Call(Arc::new(closure))
    }

    pub(super) fn call(&self, error: &Error, window: &dyn fmt::Debug) {
        match self {
            Self::Return => {}
            Self::Abort => {
                _ = writeln!(io::stderr(), "aborting after an error in {window:?}: {error}");
                process::abort()
            }
            Self::Call(closure) => closure(error),
        }
    }
}

impl fmt::Debug for ErrorHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Return => "Return",
            Self::Abort => "Abort",
            Self::Call(_) => "Call",
        })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Properties {
    pub(crate) name: String,
    pub(crate) hints: BTreeMap<String, String>,
    pub(crate) handler: ErrorHandler,
}

/// The value for each attribute key's id.
pub(crate) type Attributes = BTreeMap<u64, Box<dyn Any + Send + Sync>>;
