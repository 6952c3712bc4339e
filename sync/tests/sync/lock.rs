use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use hal_sync::SpinLock;

#[test]
fn no_update_is_lost_even_when_holders_lose_the_core() {
    let mut total = SpinLock::new(0);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for round in 0..20_000 {
                    let mut total = total.lock();
                    let seen = *total;
                    if round % 2_000 == 0 {
                        thread::yield_now();
                    }
                    *total = seen + 1;
                }
            });
        }
    });
    assert_eq!(*total.get_mut(), 160_000);
}

#[test]
fn a_panic_unlocks() {
    let lock = SpinLock::new(1);
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        let mut value = lock.lock();
        *value = 2;
        panic!("while holding the lock");
    }));
    assert!(panicked.is_err());
    assert_eq!(*lock.lock(), 2);
}
