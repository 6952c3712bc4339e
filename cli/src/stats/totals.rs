//! What a run has counted.

use std::fmt::Display;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The values of an 8-bit channel.
pub const LEVELS: usize = 256;
/// Red, green and blue.
pub const CHANNELS: usize = 3;

/// How often each level occurs in each channel.
pub type Histogram = [[u64; LEVELS]; CHANNELS];

/// A file that added nothing to the counts.
#[derive(Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Failure {
    /// As it was found.
    pub path: String,
    /// The cause.
    pub error: String,
}

impl Failure {
    pub(super) fn new(path: &Path, error: impl Display) -> Self {
        Self { path: path.display().to_string(), error: error.to_string() }
    }
}

/// The mean and the population standard deviation of one channel, on the 0 to 255 scale. Both are
/// NaN if there are no pixels.
pub(super) fn moments(counts: &[u64; LEVELS]) -> (f64, f64) {
    let pixels = counts.iter().sum::<u64>() as f64;
    let average = |of: &dyn Fn(f64) -> f64| {
        let terms =
            counts.iter().enumerate().map(|(level, &count)| of(level as f64) * count as f64);
        terms.sum::<f64>() / pixels
    };
    let mean = average(&|level| level);
    (mean, average(&|level| (level - mean).powi(2)).sqrt())
}
