use std::time::{Duration, Instant};

use hal_sync::Backoff;

fn ready_to_sleep(cap: Duration) -> Backoff {
    let mut backoff = Backoff::with_cap(cap);
    while backoff.try_snooze() {}
    backoff
}

#[test]
fn spinning_and_yielding_do_not_count_as_sleep() {
    let mut backoff = ready_to_sleep(Duration::MAX);
    assert!(!backoff.try_snooze());
    assert_eq!(backoff.slept(), Duration::ZERO);
}

#[test]
fn sleeps_double_and_are_reported() {
    let started = Instant::now();
    let mut backoff = ready_to_sleep(Duration::MAX);
    (0..12).for_each(|_| backoff.snooze());
    assert!(backoff.slept() >= Duration::from_micros(8 * 4095));
    assert!(backoff.slept() <= started.elapsed());
}

/// Without a cap, the last of these sleeps would outlast the universe.
#[test]
fn either_cap_bounds_the_sleeps() {
    let cap = Duration::from_micros(20);
    let (mut capped, mut capped_per_call) = (ready_to_sleep(cap), ready_to_sleep(Duration::MAX));
    for _ in 0..100 {
        capped.snooze();
        capped_per_call.snooze_at_most(cap);
    }
    assert!(capped.slept() >= 98 * cap);
    assert!(capped_per_call.slept() >= 98 * cap);
}

#[test]
fn a_reset_starts_again_from_spinning() {
    let mut backoff = ready_to_sleep(Duration::MAX);
    backoff.snooze();
    backoff.reset();
    assert_eq!(backoff.slept(), Duration::ZERO);
    assert!(backoff.try_snooze());
}
