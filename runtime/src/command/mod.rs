//! Work that has been checked and is ready to submit.

pub(crate) mod copy;
mod declarations;
mod draft;
mod fill;
pub(crate) mod launch;
mod plan;
mod prepared;
mod sequence;
mod upload;

use std::fmt;
use std::sync::Arc;

use self::copy::check_lengths;
use self::draft::Draft;
use self::prepared::Prepared;
use crate::backend::{Call, Foreign, Span, Work};
use crate::{Access, Buffer, Device, Pod, Rect, Result, SharedWords};

/// A copy, a fill, a launch, a foreign call or a sequence of those, with the buffers it uses.
///
/// A command can be submitted any number of times, to any queue of its device. It holds its
/// buffers until it is dropped, and dropping it does not affect submissions already made.
#[derive(Clone)]
pub struct Command(pub(crate) Prepared);

impl Command {
    /// Copies between buffers of the same length, in any two places.
    ///
    /// # Errors
    /// `InvalidInput` if the lengths differ or the buffers overlap; `Unsupported` if their devices
    /// cannot reach each other, where [`Queue::copy`](crate::Queue::copy) still works.
    pub fn copy<T: Pod>(from: &Buffer<T>, to: &Buffer<T>) -> Result<Self> {
        check_lengths(from.len(), to.len())?;
        Self::copy_2d(from, to, Rect::new(from.len(), 1))
    }

    /// Copies rows between pitched buffers, and leaves the gaps alone.
    ///
    /// # Errors
    /// `InvalidInput` if the rows do not fit; otherwise as for [`copy`](Self::copy).
    pub fn copy_2d<T: Pod>(from: &Buffer<T>, to: &Buffer<T>, rect: Rect) -> Result<Self> {
        copy::rows(from, to, rect, false).map(Self)
    }

    /// [`copy_2d`](Self::copy_2d) into a buffer that holds nothing but those rows. All of it then
    /// counts as overwritten, so an earlier failure is gone from the gaps too.
    ///
    /// # Errors
    /// As for `copy_2d`.
    pub fn copy_image<T: Pod>(from: &Buffer<T>, to: &Buffer<T>, rect: Rect) -> Result<Self> {
        copy::rows(from, to, rect, true).map(Self)
    }

    /// Writes what `from` holds now into a buffer of the same length. The command keeps a copy of
    /// the bytes, in pinned memory if they are more than 64 KiB.
    ///
    /// # Errors
    /// `InvalidInput` if the lengths differ, or `OutOfMemory`.
    pub fn write<T: Pod>(from: &[T], to: &Buffer<T>) -> Result<Self> {
        copy::write(from, to).map(Self)
    }

    /// Sets every element to `value`.
    ///
    /// # Errors
    /// `InvalidInput` for a read-only buffer.
    pub fn fill<T: Pod>(buffer: &Buffer<T>, value: T) -> Result<Self> {
        fill::fill(buffer, value).map(Self)
    }

    /// Starts to describe a call into a vendor's library, such as cuBLAS or CLBlast, that is
    /// ordered with other commands by the buffers it declares.
    pub fn foreign(device: &Device) -> ForeignBuilder {
        ForeignBuilder { spans: Vec::new(), accesses: Vec::new(), draft: Draft::new(device) }
    }

