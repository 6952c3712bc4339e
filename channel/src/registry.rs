//! The channels of a program, to be shut down together.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::wait::lock;
use crate::{Channel, Error, ErrorKind, Report, Result, invalid, shutdown};

/// Channels by name, each with its [workers](Channel::spawn).
///
/// Clones are the same registry. Dropping the last leaves its channels running. Like a
/// `Mutex`, it must not be used in the child of a `fork` that another thread's call overlapped.
#[derive(Clone, Debug, Default)]
pub struct Registry(Arc<Mutex<Entries>>);

#[derive(Debug, Default)]
struct Entries {
    channels: Vec<Channel>,
    is_shut_down: bool,
}

impl Registry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Registers a channel, with the workers that it has and those that it gets later.
    ///
    /// # Errors
    /// `InvalidInput` if the name is taken. `Closed` once a shutdown has begun: the channel is then
    /// stopped, so that it cannot outlive a shutdown by losing a race with it.
    pub fn add(&self, channel: &Channel) -> Result<()> {
        let (name, mut state) = (channel.name(), lock(&self.0));
        if state.is_shut_down {
            drop(state);
            let message = format!("cannot add channel {name:?}: the registry has been shut down");
            let refusal = Error::new(ErrorKind::Closed, message);
            return Err(match channel.stop() {
                Ok(()) => refusal,
                Err(error) => refusal.with_source(error),
            });
        }
        if state.position(name).is_some() {
            return Err(invalid(format!("the registry already has a channel named {name:?}")));
        }
        state.channels.push(channel.clone());
        Ok(())
    }

    /// Takes a channel out, as it is. To end it too, call its own [`shutdown`](Channel::shutdown).
    pub fn remove(&self, name: &str) -> Option<Channel> {
        let mut state = lock(&self.0);
        state.position(name).map(|index| state.channels.remove(index))
    }

    /// The channel of this name.
    pub fn get(&self, name: &str) -> Option<Channel> {
        let state = lock(&self.0);
        state.position(name).map(|index| state.channels[index].clone())
    }

    /// All its channels, in the order they were added.
    pub fn channels(&self) -> Vec<Channel> {
        lock(&self.0).channels.clone()
    }

    /// Stops every channel, joins its workers, then destroys it and takes it out. The registry
    /// accepts no channel afterwards.
    ///
    /// Waits for workers until `timeout` has passed, counted once for all channels. A channel with
    /// a worker that is still running, or that its driver would not destroy, stays registered with
    /// all that it holds, and a later call tries again. The others are not held up by it.
    ///
    /// Any thread may call this, any number of times. A worker cannot join itself, so its call
    /// leaves its own channel stopped, for a later one to destroy.
    pub fn shutdown(&self, timeout: Duration) -> Report {
        let mut state = lock(&self.0);
        state.is_shut_down = true;
        // These clones also keep the last handle of a channel from going under the lock.
        let channels = state.channels.clone();
        drop(state);
        let report =
            shutdown::run(&Vec::from_iter(channels.iter().map(|channel| &*channel.0)), timeout);
        lock(&self.0).channels.retain(|channel| !channel.is_destroyed());
        report
    }
}

impl Entries {
    fn position(&self, name: &str) -> Option<usize> {
        self.channels.iter().position(|channel| channel.name() == name)
    }
}
