use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Instant;

use hal_sync::ErrorKind::WouldBlock;
use hal_sync::Semaphore;

use crate::support::{PATIENCE, Task, kind};

#[test]
fn a_newcomer_may_overtake_a_fresh_waiter() {
    // An attempt that the scheduler stretches past the limit shows nothing, and is repeated.
    let overtook = std::iter::repeat_with(|| {
        let (semaphore, started) = (Semaphore::new(0), Instant::now());
        let mut waiter = Task::waiting(semaphore.acquire_async(1));
        semaphore.release(1).unwrap();
        let Ok(permit) = semaphore.try_acquire(1) else {
            assert!(started.elapsed() >= Semaphore::OVERTAKE_LIMIT);
            return false;
        };
        assert!(waiter.poll().is_pending());
        drop(permit);
        waiter.finish().is_ok()
    });
    assert!(overtook.take(1_000).any(|overtook| overtook));
}

#[test]
fn nobody_overtakes_after_the_limit_even_if_the_waiter_has_not_run() {
    let semaphore = Semaphore::new(0);
    let waiter = Task::waiting(semaphore.acquire_async(1));
    semaphore.release(1).unwrap();
    thread::sleep(Semaphore::OVERTAKE_LIMIT);
    assert_eq!(kind(semaphore.try_acquire(1)), WouldBlock);
    let _newcomer = Task::waiting(semaphore.acquire_async(1));
    assert!(waiter.finish().is_ok());
}

#[test]
fn permits_pile_up_for_a_large_request() {
    let semaphore = Semaphore::new(0);
    let large = Task::waiting(semaphore.acquire_async(3));
    thread::sleep(Semaphore::OVERTAKE_LIMIT);
    for _ in 0..3 {
        assert!(!large.is_woken());
        semaphore.release(1).unwrap();
        assert_eq!(kind(semaphore.try_acquire(1)), WouldBlock);
    }
    assert_eq!(large.finish().unwrap().count(), 3);
}

#[test]
fn a_large_request_that_gives_up_lets_the_small_ones_through() {
    let semaphore = Semaphore::new(2).fifo();
    let [large, small] = [3, 1].map(|permits| Task::waiting(semaphore.acquire_async(permits)));
    drop(large);
    assert!(small.finish().is_ok());
}

#[test]
fn fifo_serves_in_order_of_arrival() {
    let semaphore = Semaphore::new(0).fifo();
    let mut tasks: Vec<_> = (0..20).map(|_| Task::waiting(semaphore.acquire_async(1))).collect();
    while !tasks.is_empty() {
        semaphore.release(1).unwrap();
        assert_eq!(kind(semaphore.try_acquire(1)), WouldBlock);
        assert!(tasks[1..].iter_mut().rev().all(|later| later.poll().is_pending()));
        tasks.remove(0).finish().unwrap().forget();
    }
}

/// Has `hogs` threads each release and acquire one permit in a loop, and asks for them all.
fn gets_a_turn_among(hogs: u32) -> bool {
    let (semaphore, stop) = (Semaphore::new(hogs), AtomicBool::new(false));
    let all_held = Barrier::new(hogs as usize + 1);
    thread::scope(|scope| {
        for _ in 0..hogs {
            scope.spawn(|| {
                semaphore.acquire(1).unwrap().forget();
                all_held.wait();
                while !stop.load(SeqCst) {
                    semaphore.release(1).unwrap();
                    semaphore.acquire(1).unwrap().forget();
                }
                semaphore.release(1).unwrap();
            });
        }
        all_held.wait();
        let turn = semaphore.acquire_timeout(hogs, PATIENCE);
        stop.store(true, SeqCst);
        turn.is_ok()
    })
}

#[test]
fn a_thread_that_loops_on_release_and_acquire_lets_another_have_a_turn() {
    assert!(gets_a_turn_among(1));
}

#[test]
fn small_requests_do_not_starve_a_large_one() {
    assert!(gets_a_turn_among(6));
}
