//! Moving runs of a device buffer: to another buffer, or to and from the host in overlapping pieces.

use std::ops::Range;
use std::sync::Mutex;

use hal_runtime::{Buffer, Device, Place, Queue, Rect, Result};

use crate::error::{lock, lock_blocking};
use crate::transport::action::Span;

/// The most bytes in a piece.
pub(crate) const PIECE: usize = 1 << 20;

/// The bytes of a buffer that a span selects, in order.
pub(crate) struct Selection<'a> {
    buffer: &'a Buffer<u8>,
    /// The runs that have yet to be copied, last first.
    runs: Vec<Range<usize>>,
    len: usize,
    /// The lock of the window's part that the bytes lie in, if the caller does not hold it.
    pub(super) part_lock: Option<&'a Mutex<StagingPool>>,
}

impl<'a> Selection<'a> {
    pub(crate) fn new(buffer: &'a Buffer<u8>, span: &Span<'_>) -> Result<Self> {
        let mut runs = Vec::new();
        span.for_each_run(|offset, len| {
            runs.push(offset..offset + len);
            Ok(())
        })?;
        runs.reverse();
        Ok(Self { buffer, runs, len: span.len, part_lock: None })
    }

    pub(crate) fn whole(buffer: &'a Buffer<u8>) -> Self {
        let runs = std::iter::once(0..buffer.len()).filter(|run| !run.is_empty()).collect();
        Self { buffer, runs, len: buffer.len(), part_lock: None }
    }

    /// Its bytes, counted as if they lay side by side, cut into pieces.
    pub(crate) fn pieces(&self) -> Vec<Range<usize>> {
        (0..self.len).step_by(PIECE).map(|start| start..self.len.min(start + PIECE)).collect()
    }

    /// Submits copies from this to `to`, and takes what they move off both, until either is empty.
    pub(crate) fn copy_to(&mut self, to: &mut Selection<'_>, queue: &Queue) -> Result<()> {
        let mut blocks: Vec<Rows> = Vec::new();
        while let (Some(source), Some(target)) = (self.runs.last_mut(), to.runs.last_mut()) {
            let width = source.len().min(target.len());
            if !blocks.last_mut().is_some_and(|rows| rows.extend(source.start, target.start, width))
            {
                blocks.push(Rows {
                    from: source.start,
                    to: target.start,
                    rect: Rect::new(width, 1),
                });
            }
            source.start += width;
            target.start += width;
            self.runs.pop_if(|run| run.start == run.end);
            to.runs.pop_if(|run| run.start == run.end);
        }
        // The runtime orders commands as they are submitted, so the lock need not outlast that.
        let _alone = to.part_lock.map(lock_blocking);
        blocks.iter().try_for_each(|rows| {
            let (source, target) = (self.buffer.slice(rows.from..)?, to.buffer.slice(rows.to..)?);
            queue.copy_2d(&source, &target, rows.rect).map(drop)
        })
    }
}

/// Evenly spaced runs, which one pitched copy moves.
struct Rows {
    from: usize,
    to: usize,
    rect: Rect,
}

impl Rows {
    /// Adds a run as the next row, if it lies where that would.
    fn extend(&mut self, from: usize, to: usize, width: usize) -> bool {
        let rect = &mut self.rect;
        let pitch = |next: usize, first| next.checked_sub(first).filter(|pitch| *pitch >= width);
        let (Some(from), Some(to)) = (pitch(from, self.from), pitch(to, self.to)) else {
            return false;
        };
        if width != rect.width {
            return false;
        }
        if rect.rows == 1 {
            *rect = rect.pitches(from, to);
        }
        let fits = (from, to) == (rect.rows * rect.from_pitch, rect.rows * rect.to_pitch);
        rect.rows += usize::from(fits);
        fits
    }
}

/// A queue and two pinned buffers: the device works on one while the host works on the other.
pub(crate) struct StagingQueue {
    pub(crate) queue: Queue,
    pinned: [Option<Buffer<u8>>; 2],
}

impl StagingQueue {
    /// Gives `consume` the bytes of each of `pieces`, which are consecutive, with its index.
    pub(crate) fn download(
        &mut self,
        mut from: Selection<'_>,
        pieces: &[Range<usize>],
        mut consume: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut begin = |index: usize| {
            let begun = pieces.get(index).map(|piece| {
                let pinned = self.pinned(index, piece.len())?;
                from.copy_to(&mut Selection::whole(&pinned), &self.queue).map(|()| pinned)
            });
            begun.transpose()
        };
        let (mut index, mut next) = (0, begin(0)?);
        while let Some(pinned) = next {
            next = begin(index + 1)?;
            consume(index, &pinned.map()?)?;
            index += 1;
        }
        Ok(())
    }

    /// The reverse of [`download`](Self::download). It returns once the device has everything.
    pub(crate) fn upload(
        &mut self,
        mut to: Selection<'_>,
        pieces: &[Range<usize>],
        mut produce: impl FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        for (index, piece) in pieces.iter().enumerate() {
            let pinned = self.pinned(index, piece.len())?;
            produce(index, &mut pinned.map_mut()?)?;
            Selection::whole(&pinned).copy_to(&mut to, &self.queue)?;
        }
        self.queue.finish()
    }

    pub(crate) fn read(&mut self, from: Selection<'_>, data: &mut [u8]) -> Result<()> {
        let pieces = from.pieces();
        self.download(from, &pieces, |index, bytes| {
            data[pieces[index].clone()].copy_from_slice(bytes);
            Ok(())
        })
    }

    pub(crate) fn write(&mut self, data: &[u8], to: Selection<'_>) -> Result<()> {
        let pieces = to.pieces();
        self.upload(to, &pieces, |index, bytes| {
            bytes.copy_from_slice(&data[pieces[index].clone()]);
            Ok(())
        })
    }

    fn pinned(&mut self, index: usize, len: usize) -> Result<Buffer<u8>> {
        match &mut self.pinned[index % 2] {
            Some(pinned) if pinned.len() >= len => pinned.slice(..len),
            slot => {
                let pinned =
                    self.queue.device().alloc_in(Place::Pinned, len.next_power_of_two())?;
                slot.insert(pinned).slice(..len)
            }
        }
    }
}

/// Staging queues that are not in use, since queues and pinned memory are dear to make.
#[derive(Default)]
pub(crate) struct StagingPool(Mutex<Vec<StagingQueue>>);

impl StagingPool {
    pub(crate) fn with<R>(
        &self,
        device: &Device,
        work: impl FnOnce(&mut StagingQueue) -> Result<R>,
    ) -> Result<R> {
        let spare = lock(&self.0).extract_if(.., |staging| staging.queue.device() == device).next();
        let mut staging = match spare {
            Some(staging) => staging,
            None => StagingQueue { queue: device.queue()?, pinned: [None, None] },
        };
        // One that has failed is not kept, so that its error cannot come up again.
        work(&mut staging).inspect(|_| lock(&self.0).push(staging))
    }
}
