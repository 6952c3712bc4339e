//! A channel's own memory: driver allocations, each lent to one batch at a time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};

use hal_runtime::lease::{Lessor, Pending, Position, Returned, Spare};
use hal_runtime::wait::{Notifier, SpinLock};
use hal_runtime::{Buffer, Device, DeviceObserver, Place, Queue};

use crate::load::Load;
use crate::positions::{Earliest, Patience, are_finished};
use crate::{Error, ErrorKind, Result};

/// Uploads of this size in all keep a device busy while the producer wakes and fills another block.
const AMPLE_UPLOADS: Load = Load { items: 2, bytes: 8 << 20 };
const SMALLEST_BLOCK: usize = 256;
/// A request takes a block of up to twice its size, or up to this, so that a small tensor that is
/// kept does not keep a large block.
const NEGLIGIBLE_BLOCK: usize = 16 << 10;
/// A search for a free block looks at this many of the newest idle ones, then of the oldest.
const NEWEST: usize = 4;
const OLDEST: usize = 64;

/// It grows whenever no block is free. The channel's bounds limit how many can be in use.
pub(crate) struct Recycler {
    device: Device,
    place: Place,
    /// The queue that fills the blocks, if one does. A block that only this queue still uses can be
    /// lent at once, since the next copy runs behind those commands anyway.
    first_user: Option<Queue>,
    /// Whether it stages uploads. More blocks would not make those quicker, only push each other
    /// out of the cache, so a request waits rather than grows while there are ample uploads.
    is_paced: bool,
    stock: SpinLock<Stock>,
    returned: Notifier,
}

#[derive(Default)]
struct Stock {
    /// By size, and in the order of their return.
    idle: BTreeMap<usize, VecDeque<IdleBlock>>,
    /// How many blocks have come back in all, so that a waiter can tell that one has.
    returns: u64,
}

struct Block {
    memory: Buffer<u8>,
    recycler: Weak<Recycler>,
}

struct IdleBlock {
    block: Arc<Block>,
    pending: Pending,
    spare: Spare,
}

/// The idle blocks that the device is still using.
#[derive(Default)]
struct Busy {
    load: Load,
    earliest: Earliest,
    returns: u64,
}

impl Recycler {
    /// Memory for receivers. `queue` fills device memory, whereas the host may fill pinned memory.
    pub(crate) fn for_batches(queue: &Queue, place: Place) -> Arc<Self> {
        Self::new(queue.device(), place, (place == Place::Device).then(|| queue.clone()), false)
    }

    pub(crate) fn for_staging(device: &Device) -> Arc<Self> {
        Self::new(device, Place::Pinned, None, true)
    }

    fn new(device: &Device, place: Place, first_user: Option<Queue>, is_paced: bool) -> Arc<Self> {
        let (device, (stock, returned)) = (device.clone(), Default::default());
        let recycler = Arc::new(Self { device, place, first_user, is_paced, stock, returned });
        recycler.device.observe(Arc::<Self>::downgrade(&recycler));
        recycler
    }

    pub(crate) async fn take(
        self: &Arc<Self>,
        bytes: usize,
        patience: Patience,
    ) -> Result<Buffer<u8>> {
        loop {
            let busy = match self.take_idle(bytes) {
                Ok(idle) if idle.block.memory.is_lost() => continue,
                Ok(idle) => return Ok(idle.lend(bytes)),
                Err(busy) => busy,
            };
            // A position learns that its command has ended only when somebody asks.
            if busy.earliest.poll() {
                continue;
            }
            let is_ahead =
                self.is_paced && patience != Patience::None && AMPLE_UPLOADS.is_within(busy.load);
            let busy = match (!is_ahead).then(|| self.allocate(bytes)) {
                None => busy,
                Some(Ok(fresh)) => return Ok(fresh.lend(bytes)),
                Some(Err(error)) if !is_exhaustion(&error) => return Err(error),
                // The blocks that are left will be reused or freed once the device has done.
                Some(Err(error)) => self.all_busy().ok_or(error)?,
            };
            let has_returned = || self.stock.lock().returns != busy.returns;
            busy.earliest.wait_or(patience, &self.returned, has_returned).await;
        }
    }

