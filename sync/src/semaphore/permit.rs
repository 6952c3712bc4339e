//! Guards that give permits back.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Semaphore;
use crate::Result;

/// Permits borrowed from a [`Semaphore`].
///
/// Dropping the guard gives them back, even during a panic, and never waits for a permit. If
/// [`release`](Semaphore::release) has filled the semaphore meanwhile, those that no longer fit
/// under its maximum are discarded.
#[derive(Debug)]
#[must_use = "dropping the guard gives the permits back at once"]
pub struct Permit<'a> {
    semaphore: &'a Semaphore,
    count: u32,
}

impl<'a> Permit<'a> {
    #[inline]
    pub(super) fn new(semaphore: &'a Semaphore, count: u32) -> Self {
        Self { semaphore, count }
    }

    /// How many permits this holds.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Uses the permits up, so that they are not given back.
    #[inline]
    pub fn forget(self) {
        mem::forget(self);
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.semaphore.give_back(self.count);
    }
}

/// A [`Permit`] that keeps its semaphore alive, and so can move into a spawned thread or task.
/// Dropping it gives the permits back in the same way.
#[derive(Debug)]
#[must_use = "dropping the guard gives the permits back at once"]
pub struct OwnedPermit {
    semaphore: Arc<Semaphore>,
    count: u32,
}

impl OwnedPermit {
    /// How many permits this holds.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Uses the permits up, so that they are not given back.
    #[inline]
    pub fn forget(mut self) {
        self.count = 0;
    }
}

impl Drop for OwnedPermit {
    #[inline]
    fn drop(&mut self) {
        if self.count != 0 {
            self.semaphore.give_back(self.count);
        }
    }
}

/// The forms that return an [`OwnedPermit`].
impl Semaphore {
    /// Blocks as [`acquire`](Self::acquire) does.
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire).
    #[inline]
    pub fn acquire_owned(self: &Arc<Self>, permits: u32) -> Result<OwnedPermit> {
        self.acquire(permits).map(|permit| self.own(permit))
    }

    /// Never waits, as [`try_acquire`](Self::try_acquire).
    ///
    /// # Errors
    /// As [`try_acquire`](Self::try_acquire).
    #[inline]
    pub fn try_acquire_owned(self: &Arc<Self>, permits: u32) -> Result<OwnedPermit> {
        self.try_acquire(permits).map(|permit| self.own(permit))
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
        self.acquire_timeout(permits, timeout).map(|permit| self.own(permit))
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
        self.acquire_until(permits, deadline).map(|permit| self.own(permit))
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
            semaphore.acquire_async(permits).await?.forget();
            Ok(OwnedPermit { semaphore, count: permits })
        }
    }

    #[inline]
    fn own(self: &Arc<Self>, permit: Permit<'_>) -> OwnedPermit {
        let count = permit.count;
        permit.forget();
        OwnedPermit { semaphore: self.clone(), count }
    }
}
