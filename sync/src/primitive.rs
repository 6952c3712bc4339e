//! The standard library's primitives, or `loom`'s when the crate is being model-checked.

#[cfg(not(loom))]
pub(crate) use std::sync::{Condvar, Mutex, atomic};

#[cfg(loom)]
pub(crate) use loom::sync::{Condvar, Mutex, atomic};

/// Makes a constructor `const`, except under `loom`, whose types cannot be built at compile time.
macro_rules! const_fn {
    ($(#[$attribute:meta])* $visibility:vis fn $($rest:tt)*) => {
        #[cfg(not(loom))]
        $(#[$attribute])* $visibility const fn $($rest)*
        #[cfg(loom)]
        $(#[$attribute])* $visibility fn $($rest)*
    };
}
pub(crate) use const_fn;