    /// A free block that fits, or else what keeps those that fit busy.
    fn take_idle(&self, bytes: usize) -> Result<IdleBlock, Busy> {
        let mut stock = self.stock.lock();
        let mut busy = Busy { returns: stock.returns, ..Busy::default() };
        let sizes = bytes..=bytes.saturating_mul(2).max(NEGLIGIBLE_BLOCK);
        for (&size, blocks) in stock.idle.range_mut(sizes) {
            // The newest is the likeliest to be in a cache, and the oldest to be free.
            let newest = blocks.len().saturating_sub(NEWEST);
            for index in (newest..blocks.len()).rev().chain(0..newest.min(OLDEST)) {
                let Some(obstacle) = self.obstacle(&blocks[index]) else {
                    return blocks.remove(index).ok_or(busy);
                };
                busy.load += Load::one(size);
                busy.earliest.add(obstacle);
            }
        }
        Err(busy)
    }

    /// A command that keeps the block from being lent.
    fn obstacle<'a>(&self, idle: &'a IdleBlock) -> Option<&'a Position> {
        let is_followed =
            |at: &Position| self.first_user.as_ref().is_some_and(|own| at.queue_id() == own.id());
        idle.pending.iter().find(|at| !is_followed(at) && !at.is_finished())
    }

    /// `None` if no block is idle. A use that has just finished is included, to end the wait at once.
    fn all_busy(&self) -> Option<Busy> {
        let stock = self.stock.lock();
        let mut busy = Busy { returns: stock.returns, ..Busy::default() };
        for idle in stock.idle.values().flatten() {
            let unfinished = idle.pending.iter().find(|at| !at.is_finished());
            unfinished.or(idle.pending.first()).into_iter().for_each(|at| busy.earliest.add(at));
        }
        (!busy.earliest.is_empty()).then_some(busy)
    }

    fn allocate(self: &Arc<Self>, bytes: usize) -> Result<IdleBlock> {
        // The new block serves most requests that these did.
        self.free_where(|size| (bytes / 2..bytes).contains(&size));
        let memory = match self.device.alloc_in(self.place, rounded(bytes)) {
            Err(error) if is_exhaustion(&error) => {
                self.release_idle();
                self.device.alloc_in(self.place, bytes)?
            }
            outcome => outcome?,
        };
        let spare = Spare::new(&memory);
        let block = Arc::new(Block { memory, recycler: Arc::downgrade(self) });
        Ok(IdleBlock { block, pending: Pending::new(), spare })
    }

    /// Frees the blocks of some sizes that the device has done with.
    fn free_where(&self, is_unwanted: impl Fn(usize) -> bool) {
        let mut freed = Vec::new();
        let mut stock = self.stock.lock();
        for (_, blocks) in stock.idle.iter_mut().filter(|&(&size, _)| is_unwanted(size)) {
            let (free, busy): (VecDeque<_>, _) =
                blocks.drain(..).partition(|idle| are_finished(&idle.pending));
            *blocks = busy;
            freed.push(free);
        }
        stock.idle.retain(|_, blocks| !blocks.is_empty());
    }
}

impl DeviceObserver for Recycler {
    fn release_idle(&self) {
        self.free_where(|_| true);
    }
}

impl IdleBlock {
    fn lend(self, bytes: usize) -> Buffer<u8> {
        let Self { block, pending, spare } = self;
        assert!(bytes <= block.memory.len(), "the block was chosen to fit");
        // SAFETY: a block's memory is a whole allocation that is used only through leases. An
        // `IdleBlock` is made when it has none, with the uses that the last one left, and is
        // consumed here.
        unsafe { spare.lend(0, bytes, pending, block, 0) }
    }
}

impl Lessor for Block {
    fn give_back(self: Arc<Self>, mut returned: Returned) {
        let Some(recycler) = self.recycler.upgrade() else { return };
        let (pending, spare) = (returned.take_pending().collect(), returned.into());
        let mut stock = recycler.stock.lock();
        let blocks = stock.idle.entry(self.memory.len()).or_default();
        blocks.push_back(IdleBlock { block: self, pending, spare });
        stock.returns += 1;
        drop(stock);
        recycler.returned.notify_all();
    }
}

fn is_exhaustion(error: &Error) -> bool {
    error.kind() == ErrorKind::OutOfMemory
}

/// Up to an eighth more, so that batches of about the same size can share blocks.
fn rounded(bytes: usize) -> usize {
    let bytes = bytes.max(SMALLEST_BLOCK);
    bytes.next_multiple_of(1 << (bytes.ilog2() - 3))
}
