//! The handle that controls a channel without being one of its ends.

use std::fmt;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::flow::Flow;
use crate::shared::{ChannelCore, Entry};
use crate::wait::{now, within};
use crate::{Error, ErrorKind, Report, Result, Stats, shutdown};

/// A channel as a whole, from [`Sender::channel`](crate::Sender::channel) or
/// [`Receiver::channel`](crate::Receiver::channel). [`builder`](Self::builder) makes those ends.
///
/// Clones are the same channel, and equal. It counts as neither sender nor receiver, and dropping
/// it never blocks. A channel that is never shut down frees what it has with its last handle.
///
/// It does not survive `fork`. In the child it counts as stopped, and every call on it or its ends
/// that can fail does so with `Unavailable`.
#[derive(Clone)]
pub struct Channel(pub(crate) Arc<ChannelCore>);

impl Channel {
    /// The name that it was built with.
    pub fn name(&self) -> &str {
        self.flow().name()
    }

    /// Its counters. Never blocks.
    pub fn stats(&self) -> Stats {
        self.flow().stats()
    }

    /// How many items a native channel's driver says it holds.
    ///
    /// # Errors
    /// `Unsupported` unless this is a native channel with a capacity; `Closed` once it has been
    /// destroyed; or the driver's.
    pub fn native_depth(&self) -> Result<usize> {
        self.flow().check_process()?;
        let Some(driver) = &self.0.driver else {
            let message = format!("channel {:?} is not a native one", self.name());
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        driver.depth().unwrap_or_else(|| Err(self.flow().ended("has been destroyed")))
    }

    /// Refuses further sends, also those that are waiting, and lets the receivers drain the rest.
    /// Never blocks.
    pub fn close(&self) {
        self.flow().close();
    }

    /// Discards what is queued, and wakes every blocked sender and receiver with `Closed`. Batches
    /// that have been received stay valid. Does not wait for anyone.
    ///
    /// # Errors
    /// A native channel's driver's. Senders and receivers are stopped all the same.
    pub fn stop(&self) -> Result<()> {
        self.0.stop()
    }

    /// Whether it is closed or stopped, so that nothing more can be sent.
    pub fn is_closed(&self) -> bool {
        self.flow().check_open().is_err()
    }

    /// Whether it is stopped. A worker that computes for long between calls can ask this.
    pub fn is_stopped(&self) -> bool {
        self.flow().stop_cause().is_some()
    }

    /// Blocks until the channel is empty. After a [`close`](Self::close), that is when a shutdown
    /// loses nothing. A plain native channel is empty once the driver has taken everything.
    ///
    /// # Errors
    /// `Closed`, or a native driver's error, if the channel was stopped with items in it.
    /// `Lost` if its device is lost before it is empty.
    pub fn flush(&self) -> Result<()> {
        hal_runtime::wait::block_on(self.flush_async())
    }

    /// [`flush`](Self::flush), without waiting.
    ///
    /// # Errors
    /// Also `WouldBlock`.
    pub fn try_flush(&self) -> Result<()> {
        now(self.flush_async())
    }

    /// [`flush`](Self::flush), waiting for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`.
    pub fn flush_timeout(&self, timeout: Duration) -> Result<()> {
        within(timeout, self.name(), "its items to be received", self.flush_async())
    }

    /// [`flush`](Self::flush), as a future.
    ///
    /// # Errors
    /// As for `flush`.
    pub async fn flush_async(&self) -> Result<()> {
        self.flow().flush().await
    }

    /// Runs `work` on a new thread, as a worker: a shutdown joins it before destroying the channel,
    /// and reports its error or panic. `Closed` is no failure, so a worker can leave through `?`
    /// when a channel ends.
    ///
    /// # Errors
    /// `Closed` if the channel is stopped, and `Failed` if no thread can be started.
    pub fn spawn(
        &self,
        name: &str,
        work: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.flow().check_process()?;
        self.0.workers.spawn(name, || self.flow().stop_cause().map_or(Ok(()), Err), work)
    }

    /// Makes a running thread a [worker](Self::spawn), under the thread's name. Once its function
    /// has returned, a shutdown waits for its thread-local destructors without a deadline.
    pub fn attach(&self, worker: JoinHandle<Result<()>>) {
        if self.flow().check_process().is_ok() {
            self.0.workers.attach(worker);
        }
    }

    /// Stops this channel, joins its workers, then destroys it, as
    /// [`Registry::shutdown`](crate::Registry::shutdown) does. Blocks for at most `timeout`.
    pub fn shutdown(&self, timeout: Duration) -> Report {
        shutdown::run(&[&self.0], timeout)
    }

    /// Whether a shutdown has released its queue, its memory and its driver's channel.
    pub fn is_destroyed(&self) -> bool {
        self.0.is_destroyed()
    }

    pub(crate) fn flow(&self) -> &Flow<Entry> {
        &self.0.flow
    }
}

impl PartialEq for Channel {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Channel {}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Channel").field(&self.name()).finish()
    }
}
