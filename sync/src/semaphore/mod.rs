//! A counting semaphore for threads and async tasks.

mod count;
mod line;
mod permit;
mod spin;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hal_runtime::wait::{block_on_with, has_passed};

use self::count::Count;
use self::line::{Line, Waiting};
pub use self::permit::{OwnedPermit, Permit};
use self::spin::SpinRecord;
use crate::primitive::const_fn;
use crate::{Backoff, Error, ErrorKind, Result};

/// A counting semaphore on which threads and async tasks wait together.
///
/// Every form of `acquire` takes all the permits that it asks for or none, and returns a guard
/// that gives them back when it is dropped. To use the semaphore as a signal,
/// [`forget`](Permit::forget) the guard and let the other side [`release`](Self::release).
/// What was written before a release is visible after the acquire that it enables.
///
/// # Fairness
/// Waiters queue in order of arrival. For the first [`OVERTAKE_LIMIT`](Self::OVERTAKE_LIMIT) of
/// a wait others may take free permits first, which keeps running threads running. After that
/// nobody passes the waiter, so permits pile up for even the largest request.
/// [`fifo`](Self::fifo) forbids overtaking altogether.
///
/// ```
/// use hal_sync::{ErrorKind, Semaphore};
///
/// let slots = Semaphore::new(3);
/// let two = slots.acquire(2)?;
/// assert_eq!(slots.try_acquire(2).unwrap_err().kind(), ErrorKind::WouldBlock);
/// drop(two);
/// assert_eq!(slots.available(), 3);
/// # Ok::<(), hal_sync::Error>(())
/// ```
pub struct Semaphore {
    count: Count,
    max: u32,
    spins: SpinRecord,
    line: Line,
}

impl Semaphore {
    /// How long a queued waiter may be overtaken, unless the semaphore is [`fifo`](Self::fifo).
    pub const OVERTAKE_LIMIT: Duration = line::OVERTAKE_LIMIT;

    const_fn! {
        /// A semaphore with `permits` free, to which releases can add up to `u32::MAX`.
        pub fn new(permits: u32) -> Self {
            Self::with(permits, u32::MAX)
        }
    }

    const_fn! {
        /// A semaphore with at most one permit.
        pub fn binary(available: bool) -> Self {
            Self::with(available as u32, 1)
        }
    }

