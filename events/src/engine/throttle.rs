//! Bounds the threads that sleeping tasks hold, without holding back the tasks that would wake them.
//!
//! Every sleeping task keeps a thread. Tasks made from the same closure tend to wait for the same
//! thing, and to be released by other code. So once enough of such a *cohort* have slept, its
//! further tasks are deferred until one ends, while all other tasks run as usual.
//!
//! That guess can be wrong, as when a cohort's tasks meet at a barrier. So for as long as none of a
//! full cohort ends, a timer lets more of it start, which makes a wrong guess only slow.
//!
//! The timer stops adding threads well before the system would run out of them. A cohort that stays
//! stalled from then on may need yet more threads, or may only be waiting for something slow. So its
//! tasks stay deferred, and every ten minutes the waits for the graph fail with an error that says so.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use hal_runtime::wait::SpinLock;

use super::VertexRef;
use super::state::Cohort;
use crate::primitive::atomic::Ordering::Relaxed;
use crate::primitive::atomic::{AtomicBool, AtomicUsize};

/// A cohort has a slot for each worker, and this many more.
const EXTRA_SLOTS: usize = 8;
/// A stalled cohort gains one slot in this time.
pub(super) const TICK: Duration = Duration::from_millis(16);
/// The most slots that it gains, which takes about a minute. By default, Linux has room for about
/// 16,000 of Rust's threads in a process.
pub(super) const MOST_GAINED_SLOTS: usize = 4096;
/// A cohort is reported after this many ticks at that limit, which is ten minutes.
const OVERDUE_TICKS: usize = 37_500;

/// A task's right to hold a thread while it sleeps.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    cohort: Cohort,
    /// Whether it serves the newest deferred tasks, in case the oldest wait for those.
    serves_newest: bool,
}

pub(super) enum Admission {
    Run(Option<Slot>),
    /// With `needs_timer`, the caller starts a thread that calls [`Throttle::tick`].
    Deferred {
        needs_timer: bool,
    },
}

/// What a tick of the timer has found.
#[derive(Default)]
pub(super) struct Tick {
    /// The deferred tasks that have got a slot, for the timer to queue.
    pub(super) granted: Vec<VertexRef>,
    /// Whether a stall has just become long enough to report.
    pub(super) is_overdue: bool,
    /// Whether any task was deferred. If not, the timer ends.
    pub(super) goes_on: bool,
}

pub(super) struct Throttle {
    slots_per_cohort: usize,
    /// Whether `admit` has anything to look up. Written under the lock.
    is_engaged: AtomicBool,
    times_overdue: AtomicUsize,
    state: SpinLock<Cohorts>,
}

#[derive(Default)]
struct Cohorts {
    cohorts: HashMap<Cohort, Usage>,
    /// The slots of tasks that were deferred and are now queued again, by node number.
    granted: HashMap<u64, Slot>,
    has_timer: bool,
}

#[derive(Default)]
struct Usage {
    slots: usize,
    /// By node number. Empty unless the cohort is full.
    deferred: BTreeMap<u64, VertexRef>,
    /// How many ticks have passed since a task that had slept last ended.
    stalled_ticks: usize,
    /// How many ticks it has spent at its limit, since any of its tasks ended.
    ticks_at_limit: usize,
}

impl Throttle {
    pub(super) fn new(workers: usize) -> Self {
        let (is_engaged, times_overdue, state) = Default::default();
        Self { slots_per_cohort: workers + EXTRA_SLOTS, is_engaged, times_overdue, state }
    }

    /// Decides whether a ready task starts now. One that is deferred is queued again later.
    #[inline]
    pub(super) fn admit(&self, task: &VertexRef) -> Admission {
        if self.is_engaged.load(Relaxed) { self.look_up(task) } else { Admission::Run(None) }
    }

    #[cold]
    fn look_up(&self, task: &VertexRef) -> Admission {
        let cohort = task.cohort();
        self.edit(|state| {
            let granted = state.granted.remove(&task.id);
            let Some(cohort) = cohort.filter(|_| granted.is_none()) else {
                return Admission::Run(granted);
            };
            for cohort in [cohort, Cohort { depth: None, ..cohort }] {
                if let Some(usage) = state.cohorts.get_mut(&cohort)
                    && usage.slots >= self.slots_per_cohort
                {
                    usage.deferred.insert(task.id, task.clone());
                    let needs_timer = !std::mem::replace(&mut state.has_timer, true);
                    return Admission::Deferred { needs_timer };
                }
            }
            Admission::Run(None)
        })
    }

    /// Counts a running task that is about to sleep for the first time.
    pub(super) fn occupy(&self, cohort: Cohort) -> Slot {
        self.edit(|state| state.cohorts.entry(cohort).or_default().slots += 1);
        Slot { cohort, serves_newest: false }
    }

