use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::sync::mpsc;
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use hal_conformance::CountingHeap;
use hal_sync::{ErrorKind, Notifier, Semaphore, block_on, block_on_until};

use crate::support::kind;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

fn soon() -> Option<Instant> {
    Some(Instant::now() + Duration::from_millis(2))
}

#[test]
fn only_the_first_wait_allocates() {
    let (semaphore, notifier) = (Semaphore::new(0), Notifier::new());
    let allocations_to_wait = || {
        let before = HEAP.thread_allocations();
        assert!(semaphore.acquire_timeout(1, Duration::from_millis(2)).is_err());
        assert!(block_on_until(notifier.wait_async(|| None::<()>), soon()).is_err());
        HEAP.thread_allocations() - before
    };
    assert!(allocations_to_wait() > 0);
    assert_eq!(allocations_to_wait(), 0);
}

#[test]
fn a_nested_wait_does_not_swallow_the_outer_wake_up() {
    let mut polls = 0;
    block_on(poll_fn(|context| {
        polls += 1;
        if polls == 2 {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        assert_eq!(kind(block_on_until(pending::<()>(), soon())), ErrorKind::TimedOut);
        Poll::Pending
    }));
}

#[test]
fn a_future_that_keeps_waking_itself_still_times_out() {
    let restless = poll_fn(|context| {
        context.waker().wake_by_ref();
        Poll::<()>::Pending
    });
    assert_eq!(kind(block_on_until(restless, soon())), ErrorKind::TimedOut);
}

#[test]
fn a_ready_future_beats_a_deadline_in_the_past() {
    assert_eq!(block_on_until(async { 7 }, Some(Instant::now())).unwrap(), 7);
}

#[test]
fn a_thread_local_destructor_can_wait() {
    struct WaitsOnDrop(mpsc::Sender<ErrorKind>);
    impl Drop for WaitsOnDrop {
        fn drop(&mut self) {
            self.0.send(kind(block_on_until(pending::<()>(), soon()))).unwrap();
        }
    }
    thread_local!(static LAST: Cell<Option<WaitsOnDrop>> = const { Cell::new(None) });

    let (sender, outcome) = mpsc::channel();
    thread::spawn(|| {
        LAST.set(Some(WaitsOnDrop(sender)));
        block_on(async {});
    });
    assert_eq!(outcome.recv().unwrap(), ErrorKind::TimedOut);
}
