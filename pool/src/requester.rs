//! Turns the calls on a pool's handle into requests, and what is served into typed buffers.

use std::fmt;
use std::sync::Arc;

use hal_runtime::{Budget, Buffer, Device, Error, ErrorKind, Place, Pod, Queue, Result};

use crate::inner::PoolInner;
use crate::report::Bytes;
use crate::request::{Request, Site, Want};
use crate::store::{Layout, Store};
use crate::ticket::{self, Served, WaitLimit};

/// The most slots that one call reserves.
const MAX_RESERVED_SLOTS: usize = 1 << 20;

/// A handle to a pool's state, with the options that its requests carry.
#[derive(Clone)]
pub(crate) struct Requester {
    pub(crate) inner: Arc<PoolInner>,
    pub(crate) label: Option<Arc<str>>,
    pub(crate) is_zeroed: bool,
    pub(crate) behind_events: bool,
    pub(crate) _guard: Arc<HandleGuard>,
}

/// Shared by a pool's handles. When the last goes, the pool stops caching the buffer that was
/// returned last: that holds a reference to the pool, and would keep it alive for ever.
pub(crate) struct HandleGuard(Arc<PoolInner>);

impl Drop for HandleGuard {
    fn drop(&mut self) {
        self.0.try_edit(|state| state.last_return.is_closed = true);
    }
}

impl Requester {
    /// The first handle to a new pool.
    pub(crate) fn new(device: &Device, place: Place, budget: Budget) -> Self {
        let store = Store::new(device, place, Layout::new(device, budget));
        let inner = PoolInner::new(device, place, store, None);
        let _guard = Arc::new(HandleGuard(inner.clone()));
        Self { inner, label: None, is_zeroed: true, behind_events: false, _guard }
    }

    pub(crate) fn footprint(&self, bytes: usize) -> usize {
        self.inner.layout.footprint(bytes.min(isize::MAX as usize))
    }

    pub(crate) fn budget_for(&self, sizes: impl IntoIterator<Item = usize>) -> usize {
        sizes.into_iter().map(|bytes| self.footprint(bytes)).fold(0, usize::saturating_add)
    }

    #[inline(always)]
    pub(crate) fn take<T: Pod>(
        &self,
        len: usize,
        queue: &Queue,
        wait: WaitLimit,
        site: Site,
    ) -> Result<Buffer<T>> {
        let bytes = self.check::<T>(len, queue)?;
        let buffer = match self.inner.take_at_once(len, queue, site, &self.label) {
            Some(buffer) => buffer,
            None => self.take_from_line(bytes, queue, wait, site)?.cast()?,
        };
        self.prepare(&buffer, queue)?;
        Ok(buffer)
    }

    #[inline(never)]
    fn take_from_line(
        &self,
        bytes: usize,
        queue: &Queue,
        wait: WaitLimit,
        site: Site,
    ) -> Result<Buffer<u8>> {
        let request = self.new_request(Want::Buffers(vec![bytes]), Some(queue), site);
        Ok(ticket::obtain(&self.inner, request, wait)?.buffers.remove(0))
    }

    pub(crate) fn take_async<T: Pod>(
        &self,
        len: usize,
        queue: &Queue,
        site: Site,
    ) -> impl Future<Output = Result<Buffer<T>>> + Send + use<T> {
        let (pool, queue) = (self.clone(), queue.clone());
        async move {
            let bytes = pool.check::<T>(len, &queue)?;
            let buffer = match pool.inner.take_at_once(len, &queue, site, &pool.label) {
                Some(buffer) => buffer,
                None => {
                    let request = pool.new_request(Want::Buffers(vec![bytes]), Some(&queue), site);
                    ticket::obtain_async(&pool.inner, request).await?.buffers[0].cast()?
                }
            };
            pool.prepare(&buffer, &queue).map(|()| buffer)
        }
    }

    pub(crate) fn take_many<T: Pod>(
        &self,
        lens: &[usize],
        queue: &Queue,
        wait: WaitLimit,
        site: Site,
    ) -> Result<Vec<Buffer<T>>> {
        let request = self.new_request(self.check_many::<T>(lens, queue)?, Some(queue), site);
        self.prepare_many(ticket::obtain(&self.inner, request, wait)?.buffers, queue)
    }

    pub(crate) fn take_many_async<T: Pod>(
        &self,
        lens: &[usize],
        queue: &Queue,
        site: Site,
    ) -> impl Future<Output = Result<Vec<Buffer<T>>>> + Send + use<T> {
        let request =
            self.check_many::<T>(lens, queue).map(|want| self.new_request(want, Some(queue), site));
        let (pool, queue) = (self.clone(), queue.clone());
        async move {
            pool.prepare_many(ticket::obtain_async(&pool.inner, request?).await?.buffers, &queue)
        }
    }

    fn check_many<T: Pod>(&self, lens: &[usize], queue: &Queue) -> Result<Want> {
        self.check::<T>(0, queue)?;
        lens.iter()
            .map(|&len| self.check::<T>(len, queue))
            .collect::<Result<_>>()
            .map(Want::Buffers)
    }

