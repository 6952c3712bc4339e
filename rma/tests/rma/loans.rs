use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::Duration;

use hal_rma::ErrorKind::InUse;
use hal_rma::{AttributeKey, Job, LockMode, Op, Window};

use crate::support::{
    assert_fails, assert_invalid, eventually, everywhere, on_one_machine, rounds,
};

#[test]
fn nothing_else_may_be_called_during_a_loan() {
    everywhere(1, |world| {
        let window = Window::<u8>::allocate(world, 2)?;
        let epoch = window.lock_all()?;
        let mut request = epoch.request_get(1, 0, 0)?;
        window.with_local_mut(1.., |own| {
            own[0] = 3;
            assert_fails(request.try_wait(), InUse, "on loan");
            assert_fails(Job::threads(1).run(|_| Ok(())), InUse, "on loan");
            assert_fails(epoch.put(&[1], 0, 0), InUse, "on loan");
            assert_fails(epoch.flush_all(), InUse, "on loan");
            assert_fails(window.lock(0, LockMode::Shared), InUse, "on loan");
            assert_fails(window.with_local(..1, |_| ()), InUse, "on loan");
            assert_fails(world.barrier(), InUse, "on loan");
        })?;
        assert_invalid(window.with_local(1..3, |_| ()), "not within");
        assert_eq!((epoch.get_one(0, 1)?, request.wait()?), (3, vec![0]));
        epoch.unlock()?;
        window.free()
    });
}

#[test]
fn an_epoch_that_is_ended_within_a_loan_lasts_until_the_loan_ends() {
    everywhere(1, |world| {
        let [window, other] = [(); 2].map(|()| Window::<u8>::allocate(world, 1).unwrap());
        let is_open = || {
            let lock = || window.try_lock(0, LockMode::Shared).map(drop);
            thread::scope(|scope| scope.spawn(lock).join().unwrap()).is_err()
        };
        let end_in_loan = |end: Box<dyn FnOnce() + '_>| {
            let nested =
                other.with_local(.., |_| window.with_local(.., |_| end()).map(|()| is_open()));
            assert!(nested.unwrap().unwrap() && !is_open());
        };
        for all in [true, false] {
            let lock = || if all { window.lock_all() } else { window.lock(0, LockMode::Exclusive) };
            let epoch = lock()?;
            end_in_loan(Box::new(|| assert_fails(epoch.unlock(), InUse, "on loan")));
            let epoch = lock()?.into_owned();
            end_in_loan(Box::new(|| drop(epoch)));
        }
        let epoch = window.fence()?;
        end_in_loan(Box::new(|| assert_fails(epoch.close(), InUse, "on loan")));
        let (exposure, epoch) = (window.post(&world.group())?, window.start(&world.group())?);
        end_in_loan(Box::new(|| assert_fails(epoch.complete(), InUse, "on loan")));
        exposure.wait()?;

        let (sender, deleted) = mpsc::channel();
        other.set_attribute(&AttributeKey::on_delete(move |()| sender.send(()).unwrap()), ());
        window.with_local(.., |_| (drop(other), deleted.try_recv().unwrap_err()))?;
        deleted.try_recv().unwrap();
        window.free()
    });
}

/// Between machines the puts are sent only when the epoch ends, and wait for their targets' loans.
#[test]
fn ranks_that_drop_their_epochs_within_loans_do_not_deadlock() {
    everywhere(4, |world| {
        let window = Window::<u8>::allocate(world, 1)?;
        for round in 1..=5 {
            let epoch = window.lock_all()?;
            world.barrier()?;
            (0..4).try_for_each(|rank| epoch.put(&[round], rank, 0))?;
            // The pause only makes the loans likelier to overlap.
            window.with_local(.., |_| (thread::sleep(Duration::from_millis(5)), drop(epoch)))?;
            world.barrier()?;
            assert_eq!(window.to_vec()?, [round]);
        }
        window.free()
    });
}