    /// Records commands, to be replayed in order as one tracked command that keeps all their
    /// buffers. CUDA replays a graph; other back ends submit the steps again. Nothing runs now.
    ///
    /// If a step fails, everything that the sequence was to write carries the failure.
    ///
    /// # Errors
    /// `InvalidInput` for another device's command; or the driver's or a foreign call's error
    /// while recording.
    pub fn sequence<'a>(
        device: &Device,
        commands: impl IntoIterator<Item = &'a Self>,
    ) -> Result<Self> {
        sequence::record(device, commands.into_iter().map(|command| &command.0)).map(Self)
    }

    /// Replaces commands of a [sequence](Self::sequence), each named by its index among those that
    /// the sequence was made of. Submissions already made, and clones, stay as they were.
    ///
    /// If only values, grids and buffers change, nothing is recorded again: CUDA updates its graph.
    /// Any other change works too, at the cost of a new recording.
    ///
    /// # Errors
    /// `InvalidInput` if this is no sequence or an index is out of bounds; otherwise as for
    /// `sequence`. The sequence is then unchanged.
    pub fn replace<'a>(
        &mut self,
        changes: impl IntoIterator<Item = (usize, &'a Self)>,
    ) -> Result<()> {
        sequence::replace(&mut self.0, changes.into_iter().map(|(index, new)| (index, &new.0)))
    }

    /// The device whose queues can run it.
    pub fn device(&self) -> &Device {
        self.0.device()
    }

    /// What it does, as a back end sees it, for tools that inspect or time the steps. A write of a
    /// slice has none, since it is staged only when it is submitted or recorded.
    pub fn steps(&self) -> &[Work] {
        self.0.steps()
    }

    /// Whether it uses `buffer` or another view of its region, of which it then holds one
    /// [handle](crate::Buffer::handles). A sequence holds more.
    pub fn holds<T>(&self, buffer: &Buffer<T>) -> bool {
        let mut regions = self.0.declared.regions.iter();
        regions.any(|(region, _)| region.key() == buffer.region.key())
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command")
            .field("device", self.device())
            .field("work", &self.0.body)
            .finish()
    }
}

/// A foreign call in the making. [`Call::spans`] gives the buffers back in the order declared.
#[must_use = "a foreign call does nothing until it is bound and submitted"]
pub struct ForeignBuilder {
    spans: Vec<Span>,
    accesses: Vec<Access>,
    draft: Draft,
}

impl ForeignBuilder {
    /// Declares a buffer.
    pub fn buffer<T: Pod>(mut self, buffer: &Buffer<T>, access: Access) -> Self {
        self.draft.declare(buffer, access);
        self.spans.push(buffer.span());
        self.accesses.push(access);
        self
    }

    /// Declares a buffer with [`Access::Read`].
    pub fn read<T: Pod>(self, buffer: &Buffer<T>) -> Self {
        self.buffer(buffer, Access::Read)
    }

    /// Declares a buffer with [`Access::Write`].
    pub fn write<T: Pod>(self, buffer: &Buffer<T>) -> Self {
        self.buffer(buffer, Access::Write)
    }

    /// Declares a buffer with [`Access::Update`].
    pub fn update<T: Pod>(self, buffer: &Buffer<T>) -> Self {
        self.buffer(buffer, Access::Update)
    }

    /// Declares words that the host shares with the running work.
    pub fn shared_words(mut self, words: &SharedWords) -> Self {
        self.spans.push(self.draft.share(words));
        self.accesses.push(Access::Untracked);
        self
    }

    /// Makes the command, which is then safe to submit.
    ///
    /// `call` runs once for each submission, or just once in a [sequence](Command::sequence) that
    /// the driver records. On the CPU it runs on the queue's thread. Elsewhere it runs in the
    /// submitting thread, while other submissions to that queue wait. It is kept until the work
    /// has ended. If it returns an error or panics, the command has failed.
    ///
    /// # Errors
    /// `InvalidInput` for another device's buffer.
    ///
    /// # Safety
    /// - `call` enqueues only on the queue it is given, or joins other work back into that queue.
    /// - Whatever the buffers hold, that work stays within them and uses each only as declared.
    /// - Anything else that the work uses stays valid until it has ended.
    pub unsafe fn bind(
        self,
        call: impl Fn(&Call<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Command> {
        let foreign = Foreign::new(Arc::new(call), self.spans, self.accesses);
        self.draft.finish(Some(Work::Foreign(foreign))).map(Command)
    }
}

impl fmt::Debug for ForeignBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ForeignBuilder").field("spans", &self.spans).finish_non_exhaustive()
    }
}
