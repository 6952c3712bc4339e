use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use hal_conformance::{Faulty, Operation};
use hal_cpu::Write;
use hal_rma::hal::wait::block_on;
use hal_rma::hal::{Device, Place};
use hal_rma::{Compare, ErrorKind, Flavor, Job, Layout, LockMode, Op, Own, Result, Signal, Window};

use crate::atomics::{TICKET_LEN, check_every_operation, race_for_tickets};
use crate::layouts::{LEN, random_layout};
use crate::support::{assert_fails, assert_invalid, everywhere, is_mpi_only, rounds};

/// Long enough for several pieces of every size that staging uses.
const LONG: usize = 300_001;

fn cpu() -> Device {
    static SHARED: LazyLock<Device> = LazyLock::new(|| hal_cpu::open(0).unwrap());
    SHARED.clone()
}

#[test]
fn data_moves_between_any_of_host_and_device() {
    everywhere(2, |world| {
        let (rank, other) = (world.rank() as u64, 1 - world.rank());
        let device = hal_cpu::open(0)?;
        let queue = device.queue()?;
        let numbers = |first: u64| (first..first + LONG as u64).collect::<Vec<_>>();
        let (source, landing) = (device.upload(&numbers(rank))?, device.alloc::<u64>(LONG)?);
        let on_device = Window::on_device(world, &device.alloc::<u64>(LONG + 1)?)?;
        assert_eq!((on_device.flavor(), on_device.base()), (Flavor::Device, None));
        for window in [on_device, Window::allocate(world, LONG + 1)?] {
            let mut epoch = window.fence()?;
            epoch.put(&source, other, 1)?;
            assert_invalid(epoch.put(&source, other, 2), "pass the end");
            epoch.fence()?;
            assert!(window.with_local(1.., |own| own == numbers(1 - rank))?);
            epoch.get(&landing, other, 1)?;
            assert!(queue.read_to_vec(&landing)? == numbers(rank));
            epoch.fence()?;
            epoch.accumulate(&source, other, 1, Op::BitXor)?;
            epoch.put(&[7], other, 0)?;
            epoch.close()?;
            let own = window.into_vec()?;
            assert!(own[0] == 7 && own[1..] == vec![0; LONG]);
        }
        Ok(())
    });
}

#[test]
fn layouts_select_the_same_on_a_device() {
    everywhere(2, |world| {
        let (queue, other) = (cpu().queue()?, 1 - world.rank());
        let window = Window::on_device(world, &cpu().alloc::<u32>(LEN)?)?;
        let mut random = fastrand::Rng::with_seed(world.rank() as u64);
        let mut model = vec![0; LEN];
        let epoch = window.lock_all()?;
        for _ in 0..rounds().min(20) {
            let (layout, indices) = random_layout(&mut random);
            let array: Vec<_> = (0..LEN).map(|_| random.u32(..1000)).collect();
            let (source, packed) = (cpu().upload(&array)?, cpu().alloc::<u32>(layout.len())?);
            epoch.put(layout.of(&source), other, layout.at(0))?;
            epoch.get_accumulate(layout.of(&source), &packed, other, layout.at(0), Op::Sum)?;
            assert!(queue.read_to_vec(&packed)?.iter().eq(indices.iter().map(|at| &array[*at])));
            epoch.get(layout.of_mut(&source), other, layout.at(0))?;
            let mut expected = array.clone();
            indices
                .iter()
                .for_each(|at| (model[*at], expected[*at]) = (2 * array[*at], 2 * array[*at]));
            assert!(queue.read_to_vec(&source)? == expected);
        }
        assert!(epoch.request_get(LEN, other, 0)?.wait()? == model);
        epoch.unlock()?;
        window.free()
    });
}

#[test]
fn a_ranks_own_buffer_is_an_origin_and_can_be_lent() {
    everywhere(2, |world| {
        let rank = world.rank();
        let buffer = cpu().upload(&[rank, 5, 0, 0, 0])?;
        let window = Window::on_device(world, &buffer)?;
        let mut epoch = window.fence()?;
        epoch.put(Own(0..1), 1 - rank, 2)?;
        epoch.fence()?;
        epoch.put(Own(0..3), rank, 1)?;
        window.with_local_mut(4.., |own| own[0] = 9)?;
        epoch.close()?;
        window.free()?;
        assert_eq!(cpu().queue()?.read_to_vec(&buffer)?, [rank, rank, 5, 1 - rank, 9]);
        Ok(())
    });
}

