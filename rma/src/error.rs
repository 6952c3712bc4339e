//! Shorthand for errors, and for the locks whose poisoning means nothing here.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use hal_core::{ErrorKind, Result};

macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        hal_core::Error::new(hal_core::ErrorKind::$kind, format!($($message)*))
    };
}
pub(crate) use error;

macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::error::error!(InvalidInput, $($message)*)
    };
}
pub(crate) use invalid;

/// No user code runs under this crate's mutexes, so a panic cannot leave their data half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len)
        .map_err(|()| error!(OutOfMemory, "no room for {len} elements of {} bytes", size_of::<T>()))
}

/// Turns the result of a wait with no time allowed into that of a `try_` call.
pub(crate) fn would_block<T>(result: Result<T>) -> Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::TimedOut => Err(ErrorKind::WouldBlock.into()),
        result => result,
    }
}
