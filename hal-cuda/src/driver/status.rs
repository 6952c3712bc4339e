//! What the driver's statuses mean. They are handled as numbers, because a newer driver has some
//! that the bindings lack.

use std::ffi::{CStr, c_char};

use hal_core::{Error, ErrorKind, Result};

use super::functions::optional;
use super::sys::CUresult;

/// Calls one of the driver's functions, and turns its status into a [`Result`].
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::check(
            stringify!($function),
            $crate::driver::status_of!($function($($argument),*)),
        )
    };
}

/// Like [`call!`], for a function that gives its result through its first parameter.
macro_rules! get {
    ($function:ident(_ $(, $argument:expr)* $(,)?)) => {{
        let mut result = Default::default();
        $crate::driver::call!($function(&raw mut result $(, $argument)*)).map(|()| result)
    }};
}

pub(crate) use {call, get};

#[inline]
pub(crate) fn check(function: &str, status: u32) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS as u32 { Ok(()) } else { Err(error(function, status)) }
}

pub(crate) fn has_status(error: &Error, status: CUresult) -> bool {
    error.vendor_code() == Some(status as i64)
}

#[cold]
pub(crate) fn error(function: &str, status: u32) -> Error {
    let name = describe("cuGetErrorName", status).unwrap_or_else(|| format!("status {status}"));
    let message = match describe("cuGetErrorString", status) {
        Some(text) => format!("{function} failed with {name}: {text}"),
        None => format!("{function} failed with {name}"),
    };
    Error::new(kind(status), message).with_vendor_code(status.into())
}

fn kind(status: u32) -> ErrorKind {
    match status {
        // INVALID_VALUE, NOT_FOUND, LAUNCH_OUT_OF_RESOURCES
        1 | 500 | 701 => ErrorKind::InvalidInput,
        2 => ErrorKind::OutOfMemory,
        // STUB_LIBRARY, DEVICE_UNAVAILABLE, NO_DEVICE to DEVICE_NOT_LICENSED, and SYSTEM_NOT_READY
        // to MPS_MAX_CONNECTIONS_REACHED
        34 | 46 | 100..=102 | 802..=809 => ErrorKind::Unavailable,
        // INVALID_IMAGE, NO_BINARY_FOR_GPU, INVALID_PTX, the JIT compiler's own, INVALID_SOURCE,
        // and the linker's
        200 | 209 | 218 | 221..=223 | 300 | 302 | 303 => ErrorKind::Build,
        // PEER_ACCESS_UNSUPPORTED, TOO_MANY_PEERS, NOT_SUPPORTED
        217 | 711 | 801 => ErrorKind::Unsupported,
        // What ends the context: DEINITIALIZED, uncorrectable ECC and NVLink errors, CONTAINED,
        // CONTEXT_IS_DESTROYED, every kernel fault, MPS_CLIENT_TERMINATED and EXTERNAL_DEVICE
        4 | 214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 | 810 | 911 => {
            ErrorKind::Lost
        }
        _ => ErrorKind::Failed,
    }
}

/// Asks `cuGetErrorName` or `cuGetErrorString`. `cudarc` declares both with its own enum.
fn describe(function: &str, status: u32) -> Option<String> {
    type Describe = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
    let mut text = std::ptr::null();
    // SAFETY: that is the type of both, and what they give is a static C string.
    unsafe {
        let described = optional::<Describe>(function)?(status, &raw mut text) == 0;
        (described && !text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
    }
}
