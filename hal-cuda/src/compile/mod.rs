//! From what the user has to what the driver can safely load.

mod image;
mod log;
mod nvrtc;

use hal_core::Result;
pub(crate) use image::Image;
pub(crate) use log::with_log;

use crate::driver::sys::CUjit_option::{self, *};
use crate::invalid;

/// Editors on Windows write it, and neither NVRTC nor the driver takes it.
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// `architecture` is the device's, such as 90 for `sm_90`.
pub(crate) fn from_source(source: &str, options: &[&str], architecture: u32) -> Result<Image> {
    let source = source.trim_start_matches(BYTE_ORDER_MARK);
    Image::new(&nvrtc::compile(source, options, architecture)?, Vec::new())
}

/// # Safety
/// As for [`hal_runtime::Device::load`].
pub(crate) unsafe fn from_binary(bytes: &[u8], options: &[&str]) -> Result<Image> {
    Image::new(
        bytes.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(bytes),
        options.iter().map(|option| jit_option(option)).collect::<Result<_>>()?,
    )
}

/// The JIT compiler takes no text, so this translates the options of `ptxas` that it has.
fn jit_option(option: &str) -> Result<(CUjit_option, usize)> {
    let number = |prefix| option.strip_prefix(prefix)?.parse::<u16>().ok().map(usize::from);
    match (option, number("-O"), number("--maxrregcount=")) {
        ("-g", ..) => Ok((CU_JIT_GENERATE_DEBUG_INFO, 1)),
        ("-lineinfo", ..) => Ok((CU_JIT_GENERATE_LINE_INFO, 1)),
        (_, Some(level @ 0..=4), _) => Ok((CU_JIT_OPTIMIZATION_LEVEL, level)),
        (.., Some(registers)) => Ok((CU_JIT_MAX_REGISTERS, registers)),
        _ => Err(invalid(format!(
            "PTX takes the options -O0 to -O4, --maxrregcount=N, -g and -lineinfo, not `{option}`"
        ))),
    }
}
