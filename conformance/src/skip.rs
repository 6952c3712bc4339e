//! Skipping a test that needs what this machine lacks.

use std::fmt::Display;
use std::io::Write;

/// What a test needs, such as a device, or `None` after saying that the test is skipped and why.
///
/// # Panics
/// If it is missing and the variable `CI` is set, since a skip there would go unseen.
#[track_caller]
pub fn or_skip<T>(needed: Result<T, impl Display>) -> Option<T> {
    let reason = match needed {
        Ok(needed) => return Some(needed),
        Err(reason) => reason,
    };
    assert!(std::env::var_os("CI").is_none(), "CI may not skip this test: {reason}");
    // The test harness would swallow an `eprintln!` from a test that passes.
    let test = std::thread::current();
    let line = format!("skipped {}: {reason}\n", test.name().unwrap_or("a test"));
    _ = std::io::stderr().write_all(line.as_bytes());
    None
}
