//! The thread that watches the words on behalf of async tasks.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicUsize, fence};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use super::link::Link;
use super::side::{Side, wait};
use crate::{Error, ErrorKind, Notifier, Result};

/// The thread starts when a task first has to wait, sleeps while none does, and ends when the
/// semaphore closes.
#[derive(Default)]
pub(super) struct Poller {
    is_started: Mutex<bool>,
    tasks: AtomicUsize,
    wanted: Notifier,
    changed: Notifier,
}

impl Poller {
    /// Lets the thread notice that the semaphore has closed. It then wakes the tasks.
    pub(super) fn rouse(&self) {
        fence(SeqCst);
        self.wanted.notify_all();
    }

    fn wake_tasks(&self) {
        fence(SeqCst);
        self.changed.notify_all();
    }
}

/// Keeps the thread polling.
struct Interest<'a>(&'a Poller);

impl<'a> Interest<'a> {
    fn new(poller: &'a Poller) -> Self {
        poller.tasks.fetch_add(1, SeqCst);
        poller.wanted.notify_all();
        Self(poller)
    }
}

impl Drop for Interest<'_> {
    fn drop(&mut self) {
        self.0.tasks.fetch_sub(1, SeqCst);
    }
}

impl Link {
    pub(super) async fn acquire_async(self: &Arc<Self>, permits: u32) -> Result<u32> {
        if let Some(outcome) = self.poll_take(permits) {
            return outcome;
        }
        self.start_polling()?;
        let _interest = Interest::new(&self.poller);
        self.poller.changed.wait_async(|| self.poll_take(permits)).await
    }

    fn start_polling(self: &Arc<Self>) -> Result<()> {
        let mut is_started = self.poller.is_started.lock().unwrap_or_else(PoisonError::into_inner);
        if !*is_started {
            // Read before the first task's check, so that no release falls between the two.
            let (link, released) = (self.clone(), self.counters().released());
            let thread = thread::Builder::new().name("hal-sync-poller".into());
            thread.spawn(move || link.poll_for_tasks(released)).map_err(|error| {
                Error::new(ErrorKind::Failed, format!("cannot start a polling thread: {error}"))
            })?;
            *is_started = true;
        }
        Ok(())
    }

    fn poll_for_tasks(&self, mut released: u32) {
        let (poller, counters) = (&self.poller, self.counters());
        let is_wanted = || poller.tasks.load(SeqCst) != 0;
        while !self.has_ended() {
            poller.wanted.wait(|| (is_wanted() || self.has_ended()).then_some(()));
            let has_news = || counters.released() != released || !is_wanted() || self.has_ended();
            _ = wait(None, || has_news().then_some(()));
            released = counters.released();
            poller.wake_tasks();
        }
        poller.wake_tasks();
    }
}
