//! Puts a vendor's own channel behind the same sender and receiver.
//!
//! The driver's calls cannot be woken, awaited or, on a plain channel, timed. So the user's calls
//! never make them: they use an ordinary channel in pinned memory, and a worker stands between that
//! and the driver. Only the worker can get stuck, and a shutdown knows how to report that.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hal_runtime::backend::{self, HostTensor, Message};
use hal_runtime::wait::block_on;

use crate::driver::guarded;
use crate::flow::{Flow, Room};
use crate::shared::Entry;
use crate::{Channel, Error, ErrorKind, Item, Layout, Receiver, Result, Sender, Tensor};

/// The longest that a driver's call is allowed to wait, where it can be told.
const LONGEST_CALL: Duration = Duration::from_millis(10);
/// How soon, at first, the driver is asked again what the graph has taken. This doubles up to
/// `LONGEST_CALL`.
const FIRST_PAUSE: Duration = Duration::from_micros(100);

/// The worker's handle to the driver's channel, which cannot be destroyed while this lives.
pub(crate) struct Relay {
    driver: Arc<dyn backend::Channel>,
    /// `None` on a plain channel.
    timeout: Option<Duration>,
}

impl Relay {
    pub(crate) fn new(driver: Arc<dyn backend::Channel>, is_plain: bool) -> Self {
        Self { driver, timeout: (!is_plain).then_some(LONGEST_CALL) }
    }

    /// Passes on to the driver whatever is sent to `channel`.
    pub(crate) fn start_sending(self, channel: &Channel) -> Result<()> {
        let own = channel.clone();
        channel.spawn("native-sender", move || {
            // Dropping a room counts its item as received, so these must outlive the stop.
            let mut held = VecDeque::new();
            let outcome = guarded(|| self.send_all(own.flow(), &mut held));
            excuse_if_stopped(&own, outcome).inspect_err(|error| {
                own.flow().stop(error.clone().context(format_args!("channel {:?}", own.name())));
            })
        })
    }

    /// Passes on to `receiver` whatever the driver has.
    pub(crate) fn start_receiving(self, receiver: &Receiver) -> Result<()> {
        Sender::new(receiver.channel().clone()).spawn("native-receiver", move |sender| {
            excuse_if_stopped(sender.channel(), self.receive_all(sender))
        })
    }

    /// An item keeps its room, in `held`, until the graph has taken it. So the bounds and the
    /// counters cover what the driver holds too.
    fn send_all<'a>(
        &self,
        flow: &'a Flow<Entry>,
        held: &mut VecDeque<Room<'a, Entry>>,
    ) -> Result<()> {
        let mut pause = FIRST_PAUSE;
        loop {
            let deadline = (!held.is_empty()).then(|| Instant::now() + pause);
            let next = flow.arrivals.wait_until(deadline, || {
                Room::pop(flow).filter(|next| held.is_empty() || !matches!(next, Ok(None)))
            });
            pause = LONGEST_CALL.min(pause * 2);
            if let Ok(next) = next {
                let Some((entry, room)) = next? else { return Ok(()) };
                held.push_back(room);
                self.send(flow, &entry)?;
                pause = FIRST_PAUSE;
            }
            let in_driver = if self.timeout.is_some() { self.driver.depth()? } else { 0 };
            held.drain(..held.len().saturating_sub(in_driver));
        }
    }

    fn send(&self, flow: &Flow<Entry>, entry: &Entry) -> Result<()> {
        let batch = match entry {
            Ok(Item::Batch(batch)) => batch,
            Ok(Item::EndOfSequence) => return self.offer(flow, &Message::EndOfSequence),
            Err(_) => return self.offer(flow, &Message::Abnormal),
        };
        let map = |tensor: &Tensor<'_>| {
            block_on(flow.until_stopped(pin!(tensor.byte_buffer()?.map_async())))
        };
        let mappings = batch.iter().map(map).collect::<Result<Vec<_>>>()?;
        // The driver borrows the bytes, which the mappings keep until its call has returned.
        let tensors = batch
            .iter()
            .zip(&mappings)
            .map(|(tensor, bytes)| HostTensor::new(tensor.element(), tensor.shape(), &bytes[..]));
        self.offer(flow, &Message::Tensors(tensors.collect::<Result<_>>()?))
    }

    fn offer(&self, flow: &Flow<Entry>, message: &Message<'_>) -> Result<()> {
        retry(|| flow.stop_cause(), || self.driver.send(message, self.timeout))
    }

    fn receive_all(&self, sender: &Sender) -> Result<()> {
        let flow = sender.channel().flow();
        loop {
            match retry(|| flow.check_open().err(), || self.driver.receive(self.timeout))? {
                Message::Tensors(received) => {
                    let tensors = received.iter().map(|tensor| {
                        let layout = Layout::new(tensor.element(), tensor.shape())?;
                        Tensor::from_bytes(layout, tensor.bytes())
                    });
                    sender.send(tensors.collect::<Result<Vec<_>>>()?)?;
                }
                Message::EndOfSequence => sender.end_sequence()?,
                _ => {
                    let message = format!("the producer of channel {:?} failed", flow.name());
                    sender.fail(Error::new(ErrorKind::Failed, message))?;
                }
            }
        }
    }
}

/// Repeats a call that times out, until `ending` gives a reason not to.
fn retry<T>(ending: impl Fn() -> Option<Error>, call: impl Fn() -> Result<T>) -> Result<T> {
    loop {
        if let Some(cause) = ending() {
            return Err(cause);
        }
        match call() {
            Err(error) if error.kind() == ErrorKind::TimedOut => {}
            outcome => return outcome,
        }
    }
}

/// A driver may fail the calls that a stop interrupts, which is nobody's fault.
fn excuse_if_stopped(channel: &Channel, outcome: Result<()>) -> Result<()> {
    if channel.is_stopped() { Ok(()) } else { outcome }
}
