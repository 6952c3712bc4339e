//! A range of memory whose hazards are tracked as one, and where it goes when nobody holds it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::counted::{self, Counted, Release};
use super::damage_map::is_any_damage;
use super::position::Progress;
use super::{Block, Device, Mode, Patience, Pending, Position, Uses};
use crate::backend::Span;
use crate::wait::{SpinLock, SpinLockGuard};
use crate::{Error, ErrorKind, Result};

/// A user's hold on a region. Commands in flight hold none, so a lease can end before they do.
pub(crate) type Handle = counted::Handle<Region>;

/// A block with its device. Commands hold only the block, so that the device can own some.
pub(crate) struct Allocation {
    pub(crate) device: Device,
    pub(crate) block: Arc<Block>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.device.state.recycler.begin_generation();
    }
}

pub(crate) struct Region {
    pub(crate) allocation: Arc<Allocation>,
    pub(crate) range: Range<usize>,
    pub(crate) tenant: u64,
    pub(crate) is_read_only: bool,
    pub(crate) origin: Origin,
    pub(crate) uses: SpinLock<Uses>,
}

/// Who hears of the uses still pending when a region's last handle goes. For a whole allocation,
/// nobody does. It is no enum, so that a lease can change two fields and leave the rest.
#[derive(Default)]
pub(crate) struct Origin {
    /// For a part: the region that it was split from.
    pub(crate) whole: Option<Handle>,
    /// For a lease.
    pub(crate) lessor: Option<Arc<dyn Lessor>>,
    pub(crate) tag: usize,
    /// For a lease: the bytes that it was cut from.
    pub(crate) arena: Range<usize>,
    /// The hook from [`Buffer::on_release`](crate::Buffer::on_release), which is called last.
    pub(crate) on_release: Option<OnRelease>,
}

type OnRelease = Box<dyn FnOnce(Pending) + Send + Sync>;

/// The answer to the host's request to use a region.
pub(crate) enum Claim<'a> {
    /// Nothing conflicts, for as long as the guard is held.
    Granted(SpinLockGuard<'a, Uses>),
    Behind(Position),
}

impl Region {
    pub(crate) fn new(allocation: Arc<Allocation>, range: Range<usize>, origin: Origin) -> Self {
        Self {
            allocation,
            range,
            tenant: 0,
            is_read_only: false,
            origin,
            uses: SpinLock::default(),
        }
    }

    /// The back end's view of some of its bytes, counted from the start of the allocation.
    #[inline]
    pub(crate) fn span(&self, bytes: Range<usize>) -> Span {
        let (block, whole) = (&self.allocation.block, self.range.clone());
        assert!(whole.start <= bytes.start && bytes.end <= whole.end, "a view is in its region");
        // SAFETY: the bytes lie within the region, and that within its block.
        unsafe { Span::new(block.clone(), block.place, bytes, whole, self.tenant) }
    }

    /// Asks for the host's use of the region. A large read or write through `queue` also waits for
    /// that queue's untracked uses, as a command on it would.
    pub(crate) fn claim(
        &self,
        mode: Mode,
        queue: Option<&Arc<Progress>>,
        patience: Patience,
    ) -> Result<Claim<'_>> {
        self.allocation.device.state.process.check()?;
        self.check_allows(mode)?;
        let mut own = queue.and_then(|queue| self.uses.lock().untracked_on(queue));
        loop {
            let uses = self.uses.lock();
            uses.check_unmapped(mode)?;
            let Some(conflict) = own.take().or_else(|| uses.conflicts(mode, None).next()) else {
                self.allocation.block.check_not_lost()?;
                return Ok(Claim::Granted(uses));
            };
            drop(uses);
            if !conflict.advance(patience)? {
                return Ok(Claim::Behind(conflict));
            }
        }
    }

    #[inline]
    pub(crate) fn check_allows(&self, mode: Mode) -> Result<()> {
        if self.is_read_only && mode == Mode::Write {
            return Err(Error::new(ErrorKind::InvalidInput, "the buffer is read-only"));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn is_lost(&self) -> bool {
        is_any_damage() && self.allocation.block.check_not_lost().is_err()
    }
}

impl Release for Region {
    /// Tells the region's origin of the uses that are still pending.
    fn release(mut cell: Box<Counted<Self>>) {
        // After a fork, an origin's locks may be held by threads that no longer exist.
        if !cell.value.allocation.device.state.process.is_current() {
            return;
        }
        let origin = &mut cell.value.origin;
        match origin.lessor.take_if(|_| origin.on_release.is_none() && !is_any_damage()) {
            Some(lessor) => lessor.give_back(Returned(cell)),
            None => release_in_general(cell),
        }
    }
}

/// Apart from [`Region::release`], so that a plain lease needs no stack frame there.
#[inline(never)]
fn release_in_general(mut cell: Box<Counted<Region>>) {
    let Region { origin, uses, allocation, range, .. } = &mut cell.value;
    let uses = uses.get_mut();
    let on_release = origin.on_release.take().map(|tell| (tell, uses.clone().take_pending()));
    if let Some(lessor) = origin.lessor.take() {
        if uses.is_idle_except_on(None) {
            allocation.block.forget_damage(range.clone());
        }
        lessor.give_back(Returned(cell));
    } else if let Some(whole) = &origin.whole {
        let mut whole = whole.uses.lock();
        uses.take_pending().into_iter().for_each(|position| whole.inherit(position));
    }
    if let Some((tell, pending)) = on_release {
        tell(pending);
    }
}

/// Whoever lends memory.
pub trait Lessor: Send + Sync {
    /// Takes a lease back. It is called once, by the thread that drops the last handle, under no
    /// lock of the runtime's, and not in the child of a `fork`. It should not block.
    fn give_back(self: Arc<Self>, returned: Returned);
}

/// A lease that has ended, with the commands that may still be using its memory. It makes a
/// [`Spare`](crate::lease::Spare) for the next.
pub struct Returned(pub(crate) Box<Counted<Region>>);

impl Returned {
    /// The tag that it was lent with.
    #[inline]
    pub fn tag(&self) -> usize {
        self.0.value.origin.tag
    }

    /// Takes out the commands that may still be using the memory: the last on each queue.
    #[inline(always)]
    pub fn take_pending(&mut self) -> impl Iterator<Item = Position> {
        let uses = self.0.value.uses.get_mut();
        std::iter::from_fn(|| uses.pop_pending())
    }

    /// Whether no queue still uses the memory, except perhaps the one with this [id](crate::Queue::id).
    #[inline]
    pub fn is_idle_except_on(&mut self, queue: usize) -> bool {
        self.0.value.uses.get_mut().is_idle_except_on(Some(queue))
    }
}

impl fmt::Debug for Returned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Returned").field("tag", &self.tag()).finish_non_exhaustive()
    }
}