#[test]
fn an_accumulate_undoes_no_get_into_the_windows_own_buffer() {
    everywhere(2, |world| {
        let buffer = cpu().upload(&[0_u32, 1, 2, 3])?;
        let window = Window::on_device(world, &buffer)?;
        let (epoch, is_done) = (window.lock_all()?, AtomicBool::new(false));
        let (rank, other, first) = (world.rank(), 1 - world.rank(), buffer.slice(..1)?);
        let fetch = |at: usize| {
            match at {
                1 => epoch.get(Own(0..1), other, at),
                2 => epoch.get(&first, other, at),
                _ => epoch.get_accumulate(&[], &first, other, at, Op::NoOp),
            }?;
            epoch.get_one(rank, 0).map(|found| found as usize == at)
        };
        let kept = thread::scope(|scope| {
            // It writes back what it has read, and so would undo a write in between.
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    epoch.accumulate(&[0], rank, 0, Op::Sum).unwrap();
                    thread::yield_now();
                }
            });
            let kept: Result<Vec<_>> = (1..=3).cycle().take(rounds().min(90)).map(fetch).collect();
            is_done.store(true, Relaxed);
            kept
        })?;
        assert!(!kept.contains(&false), "{kept:?}");
        epoch.unlock()?;
        window.free()
    });
}

#[test]
fn atomics_keep_their_promises_on_a_device() {
    everywhere(3, |world| {
        let window = Window::on_device(world, &cpu().alloc(TICKET_LEN)?)?;
        race_for_tickets(world, &*window.lock_all()?, Into::into, rounds().min(100))?;
        window.free()?;
        let window = Window::on_device(world, &cpu().alloc(1024)?)?;
        if world.rank() == 0 {
            check_every_operation(&*window.lock_all()?);
        }
        window.free()
    });
}

#[test]
fn operations_follow_the_kernels_already_submitted() {
    everywhere(2, |world| {
        let faulty = Faulty::new(cpu());
        let (device, other) = (faulty.device(), 1 - world.rank());
        let (queue, source, target) = (device.queue()?, device.alloc::<u8>(1)?, device.alloc(2)?);
        let window = Window::builder(world).signals(1).on_device(&target)?;
        let gate = faulty.on(Operation::Foreign).gate();
        queue.submit(&hal_cpu::kernel(
            device,
            (Write(&source), Write(&target)),
            |(source, target)| {
                source.fill(1);
                target.fill(2);
                Ok(())
            },
        )?)?;
        gate.wait_for(1)?;
        let epoch = window.lock_all()?;
        world.barrier()?;
        thread::scope(|scope| {
            let put = scope.spawn(|| epoch.put_signal(&source, other, 0, Signal::set(0, 1)));
            let early = window.wait_signal_timeout(
                0,
                Compare::Equal,
                1,
                std::time::Duration::from_millis(20),
            );
            assert_fails(early, ErrorKind::TimedOut, "");
            gate.open();
            put.join().unwrap()
        })?;
        window.wait_signal(0, Compare::Equal, 1)?;
        assert_eq!(queue.read_to_vec(&target)?, [1, 2]);
        epoch.unlock()?;
        window.free()
    });
}

#[test]
fn a_request_behind_a_kernel_holds_up_none_of_the_targets_waits() {
    everywhere(2, |world| {
        let faulty = Faulty::new(cpu());
        let (queue, target) = (faulty.device().queue()?, faulty.device().alloc::<u8>(1)?);
        let window = Window::builder(world).signals(1).on_device(&target)?;
        // So that the request can be found only by the wait below.
        world.set_progress_thread(false)?;
        let epoch = window.lock_all()?;
        if world.rank() == 0 {
            let gate = faulty.on(Operation::Foreign).gate();
            queue.submit(&hal_cpu::kernel(faulty.device(), Write(&target), |_| Ok(()))?)?;
            gate.wait_for(1)?;
            world.barrier()?;
            let patience = std::time::Duration::from_millis(200);
            let early = window.wait_signal_timeout(0, Compare::Equal, 1, patience);
            assert_fails(early, ErrorKind::TimedOut, "");
            gate.open();
            window.wait_signal(0, Compare::Equal, 1)?;
            assert_eq!(queue.read_to_vec(&target)?, [7]);
        } else {
            world.barrier()?;
            epoch.put_signal(&[7], 0, 0, Signal::set(0, 1))?;
        }
        epoch.unlock()?;
        window.free()
    });
}

#[test]
fn the_targets_device_error_reaches_the_origin_and_the_window_goes_on() {
    everywhere(2, |world| {
        let faulty = Faulty::new(cpu());
        let window = Window::on_device(world, &faulty.device().upload(&vec![3_u64; LONG])?)?;
        faulty.on(Operation::Copy).once().fail();
        let epoch = window.fence()?;
        if world.rank() == 0 {
            let mut data = vec![0; LONG];
            assert_fails(epoch.get(&mut data, 1, 0), ErrorKind::Failed, "");
            epoch.get(&mut data, 1, 0)?;
            assert!(data == vec![3; LONG]);
        }
        epoch.close()?;
        window.free()
    });
}

