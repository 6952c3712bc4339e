//! Waiting that starts eager and grows lazy: spin, yield, sleep.

use std::time::{Duration, Instant};
use std::{hint, thread};

const SPINS: u32 = 32;
/// Yielding goes on for about as long as it takes to wake a sleeping thread.
const YIELD_FOR: Duration = Duration::from_micros(50);
const FIRST_SLEEP: Duration = Duration::from_micros(8);

/// Exponential back-off for a loop that polls something that cannot wake it.
#[derive(Clone, Debug)]
pub struct Backoff {
    phase: Phase,
    cap: Duration,
    slept: Duration,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Spinning { step: u32 },
    Yielding { since: Instant },
    Sleeping { next: Duration },
}

impl Backoff {
    /// A back-off whose sleeps grow to one millisecond.
    #[inline]
    pub const fn new() -> Self {
        Self::with_cap(Duration::from_millis(1))
    }

    /// A back-off whose sleeps grow to `cap`.
    #[inline]
    pub const fn with_cap(cap: Duration) -> Self {
        Self { phase: Phase::Spinning { step: 0 }, cap, slept: Duration::ZERO }
    }

    /// Spins or yields once and returns `true`, or returns `false` if it is time to sleep.
    #[inline]
    pub fn try_snooze(&mut self) -> bool {
        if cfg!(loom) {
            return false;
        }
        match self.phase {
            Phase::Spinning { step } if step < SPINS => {
                (0..1 << (step / 8)).for_each(|_| hint::spin_loop());
                self.phase = Phase::Spinning { step: step + 1 };
                return true;
            }
            Phase::Spinning { .. } => self.phase = Phase::Yielding { since: Instant::now() },
            Phase::Yielding { since } if since.elapsed() < YIELD_FOR => {}
            Phase::Yielding { .. } => {
                self.phase = Phase::Sleeping { next: FIRST_SLEEP };
                return false;
            }
            Phase::Sleeping { .. } => return false,
        }
        thread::yield_now();
        true
    }

    /// Waits one step: a spin, a yield, or a sleep twice as long as the last.
    #[inline]
    pub fn snooze(&mut self) {
        self.snooze_at_most(Duration::MAX);
    }

    /// Like [`snooze`](Self::snooze), but asks to sleep no longer than `cap` this time.
    #[inline]
    pub fn snooze_at_most(&mut self, cap: Duration) {
        #[cfg(loom)]
        loom::thread::yield_now();
        if !self.try_snooze()
            && let Phase::Sleeping { next } = &mut self.phase
        {
            let started = Instant::now();
            thread::sleep(cap.min(self.cap).min(*next));
            self.slept += started.elapsed();
            *next = next.saturating_mul(2).min(self.cap);
        }
    }

    /// Starts again from spinning, with no time slept.
    #[inline]
    pub fn reset(&mut self) {
        *self = Self::with_cap(self.cap);
    }

    /// The time spent asleep since the last reset.
    pub fn slept(&self) -> Duration {
        self.slept
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new()
    }
}
