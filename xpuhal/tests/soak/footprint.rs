//! What the process holds.

use std::time::{Duration, Instant};

use hal_conformance::CountingHeap;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

pub(crate) fn heap_bytes() -> usize {
    HEAP.live_bytes()
}

#[derive(Debug)]
pub(crate) struct Footprint {
    pub(crate) heap_bytes: usize,
    pub(crate) threads: usize,
    pub(crate) descriptors: usize,
}

impl Footprint {
    /// Dropping never waits for a thread, so this does: until only the test harness's are left.
    pub(crate) fn once_threads_have_ended() -> Self {
        let count = |folder| std::fs::read_dir(folder).unwrap().count();
        let start = Instant::now();
        while count("/proc/self/task") > 2 && start.elapsed() < Duration::from_secs(10) {
            std::thread::sleep(Duration::from_millis(1));
        }
        let (threads, descriptors) = (count("/proc/self/task"), count("/proc/self/fd"));
        Self { heap_bytes: heap_bytes(), threads, descriptors }
    }
}
