//! What the host's handle shares with its polling thread and with the watches on its kernels.

use std::sync::{Arc, OnceLock, Weak};

use hal_runtime::{Buffer, Device, DeviceObserver, FailureObserver, SharedWords};

use super::counters::Counters;
use super::poller::{Polled, Poller};
use super::side::Side;
use crate::{Error, ErrorKind, Result};

pub(super) struct HostSide {
    pub(super) words: SharedWords,
    poller: Poller,
    /// The failure that closed the semaphore, if one did.
    cause: OnceLock<Error>,
}

/// Lives as long as the words, and so until the last kernel that was given them has ended.
struct Attachment {
    host: Weak<HostSide>,
    _tally: Option<Tally>,
}

/// Device memory in which CUDA kernels count among themselves. See `xpuhal_semaphore.cuh`.
pub(super) struct Tally {
    pub(super) address: u64,
    _memory: Buffer<u32>,
}

impl Tally {
    /// `None` unless this is a CUDA device.
    #[cfg(feature = "cuda")]
    pub(super) fn new(device: &Device, count: u32) -> Result<Option<Self>> {
        if hal_cuda::raw_context(device).is_err() {
            return Ok(None);
        }
        let memory = device.upload(&[count; 2])?;
        Ok(Some(Self { address: hal_cuda::raw_pointer(&memory)?, _memory: memory }))
    }

    /// Without `hal-cuda` no address is known, and kernels count in the shared words.
    #[cfg(not(feature = "cuda"))]
    pub(super) fn new(_: &Device, _: u32) -> Result<Option<Self>> {
        Ok(None)
    }
}

impl HostSide {
    /// `None` if the words already have an observer, since they can have only one.
    pub(super) fn new(words: SharedWords, tally: Option<Tally>) -> Option<Arc<Self>> {
        let host = Arc::new(Self { words, poller: Poller::default(), cause: OnceLock::new() });
        host.words.device().observe(Arc::<Self>::downgrade(&host));
        let attachment = Arc::new(Attachment { host: Arc::downgrade(&host), _tally: tally });
        host.words.observe(attachment).then_some(host)
    }

    pub(super) fn close(&self) {
        // A forked child either has no such memory, or shares it with its parent's kernels.
        if !self.check_health().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
            self.counters().close();
            self.poller.notice_close();
        }
    }

    pub(super) fn fail(&self, cause: Error) {
        // A kernel may fail with any kind, but these two would invite callers to try again.
        self.cause.get_or_init(|| match cause.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                Error::new(ErrorKind::Failed, format!("the kernel failed: {cause}"))
            }
            _ => cause,
        });
        self.close();
    }

    pub(super) fn balance(&self) -> i32 {
        self.check_health().map_or(0, |()| self.counters().balance())
    }
}

impl FailureObserver for Attachment {
    fn failed(&self, cause: &Error) {
        self.host.upgrade().inspect(|host| host.fail(cause.clone()));
    }
}

impl DeviceObserver for HostSide {
    fn lost(&self, cause: &Error) {
        self.fail(cause.clone());
    }
}

impl Polled for HostSide {
    fn poller(&self) -> &Poller {
        &self.poller
    }
}

impl Side for HostSide {
    #[inline]
    fn counters(&self) -> Counters<'_> {
        Counters(self.words.words())
    }

    #[inline]
    fn check_health(&self) -> Result<()> {
        self.words.device().check()
    }

    fn closed(&self) -> Error {
        self.cause.get().cloned().unwrap_or_else(|| ErrorKind::Closed.into())
    }
}
