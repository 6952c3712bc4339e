use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;
use std::thread;
use std::time::Duration;

use hal_sync::{Permit, Semaphore};

use crate::support::Task;

const PERMITS: u32 = 4;

/// Counts what is held, independently of the semaphore.
struct Audited {
    semaphore: Semaphore,
    held: AtomicU32,
}

impl Audited {
    fn hold(&self, permit: Permit<'_>) {
        assert!(self.held.fetch_add(permit.count(), SeqCst) + permit.count() <= PERMITS);
        if permit.count() == 2 {
            thread::yield_now();
        }
        self.held.fetch_sub(permit.count(), SeqCst);
    }

    fn use_from_thread(&self, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..500 {
            let permits = random.u32(1..=PERMITS);
            let timeout = Duration::from_micros(random.u64(..200));
            let permit = match random.u8(..3) {
                0 => Some(self.semaphore.acquire(permits).unwrap()),
                1 => self.semaphore.try_acquire(permits).ok(),
                _ => self.semaphore.acquire_timeout(permits, timeout).ok(),
            };
            permit.into_iter().for_each(|permit| self.hold(permit));
        }
    }

    async fn use_from_task(self: Arc<Self>, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..500 {
            tokio::select! {
                biased;
                permit = self.semaphore.acquire_async(random.u32(1..=PERMITS)) => {
                    self.hold(permit.unwrap());
                }
                () = tokio::task::yield_now(), if random.bool() => {}
            }
        }
    }
}

#[test]
fn threads_and_cancelled_tasks_share_one_semaphore() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    for semaphore in [Semaphore::new(PERMITS), Semaphore::new(PERMITS).fifo()] {
        let audited = &Arc::new(Audited { semaphore, held: AtomicU32::new(0) });
        let tasks = [0, 1, 2, 3].map(|seed| runtime.spawn(audited.clone().use_from_task(seed)));
        thread::scope(|scope| {
            (4..8).for_each(|seed| _ = scope.spawn(move || audited.use_from_thread(seed)));
        });
        tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
        assert_eq!(audited.semaphore.available(), PERMITS);
        assert!(audited.semaphore.try_acquire(PERMITS).is_ok());
    }
}

/// Plays random joins, cancellations and releases, polling only the tasks that were woken.
fn play(semaphore: &Semaphore, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut waiting, mut free) = (Vec::new(), 0);
    for _ in 0..200 {
        let permits = random.u32(1..4);
        match random.u8(..6) {
            0..3 => match semaphore.try_acquire(permits) {
                Ok(permit) => free -= use_up(permit),
                Err(_) => waiting.push((permits, Task::waiting(semaphore.acquire_async(permits)))),
            },
            3 if !waiting.is_empty() => drop(waiting.remove(random.usize(..waiting.len()))),
            _ => {
                semaphore.release(permits).unwrap();
                free += permits;
            }
        }
        while let Some(index) = waiting.iter().rposition(|(_, task)| task.is_woken()) {
            if let Poll::Ready(permit) = waiting[index].1.poll() {
                free -= use_up(permit.unwrap());
                drop(waiting.remove(index));
            }
        }
        assert_eq!(semaphore.available(), free, "seed {seed}");
        assert!(waiting.first().is_none_or(|(wanted, _)| *wanted > free), "seed {seed}");
    }
}

fn use_up(permit: Permit<'_>) -> u32 {
    let count = permit.count();
    permit.forget();
    count
}

#[test]
fn no_permit_is_lost_and_nobody_sleeps_who_could_be_served() {
    for seed in 0..100 {
        play(&Semaphore::new(0), seed);
        play(&Semaphore::new(0).fifo(), seed);
    }
}

#[test]
fn a_hundred_thousand_waiters_can_leave_in_any_order() {
    let semaphore = Semaphore::new(0);
    let mut tasks: Vec<_> =
        (0..100_000).map(|_| Task::waiting(semaphore.acquire_async(1))).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut tasks);
    tasks.truncate(1_000);
    semaphore.release(1_000).unwrap();
    tasks.into_iter().for_each(|task| task.finish().unwrap().forget());
}
