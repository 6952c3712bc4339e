use hal_rma::{Job, LocF64, Op};

use crate::support::{assert_invalid, everywhere};

#[test]
fn data_reaches_every_rank() {
    everywhere(3, |world| {
        let rank = world.rank();
        assert_eq!(world.all_gather(rank as u16 * 10)?, [0, 10, 20]);

        let long: Vec<u8> = (0..100_003).map(|at| (at % 251) as u8).collect();
        let mut data = if rank == 1 { long.clone() } else { vec![0; long.len()] };
        world.broadcast(&mut data, 1)?;
        assert_eq!(data, long);

        let lens = [70_001, 0, 5];
        assert_eq!(world.all_gather_slices(&long[..lens[rank]])?, lens.map(|len| &long[..len]));
        assert_eq!(world.all_gather_slices::<u8>(&[])?, [[]; 3]);
        world.barrier()
    });
}

#[test]
fn reductions_combine_every_rank() {
    everywhere(3, |world| {
        let rank = world.rank();
        let mut sums: Vec<u64> = (0..10_000).map(|at| at + rank as u64).collect();
        world.all_reduce(&mut sums, Op::Sum)?;
        assert!(sums.into_iter().eq((0..10_000).map(|at| 3 * at + 3)));

        let mut greatest = [[1, u64::MAX, 2][rank]];
        world.all_reduce(&mut greatest, Op::Max)?;
        assert_eq!(greatest, [u64::MAX]);

        let least =
            world.reduce(&[LocF64::new([2.0, 0.5, 0.5][rank], rank as i32)], Op::MinLoc, 2)?;
        assert_eq!(least, (rank == 2).then(|| vec![LocF64::new(0.5, 1)]));
        Ok(())
    });
}

#[test]
fn one_ranks_mistake_fails_the_call_everywhere_and_the_next_works() {
    everywhere(3, |world| {
        let odd = world.rank() == 1;
        assert_invalid(world.broadcast(&mut [0_u8], if odd { 9 } else { 0 }), "no rank 9");
        assert_invalid(world.broadcast(&mut vec![0_u8; 1 + usize::from(odd)], 0), "matching");
        assert_invalid(
            world.all_reduce(&mut [1.0], if odd { Op::BitOr } else { Op::Sum }),
            "BitOr",
        );
        assert_invalid(world.all_reduce(&mut [1], Op::Replace), "cannot reduce");
        assert_invalid(
            if odd { world.barrier() } else { world.all_gather(0).map(drop) },
            "not every",
        );
        assert_eq!(world.all_gather(world.rank())?, [0, 1, 2]);
        Ok(())
    });
}

#[test]
fn a_split_orders_ranks_by_key_and_groups_translate() {
    everywhere(4, |world| {
        let rank = world.rank();
        let half = world.split(rank % 2, 10 - rank)?;
        assert_eq!((half.rank(), half.size()), (1 - rank / 2, 2));
        assert_eq!(half.all_gather(rank)?, [2 + rank % 2, rank % 2]);
        assert_eq!(half.group().translate(0, &world.group()), Some(2 + rank % 2));
        assert_eq!(world.group().translate((rank + 1) % 4, &half.group()), None);
        assert!(world.split_by_machine()?.all_gather(rank)?.contains(&rank));
        Ok(())
    });
}

#[test]
fn groups_are_ordered_sets() {
    let all = Job::threads(5).run(|world| Ok(world.group())).unwrap();
    let (a, b) = (all.include([3, 0, 1]).unwrap(), all.exclude([0, 3]).unwrap());
    assert_eq!((a.rank(), b.rank()), (Some(1), None));
    assert_eq!(a.union(&b), all.include([3, 0, 1, 2, 4]).unwrap());
    assert_eq!(a.intersection(&b), all.include([1]).unwrap());
    assert_eq!(a.difference(&b), all.include([3, 0]).unwrap());
    assert_invalid(all.include([1, 1]), "twice");
    assert_invalid(all.exclude([5]), "no rank 5");
}

#[test]
fn a_job_needs_a_sensible_number_of_ranks() {
    assert_invalid(Job::threads(0).run(|_| Ok(())), "not 0");
    assert_invalid(Job::processes(usize::MAX).run(|_| Ok(())), "1 to 4096");
}
