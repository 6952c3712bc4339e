use std::sync::{Arc, Mutex};

use hal_rma::{
    AttributeKey, ErrorHandler, ErrorKind, Flavor, Layout, LockMode, MemoryModel, Op, Window,
};

use crate::support::{assert_fails, assert_invalid, everywhere, neighbours};

#[test]
fn the_targets_size_and_unit_apply() {
    everywhere(3, |world| {
        let rank = world.rank();
        let window = Window::builder(world).displacement_unit(rank + 1).allocate(4 * rank)?;
        assert_eq!((window.len(), window.displacement_unit()), (4 * rank, rank + 1));
        let epoch = window.fence()?;
        if rank == 0 {
            epoch.put(&[7_u32], 1, 1)?;
            epoch.put(&[8, 9], 2, 2)?;
            assert_invalid(epoch.put(&[1], 1, 2), "rank 1's part");
            assert_invalid(epoch.put(&[1], 0, 0), "rank 0's part");
        }
        epoch.close()?;
        let expected: [&[u32]; 3] = [&[], &[0, 0, 7, 0], &[0, 0, 0, 0, 0, 0, 8, 9]];
        assert_eq!(window.into_vec()?, expected[rank]);
        Ok(())
    });
}

#[test]
fn a_vec_is_handed_back_with_what_was_put() {
    everywhere(2, |world| {
        let (rank, other) = (world.rank(), 1 - world.rank());
        let window = Window::create(world, vec![rank; 3])?;
        assert_eq!(window.flavor(), Flavor::Created);
        let epoch = window.lock(other, LockMode::Shared)?;
        assert_eq!(epoch.get_one(other, 0)?, other);
        epoch.put(&[9], other, 2)?;
        epoch.unlock()?;
        assert_eq!(window.into_vec()?, [rank, rank, 9]);
        Ok(())
    });
}

#[test]
fn memory_in_place_keeps_its_address_and_takes_every_operation() {
    everywhere(2, |world| {
        let other = 1 - world.rank();
        let mut memory = vec![1_u64; 10_000];
        let pointer = &raw mut memory[..];
        // SAFETY: it is untouched until the window is freed.
        let window = unsafe { Window::builder(world).create_in_place(pointer) }?;
        assert_eq!(window.base().unwrap().as_ptr(), pointer.cast());
        let odd = Layout::strided(5000, 1, 2)?;
        let mut epoch = window.fence()?;
        epoch.put(&vec![5; 5000], other, odd.at(1))?;
        epoch.fence()?;
        epoch.accumulate(&vec![10; 10_000], other, 0, Op::Sum)?;
        epoch.fence()?;
        assert_eq!(epoch.compare_and_swap(15, 15, other, 9999)?, 15);
        epoch.close()?;
        window.free()?;
        assert_eq!(memory, [11, 15].repeat(5000));
        Ok(())
    });
}

#[test]
fn a_window_that_fails_on_one_rank_fails_on_all() {
    everywhere(2, |world| {
        let rank = world.rank();
        assert_invalid(Window::<u8>::builder(world).displacement_unit(rank).allocate(1), "unit");
        assert_invalid(Window::<u8>::builder(world).signals(rank).allocate(1), "matching");
        assert_invalid(Window::<()>::allocate(world, 1), "cannot hold");
        assert_fails(Window::<u64>::allocate(world, rank * usize::MAX), ErrorKind::OutOfMemory, "");
        assert_fails(Window::<u8>::allocate(world, rank << 46), ErrorKind::OutOfMemory, "");
        Window::<u8>::allocate(world, 0)?.free()
    });
}

#[test]
fn threads_create_windows_on_different_communicators_at_once() {
    everywhere(2, |world| {
        let comms = [world.split(0, 0)?, world.split(0, 0)?];
        std::thread::scope(|scope| {
            let churn = |comm| {
                (0..10).try_for_each(|_| Window::<u8>::allocate(comm, 1)?.free())?;
                // MPI frees these at its end, which hangs unless all ranks take them in one order.
                Window::<u8>::allocate(comm, 1).map(drop)
            };
            let other = scope.spawn({
                let comm = &comms[1];
                move || churn(comm)
            });
            churn(&comms[0]).and(other.join().unwrap())
        })
    });
}