    /// Takes back the slot of a task that has ended. Returns the deferred task that gets it next.
    pub(super) fn release(&self, mut slot: Slot, has_slept: bool) -> Option<VertexRef> {
        self.edit(|Cohorts { cohorts, granted, .. }| {
            let usage = cohorts.get_mut(&slot.cohort).expect("a cohort lasts as long as its slots");
            usage.ticks_at_limit = 0;
            if has_slept {
                (usage.stalled_ticks, slot.serves_newest) = (0, false);
            }
            // A slot beyond the limit costs nothing while its tasks do not sleep.
            let is_kept = !has_slept || usage.slots <= self.slots_per_cohort;
            let next = is_kept.then(|| usage.grant(slot, granted)).flatten();
            usage.slots -= usize::from(next.is_none());
            if usage.slots == 0 {
                cohorts.remove(&slot.cohort);
            }
            next
        })
    }

    /// Notes that the timer which [`Admission::Deferred`] asked for could not be started.
    pub(super) fn forget_timer(&self) {
        self.state.lock().has_timer = false;
    }

    /// Whether tasks are deferred with no timer running. The caller then has to start one.
    pub(super) fn claim_missing_timer(&self) -> bool {
        self.is_engaged.load(Relaxed) && {
            let Cohorts { cohorts, has_timer, .. } = &mut *self.state.lock();
            let is_missing = !*has_timer && cohorts.values().any(|it| !it.deferred.is_empty());
            *has_timer |= is_missing;
            is_missing
        }
    }

    /// Gives each stalled cohort another slot, up to the limit.
    pub(super) fn tick(&self) -> Tick {
        self.edit(|Cohorts { cohorts, granted, has_timer }| {
            let mut tick = Tick::default();
            for (&cohort, usage) in cohorts.iter_mut().filter(|(_, it)| !it.deferred.is_empty()) {
                usage.stalled_ticks += 1;
                tick.goes_on = true;
                if usage.slots >= self.slots_per_cohort + MOST_GAINED_SLOTS {
                    usage.ticks_at_limit += 1;
                    tick.is_overdue |= usage.ticks_at_limit.is_multiple_of(OVERDUE_TICKS);
                } else if usage.slots < self.slots_per_cohort + usage.stalled_ticks {
                    usage.slots += 1;
                    let slot = Slot { cohort, serves_newest: usage.stalled_ticks % 2 == 0 };
                    tick.granted.extend(usage.grant(slot, granted));
                }
            }
            *has_timer = tick.goes_on;
            self.times_overdue.fetch_add(tick.is_overdue.into(), Relaxed);
            tick
        })
    }

    /// How often a cohort has spent ten minutes at its limit with none of its tasks ending.
    pub(super) fn times_overdue(&self) -> usize {
        self.times_overdue.load(Relaxed)
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Cohorts) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let is_full = |usage: &Usage| usage.slots >= self.slots_per_cohort;
        let is_engaged = !state.granted.is_empty() || state.cohorts.values().any(is_full);
        self.is_engaged.store(is_engaged, Relaxed);
        result
    }
}

impl Usage {
    fn grant(&mut self, slot: Slot, granted: &mut HashMap<u64, Slot>) -> Option<VertexRef> {
        let (id, task) =
            if slot.serves_newest { self.deferred.pop_last() } else { self.deferred.pop_first() }?;
        granted.insert(id, slot);
        Some(task)
    }
}

/// Through the public API, these limits take ten minutes and thousands of threads to reach.
#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::engine::arena::Arena;
    use crate::engine::{Attributes, Kind, Work};

    #[test]
    fn a_stalled_cohort_stops_growing_is_reported_and_loses_no_task() {
        const TASKS: usize = 5000;
        let (throttle, arena) = (Throttle::new(1), Arena::new());
        let mut asleep = Vec::new();
        let mut start = |task: &VertexRef| {
            if let Admission::Run(slot) = throttle.admit(task) {
                asleep.push(slot.unwrap_or_else(|| throttle.occupy(task.cohort().unwrap())));
            }
        };
        for _ in 0..TASKS {
            let (task, work) = (arena.allocate(), Work::Task(Box::new(|| Ok(()))));
            task.open(Attributes::new(Kind::Task, None), work, 0, false);
            start(&task);
        }

        for ticks in 1..=MOST_GAINED_SLOTS + 2 * OVERDUE_TICKS {
            let tick = throttle.tick();
            tick.granted.iter().for_each(&mut start);
            let is_due = [1, 2].map(|n| MOST_GAINED_SLOTS + n * OVERDUE_TICKS).contains(&ticks);
            assert_eq!(tick.is_overdue, is_due);
        }
        assert_eq!(throttle.times_overdue(), 2);
        assert_eq!(asleep.len(), 1 + EXTRA_SLOTS + MOST_GAINED_SLOTS);

        let mut ended = 0;
        while let Some(slot) = asleep.pop() {
            ended += 1;
            if let Some(next) = throttle.release(slot, true) {
                let Admission::Run(Some(slot)) = throttle.admit(&next) else { panic!("no slot") };
                asleep.push(slot);
            }
        }
        assert_eq!(ended, TASKS);
        assert!(!throttle.tick().goes_on);
    }
}
