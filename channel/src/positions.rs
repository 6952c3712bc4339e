//! Waiting for the first of several commands to end.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use hal_runtime::lease::{Pending, Position};
use hal_runtime::wait::{Backoff, Notifier};

/// How the caller waits.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Patience {
    /// A `try_` call, which should succeed whenever the bounds allow.
    None,
    /// A future, which must return to its executor.
    Suspends,
    Blocks,
}

/// The earliest of some commands on each of their queues. One of these ends first.
#[derive(Default)]
pub(crate) struct Earliest(Pending);

pub(crate) fn are_finished(uses: &Pending) -> bool {
    uses.iter().all(Position::is_finished)
}

impl Earliest {
    pub(crate) fn add(&mut self, position: &Position) {
        match self.0.iter_mut().find(|known| known.queue_id() == position.queue_id()) {
            Some(known) if known.precedes(position) => {}
            Some(known) => *known = position.clone(),
            None => self.0.push(position.clone()),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Asks the devices whether one has ended. The caller must hold no lock.
    pub(crate) fn poll(&self) -> bool {
        self.0.iter().any(Position::poll)
    }

    /// Waits until one has ended, or until `has_changed`, which is asked again when `notifier` fires.
    pub(crate) async fn wait_or(
        self,
        patience: Patience,
        notifier: &Notifier,
        has_changed: impl Fn() -> bool,
    ) {
        // Poll first: a wake-up from the queue's watcher thread takes longer than a small copy.
        let mut backoff = Backoff::new();
        loop {
            if self.poll() || has_changed() {
                return;
            }
            if patience != Patience::Blocks || !backoff.try_snooze() {
                break;
            }
        }
        let mut changed = pin!(notifier.wait_async(|| has_changed().then_some(())));
        let mut ends = Vec::from_iter(self.0.into_iter().map(Position::into_future));
        poll_fn(|context| {
            if ends.iter_mut().any(|end| Pin::new(end).poll(context).is_ready()) {
                return Poll::Ready(());
            }
            changed.as_mut().poll(context)
        })
        .await;
    }
}
