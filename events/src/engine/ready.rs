//! Ready tasks, and how idle workers find them.
//!
//! While any list holds a task, either no worker sleeps, or one is searching, or one has been
//! woken. Whoever fills an empty list or stops searching sees to that.
//!
//! Locked lists move a batch of tasks at once. On a wide graph that is about 15% quicker than
//! `crossbeam-deque`: see `docs/benchmarks.md`.

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use hal_runtime::wait::{Backoff, Notifier, SpinLock, block_on};

use super::VertexRef;
use crate::primitive::atomic::Ordering::{Relaxed, SeqCst};
use crate::primitive::atomic::{AtomicBool, AtomicUsize, fence};

/// The list for threads that have none of their own.
pub(super) const INBOX: usize = 0;
/// The most tasks that are copied under one lock.
const BATCH: usize = 256;
/// An inbox no longer than this is swapped for an empty one. Copying out of it would keep the thread
/// that adds tasks waiting for the lock while their cache lines cross over.
const SHORT_INBOX: usize = 4096;
/// A searcher that looked more often would take tasks one by one from under the thread that adds
/// them, and both would spend their time passing cache lines back and forth.
const LOOK_EVERY: Duration = Duration::from_micros(20);
/// A searcher naps for this long in all before it sleeps until woken. When threads outnumber cores
/// it cannot afford to yield, and every task that is added would otherwise pay for a wake-up.
const NAP_FOR: Duration = Duration::from_micros(if cfg!(loom) { 0 } else { 200 });

pub(crate) struct ReadyLists {
    lists: Box<[CachePadded<List>]>,
    searchers: CachePadded<AtomicUsize>,
    /// Set when a thread begins to wait for a node. It is adding no more, so there is no reason
    /// to put off the next look.
    is_urgent: CachePadded<AtomicBool>,
    sleepers: Notifier,
}

#[derive(Default)]
struct List {
    tasks: SpinLock<VecDeque<VertexRef>>,
    /// Written under the lock.
    has_tasks: AtomicBool,
}

impl ReadyLists {
    pub(super) fn new(workers: usize) -> Self {
        let lists = (0..=workers).map(|_| CachePadded::default()).collect();
        let (searchers, is_urgent, sleepers) = Default::default();
        Self { lists, searchers, is_urgent, sleepers }
    }

    #[inline]
    pub(super) fn inject(&self, tasks: impl IntoIterator<Item = VertexRef>) {
        self.push(INBOX, tasks);
    }

    #[inline]
    pub(super) fn push(&self, list: usize, tasks: impl IntoIterator<Item = VertexRef>) {
        let mut tasks = tasks.into_iter();
        let Some(first) = tasks.next() else { return };
        let list = &self.lists[list];
        let mut queued = list.tasks.lock();
        let was_empty = queued.is_empty();
        queued.push_back(first);
        queued.extend(tasks);
        if was_empty {
            list.has_tasks.store(true, Relaxed);
            drop(queued);
            self.call_for_help();
        }
    }

    #[inline]
    pub(super) fn pop(&self, list: usize) -> Option<VertexRef> {
        self.lists[list].take(VecDeque::pop_front)?
    }

    /// Waits for a task from any list, or until `is_done`. Moves more to `own`, through `stolen`.
    pub(super) fn search(
        &self,
        own: usize,
        stolen: &mut Vec<VertexRef>,
        next_look: &mut Instant,
        is_done: impl Fn() -> bool,
    ) -> Option<VertexRef> {
        let mut look = || (self.steal(own, stolen) || is_done()).then_some(());
        self.searchers.fetch_add(1, SeqCst);
        let mut backoff = Backoff::new();
        let mut found = None;
        while found.is_none() && backoff.slept() < NAP_FOR {
            backoff.snooze();
            let now = Instant::now();
            let is_urgent = self.is_urgent.load(Relaxed) && self.is_urgent.swap(false, Relaxed);
            if is_urgent || now >= *next_look {
                *next_look = now + LOOK_EVERY;
                found = look();
            }
        }
        self.searchers.fetch_sub(1, SeqCst);
        found.unwrap_or_else(|| block_on(self.sleepers.wait_async(look)));

        let mut stolen = stolen.drain(..);
        let first = stolen.next();
        self.push(own, stolen);
        fence(SeqCst);
        if self.lists.iter().any(|list| list.has_tasks.load(Relaxed)) {
            self.call_for_help();
        }
        first
    }

    /// Has a searcher look now, without waiting for [`LOOK_EVERY`] to pass.
    pub(crate) fn hurry(&self) {
        self.is_urgent.store(true, Relaxed);
    }

    pub(super) fn wake_all(&self) {
        self.sleepers.notify_all();
    }

    fn steal(&self, own: usize, stolen: &mut Vec<VertexRef>) -> bool {
        (own + 1..self.lists.len()).chain(0..=own).any(|list| {
            self.lists[list].take(|tasks| {
                if list == INBOX && tasks.len() <= SHORT_INBOX {
                    *stolen = mem::replace(tasks, mem::take(stolen).into()).into();
                } else {
                    stolen.extend(tasks.drain(..tasks.len().div_ceil(2).min(BATCH)));
                }
            });
            !stolen.is_empty()
        })
    }

    fn call_for_help(&self) {
        fence(SeqCst);
        if self.searchers.load(Relaxed) == 0 {
            self.sleepers.notify_one();
        }
    }
}

impl List {
    #[inline]
    fn take<T>(&self, take: impl FnOnce(&mut VecDeque<VertexRef>) -> T) -> Option<T> {
        self.has_tasks.load(Relaxed).then(|| {
            let mut tasks = self.tasks.lock();
            let taken = take(&mut tasks);
            if tasks.is_empty() {
                self.has_tasks.store(false, Relaxed);
            }
            taken
        })
    }
}
