//! Splitting, coalescing, growing and trimming.

use std::time::Duration;

use hal_conformance::{Faulty, Operation};
use hal_pool::Pool;
use hal_runtime::{Budget, BufferSource, ErrorKind, Place};

use crate::support::{KIB, MIB, Task, address, cpu, every_memory, faulty, kind};

#[test]
fn blocks_split_and_coalesce() {
    let (device, queue) = cpu();
    let pool = Pool::with_budget(&device, Place::Device, 4 * KIB).unzeroed();
    let [a, b, c, d] = [(); 4].map(|()| pool.try_acquire::<u8>(KIB, &queue).unwrap());
    assert_eq!(kind(pool.try_acquire::<u8>(1, &queue)), ErrorKind::WouldBlock);
    let start = address(&a);
    drop((a, c));
    assert_eq!((pool.stats().free_bytes, pool.stats().largest_free_block), (2 * KIB, KIB));
    assert_eq!(kind(pool.try_acquire::<u8>(2 * KIB, &queue)), ErrorKind::WouldBlock);
    drop(b);
    assert_eq!(address(&pool.try_acquire::<u8>(3 * KIB, &queue).unwrap()), start);
    drop(d);
    assert_eq!(pool.try_acquire::<u32>(KIB, &queue).unwrap().len(), KIB);
    assert_eq!(pool.stats().driver_allocations, 1);
}

#[test]
fn a_hole_is_found_among_many_that_are_slightly_too_small() {
    let (device, queue) = cpu();
    let lens: Vec<_> = [64 * KIB + 64, 64].into_iter().chain([64 * KIB, 64].repeat(20)).collect();
    let pool = Pool::with_budget(&device, Place::Device, lens.iter().sum()).unzeroed();
    let mut held: Vec<_> =
        lens.iter().map(|&len| pool.acquire::<u8>(len, &queue).unwrap()).collect();
    held.retain(|buffer| buffer.len() == 64);
    assert!(pool.try_acquire::<u8>(64 * KIB + 64, &queue).is_ok());
}

#[test]
fn it_grows_on_demand_and_never_past_its_budget() {
    for (faulty, queue) in every_memory() {
        let pool = Pool::with_budget(faulty.device(), Place::Device, 256 * MIB).unzeroed();
        assert_eq!(pool.stats().reserved_bytes, 0);
        let mut held = vec![pool.acquire::<u8>(MIB, &queue).unwrap()];
        assert!(pool.stats().reserved_bytes < 2 * MIB);
        held.extend(std::iter::from_fn(|| pool.try_acquire(MIB, &queue).ok()));
        assert_eq!(held.len(), 256);

        // Every other buffer goes, so the memory that is free does not lie together.
        let _kept: Vec<_> = held.into_iter().step_by(2).collect();
        drop(pool.try_acquire::<u8>(128 * MIB, &queue).unwrap());
        let stats = pool.stats();
        assert_eq!((stats.peak_reserved_bytes, stats.peak_live_bytes), (256 * MIB, 256 * MIB));
        assert_eq!(faulty.usage(Place::Device).peak_bytes, 256 * MIB);
    }
}

#[test]
fn a_budget_of_some_footprints_holds_that_many_buffers_whatever_came_before() {
    for (faulty, queue) in every_memory() {
        let probe = Pool::unbounded(faulty.device(), Place::Device);
        for (count, len) in
            [(10, 6 * MIB), (3, 1_500_001), (7, 70_000), (1500, 1000), (5000, 64), (1, 1)]
        {
            let budget = count * probe.footprint(len);
            let pool = Pool::with_budget(faulty.device(), Place::Device, budget).unzeroed();
            for other in [len + len / 16, len / 3, len] {
                drop(Vec::from_iter(std::iter::from_fn(|| {
                    pool.try_acquire::<u8>(other, &queue).ok()
                })));
                let all = std::iter::from_fn(|| pool.try_acquire::<u8>(len, &queue).ok());
                assert_eq!(Vec::from_iter(all).len(), count, "{len} after {other}");
            }
            assert!(pool.try_acquire_many::<u8>(&vec![len; count], &queue).is_ok());
            assert!(pool.stats().peak_reserved_bytes <= budget);
        }
    }
}

/// Where the budget ends within a page, an earlier buffer may have had all of that page.
#[test]
fn an_empty_pool_serves_its_whole_budget_whatever_came_before() {
    let mut random = fastrand::Rng::with_seed(1);
    for (faulty, queue) in every_memory() {
        for _ in 0..40 {
            let budget = random.usize(128..600) * KIB;
            let pool = Pool::with_budget(faulty.device(), Place::Device, budget).unzeroed();
            let mut live = [None, None, None];
            for _ in 0..12 {
                let place = &mut live[random.usize(..3)];
                *place = None;
                *place = pool.try_acquire::<u8>(random.usize(..budget), &queue).ok();
            }
            drop(live);
            drop(pool.try_acquire::<u8>(budget, &queue).unwrap());
            assert!(pool.stats().peak_reserved_bytes <= budget);
        }
    }
}

