//! Checked calls into the driver: statuses become errors, and handles are destroyed on drop.

mod context;
mod library;
mod owned;
mod process;
mod stall;
mod status;

use std::ffi::CString;

pub(crate) use context::Context;
pub(crate) use cudarc::driver::sys;
use hal_core::Result;
pub(crate) use library::{Driver, dotted, functions, open_first, symbol};
pub(crate) use owned::Owned;
pub(crate) use process::{Release, forked};
pub(crate) use stall::Stall;
#[cfg(feature = "cudarc")]
pub(crate) use status::error;
pub(crate) use status::{check, has_status};

/// Calls one of the [`functions`], and turns its status into a [`Result`].
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::check(
            stringify!($function),
            $crate::driver::functions::$function($($argument),*) as u32,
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

pub(crate) fn c_string(what: &str, text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| crate::invalid(format!("{what} holds a NUL character")))
}