#[test]
fn a_loan_is_the_memory_itself_and_is_never_torn() {
    on_one_machine(2, |world| {
        let window = Window::<u64>::allocate(world, 64)?;
        let epoch = window.lock_all()?;
        for _ in 0..2000 {
            epoch.accumulate(&[1; 64], 1 - world.rank(), 0, Op::Sum)?;
            window.with_local_mut(.., |own| {
                assert_eq!(own.as_mut_ptr(), window.base().unwrap().as_ptr());
                assert_eq!(*own, [own[0]; 64]);
                own.iter_mut().for_each(|element| *element += 1);
            })?;
        }
        epoch.unlock()?;
        assert_eq!(window.into_vec()?, [4000; 64]);
        Ok(())
    });
}

#[test]
fn a_loan_holds_off_only_what_conflicts_with_it() {
    let gate = Barrier::new(2);
    let job = Job::threads(2).run(|world| {
        let window = Window::<u8>::allocate(world, 2)?;
        if world.rank() == 0 {
            window.with_local(..1, |_| (gate.wait(), gate.wait()))?;
        } else {
            let epoch = window.lock_all()?;
            gate.wait();
            epoch.put(&[1], 0, 1)?;
            assert_eq!(epoch.get_one(0, 0)?, 0);
            gate.wait();
        }
        window.free()
    });
    job.unwrap();
}

#[test]
fn a_put_that_arrives_during_a_loan_is_kept() {
    everywhere(1, |world| {
        let window = Window::<u8>::allocate(world, 2)?;
        let epoch = window.lock_all()?;
        let (sender, receiver) = mpsc::channel();
        thread::scope(|scope| {
            let epoch = &epoch;
            scope.spawn(move || receiver.recv().map(|()| epoch.put(&[2], 0, 1).unwrap()));
            window.with_local_mut(.., |own| {
                sender.send(()).unwrap();
                thread::yield_now();
                own[0] = 1;
            })
        })?;
        epoch.unlock()?;
        assert_eq!(window.into_vec()?, [1, 2]);
        Ok(())
    });
}

#[test]
fn writable_loans_exclude_one_another_even_as_copies() {
    everywhere(2, |world| {
        let machine = world.split_by_machine()?;
        let window = Window::<usize>::shared(&machine, 1)?;
        let counter = window.shared_query(Some(0))?.unwrap();
        let (rounds, nap) = (rounds().min(30), || thread::sleep(Duration::from_micros(200)));
        for _ in 0..rounds {
            counter.with_slice_mut(.., |count| count[0] = (count[0] + 1, nap()).0)?;
        }
        machine.barrier()?;
        assert_eq!(counter.load(0)?, machine.size() * rounds);
        window.free()
    });
}

#[test]
fn a_lent_copy_that_would_overwrite_an_update_stores_nothing() {
    everywhere(1, |world| {
        let window = Window::on_device(world, &hal_cpu::open(0)?.alloc::<u32>(2)?)?;
        let epoch = window.lock_all()?;
        let add_during_loan = |at: usize| {
            window.with_local_mut(.., |own| {
                let add = || epoch.fetch_and_op(1, 0, at, Op::Sum).unwrap();
                thread::scope(|scope| _ = scope.spawn(add));
                own[0] += 10;
            })
        };
        add_during_loan(1)?;
        assert_eq!(window.to_vec()?, [10, 1]);
        assert_fails(add_during_loan(0), InUse, "nothing was stored");
        assert_eq!(window.to_vec()?, [11, 1]);
        epoch.unlock()?;
        window.free()
    });
}

#[test]
fn long_copies_are_not_torn_by_loans_and_starve_no_operation() {
    const LEN: usize = 100_000;
    on_one_machine(2, |world| {
        let window = Window::<u8>::allocate(world, LEN + 1)?;
        let epoch = window.lock_all()?;
        if world.rank() == 0 {
            let data = [vec![1; LEN], vec![2; LEN]];
            for data in data.iter().cycle().take_while(|_| epoch.get_one(1, 0).unwrap() < 200) {
                epoch.put(data, 1, 1)?;
            }
        } else {
            for _ in 0..200 {
                let ends = |own: &[u8]| [own[0], own[own.len() - 1]];
                window.with_local(1.., |own| {
                    assert_eq!(ends(own), (thread::yield_now(), ends(std::hint::black_box(own))).1);
                })?;
                epoch.fetch_and_op(1, 1, 0, Op::Sum)?;
            }
        }
        epoch.unlock()?;
        window.free()
    });
}

