//! Suite `channel`.

mod overlap;
mod upload;

use std::time::Duration;

use crate::{Case, Result};

pub(super) const CASES: &[Case] = &[
    Case { name: "upload-4mib", set_up: || upload::contest(4 << 20) },
    // What a channel adds to each batch shows where there is next to nothing to copy.
    Case { name: "upload-4kib", set_up: || upload::contest(4 << 10) },
    Case { name: "overlap", set_up: overlap::contest },
];

/// Times a stream of at least `least` batches, and scales that to `batches`. A sample is too short
/// by itself: it would measure how a pipeline fills and drains, and not how it runs.
fn streamed(
    least: u64,
    mut stream: impl FnMut(u64) -> Result<Duration>,
) -> impl FnMut(u64) -> Result<Duration> {
    move |batches| {
        let length = batches.max(least);
        Ok(stream(length)?.mul_f64(batches as f64 / length as f64))
    }
}
