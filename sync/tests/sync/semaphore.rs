use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use hal_sync::ErrorKind::{Closed, InvalidInput, TimedOut, WouldBlock};
use hal_sync::{Semaphore, block_on};

use crate::support::{PATIENCE, Task, kind, waker};

/// The same semaphore under each fairness policy.
fn both(make: impl Fn() -> Semaphore) -> [Semaphore; 2] {
    [make(), make().fifo()]
}

#[test]
fn a_request_takes_all_or_nothing() {
    for semaphore in both(|| Semaphore::new(3)) {
        let two = semaphore.acquire(2).unwrap();
        assert_eq!(kind(semaphore.try_acquire(2)), WouldBlock);
        assert_eq!(kind(semaphore.acquire_timeout(2, Duration::from_millis(2))), TimedOut);
        assert_eq!((two.count(), semaphore.available()), (2, 1));
        drop(two);
        semaphore.try_acquire(3).unwrap().forget();
        assert_eq!(semaphore.available(), 0);
    }
}

#[test]
fn a_request_for_nothing_never_waits() {
    let semaphore = Semaphore::new(0).fifo();
    let _ahead = Task::waiting(semaphore.acquire_async(1));
    assert_eq!(semaphore.acquire(0).unwrap().count(), 0);
    assert_eq!(block_on(semaphore.acquire_async(0)).unwrap().count(), 0);
}

#[test]
fn the_maximum_bounds_releases_and_requests() {
    assert_eq!(kind(Semaphore::bounded(3, 2)), InvalidInput);
    let semaphore = Semaphore::bounded(1, 2).unwrap();
    let error = semaphore.release(2).unwrap_err();
    assert_eq!(error.kind(), InvalidInput);
    assert!(error.to_string().contains("maximum of 2"), "{error}");
    assert_eq!(semaphore.available(), 1);
    assert_eq!(kind(semaphore.acquire(3)), InvalidInput);
    assert_eq!(kind(semaphore.try_acquire(3)), InvalidInput);
    assert_eq!(kind(block_on(semaphore.acquire_async(3))), InvalidInput);
}

#[test]
fn the_whole_range_of_counts_works() {
    let semaphore = Semaphore::new(u32::MAX - 1);
    let all = Task::waiting(semaphore.acquire_async(u32::MAX));
    semaphore.release(1).unwrap();
    drop(all.finish().unwrap());
    assert_eq!(kind(semaphore.release(1)), InvalidInput);
    assert_eq!(kind(semaphore.release(u32::MAX)), InvalidInput);
    assert_eq!(semaphore.available(), u32::MAX);
}

#[test]
fn a_binary_semaphore_stays_binary() {
    let semaphore = Semaphore::binary(true);
    assert_eq!(kind(semaphore.release(1)), InvalidInput);
    let held = semaphore.acquire(1).unwrap();
    semaphore.release(1).unwrap();
    drop(held);
    assert_eq!(semaphore.available(), 1);
}

#[test]
fn two_releases_of_a_binary_semaphore_serve_two_sleepers() {
    for semaphore in both(|| Semaphore::binary(false)) {
        let sleepers = [(); 2].map(|()| Task::waiting(semaphore.acquire_async(1)));
        semaphore.release(1).unwrap();
        semaphore.release(1).unwrap();
        sleepers.into_iter().for_each(|sleeper| sleeper.finish().unwrap().forget());
    }
}

#[test]
fn a_release_wakes_only_those_it_can_serve() {
    for semaphore in both(|| Semaphore::new(0)) {
        let tasks = [1, 2, 1].map(|permits| Task::waiting(semaphore.acquire_async(permits)));
        semaphore.release(3).unwrap();
        assert_eq!(tasks.each_ref().map(Task::is_woken), [true, true, false]);
    }
}

#[test]
fn a_dropped_future_passes_on_its_permit_and_its_wake_up() {
    for semaphore in both(|| Semaphore::new(0)) {
        let [first, second] = [(); 2].map(|()| Task::waiting(semaphore.acquire_async(1)));
        semaphore.release(1).unwrap();
        assert!(first.is_woken() && !second.is_woken());
        drop(first);
        drop(second.finish().unwrap());
        assert_eq!(semaphore.available(), 1);
    }
}

#[test]
fn a_dropped_future_loses_no_permit_to_the_maximum() {
    let semaphore = Semaphore::binary(false).fifo();
    let served = Task::waiting(semaphore.acquire_async(1));
    semaphore.release(1).unwrap();
    semaphore.release(1).unwrap();
    drop(served);
    assert_eq!(semaphore.available(), 2);
}

#[test]
fn a_future_that_is_never_polled_again_costs_only_its_own_permits() {
    for semaphore in both(|| Semaphore::new(0)) {
        let _neglected = Task::waiting(semaphore.acquire_async(1));
        semaphore.release(2).unwrap();
        thread::sleep(Semaphore::OVERTAKE_LIMIT);
        semaphore.try_acquire(1).unwrap().forget();
        assert_eq!(semaphore.available(), 0);
    }
}

