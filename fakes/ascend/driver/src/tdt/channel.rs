//! The channels themselves, and the graph's end of them.

use std::collections::VecDeque;
use std::time::Duration;

use super::Item;
use crate::call::{Call, Out, Outcome, Text, code, failed, require, status, value};
use crate::config::Series;
use crate::state::{Driver, Handle, State};

/// How many data sets a plain channel takes before a send blocks.
const PLAIN_DEPTH: usize = 2;
const RECEIVE_PREFIX: &str = "TF_RECEIVE_";

pub(crate) struct Channel {
    pub(crate) context: Handle,
    name: String,
    is_plain: bool,
    capacity: usize,
    queue: VecDeque<Vec<Item>>,
    is_stopped: bool,
    calls_in_flight: usize,
    timeouts: u64,
}

impl Channel {
    fn is_plain_receiver(&self) -> bool {
        self.is_plain && self.name.starts_with(RECEIVE_PREFIX)
    }
}

fn create(call: &mut Call, device: u32, name: String, capacity: Option<usize>) -> Outcome<Handle> {
    require(call.current_device()? == device, code::INVALID_DEVICE, "the device is not current")?;
    let is_offered = match call.config.series() {
        Series::FirstTraining => true,
        Series::A2OrLater => capacity.is_some(),
        Series::Inference | Series::Edge => false,
    };
    if !is_offered {
        return failed(code::RT_UNSUPPORTED, "this chip has no such channel");
    }
    let channel = Channel {
        context: call.current()?,
        name,
        is_plain: capacity.is_none(),
        capacity: capacity.unwrap_or(PLAIN_DEPTH),
        queue: VecDeque::new(),
        is_stopped: false,
        calls_in_flight: 0,
        timeouts: 0,
    };
    Ok(call.channels.insert(channel))
}

/// Blocks as a send or a receive does, and fails with `busy` if the time runs out.
fn block(
    call: &mut Call,
    handle: Handle,
    timeout: i32,
    busy: i32,
    ready: fn(&Channel) -> bool,
) -> Outcome {
    call.current()?;
    let channel = call.channels.get_mut(handle)?;
    let is_valid = timeout == -1 || (timeout >= 0 && !channel.is_plain);
    require(is_valid, code::INVALID_PARAM, "this channel does not take that timeout")?;
    channel.calls_in_flight += 1;
    let was_ready = call.wait(timeout, |state| state.channels.live.get(&handle).is_none_or(ready));
    let channel = call.channels.get_mut(handle)?;
    channel.calls_in_flight -= 1;
    if was_ready {
        return Ok(());
    }
    // Which code a real timeout gives is not documented, so both candidates take turns.
    channel.timeouts += 1;
    let is_other = timeout > 0 && channel.timeouts.is_multiple_of(2);
    failed(if is_other { code::REPORT_TIMEOUT } else { busy }, "the channel was not ready")
}

#[unsafe(no_mangle)]
extern "C" fn acltdtCreateChannel(device: u32, name: Text) -> Handle {
    value("acltdtCreateChannel", |call| create(call, device, name.read()?, None))
}

#[unsafe(no_mangle)]
extern "C" fn acltdtCreateChannelWithCapacity(device: u32, name: Text, capacity: usize) -> Handle {
    value("acltdtCreateChannelWithCapacity", |call| {
        let name = name.read()?;
        let is_valid = (2..=8192).contains(&capacity) && name.len() <= 127;
        require(is_valid, code::INVALID_PARAM, "the capacity or the name is out of range")?;
        create(call, device, name, Some(capacity))
    })
}

#[unsafe(no_mangle)]
extern "C" fn acltdtSendTensor(channel: Handle, dataset: Handle, timeout: i32) -> i32 {
    status("acltdtSendTensor", |call| {
        block(call, channel, timeout, code::QUEUE_FULL, |channel| {
            channel.queue.len() < channel.capacity
        })?;
        let items = call.serialise(dataset)?;
        require(!items.is_empty(), code::INVALID_PARAM, "the set is empty")?;
        let channel = call.channels.get_mut(channel)?;
        let are_known = !channel.is_plain || items.iter().all(|item| item.element <= 13);
        require(are_known, code::INVALID_PARAM, "a plain channel does not know that type")?;
        channel.queue.push_back(items);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn acltdtReceiveTensor(channel: Handle, dataset: Handle, timeout: i32) -> i32 {
    status("acltdtReceiveTensor", |call| {
        let found = call.channels.get(channel)?;
        let is_empty = call.datasets.get(dataset)?.items.is_empty();
        let may_receive = !found.is_plain || (found.is_plain_receiver() && is_empty);
        require(may_receive, code::INVALID_PARAM, "give a TF_RECEIVE_ channel an empty set")?;
        block(call, channel, timeout, code::QUEUE_EMPTY, |channel| {
            channel.is_stopped || !channel.queue.is_empty()
        })?;
        match call.channels.get_mut(channel)?.queue.pop_front() {
            Some(items) => call.deserialise(dataset, items),
            None => failed(code::FAILURE, "the channel was stopped"),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn acltdtQueryChannelSize(channel: Handle, size: Out<usize>) -> i32 {
    status("acltdtQueryChannelSize", |call| match call.channels.get(channel)? {
        channel if channel.is_plain => failed(code::UNSUPPORTED, "a plain channel has no size"),
        channel => size.set(channel.queue.len()),
    })
}

#[unsafe(no_mangle)]
extern "C" fn acltdtStopChannel(channel: Handle) -> i32 {
    status("acltdtStopChannel", |call| {
        let channel = call.channels.get_mut(channel)?;
        channel.is_stopped = channel.is_plain_receiver();
        Ok(())
    })
}

/// Unlike the other releases, this one leaves the channel alive when it fails.
#[unsafe(no_mangle)]
extern "C" fn acltdtDestroyChannel(channel: Handle) -> i32 {
    status("acltdtDestroyChannel", |call| {
        call.current()?;
        let is_unused = call.channels.remove(channel)?.calls_in_flight == 0;
        require(is_unused, code::FAILURE, "a send or a receive is still in flight")
    })
}

impl State {
    fn channel_named(&self, name: &str) -> Option<(Handle, &Channel)> {
        let found = self.channels.live.iter().find(|(_, channel)| channel.name == name);
        found.map(|(&handle, channel)| (handle, channel))
    }
}

impl Driver {
    /// Takes the next data set from the channel `name`, as a graph on the device would. Gives
    /// `None` if the time runs out or there is no such channel.
    pub fn graph_receive(&self, name: &str, timeout: Duration) -> Option<Vec<Item>> {
        let has_news = |state: &State| {
            state.channel_named(name).is_none_or(|(_, channel)| !channel.queue.is_empty())
        };
        let mut state = self.wait(self.lock(), Some(timeout), has_news).0;
        let handle = state.channel_named(name)?.0;
        self.notify();
        state.channels.live.get_mut(&handle)?.queue.pop_front()
    }

    /// Puts a data set into the channel `name`, as a graph on the device would.
    ///
    /// # Panics
    ///
    /// If there is no such channel.
    pub fn graph_send(&self, name: &str, items: Vec<Item>) {
        let mut state = self.lock();
        let channel = state.channels.live.values_mut().find(|channel| channel.name == name);
        channel.expect("there is no such channel").queue.push_back(items);
        self.notify();
    }
}
