//! The lease that came back last, kept out of the heap in case the next request wants the same.
//!
//! While nobody waits, dropping a buffer only leaves its lease here, and whoever takes the lock next
//! gives the block back to the heap. A request then inherits the lease's `Arc` of the pool, which
//! saves two atomic operations. If it asks for the same size as the request before it, as a loop
//! does, the heap would choose the same block again. So the lease is renewed, and the heap is not
//! touched.

use std::sync::Arc;

use hal_runtime::lease::{Lessor, Returned};

use crate::heap::BlockId;
use crate::ledger::Ledger;
use crate::store::Store;

#[derive(Default)]
pub(crate) struct LastReturn {
    lease: Option<(Returned, Arc<dyn Lessor>)>,
    /// The block that was taken last, if the heap has not changed since.
    pub(crate) last_taken: Option<BlockId>,
    /// Set once the pool has no handle, since a lease left here would then keep it alive for ever.
    pub(crate) is_closed: bool,
}

impl LastReturn {
    /// There has to be [room](Self::has_room), so nothing needs dropping.
    #[inline(always)]
    pub(crate) fn put(&mut self, returned: Returned, pool: Arc<dyn Lessor>) {
        std::mem::forget(self.lease.replace((returned, pool)));
    }

    #[inline(always)]
    pub(crate) fn has_room(&self) -> bool {
        self.lease.is_none() & !self.is_closed
    }

    /// Takes the lease's block for another tenant, if it is what the heap would choose.
    #[inline(always)]
    pub(crate) fn renew(
        &mut self,
        store: &Store,
        bytes: usize,
        queue: usize,
    ) -> Option<(Returned, Arc<dyn Lessor>)> {
        let (returned, _) = self.lease.as_mut()?;
        let id = returned.tag() as BlockId;
        let is_best = self.last_taken == Some(id) || store.layout.slots().is_some();
        let is_usable =
            is_best && store.fits_exactly(id, bytes) && returned.is_idle_except_on(queue);
        if is_usable { self.lease.take() } else { None }
    }

    /// Gives the lease's block back to the heap, if there is a lease, and returns its `Arc` of the pool.
    #[inline(always)]
    pub(crate) fn clear(
        &mut self,
        store: &mut Store,
        ledger: &mut Ledger,
    ) -> Option<Arc<dyn Lessor>> {
        self.last_taken = None;
        let (returned, pool) = self.lease.take()?;
        ledger.release(returned.tag() as BlockId);
        store.give_back(returned);
        Some(pool)
    }
}
