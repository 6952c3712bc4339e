//! Who holds what, and the running totals.

use std::panic::Location;
use std::sync::Arc;

use crate::clock::Stamp;
use crate::store::Id;
use crate::trace::Recorder;
use crate::{Holder, Stats};

pub(crate) type Site = &'static Location<'static>;

/// Who takes a buffer, and when.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    site: Site,
    label: Option<&'a Arc<str>>,
    since: Stamp,
}

impl<'a> Caller<'a> {
    #[inline(always)]
    pub(crate) fn now(site: Site, label: Option<&'a Arc<str>>) -> Self {
        Self { site, label, since: Stamp::now() }
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// Only the figures that are counted as they change.
    pub(crate) totals: Stats,
    pub(crate) recorder: Option<Box<Recorder>>,
    /// By id.
    tenants: Vec<Tenant>,
}

#[derive(Clone, Default)]
struct Tenant {
    /// `None` while the block is not lent, and then so is the label.
    site: Option<Site>,
    label: Option<Arc<str>>,
    since: Stamp,
    bytes: usize,
}

impl Ledger {
    #[inline(always)]
    pub(super) fn note_loan(&mut self, id: Id, bytes: usize, caller: Caller<'_>) {
        if self.tenants.len() <= id as usize {
            self.make_room(id);
        }
        let tenant = &mut self.tenants[id as usize];
        (tenant.site, tenant.since, tenant.bytes) = (Some(caller.site), caller.since, bytes);
        if let Some(label) = caller.label {
            tenant.label = Some(label.clone());
        }
        self.totals.live_buffers += 1;
        self.totals.live_bytes += bytes;
        self.totals.peak_live_bytes = self.totals.peak_live_bytes.max(self.totals.live_bytes);
        if let Some(recorder) = &mut self.recorder {
            recorder.begin(id, bytes);
        }
    }

    #[inline(always)]
    pub(super) fn note_return(&mut self, id: Id) {
        let tenant = &mut self.tenants[id as usize];
        (tenant.site, tenant.label) = (None, None);
        self.totals.live_buffers -= 1;
        self.totals.live_bytes -= tenant.bytes;
        if let Some(recorder) = &mut self.recorder {
            recorder.end(id);
        }
    }

    /// A holder for each live buffer.
    pub(crate) fn tenants(&self) -> Vec<Holder> {
        let now = Stamp::now();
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
    fn make_room(&mut self, id: Id) {
        self.tenants.resize_with(id as usize + 1, Tenant::default);
    }
}
