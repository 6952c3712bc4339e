//! Makes channels.

use std::fmt;
use std::sync::Arc;

use hal_runtime::{BufferSource, Device, Place};

use crate::driver::Driver;
use crate::flow::Flow;
use crate::load::Load;
use crate::relay::Relay;
use crate::shared::ChannelCore;
use crate::transport::Transport;
use crate::{Channel, Receiver, Result, Sender, invalid};

/// The settings of a channel that is about to be made, from [`Channel::builder`].
#[derive(Clone)]
#[must_use = "a builder makes no channel by itself"]
pub struct ChannelBuilder {
    name: String,
    limit: Load,
    memory: Option<Arc<dyn BufferSource>>,
    is_plain: bool,
}

// The builder makes the ends, and they name `Channel`. So this function lies here, above them all.
impl Channel {
    /// The settings for a channel of four items, of any size. The name appears in errors, and is
    /// its key in a [`Registry`](crate::Registry).
    pub fn builder(name: impl Into<String>) -> ChannelBuilder {
        let limit = Load { items: 4, bytes: usize::MAX };
        ChannelBuilder { name: name.into(), limit, memory: None, is_plain: false }
    }
}

impl ChannelBuilder {
    /// The most items that the channel holds, counting [slots](crate::Slot) that are being filled.
    pub fn capacity(mut self, items: usize) -> Self {
        self.limit.items = items;
        self
    }

    /// The most bytes that their tensors take. A batch that is larger by itself is refused.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.limit.bytes = bytes;
        self
    }

    /// Takes the receiver's buffers from `source`, such as a pool, instead of memory of the
    /// channel's own. Senders wait while it is exhausted.
    ///
    /// Unless [`max_bytes`](Self::max_bytes) is set, the channel fills only half of what others
    /// leave of a bounded source ahead of its consumer.
    ///
    /// A batch waits for one request. It asks for a single tensor's bytes exactly, and adds the
    /// device's alignment and padding between several. Tensors of an eighth of the largest or less
    /// lie apart: in the source if it counts bytes and has them at once, else in the channel's own
    /// memory.
    pub fn memory(mut self, source: impl BufferSource + 'static) -> Self {
        self.memory = Some(Arc::new(source));
        self
    }

    /// Makes a native channel of the older, plain kind, whose driver has no capacity and no
    /// timeouts. The bounds then apply to what waits on the host. Other channels ignore this.
    pub fn plain(mut self) -> Self {
        self.is_plain = true;
        self
    }

    /// Makes a host-to-device channel, whose receiver gets device buffers.
    ///
    /// # Errors
    /// `InvalidInput` if the name is empty, a bound is zero, or the memory source lies on another
    /// device or in the wrong place; or the driver's.
    pub fn upload(self, device: &Device) -> Result<(Sender, Receiver)> {
        self.pair(device, Place::Device)
    }

    /// Makes a device-to-host channel, whose receiver gets pinned buffers to map.
    ///
    /// # Errors
    /// As for [`upload`](Self::upload).
    pub fn download(self, device: &Device) -> Result<(Sender, Receiver)> {
        self.pair(device, Place::Pinned)
    }

    /// Opens the device's own channel of this name, to feed a graph that runs there. On Ascend
    /// that is a TDT channel, whose capacity is from 2 to 8192.
    ///
    /// A worker named `native-sender` makes the driver's calls. If one fails, the channel stops,
    /// and sends fail with that error. The worker ends once the channel is stopped, or is closed
    /// and [flushed](Channel::flush). A producer's error reaches the graph as an abnormal item.
    ///
    /// # Errors
    /// As for [`upload`](Self::upload); `Unsupported` if the device has no such channels.
    pub fn native_sender(self, device: &Device) -> Result<Sender> {
        let (channel, relay) = self.native(device)?;
        relay.start_sending(&channel)?;
        Ok(Sender::new(channel))
    }

    /// Opens the device's own channel of this name, to get a graph's results in pinned buffers. On
    /// Ascend, a [plain](Self::plain) one's name starts with `TF_RECEIVE_`.
    ///
    /// A worker named `native-receiver` makes the driver's calls, and reads ahead as far as the
    /// bounds allow. If one fails, the receiver gets that error last.
    ///
    /// # Errors
    /// As for [`native_sender`](Self::native_sender).
    pub fn native_receiver(self, device: &Device) -> Result<Receiver> {
        let (channel, relay) = self.native(device)?;
        let receiver = Receiver::new(channel);
        relay.start_receiving(&receiver)?;
        Ok(receiver)
    }

    fn pair(self, device: &Device, place: Place) -> Result<(Sender, Receiver)> {
        let transport = self.transport(device, place)?;
        let channel = self.finish(transport, None);
        Ok((Sender::new(channel.clone()), Receiver::new(channel)))
    }

    fn native(self, device: &Device) -> Result<(Channel, Relay)> {
        let transport = self.transport(device, Place::Pinned)?;
        let capacity = (!self.is_plain).then_some(self.limit.items);
        let (driver, native) = self.explain(Driver::open(device, &self.name, capacity))?;
        let relay = Relay::new(native, self.is_plain);
        Ok((self.finish(transport, Some(driver)), relay))
    }

    fn transport(&self, device: &Device, place: Place) -> Result<Transport> {
        self.explain(if self.name.is_empty() {
            Err(invalid("it needs a name"))
        } else if self.limit.items == 0 || self.limit.bytes == 0 {
            Err(invalid("its capacity and its bound on bytes must be above zero"))
        } else {
            Transport::new(device, place, self.memory.clone())
        })
    }

    fn finish(self, transport: Transport, driver: Option<Driver>) -> Channel {
        // Whoever sets `max_bytes` has chosen the channel's share of the source.
        let budget = transport.budget().filter(|_| self.limit.bytes == usize::MAX);
        Channel(ChannelCore::new(Flow::new(self.name, self.limit, budget), transport, driver))
    }

    fn explain<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| error.context(format_args!("cannot make channel {:?}", self.name)))
    }
}

impl fmt::Debug for ChannelBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut builder = f.debug_struct("ChannelBuilder");
        builder.field("name", &self.name).field("limit", &self.limit).finish_non_exhaustive()
    }
}
