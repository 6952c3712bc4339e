//! What the host semaphores are made to do.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use super::peers::{Contender, Padded};
use crate::Result;

/// Untimed round trips, during which a new thread starts and settles on a core.
pub(super) const WARM_UP: u64 = 200;
const THREADS: usize = 8;
const HOLD: Duration = Duration::from_nanos(100);

pub(super) fn uncontended<S: Contender>(rounds: u64) -> Result<Duration> {
    let semaphore = S::new(0);
    let semaphore = black_box(&semaphore);
    let started = Instant::now();
    for _ in 0..rounds {
        semaphore.post();
        semaphore.wait();
    }
    checked(started.elapsed(), semaphore, 0)
}

/// One operation is a round trip.
pub(super) fn ping_pong<S: Contender>(rounds: u64) -> Result<Duration> {
    let (Padded(ping), Padded(pong)) = &(Padded(S::new(0)), Padded(S::new(0)));
    let round_trip = || {
        ping.post();
        pong.wait();
    };
    let took = thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..WARM_UP + rounds {
                ping.wait();
                pong.post();
            }
        });
        (0..WARM_UP).for_each(|_| round_trip());
        let started = Instant::now();
        (0..rounds).for_each(|_| round_trip());
        started.elapsed()
    });
    checked(checked(took, ping, 0)?, pong, 0)
}

/// Runs `workload` while every core has a thread that never waits.
pub(super) fn crowded(workload: impl FnOnce() -> Result<Duration>) -> Result<Duration> {
    let (cores, done) = (thread::available_parallelism()?.get(), AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..cores {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    spin_loop();
                }
            });
        }
        let took = workload();
        done.store(true, Relaxed);
        took
    })
}

/// Eight threads share the operations, and `PERMITS` permits.
pub(super) fn contended<S: Contender, const PERMITS: u32>(operations: u64) -> Result<Duration> {
    let Padded(semaphore) = &Padded(S::new(PERMITS));
    let steps = *STEPS_PER_HOLD;
    let spans = on_all_threads(|index| {
        let started = Instant::now();
        for _ in (index as u64..operations).step_by(THREADS) {
            semaphore.wait();
            work(steps);
            semaphore.post();
        }
        (started, Instant::now())
    });
    let (started, ended) =
        spans.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).ok_or("no threads")?;
    checked(ended - started, semaphore, PERMITS)
}

/// The longest single wait in a second of the `contended` workload. It includes any time for
/// which the scheduler kept the waiter off the cores.
pub(super) fn longest_wait_ms<S: Contender, const PERMITS: u32>() -> Result<f64> {
    let Padded(semaphore) = &Padded(S::new(PERMITS));
    let (steps, end) = (*STEPS_PER_HOLD, Instant::now() + Duration::from_secs(1));
    let waits = on_all_threads(|_| {
        let asked = std::iter::repeat_with(Instant::now).take_while(|now| *now < end);
        let waits = asked.map(|asked| {
            semaphore.wait();
            let waited = asked.elapsed();
            work(steps);
            semaphore.post();
            waited
        });
        waits.max()
    });
    let longest = waits.into_iter().flatten().max().ok_or("no thread ran")?;
    Ok(checked(longest, semaphore, PERMITS)?.as_secs_f64() * 1e3)
}

/// The share of a core that `wait` burns when it is left to time out after a second.
pub(super) fn idle_cpu_percent(wait: impl FnOnce(Duration) -> hal_sync::Result<()>) -> Result<f64> {
    let (started, burnt_before) = (Instant::now(), thread_cpu_time());
    match wait(Duration::from_secs(1)) {
        Err(error) if error.kind() == hal_sync::ErrorKind::TimedOut => {
            Ok(100.0 * (thread_cpu_time() - burnt_before).div_duration_f64(started.elapsed()))
        }
        other => Err(format!("the wait should have timed out, but gave {other:?}").into()),
    }
}

fn thread_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn on_all_threads<T: Send>(body: impl Fn(usize) -> T + Sync) -> [T; THREADS] {
    let (body, start) = (&body, &Barrier::new(THREADS));
    thread::scope(|scope| {
        let threads = std::array::from_fn(|index| {
            scope.spawn(move || {
                start.wait();
                body(index)
            })
        });
        threads.map(|thread| thread.join().expect("the workload does not panic"))
    })
}

static STEPS_PER_HOLD: LazyLock<u32> = LazyLock::new(|| {
    const STEPS: u32 = 100_000;
    let time = || {
        let started = Instant::now();
        work(STEPS);
        started.elapsed()
    };
    let quickest = (0..20).fold(time(), |quickest, _| quickest.min(time()));
    (f64::from(STEPS) * HOLD.div_duration_f64(quickest)) as u32
});

/// A chain of dependent arithmetic, whose speed does not vary with code alignment.
#[inline(never)]
fn work(steps: u32) {
    black_box((0..steps).fold(black_box(1_u64), |x, _| (x ^ (x >> 7)).wrapping_mul(0x9e37_79b9)));
}

/// Passes `took` on, if exactly `expected` permits are left.
fn checked(took: Duration, semaphore: &impl Contender, expected: u32) -> Result<Duration> {
    let left = (0..=expected).take_while(|_| semaphore.try_wait()).count();
    if left != expected as usize {
        return Err(format!("{left} permits were left instead of {expected}").into());
    }
    Ok(took)
}
