//! Making errors, sending them between ranks, and locking and allocating without a panic.

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use hal_runtime::wait::blocking;
use hal_runtime::{Error, ErrorKind, Result};

macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        hal_runtime::Error::new(hal_runtime::ErrorKind::$kind, format!($($message)*))
    };
}
pub(crate) use error;

macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::error::error!(InvalidInput, $($message)*)
    };
}
pub(crate) use invalid;

/// Ignores poisoning: no code that can panic runs while a mutex's data is half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// [`lock`], where the holder may be waiting for a device or a rank. The runtime is told if it blocks.
pub(crate) fn lock_blocking<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    // The error of a poisoned mutex holds its guard, so it is dropped before locking again.
    mutex.try_lock().ok().unwrap_or_else(|| blocking(|| lock(mutex)))
}

pub(crate) fn no_thread(cause: std::io::Error) -> Error {
    error!(Unavailable, "cannot start a thread: {cause}")
}

/// An *echo*: a `Lost` that only follows from another rank's failure or leaving. `Job::run` looks
/// past echoes for the error that began a failure.
pub(crate) fn echo(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Lost, message).with_source(Echo)
}

pub(crate) fn is_echo(error: &Error) -> bool {
    let first: &(dyn std::error::Error + 'static) = error;
    std::iter::successors(Some(first), |error| error.source()).any(|cause| cause.is::<Echo>())
}

#[derive(Debug)]
struct Echo;

impl fmt::Display for Echo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("another rank failed or left")
    }
}

impl std::error::Error for Echo {}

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

/// The size of an error on its way to another rank: its kind, whether it is an echo, and its
/// message.
pub(crate) const PACKED_ERROR: usize = 1024;

/// The kinds that can be sent. Any other arrives as the first.
const KINDS: [ErrorKind; 7] = {
    use ErrorKind::*;
    [Failed, InvalidInput, Unavailable, Unsupported, OutOfMemory, InUse, Lost]
};

pub(crate) fn pack(error: &Error) -> [u8; PACKED_ERROR] {
    let message = error.to_string();
    let message = &message.as_bytes()[..message.floor_char_boundary(PACKED_ERROR - 2)];
    let mut packet = [0; PACKED_ERROR];
    packet[0] = KINDS.iter().position(|kind| *kind == error.kind()).unwrap_or(0) as u8;
    packet[1] = is_echo(error).into();
    packet[2..][..message.len()].copy_from_slice(message);
    packet
}

pub(crate) fn unpack(packet: &[u8; PACKED_ERROR]) -> Error {
    let kind = KINDS[usize::from(packet[0]) % KINDS.len()];
    let error = Error::new(kind, String::from_utf8_lossy(&packet[2..]).trim_end_matches('\0'));
    if packet[1] == 0 { error } else { error.with_source(Echo) }
}