#[test]
fn a_thread_that_waits_to_create_a_window_holds_up_no_other() {
    everywhere(2, |world| {
        let (early, late) = (world.split(0, 0)?, world.split(0, 0)?);
        let create = |comm| Window::<u8>::allocate(comm, 1)?.free();
        std::thread::scope(|scope| {
            let waiting = (world.rank() == 0).then(|| scope.spawn(|| create(&late)));
            (0..3).try_for_each(|_| create(&early))?;
            waiting.map_or_else(|| create(&late), |thread| thread.join().unwrap())
        })
    });
}

#[test]
fn a_shared_window_is_contiguous_and_open_to_loads_and_stores() {
    everywhere(3, |world| {
        let machine = world.split_by_machine()?;
        if machine.size() < world.size() {
            assert_fails(Window::<u16>::shared(world, 1), ErrorKind::Unsupported, "one machine");
        }
        let (rank, last) = (machine.rank(), machine.size() - 1);
        let window = Window::<u16>::shared(&machine, 3 * rank)?;
        let first = window.shared_query(None)?;
        assert_eq!(
            first.as_ref().map(|first| (first.rank(), first.len())),
            (last > 0).then_some((1, 3))
        );
        assert!(window.shared_query(Some(0))?.unwrap().is_empty());
        assert_invalid(window.shared_query(Some(3)), "no rank 3");
        if let Some(first) = first {
            let end = window.shared_query(Some(last))?.unwrap();
            let gap = end.base().unwrap().addr().get() - first.base().unwrap().addr().get();
            assert_eq!(gap, 6 * (last - 1));
            first.store(rank, 7)?;
            assert_invalid(first.load(3), "pass the end");
            machine.barrier()?;
            assert_eq!(first.with_slice(..=last, <[_]>::to_vec)?, vec![7; last + 1]);
        }
        window.free()?;

        let empty = Window::<u16>::shared(&machine, 0)?;
        assert!(empty.shared_query(None)?.is_none());
        empty.free()
    });
}

#[test]
fn properties_can_be_read_and_replaced() {
    everywhere(2, |world| {
        let window = Window::<u8>::allocate(world, 1)?;
        window.set_name("halo");
        window.set_hint("no_locks", "true");
        assert_eq!((window.name(), window.group()), ("halo".into(), world.group()));
        assert!(window.memory_model() == MemoryModel::Unified);
        assert_invalid(window.shared_query(None), "not a shared");
        window.set_name("grid");
        window.set_hint("no_locks", "false");
        assert_eq!(
            (window.name().as_str(), window.hints()["no_locks"].as_str()),
            ("grid", "false")
        );

        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&seen);
        window.set_error_handler(ErrorHandler::new(move |error| {
            log.lock().unwrap().push(error.kind())
        }));
        assert_invalid(window.lock_all()?.put(&[1, 2], neighbours(world).1, 0), "pass the end");
        assert!(matches!(window.set_error_handler(ErrorHandler::Return), ErrorHandler::Call(_)));
        assert_invalid(window.lock(2, LockMode::Shared), "no rank 2");
        assert_eq!(*seen.lock().unwrap(), [ErrorKind::InvalidInput]);
        window.free()
    });
}

#[test]
fn an_attribute_is_deleted_once_however_it_goes() {
    everywhere(1, |world| {
        let deleted = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&deleted);
        let key = AttributeKey::on_delete(move |value: &i32| log.lock().unwrap().push(*value));
        let window = Window::<u8>::allocate(world, 1)?;
        window.set_attribute(&key, 1);
        window.set_attribute(&key, 2);
        assert_eq!(window.attribute(&key).as_deref(), Some(&2));
        assert_eq!(window.attribute(&AttributeKey::<i32>::new()), None);
        assert!(window.delete_attribute(&key) && !window.delete_attribute(&key));
        window.set_attribute(&key, 3);
        window.free()?;
        assert_eq!(*deleted.lock().unwrap(), [1, 2, 3]);
        Ok(())
    });
}
