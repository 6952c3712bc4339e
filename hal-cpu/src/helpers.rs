//! The threads that help a device's queues with their launches.
//!
//! A queue's own thread always works on its launch, and only offers it here for others to join. So
//! a launch never waits for a helper to come, and one that keeps the helpers busy stops no other.
//!
//! Waking a helper costs more than a tiny launch does, so the offer of one is *deferred*: it wakes
//! nobody. In case it turns out to be long, one idle helper, the *monitor*, opens such offers to
//! the others after a millisecond.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use hal_core::Result;
use hal_runtime::wait::{Backoff, Notifier, SpinLock};

use crate::spawn;

const TICK: Duration = Duration::from_millis(1);

/// A share of a launch. It returns when no group is left, and does not unwind.
pub(crate) type Share<'a> = &'a (dyn Fn() + Sync);

/// The threads start with the first launch that could use them, and end when this is dropped.
pub(crate) struct Helpers {
    count: usize,
    dispatcher: Arc<Dispatcher>,
}

#[derive(Default)]
struct Dispatcher {
    state: SpinLock<State>,
    /// Rises each time that idle helpers are asked to look at the offers.
    calls: AtomicU64,
    called: Notifier,
    /// Tells queues that a helper has left a launch.
    left: Notifier,
}

#[derive(Default)]
struct State {
    offers: Vec<Offer>,
    /// The number of the last offer.
    last_offer: u64,
    started: usize,
    /// Whether an idle helper is the monitor.
    has_monitor: bool,
    is_closed: bool,
}

/// A launch that helpers may join. Its references are valid only during [`Helpers::share`].
#[derive(Clone, Copy)]
struct Offer {
    number: u64,
    share: Share<'static>,
    /// How many helpers are inside `share`.
    active: *const AtomicUsize,
    /// How many more may join.
    vacancies: usize,
    is_deferred: bool,
}

// SAFETY: the pointer stands for a shared reference to an atomic.
unsafe impl Send for Offer {}

impl Helpers {
    pub(crate) fn new(count: usize) -> Self {
        Self { count, dispatcher: Arc::default() }
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// Runs `own` on this thread, and `share` on up to `vacancies` helpers that come in time.
    pub(crate) fn share(
        &self,
        own: impl FnOnce(),
        share: Share<'_>,
        vacancies: usize,
        is_tiny: bool,
    ) -> Result<()> {
        let (dispatcher, active) = (&*self.dispatcher, AtomicUsize::new(0));
        let mut state = dispatcher.state.lock();
        while state.started < self.count {
            let dispatcher = self.dispatcher.clone();
            spawn("hal-cpu-helper", move || dispatcher.serve())?;
            state.started += 1;
        }
        state.last_offer += 1;
        let (number, is_deferred) = (state.last_offer, is_tiny && state.has_monitor);
        // SAFETY: helpers join only while the offer is listed, and `WithdrawOnDrop` removes it and
        // waits for them to leave before this call ends.
        let lent = unsafe { std::mem::transmute::<Share<'_>, Share<'static>>(share) };
        state.offers.push(Offer { number, share: lent, active: &active, vacancies, is_deferred });
        drop(state);
        let _withdraw = WithdrawOnDrop { dispatcher, number, active: &active };
        if !is_deferred {
            dispatcher.call(vacancies);
        }
        own();
        Ok(())
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        self.dispatcher.state.lock().is_closed = true;
        self.dispatcher.call(self.count);
    }
}

struct WithdrawOnDrop<'a> {
    dispatcher: &'a Dispatcher,
    number: u64,
    active: &'a AtomicUsize,
}

impl Drop for WithdrawOnDrop<'_> {
    fn drop(&mut self) {
        self.dispatcher.state.lock().offers.retain(|offer| offer.number != self.number);
        self.dispatcher.left.wait(|| (self.active.load(SeqCst) == 0).then_some(()));
    }
}

impl Dispatcher {
    fn call(&self, helpers: usize) {
        self.calls.fetch_add(1, SeqCst);
        (0..helpers).for_each(|_| self.called.notify_one());
    }

    fn serve(&self) {
        // While this helper is the monitor: the number of the last offer that it has seen.
        let mut monitor = None;
        let (mut was_called, mut backoff) = (true, Backoff::sleeping());
        loop {
            let calls = self.calls.load(SeqCst);
            let mut state = self.state.lock();
            if state.is_closed {
                return;
            }
            if let Some(seen) = monitor
                && !was_called
            {
                state.open_up_to(seen);
                monitor = (state.last_offer > seen || !state.offers.is_empty())
                    .then_some(state.last_offer);
                state.has_monitor = monitor.is_some();
            }
            if let Some(offer) = state.join() {
                let mut vacancies = 0;
                if monitor.take().is_some() {
                    state.has_monitor = false;
                    vacancies = state.open_up_to(u64::MAX);
                }
                drop(state);
                if vacancies > 0 {
                    self.call(vacancies);
                }
                self.help(offer);
                // The next launch is likely to follow at once.
                (was_called, backoff) = (true, Backoff::new());
                continue;
            }
            if was_called && !state.has_monitor {
                (state.has_monitor, monitor) = (true, Some(state.last_offer));
            }
            drop(state);
            let is_called = || (self.calls.load(SeqCst) != calls).then_some(());
            let deadline = monitor.map(|_| Instant::now() + TICK);
            was_called = self.called.wait_with(deadline, backoff, is_called).is_some();
            backoff = if was_called { Backoff::new() } else { Backoff::sleeping() };
        }
    }

    fn help(&self, Offer { share, active, .. }: Offer) {
        share();
        // SAFETY: the launch waits for this count to fall, and nothing of its is used afterwards.
        unsafe { (*active).fetch_sub(1, SeqCst) };
        self.left.notify_all();
    }
}

impl State {
    fn join(&mut self) -> Option<Offer> {
        let offer =
            self.offers.iter_mut().find(|offer| !offer.is_deferred && offer.vacancies > 0)?;
        offer.vacancies -= 1;
        // SAFETY: the offer is still listed, so its launch is still running.
        unsafe { (*offer.active).fetch_add(1, SeqCst) };
        Some(*offer)
    }

    /// Lets helpers join the offers up to `number`, and counts their vacancies.
    fn open_up_to(&mut self, number: u64) -> usize {
        let old = self.offers.iter_mut().filter(|offer| offer.number <= number);
        old.map(|offer| {
            offer.is_deferred = false;
            offer.vacancies
        })
        .sum()
    }
}