#[test]
fn the_latest_waker_is_the_one_woken() {
    let semaphore = Semaphore::new(0);
    let mut task = Task::waiting(semaphore.acquire_async(1));
    assert!(task.poll().is_pending());
    semaphore.release(1).unwrap();
    assert_eq!(task.finish().unwrap().count(), 1);
}

#[test]
fn a_waker_may_call_the_semaphore() {
    static SEMAPHORE: Semaphore = Semaphore::new(0).fifo();
    let [mut first, second] = [(); 2].map(|()| Task::waiting(SEMAPHORE.acquire_async(1)));
    assert!(first.poll_with(&waker(|| SEMAPHORE.release(1).unwrap())).is_pending());
    SEMAPHORE.release(1).unwrap();
    assert!(second.finish().is_ok());
}

#[test]
fn a_waker_that_panics_costs_nobody_else_their_wake_up() {
    for semaphore in both(|| Semaphore::new(0)) {
        let [mut first, second] = [(); 2].map(|()| Task::waiting(semaphore.acquire_async(1)));
        assert!(first.poll_with(&waker(|| panic!("a broken executor"))).is_pending());
        semaphore.release(2).unwrap();
        assert!(second.finish().is_ok());
    }
}

#[test]
fn closing_fails_every_waiter_and_every_later_call() {
    for semaphore in both(|| Semaphore::new(1)) {
        let held = semaphore.acquire(1).unwrap();
        let tasks: Vec<_> = (0..50).map(|_| Task::waiting(semaphore.acquire_async(1))).collect();
        thread::scope(|scope| {
            let sleeper = scope.spawn(|| kind(semaphore.acquire(1)));
            semaphore.close();
            assert_eq!(sleeper.join().unwrap(), Closed);
        });
        drop(held);
        tasks.into_iter().for_each(|task| assert_eq!(kind(task.finish()), Closed));
        assert!(semaphore.is_closed());
        assert_eq!(semaphore.available(), 1);
        assert_eq!(kind(semaphore.try_acquire(1)), Closed);
        assert_eq!(kind(semaphore.acquire(0)), Closed);
    }
}

#[test]
fn timeouts_never_end_early() {
    let semaphore = Semaphore::new(0);
    for micros in [0, 1, 30, 300, 3_000, 1_050_000] {
        let (started, timeout) = (Instant::now(), Duration::from_micros(micros));
        assert_eq!(kind(semaphore.acquire_timeout(1, timeout)), TimedOut);
        assert!(started.elapsed() >= timeout);
    }
    let deadline = Instant::now() + Duration::from_millis(3);
    assert_eq!(kind(semaphore.acquire_until(1, deadline)), TimedOut);
    assert!(Instant::now() >= deadline);
}

#[test]
fn free_permits_are_taken_even_with_no_time_left() {
    let semaphore = Semaphore::new(1);
    assert!(semaphore.acquire_timeout(1, Duration::ZERO).is_ok());
    assert!(semaphore.acquire_until(1, Instant::now()).is_ok());
}

#[test]
fn enormous_timeouts_wait() {
    for timeout in [Duration::MAX, Duration::from_secs(1 << 62), Duration::from_secs(1 << 40)] {
        let semaphore = Semaphore::new(1).fifo();
        thread::scope(|scope| {
            let waiter = scope.spawn(|| semaphore.acquire_timeout(2, timeout).is_ok());
            // Being refused the free permit shows that the waiter is in the queue.
            while semaphore.try_acquire(1).is_ok() {
                thread::yield_now();
            }
            // Long enough for it to stop yielding, and hand its timeout to the kernel.
            thread::sleep(Duration::from_millis(5));
            semaphore.release(1).unwrap();
            assert!(waiter.join().unwrap());
        });
    }
}

#[test]
fn a_panic_gives_permits_back() {
    let semaphore = Semaphore::new(2);
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        let _held = semaphore.acquire(2).unwrap();
        panic!("while holding permits");
    }));
    assert!(panicked.is_err());
    assert_eq!(semaphore.available(), 2);
}

#[test]
fn owned_permits_move_between_threads() {
    let semaphore = Arc::new(Semaphore::new(6));
    let owned = [
        semaphore.acquire_owned(1),
        semaphore.try_acquire_owned(1),
        semaphore.acquire_owned_timeout(1, PATIENCE),
        semaphore.acquire_owned_until(1, Instant::now()),
        block_on(semaphore.acquire_owned_async(1)),
    ]
    .map(Result::unwrap);
    semaphore.acquire_owned(1).unwrap().forget();
    assert_eq!((owned[0].count(), semaphore.available()), (1, 0));
    thread::spawn(|| drop(owned)).join().unwrap();
    assert_eq!((semaphore.available(), Arc::strong_count(&semaphore)), (5, 1));
}
