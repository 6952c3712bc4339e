//! Waiting on the words, which is the same for the host and for a kernel written in Rust.

use std::time::{Duration, Instant};

use super::counters::{Counters, MAX_PERMITS, Refusal};
use crate::{Backoff, Error, ErrorKind, Result};

const SHORTEST_SLEEP: Duration = Duration::from_micros(8);
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// One party to a semaphore. Acquiring returns the ticket.
pub(super) trait Side {
    fn counters(&self) -> Counters<'_>;

    /// Fails if this side can no longer use the words, or has no reason to wait.
    fn check_health(&self) -> Result<()>;

    /// What to report when the semaphore is closed.
    fn closed(&self) -> Error {
        ErrorKind::Closed.into()
    }

    #[inline]
    fn release(&self, permits: u32) -> Result<()> {
        self.check_health()?;
        self.counters().release(permits).map_err(|refusal| self.explain(refusal, permits))
    }

    #[inline]
    fn try_acquire(&self, permits: u32) -> Result<u32> {
        self.poll_take(permits).unwrap_or_else(|| Err(ErrorKind::WouldBlock.into()))
    }

    fn acquire(&self, permits: u32) -> Result<u32> {
        self.check_health()?;
        let ticket = self.counters().draw_ticket(permits);
        let ticket = ticket.map_err(|refusal| self.explain(refusal, permits))?;
        let is_served = || self.poll(permits, |counters| counters.poll(ticket, permits));
        wait(None, is_served)?.map(|()| ticket)
    }

    fn acquire_until(&self, permits: u32, deadline: Option<Instant>) -> Result<u32> {
        wait(deadline, || self.poll_take(permits))?
    }

    #[inline]
    fn poll_take(&self, permits: u32) -> Option<Result<u32>> {
        self.poll(permits, |counters| counters.try_take(permits))
    }

    /// Takes one step of the protocol. `None` if it may succeed later.
    #[inline]
    fn poll<T>(
        &self,
        permits: u32,
        step: impl FnOnce(Counters<'_>) -> Result<T, Refusal>,
    ) -> Option<Result<T>> {
        match self.check_health().map(|()| step(self.counters())) {
            Ok(Err(Refusal::NotYet)) => None,
            Ok(outcome) => Some(outcome.map_err(|refusal| self.explain(refusal, permits))),
            Err(error) => Some(Err(error)),
        }
    }

    #[cold]
    fn explain(&self, refusal: Refusal, permits: u32) -> Error {
        let message = match refusal {
            Refusal::NotYet => return ErrorKind::WouldBlock.into(),
            Refusal::Closed => return self.closed(),
            Refusal::BadCount => format!("a count of {permits} is not from 1 to {MAX_PERMITS}"),
            Refusal::Full => {
                format!("{permits} more would pass the maximum of {MAX_PERMITS} permits")
            }
        };
        Error::new(ErrorKind::InvalidInput, message)
    }
}

/// Polls until `check` returns `Some`, since a device cannot wake a thread. A sleep is at most an
/// eighth of those before it, so a short wait is not much prolonged and a long one costs little.
pub(super) fn wait<T>(
    deadline: Option<Instant>,
    mut check: impl FnMut() -> Option<T>,
) -> Result<T> {
    let mut backoff = Backoff::with_cap(LONGEST_SLEEP);
    loop {
        let left =
            deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
        match check() {
            Some(found) => return Ok(found),
            None if left.is_zero() => return Err(ErrorKind::TimedOut.into()),
            None => backoff.snooze_at_most(left.min(SHORTEST_SLEEP + backoff.slept() / 8)),
        }
    }
}