#[test]
fn an_empty_pool_serves_a_batch_that_fills_its_budget() {
    let lens = [[3 * MIB, 2 * MIB].as_slice(), &[2000; 9], &[700; 5], &[64; 3]].concat();
    for (faulty, queue) in every_memory() {
        let probe = Pool::unbounded(faulty.device(), Place::Device);
        let budget = probe.budget_for(lens.clone());
        let pool = Pool::with_budget(faulty.device(), Place::Device, budget).unzeroed();
        for before in [0, 3 * MIB + 100 * KIB] {
            drop(pool.try_acquire::<u8>(before, &queue).unwrap());
            drop(pool.try_acquire_many::<u8>(&lens, &queue).unwrap());
        }
        assert!(pool.stats().peak_reserved_bytes <= budget);
    }
}

#[test]
fn a_small_lasting_buffer_never_blocks_a_large_one() {
    for (faulty, queue) in every_memory() {
        for before in [0, 3 * MIB, 7 * MIB] {
            let pool = Pool::with_budget(faulty.device(), Place::Device, 8 * MIB).unzeroed();
            let [_, _small] = [before, 64].map(|len| pool.acquire::<u8>(len, &queue).unwrap());
            assert!(pool.try_acquire::<u8>(8 * MIB - 128 * KIB, &queue).is_ok());
        }
    }
}

#[test]
fn the_budget_holds_where_the_driver_frees_late_and_no_caller_waits_in_the_driver() {
    let builder = || Faulty::builder(hal_cpu::open(0).unwrap()).drop_may_block();
    let (faulty, fallback) = (builder().build(), builder().without_virtual_memory().build());
    let [(pool, queue, _small), (other, other_queue, _other_small)] =
        [&faulty, &fallback].map(|faulty| {
            let queue = faulty.device().queue().unwrap();
            let pool = Pool::with_budget(faulty.device(), Place::Device, 16 * MIB).unzeroed();
            let [_, small] = [8 * MIB, KIB].map(|len| pool.acquire::<u8>(len, &queue).unwrap());
            (pool, queue, small)
        });
    other.try_acquire::<u8>(15 * MIB, &other_queue).unwrap();
    assert!(fallback.usage(Place::Device).peak_bytes <= 16 * MIB);

    let gate = faulty.on(Operation::Free).gate();
    let error = pool.acquire_timeout::<u8>(15 * MIB, &queue, Duration::from_millis(1)).unwrap_err();
    assert!(error.to_string().contains("the driver has yet to"), "{error}");
    let task = Task::waiting(pool.acquire_async::<u8>(15 * MIB, &queue));
    assert!(pool.try_acquire::<u8>(64, &queue).is_ok());
    gate.open();
    task.finish().unwrap();
    assert!(faulty.usage(Place::Device).peak_bytes <= 16 * MIB);
}

#[test]
fn it_reserves_up_front_and_trims_what_is_idle() {
    for (faulty, queue) in every_memory() {
        let pool = Pool::with_budget(faulty.device(), Place::Pinned, 64 * MIB).unzeroed();
        assert_eq!(kind(pool.reserve(65 * MIB)), ErrorKind::OutOfMemory);
        pool.reserve(8 * MIB).unwrap();
        let first = pool.acquire::<u8>(8 * MIB, &queue).unwrap();
        pool.reserve(20 * MIB).unwrap();
        let second = pool.acquire::<u8>(12 * MIB, &queue).unwrap();
        assert_eq!((pool.stats().driver_allocations, pool.trim()), (2, 0));

        drop(first);
        assert_eq!(pool.trim(), 8 * MIB);
        assert_eq!(faulty.usage(Place::Pinned).live_bytes, 12 * MIB);
        pool.reserve(64 * MIB).unwrap();
        drop(second);
        assert_eq!((pool.trim(), pool.stats().reserved_bytes), (64 * MIB, 0));
    }
}

#[test]
fn a_cache_that_grows_by_concatenation_stays_near_its_size() {
    for (faulty, queue) in every_memory() {
        let pool = Pool::unbounded(faulty.device(), Place::Device).unzeroed();
        let mut _cache = None;
        for tokens in 1..=300 {
            _cache = Some(pool.try_acquire::<u8>(tokens * 64 * KIB, &queue).unwrap());
        }
        let stats = pool.stats();
        assert!(stats.peak_reserved_bytes * 10 <= stats.peak_live_bytes * 16, "{stats:?}");
    }
}

