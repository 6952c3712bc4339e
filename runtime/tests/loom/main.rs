//! Models of the tracker and of leases, under every interleaving. A missing dependency shows as a
//! wrong value or a race, and a lost wake-up or a circular wait as a deadlock.
//!
//!     RUSTFLAGS="--cfg loom" cargo test -p hal-runtime --release --test loom
#![cfg(loom)]

mod device;

use std::sync::Arc;

use hal_runtime::lease::{Lessor, Pending, Returned, Spare};
use hal_runtime::{Buffer, ErrorKind, Queue, Result};
use loom::sync::Mutex;
use loom::thread;

use crate::device::POISON;

/// Too large to stage, so that the host copies it itself.
const LEN: usize = 65 << 10;

fn model(body: fn([Queue; 2], [Buffer<u8>; 2])) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(builder.preemption_bound.unwrap_or(2));
    builder.max_branches = 10_000;
    builder.check(move || {
        // The default stack is too small for a batch of retired commands.
        let run = move || {
            let device = device::open();
            body(
                [(); 2].map(|()| device.queue().unwrap()),
                [(); 2].map(|()| device.alloc(LEN).unwrap()),
            );
        };
        spawn(run).join().unwrap();
    });
}

fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> thread::JoinHandle<T> {
    thread::Builder::new().stack_size(1 << 16).spawn(body).unwrap()
}

fn value(queue: &Queue, buffer: &Buffer<u8>) -> Result<u8> {
    Ok(queue.read_to_vec(buffer)?[0])
}

#[test]
fn crossing_copies_take_effect_in_some_order() {
    model(|[first, second], [a, b]| {
        first.fill(&a, 1).unwrap();
        second.fill(&b, 2).unwrap();
        let (from, to) = (b.clone(), a.clone());
        let other = spawn(move || second.copy(&from, &to).unwrap().wait().unwrap());
        first.copy(&a, &b).unwrap().wait().unwrap();
        other.join().unwrap();
        loom::stop_exploring();
        assert_eq!(value(&first, &a).unwrap(), value(&first, &b).unwrap());
    });
}

#[test]
fn commands_follow_a_copy_that_the_host_is_making() {
    model(|[first, second], [a, b]| {
        let (queue, target) = (second.clone(), a.clone());
        let writer = spawn(move || queue.write(&vec![1; LEN], &target).map(drop).unwrap());
        first.copy(&a, &b).unwrap();
        second.fill(&b, 2).unwrap().wait().unwrap();
        writer.join().unwrap();
        assert_eq!([&a, &b].map(|buffer| value(&first, buffer).unwrap()), [1, 2]);
    });
}

#[test]
fn a_failure_reaches_a_reader_whoever_retires_it() {
    model(|[first, second], [a, b]| {
        first.fill(&a, POISON).unwrap();
        let queue = first.clone();
        let finisher = spawn(move || queue.finish().unwrap_err());
        let read = second.copy(&a, &b).and_then(|_| value(&second, &b));
        assert_eq!(read.unwrap_err().kind(), ErrorKind::Failed);
        finisher.join().unwrap();
        first.finish().unwrap();
    });
}

#[test]
fn one_of_two_finishers_at_least_reports_a_failure() {
    model(|[queue, _], [a, _]| {
        queue.fill(&a, POISON).unwrap();
        let other = queue.clone();
        let finisher = spawn(move || other.finish());
        let own = queue.finish();
        assert!(finisher.join().unwrap().is_err() | own.is_err());
        queue.finish().unwrap();
    });
}

#[test]
fn whoever_retires_a_command_wakes_its_future() {
    model(|[queue, _], [a, _]| {
        let event = queue.fill(&a, 1).unwrap();
        let finisher = spawn(move || queue.finish().map(|()| queue));
        hal_runtime::wait::block_on(event).unwrap();
        finisher.join().unwrap().unwrap();
    });
}

#[derive(Default)]
struct Returns(Mutex<Vec<Returned>>);

impl Lessor for Returns {
    fn give_back(self: Arc<Self>, returned: Returned) {
        self.0.lock().unwrap().push(returned);
    }
}

#[test]
fn a_lease_returns_once_and_its_next_tenant_follows_every_part() {
    model(|[first, second], [arena, seen]| {
        let returns = Arc::new(Returns::default());
        // SAFETY: nothing else uses the arena.
        let lease =
            unsafe { Spare::new(&arena).lend::<u8>(0, LEN, Pending::new(), returns.clone(), 0) };
        first.fill(&lease, 1).unwrap();
        let (clone, queue, target) = (lease.clone(), second.clone(), seen.clone());
        let reader = spawn(move || drop(queue.copy(&clone, &target).unwrap()));
        let mut head = lease;
        // This succeeds only if the other thread has dropped its handle.
        drop((head.split_off(1), head));
        reader.join().unwrap();

        let [mut returned]: [Returned; 1] =
            std::mem::take(&mut *returns.0.lock().unwrap()).try_into().unwrap();
        let pending: Pending = returned.take_pending().collect();
        // SAFETY: the lease has come back, with these uses pending.
        let next = unsafe { Spare::from(returned).lend::<u8>(0, LEN, pending, returns, 0) };
        first.fill(&next, 2).unwrap().wait().unwrap();
        assert_eq!(value(&second, &seen).unwrap(), 1);
    });
}
