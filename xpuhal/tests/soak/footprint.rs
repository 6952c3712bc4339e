//! What the process holds.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_BYTES.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

pub(crate) fn heap_bytes() -> usize {
    HEAP_BYTES.load(Ordering::Relaxed)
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