#[test]
fn buffers_keep_the_alignment_and_padding_of_the_device() {
    let faulty = Faulty::builder(hal_cpu::open(0).unwrap()).alignment(512).padding(32).build();
    let (device, queue) = (faulty.device(), faulty.device().queue().unwrap());
    let pool = Pool::with_budget(device, Place::Device, 8 * KIB).unzeroed();
    assert_eq!([0, 512, 513].map(|bytes| pool.footprint(bytes)), [1024, 1024, 1536]);
    let held = [0, 512, 513, 1].map(|len| pool.acquire::<u8>(len, &queue).unwrap());
    assert_eq!(held.each_ref().map(|buffer| buffer.span().offset()), [0, 1024, 2048, 3584]);
    drop(held);
    assert!(pool.try_acquire::<u8>(8 * KIB - 512, &queue).is_ok());
}

#[test]
fn a_budget_may_exceed_the_largest_allocation() {
    let builder = || Faulty::builder(hal_cpu::open(0).unwrap()).max_allocation(40 * KIB);
    for faulty in [builder().build(), builder().without_virtual_memory().build()] {
        let (device, queue) = (faulty.device(), faulty.device().queue().unwrap());
        let pool = Pool::with_budget(device, Place::Device, 1000 * KIB).unzeroed();
        assert_eq!(kind(pool.acquire::<u8>(41 * KIB, &queue)), ErrorKind::OutOfMemory);
        pool.reserve(1000 * KIB).unwrap();
        let all = pool.try_acquire_many::<u8>(&[40 * KIB; 25], &queue).unwrap();
        assert_eq!((all.len(), faulty.usage(Place::Device).peak_bytes), (25, 1000 * KIB));
    }
}

/// The batch spans several ranges of addresses, and partly fills a page in each.
#[cfg(target_os = "linux")]
#[test]
fn an_empty_pool_refuses_what_no_wait_would_make_fit() {
    let builder = Faulty::builder(hal_cpu::open(0).unwrap());
    let faulty = builder.page_size(64 * KIB).max_allocation(100 * KIB).build();
    let (device, queue) = (faulty.device(), faulty.device().queue().unwrap());
    let pool = Pool::with_budget(device, Place::Device, 2000 * KIB).unzeroed();
    let refused = pool.acquire_many_timeout::<u8>(&[100 * KIB; 20], &queue, Duration::ZERO);
    assert_eq!(kind(refused), ErrorKind::OutOfMemory);
    assert!(pool.try_acquire_many::<u8>(&[100 * KIB; 18], &queue).is_ok());
}

#[test]
fn buffers_outlive_the_handle_and_then_free_the_memory() {
    let (faulty, device, queue) = faulty();
    let pool = Pool::with_budget(&device, Place::Device, MIB);
    let mut head = pool.acquire::<u32>(8, &queue).unwrap();
    drop(pool);
    let tail = head.split_off(4).unwrap();
    drop(head);
    queue.fill(&tail, 7).unwrap();
    assert_eq!(queue.read_to_vec(&tail).unwrap(), [7; 4]);
    assert!(faulty.usage(Place::Device).live_bytes > 0);
    drop(tail);
    crate::support::eventually(|| faulty.usage(Place::Device).live_bytes == 0);
}

#[test]
fn it_is_a_buffer_source() {
    let (device, queue) = cpu();
    let pool = Pool::with_budget(&device, Place::Pinned, KIB);
    let source: &dyn BufferSource = &pool.labelled("consumer");
    assert_eq!((source.device(), source.place()), (&device, Place::Pinned));
    assert_eq!((source.budget(), source.footprint(1000)), (Budget::Bytes(KIB), KIB));
    pool.acquire::<u8>(1000, &queue).unwrap().map_mut().unwrap().fill(7);
    let mut buffer = hal_runtime::wait::block_on(source.request(1000, &queue)).unwrap();
    assert_eq!(queue.read_to_vec(&buffer).unwrap(), [0; 1000]);
    assert_eq!(buffer.split_off(400).unwrap().len(), 600);
    assert_eq!(pool.holders()[0].label.as_deref(), Some("consumer"));
    assert_eq!(
        kind(hal_runtime::wait::block_on(source.request(KIB + 1, &queue))),
        ErrorKind::OutOfMemory
    );
}

#[test]
fn the_largest_free_block_is_what_a_request_can_get() {
    let (device, queue) = cpu();
    let pool = Pool::with_budget(&device, Place::Device, MIB).unzeroed();
    let [low, middle, high] = [(); 3].map(|()| pool.acquire::<u8>(256 * KIB, &queue).unwrap());
    drop((low, high));
    let largest = pool.stats().largest_free_block;
    assert_eq!(largest, if cfg!(target_os = "linux") { 768 * KIB } else { 256 * KIB });
    drop((pool.try_acquire::<u8>(largest, &queue).unwrap(), middle));
}
