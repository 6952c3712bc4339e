//! Taking and returning a buffer allocates nothing on the heap. This has a process to itself, since it
//! replaces the allocator.
#![cfg(not(loom))]

use std::sync::{Mutex, mpsc};

use hal_conformance::CountingHeap;
use hal_pool::{Place, Pool};

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

#[test]
fn taking_and_returning_with_uses_pending_allocates_nothing() {
    let device = hal_cpu::open(0).unwrap();
    let queue = device.queue().unwrap();
    for pool in
        [Pool::unbounded(&device, Place::Device), Pool::with_slots(&device, Place::Device, 2)]
    {
        let pool = pool.unzeroed();
        pool.reserve(4096).unwrap();
        let (_release, released) = mpsc::channel::<()>();
        let released = Mutex::new(released);
        let stall = hal_cpu::kernel(&device, (), move |()| Ok(_ = released.lock().unwrap().recv()));
        queue.submit(&stall.unwrap()).unwrap();
        let mut last = None;
        let mut count_in_pool = |step: usize| {
            let before = HEAP.thread_allocations();
            let output = pool.acquire::<f32>(256 << (step % 3), &queue).unwrap();
            last = Some(output);
            let allocations = HEAP.thread_allocations() - before;
            queue.fill(last.as_ref().unwrap(), 1.0).unwrap();
            allocations
        };
        let counts: Vec<_> = (0..1100).map(&mut count_in_pool).collect();
        assert_eq!(counts[100..].iter().sum::<u64>(), 0);
    }
}