#[test]
fn threads_copy_from_device_to_device() {
    let faulty = Faulty::new(cpu());
    let device = faulty.device();
    let job = Job::threads(2).run(|world| {
        let window = Window::on_device(world, &device.alloc::<f32>(LONG)?)?;
        let column = Layout::strided(1000, 1, 100)?;
        let epoch = window.fence()?;
        epoch.put(column.of(Own(1..LONG)), 1 - world.rank(), column.at(0))?;
        epoch.get(&device.alloc::<f32>(LONG)?, 1 - world.rank(), 0)?;
        epoch.close()?;
        window.free()
    });
    job.unwrap();
    assert_eq!((faulty.count(Operation::Copy), faulty.usage(Place::Pinned).allocations), (4, 0));
}

#[test]
fn collectives_on_buffers_are_ordered_with_their_queues() {
    everywhere(2, |world| {
        let (faulty, rank) = (Faulty::new(cpu()), world.rank() as u32);
        let (device, queue) = (faulty.device(), faulty.device().queue()?);
        let (data, one, four) = (device.alloc::<u32>(2)?, device.alloc(1)?, device.alloc(4)?);
        let gate = faulty.on(Operation::Foreign).gate();
        queue.submit(&hal_cpu::kernel(device, Write(&data), move |data| {
            data.copy_from_slice(&[1 + rank, 10 + rank]);
            Ok(())
        })?)?;
        gate.wait_for(1)?;
        thread::scope(|scope| {
            scope.spawn(|| gate.open());
            world.all_gather_on_device(&data, &four)
        })?;
        assert_eq!(queue.read_to_vec(&four)?, [1, 10, 2, 11]);
        world.reduce_scatter_on_device(&data, &one, Op::Sum)?;
        assert_eq!(queue.read_to_vec(&one)?, [[3], [21]][world.rank()]);
        world.all_to_all_on_device(&data, &data)?;
        assert_eq!(queue.read_to_vec(&data)?, [[1, 2], [10, 11]][world.rank()]);
        world.scan_on_device(&data, Op::Sum)?;
        world.all_reduce_on_device(&data, Op::Sum)?;
        assert_eq!(queue.read_to_vec(&data)?, [12, 15]);
        world.broadcast_on_device(&one, 1)?;
        assert_eq!(queue.read_to_vec(&one)?, [21]);

        assert_invalid(world.all_gather_on_device(&data, &one), "its buffer has 1");
        if rank == 1 {
            faulty.on(Operation::Copy).once().fail();
        }
        assert_fails(world.all_reduce_on_device(&data, Op::Sum), ErrorKind::Failed, "");
        world.barrier()
    });
}

#[test]
fn a_lost_device_ends_its_ranks_waits_and_the_waits_for_that_rank() {
    everywhere(2, |world| {
        let faulty = Faulty::new(cpu());
        let window =
            Window::builder(world).signals(1).on_device(&faulty.device().alloc::<u8>(1)?)?;
        let held = (world.rank() == 0).then(|| window.lock(0, LockMode::Exclusive)).transpose()?;
        world.barrier()?;
        if world.rank() == 0 {
            assert_fails(
                window.wait_signal(0, Compare::Equal, 1),
                ErrorKind::Lost,
                "rank 1 has lost",
            );
        } else {
            thread::scope(|scope| {
                let signal = scope.spawn(|| window.wait_signal(0, Compare::Equal, 1).map(drop));
                let lock = scope.spawn(|| window.lock(0, LockMode::Shared).map(drop));
                let future = scope
                    .spawn(|| block_on(window.wait_signal_async(0, Compare::Equal, 1)).map(drop));
                faulty.lose_device();
                assert_fails(faulty.device().alloc::<u8>(1), ErrorKind::Lost, "");
                for wait in [signal, lock, future] {
                    assert_fails(wait.join().unwrap(), ErrorKind::Lost, "injected loss");
                }
            });
        }
        world.barrier()?;
        drop(held);
        assert_fails(window.fence(), ErrorKind::Lost, "");
        world.barrier()
    });
}

#[test]
fn sixty_four_ranks_have_one_queue_each() {
    if is_mpi_only() {
        return;
    }
    let faulty = Faulty::new(cpu());
    let job = Job::threads(64).run(|world| {
        let window = Window::on_device(world, &faulty.device().alloc::<u32>(1)?)?;
        let epoch = window.fence()?;
        (0..8).try_for_each(|rank| epoch.accumulate(&[1], rank, 0, Op::Sum))?;
        epoch.close()?;
        assert_eq!(window.into_vec()?, [if world.rank() < 8 { 64 } else { 0 }]);
        Ok(())
    });
    job.unwrap();
    assert_eq!(faulty.count(Operation::NewQueue), 64);
}
