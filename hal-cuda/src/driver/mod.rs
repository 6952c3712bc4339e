//! Checked calls into the driver: statuses become errors, and handles are destroyed on drop.

mod context;
pub(crate) mod frees;
mod functions;
mod library;
mod owned;
mod status;

use std::ffi::CString;

pub(crate) use context::{Context, attribute};
pub(crate) use cudarc::driver::sys;
pub(crate) use functions::{Declaration, Functions, optional, status_of};
use hal_core::Result;
pub(crate) use library::{Driver, LIFE, dotted};
pub(crate) use owned::Owned;
#[cfg(feature = "cudarc")]
pub(crate) use status::error;
pub(crate) use status::{call, check, get, has_status};

pub(crate) fn c_string(what: &str, text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| crate::invalid(format!("{what} holds a NUL character")))
}
