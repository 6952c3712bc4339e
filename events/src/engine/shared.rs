//! What all the threads of one graph share.

use crossbeam_utils::CachePadded;
use hal_runtime::wait::{Notifier, SpinLock};
use hal_runtime::{Error, ErrorKind, Process, Result};

use super::arena::Arena;
use super::monitor::Monitor;
use super::queues::Devices;
use super::ready::ReadyLists;
use super::spares::SpareThreads;
use super::state::VertexState;
use super::throttle::Throttle;
use super::{Attributes, Kind, VertexRef, Work};
use crate::primitive::atomic::Ordering::SeqCst;
use crate::primitive::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};
use crate::record::Recorder;
use crate::{Failure, reentry};

/// What [`GraphBuilder`](crate::GraphBuilder) sets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) workers: usize,
    pub(crate) queues: usize,
    pub(crate) is_pipelined: bool,
    pub(crate) is_timed: bool,
    pub(crate) record: usize,
}

pub(crate) struct Engine {
    /// Padded, so that the threads that add nodes and those that end them share no cache line.
    arena: CachePadded<Arena<VertexState>>,
    ended: CachePadded<AtomicU64>,
    /// Wakes those who wait for the whole graph.
    pub(crate) emptied: Notifier,
    /// Wakes those who wait for single nodes, when the graph may have stalled.
    pub(super) stalled: Notifier,
    /// The first failure since the whole graph was last waited for.
    unreported: SpinLock<Option<Failure>>,
    /// Whether every `Graph` and `Node` has been dropped.
    is_abandoned: AtomicBool,
    process: Process,
    pub(crate) ready: ReadyLists,
    pub(super) throttle: Throttle,
    pub(super) spares: SpareThreads,
    pub(super) threads_started: AtomicUsize,
    pub(super) monitor: Monitor,
    pub(super) devices: Devices<VertexRef>,
    pub(crate) recorder: Option<Recorder>,
    pub(crate) settings: Settings,
}

impl Engine {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            arena: Arena::new().into(),
            ended: CachePadded::default(),
            emptied: Notifier::new(),
            stalled: Notifier::new(),
            unreported: SpinLock::new(None),
            is_abandoned: AtomicBool::new(false),
            process: Process::current(),
            ready: ReadyLists::new(settings.workers),
            throttle: Throttle::new(settings.workers),
            spares: SpareThreads::default(),
            threads_started: AtomicUsize::new(0),
            monitor: Monitor::default(),
            devices: Devices::new(settings.queues),
            recorder: Recorder::new(settings.record),
            settings,
        }
    }

    /// Lets the workers leave once no node is unfinished.
    pub(super) fn abandon(&self) {
        if self.process.is_current() {
            self.is_abandoned.store(true, SeqCst);
            self.wake_workers();
        }
    }

    /// Makes a node that has no edges yet.
    #[inline(always)]
    pub(crate) fn create(
        &self,
        mut attributes: Attributes,
        work: Work,
        parents: usize,
    ) -> VertexRef {
        let (vertex, kind) = (self.arena.allocate(), attributes.kind);
        if let Some(label) = attributes.label.take() {
            vertex.set_label(label);
        }
        vertex.open(attributes, work, parents, self.settings.is_timed);
        if kind == Kind::Command
            && let Some(queues) = vertex.peek_command(|held| held.queues.clone())
        {
            queues.hold(vertex.id, vertex.clone());
        }
        vertex
    }

    /// The failure of a node that has no parent to blame.
    #[cold]
    pub(super) fn own_failure(&self, vertex: &VertexRef, cause: Error) -> Failure {
        let kind = match cause.kind() {
            // A waiter would take these to be about its wait, or to mean that nothing ran.
            ErrorKind::WouldBlock | ErrorKind::TimedOut => ErrorKind::Failed,
            ErrorKind::Cancelled if vertex.kind() == Kind::Task => ErrorKind::Failed,
            kind => kind,
        };
        let failure = vertex.fail(kind, cause);
        if vertex.kind() != Kind::Callback {
            self.unreported.lock().get_or_insert_with(|| failure.clone());
        }
        failure
    }

    /// Must succeed before a node for a device is started.
    pub(crate) fn start_monitor(&self) -> Result<()> {
        self.monitor.start()
    }

    /// Once no node is unfinished, takes the first failure since the last time. Fails before
    /// that after a `fork`.
    pub(crate) fn take_outcome(&self) -> Option<Result<()>> {
        if let Err(forked) = self.check_process() {
            return Some(Err(forked));
        }
        if !self.is_empty() {
            return None;
        }
        let failure = self.unreported.lock().take();
        Some(failure.map_or(Ok(()), |failure| Err(failure.into())))
    }

    pub(crate) fn check_process(&self) -> Result<()> {
        if self.process.is_current() {
            return Ok(());
        }
        let message = "the graph was made before a fork, and cannot be used in the child";
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// Asks the caller to try again, unless a `fork` has left the graph without its threads.
    pub(crate) fn would_block<T>(&self) -> Result<T> {
        self.check_process()?;
        Err(ErrorKind::WouldBlock.into())
    }

    fn is_empty(&self) -> bool {
        // `loom` weakens `SeqCst` accesses, and orders only fences.
        #[cfg(loom)]
        fence(SeqCst);
        self.ended.load(SeqCst) == self.arena.allocated()
    }

    pub(super) fn is_over(&self) -> bool {
        self.is_abandoned.load(SeqCst) && self.is_empty()
    }

    pub(super) fn count_ended(&self, nodes: u64) {
        self.ended.fetch_add(nodes, SeqCst);
        if self.is_empty() {
            reentry::nest(|| self.emptied.notify_all());
            if self.is_abandoned.load(SeqCst) {
                self.wake_workers();
            }
        }
    }

    fn wake_workers(&self) {
        self.ready.wake_all();
        self.spares.wake_all();
    }

    /// Has every wait look for a [stall](super::stall).
    pub(super) fn announce_stall(&self) {
        fence(SeqCst);
        reentry::nest(|| {
            self.emptied.notify_all();
            self.stalled.notify_all();
        });
    }
}