    fn prepare_many<T: Pod>(&self, all: Vec<Buffer<u8>>, queue: &Queue) -> Result<Vec<Buffer<T>>> {
        all.into_iter()
            .map(|bytes| self.prepare(&bytes, queue).and_then(|()| bytes.cast()))
            .collect()
    }

    pub(crate) fn take_share(&self, bytes: usize, wait: WaitLimit, site: Site) -> Result<Self> {
        let request = self.share_request(bytes, site)?;
        Ok(self.open_share(ticket::obtain(&self.inner, request, wait)?))
    }

    pub(crate) fn take_share_async(
        &self,
        bytes: usize,
        site: Site,
    ) -> impl Future<Output = Result<Self>> + Send + use<> {
        let (pool, request) = (self.clone(), self.share_request(bytes, site));
        async move { Ok(pool.open_share(ticket::obtain_async(&pool.inner, request?).await?)) }
    }

    fn share_request(&self, bytes: usize, site: Site) -> Result<Arc<Request>> {
        let layout = &self.inner.layout;
        if layout.slots().is_some() {
            let message = "a pool with slots has no budget of bytes to share";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let bytes = (bytes.min(isize::MAX as usize) / layout.alignment).max(1) * layout.alignment;
        Ok(self.new_request(Want::Share(bytes), None, site))
    }

    /// The first handle to a share, with the options of this handle.
    fn open_share(&self, served: Served) -> Self {
        let inner = served.share.expect("a share was asked for");
        let _guard = Arc::new(HandleGuard(inner.clone()));
        Self { inner, label: self.label.clone(), _guard, ..*self }
    }

    pub(crate) fn reserve(&self, bytes: usize, site: Site) -> Result<()> {
        let (device, slots) = (&self.inner.device, self.inner.layout.slots());
        device.check()?;
        let total = device.memory_info().ok().filter(|_| self.inner.place == Place::Device);
        let (count, total) = (slots.unwrap_or(1), total.map_or(u64::MAX, |info| info.total));
        let refusal = if count > MAX_RESERVED_SLOTS {
            format!("a pool reserves at most {MAX_RESERVED_SLOTS} slots, not {count}")
        } else if (count as u64).saturating_mul(bytes as u64) > total {
            let (bytes, total) = (Bytes(bytes), Bytes(total as usize));
            format!("{count} × {bytes} is more than the {total} that {device} has")
        } else {
            let request = self.new_request(Want::Reserve(bytes), None, site);
            let step = || ticket::obtain(&self.inner, request.clone(), WaitLimit::FOREVER);
            while !step()?.blocks.is_empty() {}
            return Ok(());
        };
        Err(Error::new(ErrorKind::OutOfMemory, refusal))
    }

    /// Checks the device, the element type, the length and the queue, and returns the size in bytes.
    #[inline(always)]
    pub(crate) fn check<T: Pod>(&self, len: usize, queue: &Queue) -> Result<usize> {
        let device = &self.inner.device;
        device.check()?;
        let is_usable = size_of::<T>() > 0 && align_of::<T>() <= device.properties().alignment;
        match len.checked_mul(size_of::<T>()) {
            Some(bytes)
                if is_usable && bytes <= isize::MAX as usize && queue.device() == device =>
            {
                Ok(bytes)
            }
            _ => Err(self.refusal(is_usable, len, std::any::type_name::<T>(), queue)),
        }
    }

    #[cold]
    fn refusal(&self, is_usable: bool, len: usize, element: &str, queue: &Queue) -> Error {
        let (own, other) = (&self.inner.device, queue.device());
        let (kind, message) = if own != other {
            let other = own.describe_other(other);
            let message = format!("a pool on {own} cannot serve a queue of {other}");
            (ErrorKind::InvalidInput, message)
        } else if is_usable {
            (ErrorKind::OutOfMemory, format!("no memory can hold {len} of {element}"))
        } else {
            let most = own.properties().alignment;
            let message = format!("{element} needs a size, and an alignment of at most {most}");
            (ErrorKind::InvalidInput, message)
        };
        Error::new(kind, message)
    }

    pub(crate) fn new_request(
        &self,
        want: Want,
        queue: Option<&Queue>,
        site: Site,
    ) -> Arc<Request> {
        let (queue, label) = (queue.cloned(), self.label.clone());
        Arc::new(Request { want, queue, behind_events: self.behind_events, site, label })
    }

    /// Zeroes memory that is about to be handed out, unless this handle says otherwise.
    #[inline(always)]
    pub(crate) fn prepare<T: Pod>(&self, buffer: &Buffer<T>, queue: &Queue) -> Result<()> {
        if self.is_zeroed {
            queue.fill(buffer, T::zeroed())?;
        }
        Ok(())
    }
}

impl fmt::Debug for Requester {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({:?} on {}, ", self.inner.place, self.inner.device)?;
        match self.inner.layout.budget {
            Budget::Bytes(bytes) => write!(f, "budget {})", Bytes(bytes)),
            Budget::Buffers(count) => write!(f, "{count} slots)"),
            _ => write!(f, "unbounded)"),
        }
    }
}
