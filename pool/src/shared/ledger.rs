//! Who holds what, and the running totals.

use std::panic::Location;
use std::sync::Arc;

use crate::Stats;
use crate::clock::Stamp;
use crate::store::Id;
use crate::trace::Recorder;

/// Who asks, and when.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) site: &'static Location<'static>,
    pub(crate) label: Option<Arc<str>>,
    pub(crate) since: Stamp,
}

impl Caller {
    pub(super) fn renewed(&self) -> Self {
        Self { since: Stamp::now(), ..self.clone() }
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// Only the figures that are counted as they change.
    pub(crate) totals: Stats,
    pub(crate) recorder: Option<Box<Recorder>>,
    /// By id, with the size that was asked for.
    tenants: Vec<Option<(usize, Caller)>>,
}

impl Ledger {
    #[inline(always)]
    pub(super) fn note_loan(&mut self, id: Id, bytes: usize, caller: Caller) {
        if self.tenants.len() <= id as usize {
            self.make_room(id);
        }
        self.tenants[id as usize] = Some((bytes, caller));
        self.totals.live_buffers += 1;
        self.totals.live_bytes += bytes;
        self.totals.peak_live_bytes = self.totals.peak_live_bytes.max(self.totals.live_bytes);
        if let Some(recorder) = &mut self.recorder {
            recorder.begin(id, bytes);
        }
    }

    #[inline(always)]
    pub(super) fn note_return(&mut self, id: Id) {
        let (bytes, _) = self.tenants[id as usize].take().expect("only a loan comes back");
        self.totals.live_buffers -= 1;
        self.totals.live_bytes -= bytes;
        if let Some(recorder) = &mut self.recorder {
            recorder.end(id);
        }
    }

    pub(crate) fn tenants(&self) -> Vec<(usize, Caller)> {
        self.tenants.iter().flatten().cloned().collect()
    }

    /// Starts a recording afresh, from the buffers that are live now.
    pub(crate) fn start_recording(&mut self) {
        let recorder = self.recorder.insert(Box::default());
        for (id, tenant) in (0..).zip(&self.tenants) {
            tenant.iter().for_each(|&(bytes, _)| recorder.begin(id, bytes));
        }
    }

    #[cold]
    fn make_room(&mut self, id: Id) {
        self.tenants.resize(id as usize + 1, None);
    }
}
