//! On Ascend there is no kernel of ours: CANN's `aclnnHistc` counts one channel at a time.

use xpuhal::ascend::Histogram;
use xpuhal::pool::Pool;
use xpuhal::{Buffer, Command, Error, ErrorKind, Result};

use super::{Counter, Layout};
use crate::stats::totals::{CHANNELS, LEVELS};

/// What the workspace must leave of the budget, for pixels and their counts.
const LEAST_ROOM: usize = 64 << 10;

pub(super) struct Operator {
    histogram: Histogram,
    /// Too large to have one for each queue. Their calls take turns, as they all write it.
    workspace: Buffer<u8>,
}

impl Operator {
    pub(super) fn new(pool: &Pool, piece_bytes: usize) -> Result<Self> {
        let histogram = Histogram::new(pool.device())?;
        let mut bytes = 1;
        for channels in Layout::ALL.map(Layout::channels) {
            bytes = bytes.max(histogram.workspace_bytes(piece_bytes / channels, channels)?);
        }
        if let Some(budget) = pool.stats().budget_bytes
            && budget < pool.footprint(bytes) + LEAST_ROOM
        {
            let message = format!(
                "a budget of {budget} bytes is too small: aclnnHistc alone needs {bytes}; \
                 try --budget {}MiB",
                (2 * bytes).div_ceil(1 << 20),
            );
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        let workspace = pool.unzeroed().try_acquire(bytes, &pool.device().queue()?)?;
        Ok(Self { histogram, workspace })
    }
}

impl Counter for Operator {
    fn command(
        &self,
        layout: Layout,
        pixels: &Buffer<u8>,
        counts: &Buffer<u32>,
    ) -> Result<Command> {
        let stride = layout.channels();
        let count = |channel| {
            let counts = counts.slice(channel * LEVELS..(channel + 1) * LEVELS)?;
            self.histogram.command(&pixels.slice(channel..)?, stride, &counts, &self.workspace)
        };
        let steps = (0..stride.min(CHANNELS)).map(count).collect::<Result<Vec<_>>>()?;
        Command::sequence(pixels.device(), &steps)
    }
}
