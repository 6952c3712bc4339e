//! The result, for programs and for people.

use std::fmt;

use serde::Serialize;
use xpuhal::{Error, ErrorKind, Result};

use super::totals::{CHANNELS, Failure, Histogram, LEVELS, moments};
use super::walk::EXTENSIONS;

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const LEVELS_PER_BAR: usize = 4;

/// What a run found. It serialises as the JSON, and displays as the text.
#[derive(Debug, Serialize)]
pub struct Report {
    device: String,
    images: u64,
    pixels: u64,
    mean: [f64; CHANNELS],
    std: [f64; CHANNELS],
    histogram: [Vec<u64>; CHANNELS],
    failed: Vec<Failure>,
    pool: PoolUse,
    ranks: Vec<RankShare>,
}

#[derive(Debug, Serialize)]
pub(super) struct PoolUse {
    /// Of each rank.
    pub(super) budget_bytes: usize,
    /// Of the rank that reserved most.
    pub(super) peak_reserved_bytes: usize,
}

#[derive(Debug, Serialize)]
pub(super) struct RankShare {
    pub(super) pid: u32,
    pub(super) images: u64,
}

impl Report {
    pub(super) fn new(
        device: String,
        histogram: &Histogram,
        mut failed: Vec<Failure>,
        pool: PoolUse,
        ranks: Vec<RankShare>,
    ) -> Self {
        failed.sort();
        let moments = histogram.each_ref().map(moments);
        Self {
            device,
            images: ranks.iter().map(|rank| rank.images).sum(),
            pixels: histogram[0].iter().sum(),
            mean: moments.map(|(mean, _)| mean),
            std: moments.map(|(_, std)| std),
            histogram: histogram.map(Vec::from),
            failed,
            pool,
            ranks,
        }
    }

    pub(super) fn has_failures(&self) -> bool {
        !self.failed.is_empty()
    }

    pub(super) fn check_not_empty(&self) -> Result<()> {
        if self.images == 0 && !self.has_failures() {
            let message =
                format!("found no images: no file name ends in .{}", EXTENSIONS.join(", ."));
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(())
    }

    fn write_statistics(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n{:14}{:>9}{:>9}{:>9}", "", "red", "green", "blue")?;
        for (scale, name, digits) in [(1.0, "0-255", 2), (255.0, "0-1", 4)] {
            for (figure, values) in [("mean", self.mean), ("std", self.std)] {
                let [red, green, blue] = values.map(|value| value / scale);
                writeln!(f, "{figure:5}{name:9}{red:9.digits$}{green:9.digits$}{blue:9.digits$}")?;
            }
        }
        writeln!(f)?;
        for (name, counts) in ["red", "green", "blue"].iter().zip(&self.histogram) {
            writeln!(f, "{name:6}{}", bars(counts))?;
        }
        writeln!(f, "{:6}0{:>width$}", "", LEVELS - 1, width = LEVELS / LEVELS_PER_BAR - 1)
    }
}

/// Any count above zero shows.
fn bars(counts: &[u64]) -> String {
    let sums: Vec<u64> = counts.chunks(LEVELS_PER_BAR).map(|counts| counts.iter().sum()).collect();
    let (most, tallest) = (sums.iter().copied().fold(1, u64::max), BARS.len() as u64 - 1);
    sums.iter().map(|sum| BARS[(sum * tallest).div_ceil(most) as usize]).collect()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { images, pixels, device, .. } = self;
        let plural = if *images == 1 { "" } else { "s" };
        writeln!(f, "{images} image{plural}, {pixels} pixels, on {device}")?;
        if *pixels > 0 {
            self.write_statistics(f)?;
        }
        if !self.failed.is_empty() {
            writeln!(f, "\n{} failed:", self.failed.len())?;
        }
        // A file's name may hold anything, a terminal's control codes included.
        self.failed
            .iter()
            .try_for_each(|Failure { path, error }| writeln!(f, "  {path:?}: {error}"))
    }
}
