//! Atomics on MPI's windows: the origin gets the elements, combines them, and puts them back.
//!
//! The atomics for one target are held back until the flush, and then share one lock, one get and
//! one put. A plain put takes no lock, so only what an atomic has changed is put back: one that merely
//! reads, as a failed compare-and-swap does, must not undo a put that arrives in between.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use hal_runtime::Result;
use rangemap::RangeSet;

use crate::error::lock;
use crate::transport::action::{Action, Span};
use crate::transport::control::Update;
use crate::transport::net::{Message, Receipt, Reply};
use crate::transport::wire::{self, Target};

/// The atomics held back for one target. Offsets are displacements in MPI's window.
#[derive(Default)]
pub(super) struct AtomicBatch {
    /// The operations, in the format of [`wire`].
    records: Vec<u8>,
    /// Every byte that they touch.
    read: RangeSet<usize>,
    reply: Arc<Reply>,
    /// How many bytes the reply will have.
    fetched: usize,
}

impl AtomicBatch {
    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.records.len() >= wire::PIECE || self.read.len() >= wire::RUNS
    }

    pub(super) fn push(&mut self, runs: &[Range<usize>], action: &Action<'_>) -> Option<Receipt> {
        wire::encode_operation(&mut self.records, None, runs, action);
        self.read.extend(runs.iter().cloned());
        action.fetches().then(|| {
            self.fetched += action.len();
            let bytes = self.fetched - action.len()..self.fetched;
            Receipt { reply: Arc::clone(&self.reply), bytes }
        })
    }

    /// Does the atomics, under the target's lock. `get` reads runs of its memory, and `put` writes
    /// them.
    pub(super) fn perform(
        self,
        get: impl FnOnce(&[Range<usize>]) -> Result<Vec<u8>>,
        put: impl FnOnce(&[Range<usize>], Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let read: Vec<_> = self.read.into_iter().collect();
        let starts = read
            .iter()
            .scan(0, |end, run| Some((run.start, std::mem::replace(end, *end + run.len()))));
        let original = get(&read)?;
        let edits = Mutex::new(Edits { bytes: original.clone(), changed: RangeSet::new() });
        let copy = LocalCopy { starts: starts.collect(), original, edits };
        let (mut records, mut reply) =
            (&self.records[..], Message::with_capacity(self.fetched + 1));
        while !records.is_empty() {
            wire::execute(&mut records, &copy, &mut reply)?;
        }
        let Edits { bytes, changed } = &*lock(&copy.edits);
        if !changed.is_empty() {
            let runs: Vec<_> = changed.iter().cloned().collect();
            let data: Vec<_> = runs.iter().map(|run| &bytes[copy.locate(run)]).collect();
            put(&runs, data.concat())?;
        }
        wire::end_reply(&mut reply, 0, Ok(()));
        self.reply.fill(reply, 0);
        Ok(())
    }
}

/// Runs of a target's memory, packed side by side at the origin.
struct LocalCopy {
    /// Where each run begins at the target, and where in the copy.
    starts: Vec<(usize, usize)>,
    original: Vec<u8>,
    edits: Mutex<Edits>,
}

struct Edits {
    bytes: Vec<u8>,
    /// The target's bytes that have to be put back.
    changed: RangeSet<usize>,
}

impl LocalCopy {
    /// Where bytes of the target lie in the copy.
    fn locate(&self, bytes: &Range<usize>) -> Range<usize> {
        let index = self.starts.partition_point(|(start, _)| *start <= bytes.start) - 1;
        let (at_target, in_copy) = self.starts[index];
        let start = in_copy + bytes.start - at_target;
        start..start + bytes.len()
    }
}

impl Target for LocalCopy {
    fn perform(&self, span: &Span<'_>, mut action: Action<'_>) -> Result<()> {
        let (mut edits, mut done) = (lock(&self.edits), 0);
        span.for_each_run(|offset, len| {
            let place = self.locate(&(offset..offset + len));
            action.part(done..done + len).apply(&mut edits.bytes[place.clone()]);
            if edits.bytes[place.clone()] != self.original[place] {
                edits.changed.insert(offset..offset + len);
            }
            done += len;
            Ok(())
        })
    }

    fn update(&self, _: usize, _: Update) -> Result<u64> {
        unreachable!("only operations on data are recorded")
    }

    fn may_block(&self) -> bool {
        false
    }
}
