//! The producer's end.

use std::pin::pin;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::thread;
use std::time::Duration;

use hal_runtime::wait::block_on;

use crate::flow::{Request, Room, Side};
use crate::load::Load;
use crate::packing::Packing;
use crate::positions::Patience;
use crate::receiver::Drained;
use crate::tensor::Source;
use crate::wait::{now, within};
use crate::workers::catch;
use crate::{Channel, Error, ErrorKind, Item, Layout, Result, SendError, Slot, Tensor};

/// How many batches the device may have besides the channel's capacity: one that it works on, and
/// the next.
const IN_FLIGHT: usize = 2;

/// The producer's end of a channel. Clone it for each producer.
///
/// A batch is one [`Tensor`], or an array, vector or slice of them. Senders that have to wait are
/// served in order. A send that fails, times out or whose future is dropped has sent nothing.
///
/// Dropping the last sender [closes](Channel::close) the channel. One that is dropped by a panic
/// first tells the receiver so; [`spawn`](Self::spawn) passes on the panic's message too.
#[derive(Debug)]
pub struct Sender {
    channel: Channel,
}

impl Sender {
    pub(crate) fn new(channel: Channel) -> Self {
        channel.0.senders.fetch_add(1, Relaxed);
        Self { channel }
    }

    /// The channel, to close, stop, register or measure.
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    /// Sends a batch. Blocks until there is room and memory for it, but not for its own copy to the
    /// device. Slices are free again on return. Buffers are read as they are after the commands
    /// submitted so far.
    ///
    /// # Errors
    /// Each hands the batch back:
    /// - `Closed` if the channel is closed or stopped, or has no receiver.
    /// - `InvalidInput` if the batch is empty, or larger than the channel's bound.
    /// - `InvalidInput` or `Unsupported` if a tensor lies in a buffer that the device cannot reach.
    /// - `Lost` if the device is.
    /// - The memory source's, such as `OutOfMemory`, or the driver's.
    pub fn send<'a, B: AsRef<[Tensor<'a>]>>(&self, batch: B) -> Result<(), SendError<B>> {
        hand_back(block_on(self.deliver(batch.as_ref(), Patience::Blocks)), batch)
    }

    /// [`send`](Self::send), without waiting.
    ///
    /// # Errors
    /// Also `WouldBlock`: the channel is full, or its memory is still in use.
    pub fn try_send<'a, B: AsRef<[Tensor<'a>]>>(&self, batch: B) -> Result<(), SendError<B>> {
        hand_back(now(self.deliver(batch.as_ref(), Patience::None)), batch)
    }

    /// [`send`](Self::send), waiting for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`.
    pub fn send_timeout<'a, B: AsRef<[Tensor<'a>]>>(
        &self,
        batch: B,
        timeout: Duration,
    ) -> Result<(), SendError<B>> {
        hand_back(
            within(
                timeout,
                self.channel.name(),
                "room or memory",
                self.deliver(batch.as_ref(), Patience::Blocks),
            ),
            batch,
        )
    }

    /// [`send`](Self::send), as a future.
    ///
    /// # Errors
    /// As for `send`.
    pub async fn send_async<'a, B: AsRef<[Tensor<'a>]>>(
        &self,
        batch: B,
    ) -> Result<(), SendError<B>> {
        hand_back(self.deliver(batch.as_ref(), Patience::Suspends).await, batch)
    }

    /// Blocks until there is room and memory for a batch of one or several layouts, for the caller
    /// to fill in place. That saves the copy that [`send`](Self::send) makes of a slice.
    ///
    /// # Errors
    /// As for `send`.
    pub fn reserve(&self, layouts: impl AsRef<[Layout]>) -> Result<Slot<'_>> {
        block_on(self.empty_slot(layouts.as_ref(), Patience::Blocks))
    }

    /// [`reserve`](Self::reserve), without waiting.
    ///
    /// # Errors
    /// Also `WouldBlock`.
    pub fn try_reserve(&self, layouts: impl AsRef<[Layout]>) -> Result<Slot<'_>> {
        now(self.empty_slot(layouts.as_ref(), Patience::None))
    }

    /// [`reserve`](Self::reserve), waiting for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`.
    pub fn reserve_timeout(
        &self,
        layouts: impl AsRef<[Layout]>,
        timeout: Duration,
    ) -> Result<Slot<'_>> {
        within(
            timeout,
            self.channel.name(),
            "room or memory",
            self.empty_slot(layouts.as_ref(), Patience::Blocks),
        )
    }

    /// [`reserve`](Self::reserve), as a future.
    ///
    /// # Errors
    /// As for `reserve`.
    pub async fn reserve_async(&self, layouts: impl AsRef<[Layout]>) -> Result<Slot<'_>> {
        self.empty_slot(layouts.as_ref(), Patience::Suspends).await
    }

    /// Sends the marker that ends an epoch. It counts as an item, so this blocks until there is room.
    ///
    /// # Errors
    /// `Closed` if the channel is closed or stopped, or has no receiver.
    pub fn end_sequence(&self) -> Result<()> {
        block_on(self.end_sequence_async())
    }

    /// [`end_sequence`](Self::end_sequence), without waiting.
    ///
    /// # Errors
    /// Also `WouldBlock`.
    pub fn try_end_sequence(&self) -> Result<()> {
        now(self.end_sequence_async())
    }

    /// [`end_sequence`](Self::end_sequence), waiting for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`.
    pub fn end_sequence_timeout(&self, timeout: Duration) -> Result<()> {
        within(timeout, self.channel.name(), "room", self.end_sequence_async())
    }

    /// [`end_sequence`](Self::end_sequence), as a future.
    ///
    /// # Errors
    /// As for `end_sequence`.
    pub async fn end_sequence_async(&self) -> Result<()> {
        let flow = self.channel.flow();
        flow.timed(Side::Sending, pin!(Room::reserve(flow, Request::default())))
            .await?
            .send(Ok(Item::EndOfSequence))
    }

    /// Sends `cause` in place of a batch. One receiver gets it, after everything sent before, and
    /// the channel stays open.
    ///
    /// Blocks while as many items as the capacity wait to be received. Slots do not count, so a
    /// producer can report that it could not fill one while it still holds it.
    ///
    /// `Closed`, `WouldBlock` and `TimedOut` arrive as `Failed`, so that the receiver cannot take
    /// them for the outcome of its own call.
    ///
    /// # Errors
    /// `Closed` if the channel is closed or stopped, or has no receiver.
    pub fn fail(&self, cause: Error) -> Result<()> {
        block_on(self.fail_async(cause))
    }

    /// [`fail`](Self::fail), without waiting.
    ///
    /// # Errors
    /// Also `WouldBlock`.
    pub fn try_fail(&self, cause: Error) -> Result<()> {
        now(self.fail_async(cause))
    }

    /// [`fail`](Self::fail), waiting for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`.
    pub fn fail_timeout(&self, cause: Error, timeout: Duration) -> Result<()> {
        within(timeout, self.channel.name(), "room", self.fail_async(cause))
    }

    /// [`fail`](Self::fail), as a future.
    ///
    /// # Errors
    /// As for `fail`.
    pub async fn fail_async(&self, cause: Error) -> Result<()> {
        let flow = self.channel.flow();
        flow.timed(Side::Sending, pin!(flow.send_past_reservations(Err(as_item(cause))))).await
    }

    /// Runs `produce` on a [worker](Channel::spawn) of this channel. If it fails or panics, the
    /// receiver gets what it has sent, then the cause, which is queued even if the channel is full.
    ///
    /// Returning `Closed` is no failure. But if this channel is still open, and the error is not a
    /// [`recv`](crate::Receiver::recv)'s at the end of another's data, then the data is incomplete,
    /// and [iterators](crate::Receiver::iter) end with that error.
    ///
    /// # Errors
    /// As for [`Channel::spawn`].
    pub fn spawn(
        self,
        name: &str,
        produce: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let worker = name.to_owned();
        self.channel.clone().spawn(name, move || {
            let work = || produce(&self).inspect_err(|error| self.note_cut(error));
            // If nobody can receive the cause any more, the shutdown's report still has it.
            catch(&worker, work).inspect_err(|cause| _ = self.fail_last(cause.clone()))
        })
    }

    async fn deliver(&self, tensors: &[Tensor<'_>], patience: Patience) -> Result<()> {
        let layouts = tensors.iter().map(layout_and_writer);
        Ok(self.slot(layouts, patience).await?.send_with(tensors)?)
    }

    async fn empty_slot(&self, layouts: &[Layout], patience: Patience) -> Result<Slot<'_>> {
        self.slot(layouts.iter().zip(std::iter::repeat(true)), patience).await
    }

    /// Each layout comes with whether the host writes that tensor.
    async fn slot<'a>(
        &self,
        layouts: impl Iterator<Item = (&'a Layout, bool)> + Clone,
        patience: Patience,
    ) -> Result<Slot<'_>> {
        let (flow, transport) = (self.channel.flow(), self.channel.0.transport()?);
        let packing = Packing::new(transport.queue.device().properties(), layouts)?;
        let note_usage = || flow.has_share.then(|| flow.note_usage(transport.in_use()));
        let request = Request {
            bytes: packing.bytes,
            footprint: transport.footprint(&packing),
            blocks: (flow.has_share && patience == Patience::Blocks)
                .then(|| thread::current().id()),
        };
        let prepare = async || {
            let is_own_memory = transport.source.is_none();
            self.wait_for_device(request.footprint, is_own_memory, patience).await;
            transport.prepare(packing, patience).await
        };
        let reserve = pin!(async {
            note_usage();
            let room = Room::reserve(flow, request).await?;
            let draft = flow.while_open(pin!(prepare())).await;
            let draft = draft.inspect_err(|error| self.close_with_source(error))?;
            note_usage();
            Ok(Slot::new(&self.channel, room, draft))
        });
        flow.timed(Side::Sending, reserve).await
    }

    /// Keeps the channel's batches, with those that the device still uses, within its bounds.
    async fn wait_for_device(&self, footprint: Load, is_own_memory: bool, patience: Patience) {
        let flow = self.channel.flow();
        let spare_bytes = if is_own_memory { footprint.bytes.saturating_mul(IN_FLIGHT) } else { 0 };
        let most = flow.limit + Load { items: IN_FLIGHT, bytes: spare_bytes };
        let is_tolerable = |backlog, live: Load| {
            // A consumer that keeps many batches must not stop uploads from overlapping with kernels.
            (Load { items: live.items.min(most.items - 1), ..live } + backlog).is_within(most)
        };
        self.channel.0.backlog.wait(patience, || flow.live(), is_tolerable).await;
    }

    /// Sends the error that ends a producer. Nobody could try again, so it does not wait for room.
    fn fail_last(&self, cause: Error) -> Result<()> {
        self.channel.flow().squeeze_in(Err(as_item(cause)))
    }

    /// Marks the data as incomplete, if the producer ended because its own input was closed early.
    /// That is not sent as a failure, since a shutdown may simply have stopped the input first.
    fn note_cut(&self, error: &Error) {
        if error.kind() == ErrorKind::Closed && !Drained::caused(error) {
            self.channel.flow().cut_short(error);
        }
    }

    /// Closes the channel if its memory source is closed. The error is queued first, or the receiver
    /// would take this for the end of the data.
    fn close_with_source(&self, error: &Error) {
        if error.kind() == ErrorKind::Closed && self.fail_last(error.clone()).is_ok() {
            self.channel.close();
        }
    }
}

impl Clone for Sender {
    fn clone(&self) -> Self {
        Self::new(self.channel.clone())
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if thread::panicking() {
            let message = format!("a producer of channel {:?} panicked", self.channel.name());
            _ = self.fail_last(Error::new(ErrorKind::Failed, message));
        }
        if self.channel.0.senders.fetch_sub(1, AcqRel) == 1 {
            self.channel.close();
        }
    }
}

fn layout_and_writer<'a>(tensor: &'a Tensor<'_>) -> (&'a Layout, bool) {
    (tensor.layout(), matches!(tensor.source(), Source::Host(_)))
}

/// A receiver must not take a producer's error for the outcome of its own call.
fn as_item(cause: Error) -> Error {
    match cause.kind() {
        ErrorKind::Closed | ErrorKind::WouldBlock | ErrorKind::TimedOut => {
            cause.with_kind(ErrorKind::Failed)
        }
        _ => cause,
    }
}

fn hand_back<B>(outcome: Result<()>, batch: B) -> Result<(), SendError<B>> {
    outcome.map_err(|error| SendError::new(batch, error))
}