    /// A semaphore with `permits` free, which refuses releases and requests beyond `max`.
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput) if `permits` is more than `max`.
    pub fn bounded(permits: u32, max: u32) -> Result<Self> {
        if permits > max {
            return Err(past_maximum("start with", permits, max));
        }
        Ok(Self::with(permits, max))
    }

    const_fn! {
        fn with(permits: u32, max: u32) -> Self {
            let count = Count::new(permits);
            Self { count, max, spins: SpinRecord::new(), line: Line::new() }
        }
    }

    /// Serves strictly in order of arrival. Under contention this costs a context switch for each
    /// permit.
    #[must_use]
    pub const fn fifo(mut self) -> Self {
        self.line.is_fifo = true;
        self
    }

    /// Blocks until it can take `permits`. The thread spins briefly, yields, then sleeps.
    /// A request for none never waits.
    ///
    /// # Errors
    /// - [`Closed`](ErrorKind::Closed) if the semaphore is closed, before or during the wait.
    /// - [`InvalidInput`](ErrorKind::InvalidInput) if `permits` is more than the maximum.
    #[inline]
    pub fn acquire(&self, permits: u32) -> Result<Permit<'_>> {
        self.acquire_by(permits, || None)
    }

    /// Takes `permits` if it can without waiting.
    ///
    /// # Errors
    /// [`WouldBlock`](ErrorKind::WouldBlock) if too few are free, or if they are being kept for a
    /// waiter. Otherwise as [`acquire`](Self::acquire).
    #[inline]
    pub fn try_acquire(&self, permits: u32) -> Result<Permit<'_>> {
        if self.take(permits) || self.take_or_refuse(permits)? || self.serve_and_take(permits) {
            return Ok(Permit::new(self, permits));
        }
        Err(ErrorKind::WouldBlock.into())
    }

    /// Like [`acquire`](Self::acquire), for at most `timeout` by the monotonic clock.
    ///
    /// # Errors
    /// [`TimedOut`](ErrorKind::TimedOut), never early. Otherwise as [`acquire`](Self::acquire).
    #[inline]
    pub fn acquire_timeout(&self, permits: u32, timeout: Duration) -> Result<Permit<'_>> {
        self.acquire_by(permits, || Instant::now().checked_add(timeout))
    }

    /// Like [`acquire`](Self::acquire), until `deadline`. Free permits are taken even after it.
    ///
    /// # Errors
    /// [`TimedOut`](ErrorKind::TimedOut), never early. Otherwise as [`acquire`](Self::acquire).
    #[inline]
    pub fn acquire_until(&self, permits: u32, deadline: Instant) -> Result<Permit<'_>> {
        self.acquire_by(permits, || Some(deadline))
    }

    /// Resolves once it can take `permits`, on any runtime. The future joins the queue when it is
    /// first polled. Dropping it loses no permit and no wake-up, only its place.
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire).
    #[inline]
    pub async fn acquire_async(&self, permits: u32) -> Result<Permit<'_>> {
        if !(self.take(permits) || self.take_or_refuse(permits)?) {
            Waiting::new(&self.line, &self.count, permits).await?;
        }
        Ok(Permit::new(self, permits))
    }

    /// Blocks as [`acquire`](Self::acquire) does.
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire).
    #[inline]
    pub fn acquire_owned(self: &Arc<Self>, permits: u32) -> Result<OwnedPermit> {
        self.acquire(permits).map(|permit| OwnedPermit::new(self.clone(), permit))
    }

    /// Never waits, as [`try_acquire`](Self::try_acquire).
    ///
    /// # Errors
    /// As [`try_acquire`](Self::try_acquire).
    #[inline]
    pub fn try_acquire_owned(self: &Arc<Self>, permits: u32) -> Result<OwnedPermit> {
        self.try_acquire(permits).map(|permit| OwnedPermit::new(self.clone(), permit))
    }

    /// Blocks as [`acquire_timeout`](Self::acquire_timeout) does.
    ///
    /// # Errors
    /// As [`acquire_timeout`](Self::acquire_timeout).
    #[inline]
    pub fn acquire_owned_timeout(
        self: &Arc<Self>,
        permits: u32,
        timeout: Duration,
    ) -> Result<OwnedPermit> {
        self.acquire_timeout(permits, timeout).map(|permit| OwnedPermit::new(self.clone(), permit))
    }

    /// Blocks as [`acquire_until`](Self::acquire_until) does.
    ///
    /// # Errors
    /// As [`acquire_until`](Self::acquire_until).
    #[inline]
    pub fn acquire_owned_until(
        self: &Arc<Self>,
        permits: u32,
        deadline: Instant,
    ) -> Result<OwnedPermit> {
        self.acquire_until(permits, deadline).map(|permit| OwnedPermit::new(self.clone(), permit))
    }

    /// Waits as [`acquire_async`](Self::acquire_async) does. The future borrows nothing.
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire).
    pub fn acquire_owned_async(
        self: &Arc<Self>,
        permits: u32,
    ) -> impl Future<Output = Result<OwnedPermit>> + Send + use<> {
        let semaphore = self.clone();
        async move {
            let permit = semaphore.acquire_async(permits).await?;
            Ok(OwnedPermit::new(semaphore.clone(), permit))
        }
    }

    /// Adds `permits`, and wakes those whom they can serve. It never waits for a permit, and works
    /// on a closed semaphore too.
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput) if more than the maximum would be free. Then none
    /// is added.
    #[inline]
    pub fn release(&self, permits: u32) -> Result<()> {
        if self.add(permits) || self.serve_and_add(permits) {
            return Ok(());
        }
        Err(past_maximum("release", permits, self.max))
    }

    /// Fails every present and future wait with [`Closed`](ErrorKind::Closed). Permits that were
    /// already given out stay valid.
    pub fn close(&self) {
        self.count.close();
        self.line.wake_all(&self.count);
    }

    /// Whether [`close`](Self::close) has been called.
    pub fn is_closed(&self) -> bool {
        self.count.load().is_closed()
    }

    /// The permits that nobody holds, including any that are piling up for a waiter.
    pub fn available(&self) -> u32 {
        self.count.load().permits()
    }

    /// The deadline is lazy, so that the fast path does not read the clock.
    #[inline]
    fn acquire_by(
        &self,
        permits: u32,
        deadline: impl FnOnce() -> Option<Instant>,
    ) -> Result<Permit<'_>> {
        if !self.take(permits) {
            self.wait(permits, deadline())?;
        }
        Ok(Permit::new(self, permits))
    }

    #[cold]
    fn wait(&self, permits: u32, deadline: Option<Instant>) -> Result<()> {
        // Spinning outside the queue spares the releaser the lock. Yielding there could take long,
        // and so let others overtake without limit.
        let mut backoff = Backoff::new();
        if !self.spins.is_promising() {
            backoff.skip_spinning();
        }
        while !self.take_or_refuse(permits)? {
            if self.line.is_fifo || has_passed(deadline) || !backoff.try_spin() {
                if !self.line.is_fifo {
                    self.spins.miss();
                }
                let waited = block_on_with(
                    Waiting::new(&self.line, &self.count, permits),
                    deadline,
                    backoff,
                );
                return waited.unwrap_or_else(|| Err(ErrorKind::TimedOut.into()));
            }
        }
        self.spins.hit();
        Ok(())
    }

    #[inline]
    fn take(&self, permits: u32) -> bool {
        // One look at the clock serves all retries, which it would otherwise make likelier.
        let mut may_overtake = None;
        self.count.take_if(permits, |count| {
            !count.has_queue() || *may_overtake.get_or_insert_with(|| self.line.may_overtake())
        })
    }

    /// Like `take`, but also decides the requests that must not be queued.
    fn take_or_refuse(&self, permits: u32) -> Result<bool> {
        if permits > self.max {
            return Err(past_maximum("acquire", permits, self.max));
        }
        if self.is_closed() {
            return Err(ErrorKind::Closed.into());
        }
        Ok(permits == 0 || self.take(permits))
    }

    /// Waiters that were woken but have not run yet may need only some of the free permits.
    fn serve_and_take(&self, permits: u32) -> bool {
        self.available() >= permits && {
            self.line.serve(&self.count);
            self.take(permits)
        }
    }

    #[inline]
    fn add(&self, permits: u32) -> bool {
        let added = self.count.add(permits, self.max);
        if added.is_some_and(|count| count.alarm_rings()) {
            self.line.serve(&self.count);
        }
        added.is_some()
    }

    /// Permits that a woken waiter is about to take do not count against the maximum.
    #[cold]
    fn serve_and_add(&self, permits: u32) -> bool {
        self.line.serve_early(&self.count);
        self.add(permits)
    }

    /// Returns a guard's permits. There is nobody to report an excess to, so it is discarded.
    #[inline]
    fn give_back(&self, permits: u32) {
        if !(self.add(permits) || self.serve_and_add(permits)) {
            self.count.add_saturating(permits, self.max);
            self.line.serve(&self.count);
        }
    }
}

#[cold]
fn past_maximum(verb: &str, permits: u32, max: u32) -> Error {
    let message =
        format!("to {verb} {permits} permit(s) would pass the semaphore's maximum of {max}");
    Error::new(ErrorKind::InvalidInput, message)
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore")
            .field("available", &self.available())
            .field("max_permits", &self.max)
            .field("fifo", &self.line.is_fifo)
            .field("closed", &self.is_closed())
            .finish_non_exhaustive()
    }
}
