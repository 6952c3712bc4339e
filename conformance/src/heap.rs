//! A global allocator that counts.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
thread_local!(static THREAD_ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

/// The system's allocator with counters, for tests that look for leaks or for allocations on a hot
/// path. A reallocation counts as an allocation.
#[derive(Debug)]
pub struct CountingHeap;

impl CountingHeap {
    /// The bytes that the process has allocated and not freed.
    pub fn live_bytes(&self) -> usize {
        LIVE_BYTES.load(Relaxed)
    }

    /// How many allocations the process has made.
    pub fn allocations(&self) -> u64 {
        ALLOCATIONS.load(Relaxed)
    }

    /// How many the calling thread has made. Tests that run beside it do not disturb this count.
    pub fn thread_allocations(&self) -> u64 {
        THREAD_ALLOCATIONS.get()
    }
}

// SAFETY: it passes every call on to the system's allocator, and counting never allocates or panics.
unsafe impl GlobalAlloc for CountingHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let memory = unsafe { System.alloc(layout) };
        if !memory.is_null() {
            LIVE_BYTES.fetch_add(layout.size(), Relaxed);
            ALLOCATIONS.fetch_add(1, Relaxed);
            THREAD_ALLOCATIONS.set(THREAD_ALLOCATIONS.get().wrapping_add(1));
        }
        memory
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}
