//! A rank's part in device memory, as the threads of its own process reach it.

use std::sync::Mutex;

use hal_runtime::{Buffer, Result};

use super::staging::{Selection, StagingPool, StagingQueue};
use crate::borrowing::{changed_elements, check_untouched};
use crate::error::{lock_blocking, zeroed};
use crate::operand::Layout;
use crate::transport::action::{Action, Span};

/// The runtime orders each copy with the commands of every other queue that uses the buffer.
pub(crate) struct DevicePart {
    pub(crate) buffer: Buffer<u8>,
    /// Locked for a whole operation. So no update comes between another's read and its write, and
    /// the part has one queue however many ranks use it.
    staging: Mutex<StagingPool>,
}

impl DevicePart {
    pub(crate) fn new(buffer: Buffer<u8>) -> Self {
        Self { buffer, staging: Mutex::default() }
    }

    /// The operation is complete on return.
    pub(crate) fn perform(&self, span: &Span<'_>, action: Action<'_>) -> Result<()> {
        let selection = || Selection::new(&self.buffer, span);
        self.alone(|staging| match action {
            Action::Put(data) => staging.write(data, selection()?),
            Action::Get(data) => staging.read(selection()?, data),
            action => {
                let (mut copy, writes) = (zeroed(span.len)?, action.writes());
                staging.read(selection()?, &mut copy)?;
                action.apply(&mut copy);
                if writes { staging.write(&copy, selection()?) } else { Ok(()) }
            }
        })
    }

    /// Whether `buffer` has a byte in common with this part.
    pub(crate) fn overlaps(&self, buffer: &Buffer<u8>) -> bool {
        self.buffer.span().overlaps(&buffer.span())
    }

    /// Makes each copy to `selection` take this part's lock, so that it cannot come between an
    /// accumulate's read and its write. The lock is free in between: whoever fills the selection may
    /// wait for another rank, which may be waiting for this part.
    pub(crate) fn guard<'a>(&'a self, mut selection: Selection<'a>) -> Selection<'a> {
        selection.part_lock = Some(&self.staging);
        selection
    }

    /// Copies from device to device, where one side is this part, and waits for the copy.
    pub(crate) fn copy(&self, mut from: Selection<'_>, mut to: Selection<'_>) -> Result<()> {
        self.alone(|staging| {
            from.copy_to(&mut to, &staging.queue)?;
            staging.queue.finish()
        })
    }

    /// Writes the elements of `size` bytes that differ between two copies of the bytes at `offset`,
    /// unless one of them has changed on the device too.
    pub(crate) fn store_changes(
        &self,
        offset: usize,
        before: &[u8],
        after: &[u8],
        size: usize,
    ) -> Result<()> {
        let changes = Layout::indexed(changed_elements(size, before, after))?;
        if changes.is_empty() {
            return Ok(());
        }
        let span =
            Span { layout: Some((&changes, 1)), ..Span::contiguous(0, offset, changes.len()) };
        let (before, after) = (changes.pack(before)?, changes.pack(after)?);
        let mut found = zeroed(span.len)?;
        self.alone(|staging| {
            staging.read(Selection::new(&self.buffer, &span)?, &mut found)?;
            match check_untouched(size, &before, &after, &found) {
                Ok(()) => staging.write(&after, Selection::new(&self.buffer, &span)?).map(Ok),
                // Not the outer error, which would discard a queue that has done nothing wrong.
                conflict => Ok(conflict),
            }
        })?
    }

    /// Runs `work` while no other operation is under way on the part.
    fn alone<R>(&self, work: impl FnOnce(&mut StagingQueue) -> Result<R>) -> Result<R> {
        lock_blocking(&self.staging).with(self.buffer.device(), work)
    }
}
