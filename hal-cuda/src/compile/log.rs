//! What a compiler has to say about a failed build.

use hal_core::Error;

/// Adds a compiler's log, which ends at its first NUL, to an error.
pub(crate) fn with_log(error: Error, log: &[u8]) -> Error {
    let log = String::from_utf8_lossy(log.split(|&byte| byte == 0).next().unwrap_or_default());
    let message = format!("{error}\n{log}");
    let logged = Error::new(error.kind(), message.trim_end());
    error.vendor_code().into_iter().fold(logged, Error::with_vendor_code)
}
