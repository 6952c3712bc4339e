//! Buffers that grow in place.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use hal_runtime::{Buffer, Error, ErrorKind, Pod, Queue, Result};

use crate::heap::BlockId;
use crate::request::{Request, Site, Want};
use crate::requester::Requester;
use crate::ticket::{self, Served, WaitLimit};

/// A pooled buffer that grows up to a stated maximum, without a copy and at the same address.
///
/// With virtual memory it takes from the budget only the pages of its present length, and never
/// more than the [footprint](crate::Pool::footprint) of its maximum. Without, it takes its maximum at once.
///
/// Views and commands from before a growth stay valid, and are ordered with those from after it.
/// The memory comes back when this and all of them have been dropped.
pub struct Growable<T> {
    pool: Requester,
    /// A view of the maximum length. Only its first `held` bytes have memory behind them.
    whole: Buffer<T>,
    block: BlockId,
    held: usize,
    visible: Buffer<T>,
}

impl<T: Pod> Growable<T> {
    /// The elements that it has now.
    pub fn buffer(&self) -> &Buffer<T> {
        &self.visible
    }

    /// The number of those elements.
    pub fn len(&self) -> usize {
        self.visible.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.visible.is_empty()
    }

    /// The length that it can grow to.
    pub fn max_len(&self) -> usize {
        self.whole.len()
    }

    /// A view of the maximum length, for a kernel that is recorded once and told the length at each
    /// replay.
    ///
    /// # Safety
    /// Nothing touches an element of this view, or of one made from it, that the buffer has not
    /// grown to. So it is not filled, copied, read, written or mapped as a whole, nor given to a CPU
    /// closure.
    pub unsafe fn whole(&self) -> &Buffer<T> {
        &self.whole
    }

    /// Grows to `len` elements, unless it has as many. Blocks until there is room. The new elements
    /// are zeroed by a command on `queue`, unless the pool's handle said otherwise.
    ///
    /// # Errors
    /// `InvalidInput` if `len` exceeds the maximum; otherwise as for [`Pool::acquire`](crate::Pool::acquire). The length is
    /// then unchanged.
    #[track_caller]
    pub fn grow(&mut self, len: usize, queue: &Queue) -> Result<()> {
        self.grow_with(len, queue, WaitLimit::FOREVER, Location::caller())
    }

    /// [`grow`](Self::grow), waiting for nothing but the driver's allocator.
    ///
    /// # Errors
    /// Also `WouldBlock`, as for [`Pool::try_acquire`](crate::Pool::try_acquire).
    #[track_caller]
    pub fn try_grow(&mut self, len: usize, queue: &Queue) -> Result<()> {
        self.grow_with(len, queue, WaitLimit::None, Location::caller())
    }

    /// [`grow`](Self::grow), waiting for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`, as for [`Pool::acquire_timeout`](crate::Pool::acquire_timeout).
    #[track_caller]
    pub fn grow_timeout(&mut self, len: usize, queue: &Queue, timeout: Duration) -> Result<()> {
        self.grow_with(len, queue, WaitLimit::For(timeout), Location::caller())
    }

    /// [`grow`](Self::grow), as a future like that of [`Pool::acquire_async`](crate::Pool::acquire_async).
    ///
    /// # Errors
    /// As for `grow`.
    #[track_caller]
    pub fn grow_async(
        &mut self,
        len: usize,
        queue: &Queue,
    ) -> impl Future<Output = Result<()>> + Send + use<'_, T> {
        let (site, queue) = (Location::caller(), queue.clone());
        async move {
            if let Some(request) = self.growth(len, &queue, site)? {
                ticket::obtain_async(&self.pool.inner, request).await?;
            }
            self.show(len, &queue)
        }
    }

    pub(crate) fn take(
        pool: &Requester,
        lens: [usize; 2],
        queue: &Queue,
        wait: WaitLimit,
        site: Site,
    ) -> Result<Self> {
        let served = ticket::obtain(&pool.inner, Self::request(pool, lens, queue, site)?, wait)?;
        Self::new(pool.clone(), served, lens[0], queue)
    }

    pub(crate) fn take_async(
        pool: &Requester,
        lens: [usize; 2],
        queue: &Queue,
        site: Site,
    ) -> impl Future<Output = Result<Self>> + Send + use<T> {
        let request = Self::request(pool, lens, queue, site);
        let (pool, queue) = (pool.clone(), queue.clone());
        async move {
            let served = ticket::obtain_async(&pool.inner, request?).await?;
            Self::new(pool, served, lens[0], &queue)
        }
    }

    fn request(
        pool: &Requester,
        [len, max_len]: [usize; 2],
        queue: &Queue,
        site: Site,
    ) -> Result<Arc<Request>> {
        check_len(len, max_len)?;
        let (bytes, max) = (pool.check::<T>(len, queue)?, pool.check::<T>(max_len, queue)?);
        let bytes = if pool.inner.layout.page.is_some() { bytes } else { max };
        Ok(pool.new_request(Want::Growable { bytes, max }, Some(queue), site))
    }

    fn new(pool: Requester, served: Served, len: usize, queue: &Queue) -> Result<Self> {
        let (whole, block) = (served.buffers[0].cast::<T>()?, served.blocks[0]);
        let held =
            if pool.inner.layout.page.is_some() { len * size_of::<T>() } else { whole.byte_len() };
        let mut growable = Self { pool, visible: whole.slice(..0)?, whole, block, held };
        growable.show(len, queue)?;
        Ok(growable)
    }

    fn grow_with(&mut self, len: usize, queue: &Queue, wait: WaitLimit, site: Site) -> Result<()> {
        if let Some(request) = self.growth(len, queue, site)? {
            ticket::obtain(&self.pool.inner, request, wait)?;
        }
        self.show(len, queue)
    }

    /// The request for the memory that growing to `len` elements needs, or `None` if it has enough.
    fn growth(&self, len: usize, queue: &Queue, site: Site) -> Result<Option<Arc<Request>>> {
        check_len(len, self.max_len())?;
        let (block, from, to) = (self.block, self.held, self.pool.check::<T>(len, queue)?);
        if to <= from {
            return Ok(None);
        }
        if self.pool.footprint(to) == self.pool.footprint(from) {
            self.pool.inner.edit(|state| state.ledger.resize(block, to));
            return Ok(None);
        }
        let want = Want::Growth { block, from, to, _lease: self.whole.cast()? };
        Ok(Some(self.pool.new_request(want, Some(queue), site)))
    }

    /// Lengthens the view to `len` elements, which have memory behind them.
    fn show(&mut self, len: usize, queue: &Queue) -> Result<()> {
        self.held = self.held.max(len * size_of::<T>());
        if self.pool.inner.layout.is_share {
            self.pool.inner.try_edit(|state| state.note_growable(self.block));
        }
        if len > self.len() {
            self.pool.prepare(&self.whole.slice(self.len()..len)?, queue)?;
            self.visible = self.whole.slice(..len)?;
        }
        Ok(())
    }
}

impl<T> Drop for Growable<T> {
    fn drop(&mut self) {
        if self.pool.inner.layout.is_share {
            self.pool.inner.try_edit(|state| state.forget_growable(self.block));
        }
    }
}

fn check_len(len: usize, max_len: usize) -> Result<()> {
    if len > max_len {
        let message = format!("{len} elements exceed a growable buffer's maximum of {max_len}");
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(())
}

impl<T: Pod> fmt::Debug for Growable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Growable({:?}, up to {})", self.visible, self.max_len())
    }
}
