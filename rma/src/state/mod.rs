//! What a window is on one rank, whatever its element type, and the checks on every operation.

mod directory;
mod epochs;
mod properties;
mod words;

use std::fmt;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, cast_slice_mut};
use hal_runtime::{Error, ErrorKind, Result, ok_or_log};

use self::directory::{RegionDirectory, RegionPin};
use self::epochs::Epochs;
use self::properties::{Attributes, Properties};
pub use self::properties::{ErrorHandler, Flavor, MemoryModel};
pub(crate) use self::words::ControlLayout;
use crate::borrowing::{defer, is_in_loan};
use crate::error::{error, invalid, lock, zeroed};
use crate::operand::{Position, Start};
use crate::transport::device::StagingPool;
use crate::transport::{Action, Collective, Fetches, Routes, Span, Team};

/// What a window's handle, its epochs and its requests share on one rank.
pub(crate) struct WindowState {
    pub(crate) routes: Routes,
    pub(crate) words: ControlLayout,
    pub(crate) epochs: Epochs,
    /// For operands on a device.
    pub(crate) staging: StagingPool,
    pub(crate) flavor: Flavor,
    pub(crate) directory: RegionDirectory,
    pub(crate) properties: Mutex<Properties>,
    pub(crate) attributes: Mutex<Attributes>,
}

/// A span that has been checked, and whose region cannot be detached meanwhile.
pub(crate) struct CheckedSpan<'a> {
    pub(crate) span: Span<'a>,
    pin: Option<RegionPin<'a>>,
}

impl CheckedSpan<'_> {
    /// Fails unless the span starts at a multiple of `alignment`, which is a power of two.
    #[inline]
    pub(crate) fn aligned(self, alignment: usize) -> Result<Self> {
        if self.span.offset & (alignment - 1) != 0 {
            return Err(invalid!(
                "byte {} is no place for an atomic aligned to {alignment}",
                self.span.offset
            ));
        }
        Ok(self)
    }
}

impl WindowState {
    pub(crate) fn new(routes: Routes, flavor: Flavor, words: ControlLayout) -> Self {
        Self {
            epochs: Epochs::new(routes.team.rank(), routes.team.size()),
            routes,
            words,
            flavor,
            staging: StagingPool::default(),
            directory: RegionDirectory::new(words),
            properties: Mutex::default(),
            attributes: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn team(&self) -> &Team {
        &self.routes.team
    }

    #[inline]
    pub(crate) fn rank(&self) -> usize {
        self.team().rank()
    }

    /// Shows an error to the handler. Every public call does so once, when it holds no lock.
    #[inline(always)]
    pub(crate) fn report<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.handle(error))
    }

