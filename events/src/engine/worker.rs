//! The threads that run host tasks.
//!
//! When a task sleeps in one of xpuhal's waits, another thread takes over as worker. When it wakes
//! there is one thread too many, and the first to finish its task becomes a spare.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use hal_runtime::wait::{SleepObserver, with_sleep_observer};
use hal_runtime::{Error, Result, ok_or_log};

use super::ready::INBOX;
use super::state::Cohort;
use super::throttle::{Admission, Slot, TICK, Tick};
use super::vertex::AfterPoll;
use super::{AsyncTask, Engine, Pass, VertexRef, Work};
use crate::primitive::atomic::Ordering::Relaxed;
use crate::primitive::{spawn, thread_local};

/// A worker follows a chain for this many tasks before it looks at older ones.
const CHAIN_LIMIT: u32 = 64;

thread_local! {
    /// The engine that this thread works for.
    static ENGINE: RefCell<Option<Arc<Engine>>> = const { RefCell::new(None) };
}

thread_local! {
    static RUNNING: Running = const { Running::none() };
}

/// The task that a thread runs.
struct Running {
    cohort: Cell<Option<Cohort>>,
    slot: Cell<Option<Slot>>,
    has_slept: Cell<bool>,
    awaits_nodes: Cell<bool>,
}

impl Running {
    const fn none() -> Self {
        let (cohort, slot) = (Cell::new(None), Cell::new(None));
        Self { cohort, slot, has_slept: Cell::new(false), awaits_nodes: Cell::new(false) }
    }
}

/// How deeply a task that this thread adds is nested in other tasks.
#[inline]
pub(super) fn depth_of_subtask() -> u16 {
    let own = RUNNING.try_with(|running| running.cohort.get()?.depth).ok().flatten();
    own.map_or(0, |depth| depth.wrapping_add(1))
}

/// Runs a wait for nodes, which the [throttle](super::throttle) counts apart from other waits.
pub(crate) fn awaiting_nodes<T>(wait: impl FnOnce() -> T) -> T {
    _ = RUNNING.try_with(|running| running.awaits_nodes.set(true));
    let outcome = wait();
    _ = RUNNING.try_with(|running| running.awaits_nodes.set(false));
    outcome
}

pub(crate) fn works_for(engine: &Arc<Engine>) -> bool {
    let is_same = |own: &Arc<Engine>| Arc::ptr_eq(own, engine);
    ENGINE.try_with(|own| own.borrow().as_ref().is_some_and(is_same)).unwrap_or(false)
}

pub(super) fn start(engine: &Arc<Engine>) -> Result<()> {
    let engine = engine.clone();
    let number = engine.threads_started.fetch_add(1, Relaxed);
    spawn("hal-worker", move || Worker::new(&engine, number).serve())
}

/// Tries again for the threads that the system has refused, and without which tasks may never start.
pub(super) fn start_refused_threads(engine: &Arc<Engine>) -> Result<()> {
    if engine.spares.missing() >= engine.settings.workers {
        start(engine).map_err(|error| error.context("all of the graph's workers are asleep"))?;
        engine.spares.add_surplus(1);
    }
    if engine.throttle.claim_missing_timer() {
        start_throttle_timer(engine)?;
    }
    Ok(())
}

#[cold]
fn start_throttle_timer(engine: &Arc<Engine>) -> Result<()> {
    let weak = Arc::downgrade(engine);
    let tick = |engine: Arc<Engine>| {
        let Tick { granted, is_overdue, goes_on } = engine.throttle.tick();
        engine.ready.inject(granted);
        if is_overdue {
            engine.announce_stall();
        }
        goes_on
    };
    let started = spawn("hal-throttle", move || {
        loop {
            std::thread::sleep(TICK);
            if !weak.upgrade().is_some_and(tick) {
                break;
            }
        }
    });
    started.inspect_err(|_| {
        engine.throttle.forget_timer();
        engine.announce_stall();
    })
}

/// Replaces a worker while it sleeps.
struct Handover(Arc<Engine>);

impl SleepObserver for Handover {
    fn before_sleep(&self) {
        let engine = &self.0;
        if engine.check_process().is_err() {
            return;
        }
        RUNNING.with(|running| {
            let Some(cohort) = running.cohort.get() else { return };
            running.has_slept.set(true);
            if running.slot.get().is_none() {
                let depth = cohort.depth.filter(|_| running.awaits_nodes.get());
                running.slot.set(Some(engine.throttle.occupy(Cohort { depth, ..cohort })));
            }
        });
        if !engine.spares.take_surplus()
            && !engine.spares.call()
            && let Err(error) = start(engine)
        {
            // Other workers may be enough. If none is left, whoever waits for the graph tries again.
            engine.spares.add_surplus(-1);
            ok_or_log::<()>("replacing a graph's sleeping worker", Err(error));
            engine.announce_stall();
        }
    }

    fn after_sleep(&self) {
        self.0.spares.add_surplus(1);
    }
}

struct Worker<'a> {
    pass: Pass<'a>,
    /// Its list of ready tasks, which it may share with another thread.
    list: usize,
    name: Arc<str>,
    /// Counts down from [`CHAIN_LIMIT`].
    chain_left: u32,
    /// It takes a task from each list in turn now and then, since that list's worker may be asleep.
    /// This is the last such list.
    helped: usize,
    /// When it may next search the lists.
    next_look: Instant,
}

