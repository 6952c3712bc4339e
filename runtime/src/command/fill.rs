//! Fills with a value of any size, and the small writes that the wider ones start from.

use std::sync::Arc;

use super::draft::Draft;
use super::prepared::{Body, Prepared};
use super::upload::Upload;
use crate::backend::Work;
use crate::{Access, Buffer, Pod, Result};

/// How many values start off a fill that the driver cannot do. As a multiple of 64, it keeps the
/// copies as aligned as the buffer is.
const SEED_VALUES: usize = 256;

pub(super) fn fill<T: Pod>(buffer: &Buffer<T>, value: T) -> Result<Prepared> {
    let mut draft = Draft::new(buffer.device());
    let to = draft.track(buffer, Access::Write);
    if to.is_empty() {
        return draft.finish(None);
    }
    let pattern = shortest_pattern(bytemuck::bytes_of(&value));
    let is_native = pattern.len().is_power_of_two()
        && pattern.len() <= buffer.device().state.backend.max_fill_pattern()
        && to.offset().is_multiple_of(pattern.len());
    if is_native {
        return draft.finish(Some(Work::fill(to, pattern)));
    }
    upload(bytemuck::bytes_of(&value).repeat(SEED_VALUES.min(buffer.len())).into(), buffer)
}

/// Repeats `bytes` over the buffer, which is at least as long.
pub(super) fn upload<T: Pod>(bytes: Box<[u8]>, buffer: &Buffer<T>) -> Result<Prepared> {
    let mut draft = Draft::new(buffer.device());
    let to = draft.track(buffer, Access::Write);
    draft.check()?;
    let body =
        if to.is_empty() { Body::Empty } else { Body::Upload(Arc::new(Upload { bytes, to })) };
    Ok(draft.into_prepared(body))
}

/// The shortest power-of-two prefix that repeats to give `bytes`, or else all of them.
fn shortest_pattern(bytes: &[u8]) -> &[u8] {
    let lengths = (0..=bytes.len().trailing_zeros()).map(|shift| 1 << shift);
    let mut prefixes = lengths.map(|len| &bytes[..len]);
    prefixes
        .find(|prefix| bytes.chunks(prefix.len()).all(|chunk| chunk == *prefix))
        .unwrap_or(bytes)
}
