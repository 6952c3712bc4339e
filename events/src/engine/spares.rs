//! Keeps the number of working threads steady while tasks sleep and wake.

use std::time::{Duration, Instant};

use hal_runtime::wait::{Notifier, SpinLock};

use crate::primitive::atomic::AtomicIsize;
use crate::primitive::atomic::Ordering::Relaxed;

/// A thread that has not been needed for this long ends.
const LINGER: Duration = Duration::from_secs(1);

/// Threads that the graph has no use for at the moment.
#[derive(Default)]
pub(super) struct SpareThreads {
    /// By how many the threads that are neither spare nor asleep in a task outnumber the workers.
    surplus: AtomicIsize,
    counts: SpinLock<Counts>,
    called: Notifier,
}

#[derive(Default)]
struct Counts {
    idle: usize,
    /// Calls to work that no spare thread has answered yet.
    calls: usize,
}

impl SpareThreads {
    /// Lets the caller stop working, if enough others do.
    #[inline]
    pub(super) fn take_surplus(&self) -> bool {
        self.surplus.fetch_update(Relaxed, Relaxed, |n| (n > 0).then(|| n - 1)).is_ok()
    }

    /// How many workers are asleep in a task with no thread in their place.
    pub(super) fn missing(&self) -> usize {
        self.surplus.load(Relaxed).min(0).unsigned_abs()
    }

    /// Counts one more thread at work, or with -1, a thread that could not be started.
    pub(super) fn add_surplus(&self, threads: isize) {
        self.surplus.fetch_add(threads, Relaxed);
    }

    /// Puts a spare thread to work. False if there is none.
    pub(super) fn call(&self) -> bool {
        let mut counts = self.counts.lock();
        let Some(idle) = counts.idle.checked_sub(1) else { return false };
        *counts = Counts { idle, calls: counts.calls + 1 };
        drop(counts);
        self.called.notify_one();
        true
    }

    /// Waits as a spare thread. True if it is called to work, and false if it is to end.
    pub(super) fn wait_for_call(&self, is_over: impl Fn() -> bool) -> bool {
        let answer = |may_leave: bool| {
            let mut counts = self.counts.lock();
            let is_called = counts.calls > 0;
            let count = if is_called { &mut counts.calls } else { &mut counts.idle };
            (is_called || may_leave).then(|| {
                *count -= 1;
                is_called
            })
        };
        self.counts.lock().idle += 1;
        let answered = self.called.wait_until(Instant::now() + LINGER, || answer(is_over()));
        answered.ok().or_else(|| answer(true)) == Some(true)
    }

    pub(super) fn wake_all(&self) {
        self.called.notify_all();
    }
}
