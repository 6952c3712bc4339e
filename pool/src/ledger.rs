//! Who holds what, and the running totals. A block's *tenant* is the request that holds it.

use std::sync::Arc;

use crate::clock::CoarseInstant;
use crate::heap::BlockId;
use crate::recording::Recorder;
use crate::report::Holder;
use crate::request::Site;

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) live_bytes: usize,
    pub(crate) peak_live_bytes: usize,
    pub(crate) waits: u64,
    pub(crate) timeouts: u64,
    /// Not a `usize`: the compiler would update it and `live_bytes` with vector instructions, which
    /// is slower.
    pub(crate) live_buffers: u32,
    pub(crate) recorder: Option<Box<Recorder>>,
    /// Indexed by block id.
    tenants: Vec<Tenant>,
}

#[derive(Clone, Default)]
struct Tenant {
    /// `None` while the block has no tenant.
    site: Option<Site>,
    /// Kept after a release, since the next tenant usually has the same label and then needs no clone.
    label: Option<Arc<str>>,
    since: CoarseInstant,
    bytes: usize,
}

impl Ledger {
    /// Notes who a block has been set aside for.
    #[inline(always)]
    pub(crate) fn assign(
        &mut self,
        id: BlockId,
        bytes: usize,
        site: Site,
        label: &Option<Arc<str>>,
        now: CoarseInstant,
    ) {
        let tenant = match self.tenants.get_mut(id as usize) {
            Some(tenant) if address(&tenant.label) == address(label) => tenant,
            _ => self.relabel(id, label),
        };
        (tenant.site, tenant.since, tenant.bytes) = (Some(site), now, bytes);
        self.live_buffers += 1;
        self.live_bytes += bytes;
    }

    /// Notes that a block has passed straight from one tenant to the next.
    #[inline(always)]
    pub(crate) fn renew(
        &mut self,
        id: BlockId,
        bytes: usize,
        site: Site,
        label: &Option<Arc<str>>,
        now: CoarseInstant,
    ) {
        let tenant = &mut self.tenants[id as usize];
        let is_alike = tenant.bytes == bytes && address(&tenant.label) == address(label);
        if is_alike && self.recorder.is_none() {
            (tenant.site, tenant.since) = (Some(site), now);
            return;
        }
        self.release(id);
        self.assign(id, bytes, site, label, now);
        self.confirm(id);
    }

    /// Notes that an assigned block has been handed out. Until then, its request may still give up.
    #[inline(always)]
    pub(crate) fn confirm(&mut self, id: BlockId) {
        self.peak_live_bytes = self.peak_live_bytes.max(self.live_bytes);
        if let Some(recorder) = &mut self.recorder {
            recorder.begin(id, self.tenants[id as usize].bytes);
        }
    }

    #[inline(always)]
    pub(crate) fn release(&mut self, id: BlockId) {
        let tenant = &mut self.tenants[id as usize];
        tenant.site = None;
        self.live_buffers -= 1;
        self.live_bytes -= tenant.bytes;
        if let Some(recorder) = &mut self.recorder {
            recorder.end(id);
        }
    }

    /// Notes that a buffer has grown. A recording sees it end, and a longer one begin.
    pub(crate) fn resize(&mut self, id: BlockId, bytes: usize) {
        self.recorder.iter_mut().for_each(|recorder| recorder.end(id));
        self.live_bytes += bytes - std::mem::replace(&mut self.tenants[id as usize].bytes, bytes);
        self.confirm(id);
    }

    /// A holder for each live buffer.
    pub(crate) fn tenants(&self) -> Vec<Holder> {
        let now = CoarseInstant::now();
        let holder = |Tenant { site, label, since, bytes }: Tenant| {
            Some(Holder { label, site: site?, buffers: 1, bytes, age: now.since(since) })
        };
        self.tenants.iter().cloned().filter_map(holder).collect()
    }

    /// Starts a recording afresh, from the buffers that are live now.
    pub(crate) fn start_recording(&mut self) {
        let recorder = self.recorder.insert(Box::default());
        for (id, tenant) in (0..).zip(&self.tenants).filter(|(_, tenant)| tenant.site.is_some()) {
            recorder.begin(id, tenant.bytes);
        }
    }

    #[cold]
    fn relabel(&mut self, id: BlockId, label: &Option<Arc<str>>) -> &mut Tenant {
        self.tenants.resize_with(self.tenants.len().max(id as usize + 1), Tenant::default);
        let tenant = &mut self.tenants[id as usize];
        tenant.label.clone_from(label);
        tenant
    }
}

#[inline(always)]
fn address(label: &Option<Arc<str>>) -> usize {
    label.as_ref().map_or(0, |label| Arc::as_ptr(label).addr())
}
