//! A vendor's own channel: opening, stopping and destroying it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use hal_runtime::{Device, backend};

use crate::wait::lock;
use crate::{Error, ErrorKind, Result};

/// The right to stop a native channel, and to destroy it once.
pub(crate) struct Driver(Mutex<Option<OpenDriver>>);

struct OpenDriver {
    channel: Arc<dyn backend::Channel>,
    is_plain: bool,
    is_stopped: bool,
}

impl OpenDriver {
    /// A plain channel is stopped again for as long as its relay lives. Only a stop ends the relay's
    /// call to the driver, and that call may have begun just after the previous stop.
    fn needs_stop(&self) -> bool {
        !self.is_stopped || (self.is_plain && Arc::strong_count(&self.channel) > 1)
    }
}

impl Driver {
    /// Opens a plain channel if there is no capacity. It cannot be destroyed while the second
    /// handle to it lives.
    pub(crate) fn open(
        device: &Device,
        name: &str,
        capacity: Option<usize>,
    ) -> Result<(Self, Arc<dyn backend::Channel>)> {
        device.check()?;
        let channels = device.backend().channels().ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, format!("{device} has no channels of its own"))
        })?;
        let channel = Arc::<dyn backend::Channel>::from(channels.open(name, capacity)?);
        let live = OpenDriver {
            channel: channel.clone(),
            is_plain: capacity.is_none(),
            is_stopped: false,
        };
        Ok((Self(Mutex::new(Some(live))), channel))
    }

    /// `None` once it has been destroyed.
    pub(crate) fn depth(&self) -> Option<Result<usize>> {
        lock(&self.0).as_ref().map(|live| live.channel.depth())
    }

    pub(crate) fn stop(&self) -> Result<()> {
        if let Some(live) = lock(&self.0).as_mut().filter(|live| live.needs_stop()) {
            guarded(|| live.channel.stop())?;
            live.is_stopped = true;
        }
        Ok(())
    }

    pub(crate) fn destroy(&self) -> Result<()> {
        let mut state = lock(&self.0);
        let Some(live) = state.as_mut() else { return Ok(()) };
        let channel = Arc::get_mut(&mut live.channel)
            .ok_or_else(|| Error::new(ErrorKind::InUse, "its helper thread still uses it"))?;
        guarded(|| channel.destroy())?;
        *state = None;
        Ok(())
    }
}

/// A back end's panic must not keep a shutdown from the other channels.
pub(crate) fn guarded<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|payload| Err(Error::from_panic("the back end", payload)))
}
