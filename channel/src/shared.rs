//! What a channel's handles and ends share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use crossbeam_utils::CachePadded;
use hal_runtime::DeviceObserver;
use hal_runtime::wait::SpinLock;

use crate::backlog::Backlog;
use crate::driver::Driver;
use crate::flow::Flow;
use crate::transport::Transport;
use crate::workers::Workers;
use crate::{Error, Item, Result};

/// What a channel queues: errors travel among the items.
pub(crate) type Entry = Result<Item>;

pub(crate) struct ChannelCore {
    pub(crate) flow: Flow<Entry>,
    pub(crate) senders: AtomicUsize,
    pub(crate) receivers: AtomicUsize,
    pub(crate) workers: Workers,
    pub(crate) backlog: Backlog,
    /// `None` once the channel is destroyed. Padded, since every send locks it.
    transport: CachePadded<SpinLock<Option<Arc<Transport>>>>,
    pub(crate) driver: Option<Driver>,
}

impl DeviceObserver for ChannelCore {
    fn lost(&self, cause: &Error) {
        self.flow.lose(cause);
    }
}

impl ChannelCore {
    pub(crate) fn new(
        flow: Flow<Entry>,
        transport: Transport,
        driver: Option<Driver>,
    ) -> Arc<Self> {
        let (senders, receivers, workers, backlog) = Default::default();
        let device = transport.queue.device().clone();
        let transport = SpinLock::new(Some(Arc::new(transport))).into();
        let shared =
            Arc::new(Self { flow, senders, receivers, workers, backlog, transport, driver });
        device.observe(Arc::<Self>::downgrade(&shared));
        if let Err(loss) = device.check() {
            shared.lost(&loss);
        }
        shared
    }

    pub(crate) fn transport(&self) -> Result<Arc<Transport>> {
        self.flow.check_process()?;
        let transport = self.transport.lock().clone();
        transport.ok_or_else(|| self.flow.stop_cause().expect("a stop precedes destruction"))
    }

    pub(crate) fn stop(&self) -> Result<()> {
        self.stop_because(self.flow.ended("was stopped"))
    }

    pub(crate) fn stop_because(&self, cause: Error) -> Result<()> {
        self.flow.check_process()?;
        self.flow.stop(cause);
        self.driver.as_ref().map_or(Ok(()), Driver::stop)
    }

    /// Destroys a stopped channel whose workers have ended. False if that had been done already.
    pub(crate) fn destroy(&self) -> Result<bool> {
        self.driver.as_ref().map_or(Ok(()), Driver::destroy)?;
        let transport = self.transport.lock().take();
        Ok(transport.is_some())
    }

    pub(crate) fn is_destroyed(&self) -> bool {
        self.flow.check_process().is_ok() && self.transport.lock().is_none()
    }
}