#[test]
fn loans_made_back_to_back_starve_no_operation() {
    on_one_machine(2, |world| {
        let window = Window::<u8>::allocate(world, 1)?;
        if world.rank() == 0 {
            let nap = || thread::sleep(Duration::from_millis(1));
            while window.with_local(.., |own| (nap(), own[0]).1)? < 20 {}
        } else {
            let epoch = window.lock_all()?;
            eventually(|| epoch.fetch_and_op(1, 0, 0, Op::Sum).unwrap() == 19);
        }
        window.free()
    });
}

#[test]
fn loans_made_back_to_back_starve_no_other_loan() {
    on_one_machine(3, |world| {
        let window = Window::<u8>::shared(world, 1)?;
        let counter = window.shared_query(Some(0))?.unwrap();
        if world.rank() == 0 {
            for _ in 0..20 {
                thread::sleep(Duration::from_millis(1));
                counter.with_slice_mut(.., |count| count[0] += 1)?;
            }
        } else {
            // The readers' loans overlap, so the counter is never free unless they make way.
            let nap = || thread::sleep(Duration::from_millis(world.rank() as u64));
            let read = || counter.with_slice(.., |count| (nap(), count[0]).1).unwrap();
            eventually(|| (0..100).any(|_| read() == 20));
        }
        window.free()
    });
}

#[test]
fn no_update_is_lost_to_a_loan() {
    everywhere(3, |world| {
        let on_device = Window::on_device(world, &hal_cpu::open(0)?.alloc::<usize>(1)?)?;
        for window in [Window::allocate(world, 1)?, on_device] {
            let (epoch, rounds, mut done) = (window.lock_all()?, rounds().clamp(50, 200), [0]);
            if world.rank() == 0 {
                // Its own additions count in the high half, so the low half says when to stop.
                while window.with_local(.., |own| own[0] as u16)? < 2 * rounds as u16 {
                    match window.with_local_mut(.., |own| (own[0] += 1 << 16, thread::yield_now()))
                    {
                        Ok(_) => done[0] += 1 << 16,
                        refused => assert_fails(refused, InUse, "nothing was stored"),
                    }
                }
            } else {
                for _ in 0..rounds {
                    epoch.accumulate(&[1], 0, 0, Op::Sum).and(epoch.flush(0))?;
                    done[0] += 1;
                }
            }
            epoch.unlock()?;
            world.all_reduce(&mut done, Op::Sum)?;
            let total = window.into_vec()?;
            assert!(world.rank() != 0 || total == done);
        }
        Ok(())
    });
}

#[test]
fn loans_of_different_windows_nest() {
    everywhere(2, |world| {
        let old = Window::create(world, vec![1, 2])?;
        let new = Window::on_device(world, &hal_cpu::open(0)?.alloc::<i32>(2)?)?;
        old.with_local(.., |from| new.with_local_mut(.., |to| to.copy_from_slice(from)))??;
        new.with_local(1.., |from| {
            old.with_local_mut(..1, |to| to[0] = 10 * from[0]).unwrap();
            assert_fails(world.barrier(), InUse, "on loan");
        })?;
        assert_eq!((old.into_vec()?, new.into_vec()?), (vec![20, 2], vec![1, 2]));
        Ok(())
    });
}

#[test]
fn loans_that_nest_in_opposite_orders_do_not_deadlock() {
    if crate::support::is_mpi_only() {
        return;
    }
    let job = Job::threads(1).run(|world| {
        let [first, second] = [(); 2].map(|()| Window::<u8>::allocate(world, 1).unwrap());
        let gate = Barrier::new(2);
        let nest = |outer: &Window<u8>, inner: &Window<u8>| {
            outer.with_local_mut(.., |_| (gate.wait(), inner.with_local_mut(.., |_| ())).1)?
        };
        thread::scope(|scope| {
            let backwards = scope.spawn(|| nest(&second, &first));
            nest(&first, &second).map(|()| assert_fails(backwards.join().unwrap(), InUse, "nested"))
        })
    });
    job.unwrap();
}