    #[cold]
    pub(crate) fn handle(&self, error: Error) -> Error {
        if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) {
            let handler = lock(&self.properties).handler.clone();
            handler.call(&error, self);
        }
        error
    }

    /// Runs a destructor's `work`, which may wait for other ranks: at once, or else when this thread's
    /// loans have ended.
    pub(crate) fn outside_loans(self: &Arc<Self>, work: impl FnOnce(&Self) + 'static) {
        if is_in_loan() {
            let state = Arc::clone(self);
            defer(move || work(&state));
        } else {
            work(self);
        }
    }

    /// For an owner that is being dropped. If it is the last, dropping the state waits for other ranks.
    pub(crate) fn outlive_loans(self: &Arc<Self>) {
        self.outside_loans(|_| {});
    }

    /// Checks that `len` bytes, in elements of `size`, fit at `place`. It pins a dynamic region.
    #[inline]
    pub(crate) fn locate<'a>(
        &'a self,
        rank: usize,
        place: Position<'a>,
        size: usize,
        len: usize,
        writes: bool,
    ) -> Result<CheckedSpan<'a>> {
        self.team().check_rank(rank)?;
        let extent = match place.layout {
            None => len,
            Some(layout) if layout.len().checked_mul(size) != Some(len) => {
                let (ours, theirs) = (len / size.max(1), layout.len());
                return Err(invalid!("{ours} elements do not match a layout of {theirs}"));
            }
            Some(layout) if writes => {
                layout.check_writable().map(|()| layout.extent().saturating_mul(size))?
            }
            Some(layout) => layout.extent().saturating_mul(size),
        };
        let part = &self.routes.peers[rank];
        let (offset, pin) = match (place.start, self.flavor == Flavor::Dynamic) {
            (Start::Displacement(steps), false) => (steps.checked_mul(part.unit), None),
            (Start::Index(index), false) => (index.checked_mul(size), None),
            (Start::Address(address), true) => {
                (address.byte(), Some(self.directory.pin(&self.routes, rank, address.region())?))
            }
            (_, true) if len == 0 => (Some(0), None),
            (_, true) => return Err(invalid!("a dynamic window needs a region's address")),
            (_, false) => return Err(invalid!("only a dynamic window has regions")),
        };
        let offset = offset.ok_or_else(|| invalid!("the displacement overflows"))?;
        let region = pin.as_ref().map(|pin| pin.region);
        let room = region.map_or(part.len, |region| region.len);
        if offset > room || extent > room - offset {
            let memory = if region.is_some() { "region" } else { "part" };
            return Err(invalid!(
                "{extent} bytes from byte {offset} pass the end of rank {rank}'s {memory} of {room}"
            ));
        }
        let layout = place.layout.map(|layout| (layout, size));
        Ok(CheckedSpan { span: Span { rank, region, offset, len, layout }, pin })
    }

    /// Checks and performs an operation. The caller has checked the epoch.
    #[inline]
    pub(crate) fn perform(
        &self,
        rank: usize,
        place: Position<'_>,
        size: usize,
        action: Action<'_>,
    ) -> Result<()> {
        self.route(rank, place, size, action, Routes::perform)
    }

    /// Like [`perform`](Self::perform), but may leave what it fetches to be collected later.
    pub(crate) fn begin(
        &self,
        rank: usize,
        place: Position<'_>,
        size: usize,
        action: Action<'_>,
    ) -> Result<Fetches> {
        self.route(rank, place, size, action, Routes::begin)
    }

    /// Checks an operation, and passes it to `send` unless it has nothing to do.
    #[inline]
    fn route<R: Default>(
        &self,
        rank: usize,
        place: Position<'_>,
        size: usize,
        action: Action<'_>,
        send: impl FnOnce(&Routes, &Span<'_>, Action<'_>) -> Result<R>,
    ) -> Result<R> {
        // MPI forbids an accumulate to select an element twice, even one that only reads.
        let writes = !matches!(action, Action::Get(_));
        let target =
            self.locate(rank, place, size, action.len(), writes)?.aligned(action.alignment())?;
        let sent =
            if action.is_idle() { R::default() } else { send(&self.routes, &target.span, action)? };
        self.release(target).map(|()| sent)
    }

    /// Like [`perform`](Self::perform), and completes it at the target.
    pub(crate) fn perform_now(
        &self,
        rank: usize,
        place: Position<'_>,
        size: usize,
        action: Action<'_>,
    ) -> Result<()> {
        self.perform(rank, place, size, action)?;
        self.routes.flush(rank)
    }

    /// Lets the region be detached, once what was done to it is complete.
    #[inline]
    pub(crate) fn release(&self, target: CheckedSpan<'_>) -> Result<()> {
        target.pin.as_ref().map_or(Ok(()), |_| self.routes.flush(target.span.rank))
    }

    pub(crate) fn copy_own_part<T: Pod>(&self) -> Result<Vec<T>> {
        let rank = self.rank();
        let mut copy = zeroed(self.routes.peers[rank].len / size_of::<T>())?;
        self.perform(rank, 0.into(), 1, Action::Get(cast_slice_mut(&mut copy)))?;
        Ok(copy)
    }

    /// Frees the window, which is collective. `last` runs when no other rank can touch the memory any
    /// more.
    pub(crate) fn free<R>(&self, last: impl FnOnce() -> Result<R>) -> Result<R> {
        Collective::run(self.team(), |all| {
            let idle = match self.epochs.is_idle(&self.routes) {
                true => self.routes.flush_all(),
                false => Err(error!(InUse, "a window cannot be freed while an epoch is open")),
            };
            all.agree("free", &[], idle)?;
            let result = last();
            self.routes.free()?;
            self.directory.clear();
            result
        })
    }
}

impl Drop for WindowState {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.team().poison("panicked");
        }
        // Locks that are still held belong to guards that were forgotten.
        ok_or_log("releasing a window's locks", self.epochs.release_locks(&self.routes));
        self.directory.detach_all(&self.routes);
    }
}

impl fmt::Debug for WindowState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = lock(&self.properties).name.clone();
        let (rank, size) = (self.rank(), self.team().size());
        write!(f, "Window({name:?}, {:?}, rank {rank} of {size})", self.flavor)
    }
}