impl<'a> Worker<'a> {
    fn new(engine: &'a Arc<Engine>, number: usize) -> Self {
        Self {
            pass: Pass::new(engine),
            list: 1 + number % engine.settings.workers,
            name: format!("worker {number}").into(),
            chain_left: CHAIN_LIMIT,
            helped: 0,
            next_look: Instant::now(),
        }
    }

    fn serve(mut self) {
        let engine = self.pass.engine;
        let handover = Arc::new(Handover(engine.clone()));
        let is_over = || engine.is_over();
        ENGINE.with(|own| own.replace(Some(engine.clone())));
        while let Some(first) =
            engine.ready.search(self.list, &mut self.pass.ready, &mut self.next_look, is_over)
        {
            let is_spare = with_sleep_observer(handover.clone(), || self.run_from(first));
            engine.ready.push(self.list, self.pass.ready.drain(..));
            self.pass.count_ended();
            if is_spare && !engine.spares.wait_for_call(is_over) {
                break;
            }
        }
        ENGINE.with(RefCell::take);
    }

    /// Runs tasks until none is at hand. Stops early, and returns true, if the thread has become spare.
    fn run_from(&mut self, first: VertexRef) -> bool {
        let mut next = Some(first);
        while let Some(vertex) = next {
            self.run(&vertex);
            if self.pass.engine.spares.take_surplus() {
                return true;
            }
            next = self.next();
        }
        false
    }

    /// Prefers a child of the last task, whose data is still in this core's cache.
    #[inline]
    fn next(&mut self) -> Option<VertexRef> {
        let engine = self.pass.engine;
        let lists = &engine.ready;
        self.chain_left -= 1;
        let mut overdue = None;
        if self.chain_left == 0 {
            self.chain_left = CHAIN_LIMIT;
            self.helped = 1 + self.helped % engine.settings.workers;
            self.pass.ready.extend([INBOX, self.helped].into_iter().filter_map(|at| lists.pop(at)));
            overdue = lists.pop(self.list);
        }
        let next = overdue.or_else(|| self.pass.ready.pop());
        if !self.pass.ready.is_empty() {
            lists.push(self.list, self.pass.ready.drain(..));
        }
        next.or_else(|| lists.pop(self.list))
    }

    #[inline]
    fn run(&mut self, vertex: &VertexRef) {
        let engine = self.pass.engine;
        let slot = match engine.throttle.admit(vertex) {
            Admission::Run(slot) => slot,
            Admission::Deferred { needs_timer: true } => {
                ok_or_log("deferring a graph's task", start_throttle_timer(engine));
                return;
            }
            Admission::Deferred { needs_timer: false } => return,
        };
        let (slot, has_slept) = RUNNING.with(|running| {
            running.slot.set(slot);
            if let Some((work, depth)) = vertex.begin() {
                running.cohort.set(work.cohort(depth));
                self.perform(vertex, work);
                running.cohort.set(None);
            }
            (running.slot.take(), running.has_slept.take())
        });
        if let Some(slot) = slot {
            // Through the inbox, so that what the task has made ready goes first.
            engine.ready.inject(engine.throttle.release(slot, has_slept));
        }
    }

    #[inline]
    fn perform(&mut self, vertex: &VertexRef, work: Work) {
        match work {
            Work::Task(task) => {
                if self.pass.engine.settings.is_timed {
                    vertex.stamp_start(Some(self.name.clone()));
                }
                let outcome = catch(task).flatten();
                let failure =
                    outcome.err().map(|cause| self.pass.engine.own_failure(vertex, cause));
                self.pass.end(vertex, failure.as_ref());
            }
            Work::Future(task) => self.poll(vertex, task),
            Work::Command(_) | Work::Nothing => unreachable!("only tasks are queued for workers"),
        }
        self.pass.drain();
    }

    fn poll(&mut self, vertex: &VertexRef, mut task: Box<AsyncTask>) {
        let engine = self.pass.engine;
        let AsyncTask { future, waker } = &mut *task;
        let waker = waker.get_or_insert_with(|| {
            if engine.settings.is_timed {
                vertex.stamp_start(Some("async tasks".into()));
            }
            super::waker::for_task(engine, vertex)
        });
        let outcome = match catch(|| future.as_mut().poll(&mut Context::from_waker(waker))) {
            Ok(Poll::Pending) => None,
            Ok(Poll::Ready(outcome)) => Some(outcome),
            Err(panic) => Some(Err(panic)),
        };
        match (vertex.after_poll(task, outcome.is_some()), outcome) {
            (AfterPoll::Suspended, _) => {}
            // Behind the others, since a future that wakes itself means to yield.
            (AfterPoll::Woken, _) => engine.ready.inject([vertex.clone()]),
            (AfterPoll::Finished(work), Some(outcome)) => self.pass.finish(vertex, work, outcome),
            (AfterPoll::Finished(work) | AfterPoll::Cancelled(work), _) => {
                self.pass.end_cancelled(vertex, work);
            }
        }
    }
}

#[inline]
fn catch<T>(task: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(task)).map_err(|payload| Error::from_panic("the task", payload))
}
