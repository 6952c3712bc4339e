use fastrand::Rng;
use hal_rma::{Layout, Op, Window};

use crate::support::{assert_invalid, everywhere, rounds};

pub(crate) const LEN: usize = 6000;

/// A layout within `LEN` elements, and the indices that it should select.
pub(crate) fn random_layout(random: &mut Rng) -> (Layout, Vec<usize>) {
    match random.u8(..3) {
        0 => {
            let (count, block) = (random.usize(..60), random.usize(..20));
            let stride = block + random.usize(..80);
            let indices = (0..count).flat_map(|at| at * stride..at * stride + block).collect();
            (Layout::strided(count, block, stride).unwrap(), indices)
        }
        1 => {
            let mut blocks: Vec<_> =
                (0..20).map(|at| at * 300..at * 300 + random.usize(..=300)).collect();
            random.shuffle(&mut blocks);
            (Layout::indexed(blocks.clone()).unwrap(), blocks.into_iter().flatten().collect())
        }
        _ => {
            let sizes = [3, 4, 5, 100];
            let ranges = sizes.map(|size| match (random.bool(), random.usize(..size)) {
                (true, _) => 0..size,
                (false, start) => start..random.usize(start + 1..=size),
            });
            let is_inside = |index: &usize| {
                let place = [index / 2000, index / 500 % 4, index / 100 % 5, index % 100];
                ranges.iter().zip(place).all(|(range, at)| range.contains(&at))
            };
            (Layout::sub_array(&sizes, &ranges).unwrap(), (0..LEN).filter(is_inside).collect())
        }
    }
}

#[test]
fn layouts_on_either_side_select_what_a_model_does() {
    everywhere(2, |world| {
        let other = 1 - world.rank();
        let window = Window::<u64>::allocate(world, LEN + 1)?;
        let mut model = vec![0; LEN + 1];
        let mut random = Rng::with_seed(world.rank() as u64);
        let epoch = window.lock_all()?;
        for _ in 0..rounds().min(60) {
            let (layout, indices) = random_layout(&mut random);
            assert_eq!(layout.len(), indices.len());
            assert_eq!(layout.extent(), indices.iter().max().map_or(0, |last| last + 1));
            let array: Vec<_> = (0..LEN).map(|_| random.u64(..1000)).collect();
            let packed: Vec<_> = indices.iter().map(|at| array[*at]).collect();

            epoch.put(layout.of(&array), other, 0)?;
            epoch.flush(other)?;
            model[..packed.len()].copy_from_slice(&packed);
            let (mut previous, mut expected) = (vec![0; LEN], vec![0; LEN]);
            epoch.get_accumulate(
                &packed,
                layout.of_mut(&mut previous),
                other,
                layout.at(1),
                Op::Sum,
            )?;
            for at in indices {
                expected[at] = model[at + 1];
                model[at + 1] += array[at];
            }
            assert!(previous == expected, "{layout:?}");
            epoch.flush(other)?;
        }
        let mut all = vec![0; LEN + 1];
        epoch.get(&mut all, other, 0)?;
        assert!(all == model);
        let mut twice = [0; 2];
        epoch.get(&mut twice, other, Layout::strided(2, 1, 0)?.at(3))?;
        assert_eq!(twice, [model[3]; 2]);
        epoch.unlock()?;
        window.free()
    });
}

#[test]
#[allow(clippy::reversed_empty_ranges, clippy::single_range_in_vec_init)]
fn impossible_layouts_are_refused() {
    assert_invalid(Layout::strided(usize::MAX, 2, 2), "overflow");
    assert_invalid(Layout::strided(3, 1, usize::MAX), "overflow");
    assert_invalid(Layout::indexed([2..1]), "ends before");
    assert_invalid(Layout::indexed([0..usize::MAX, 0..1]), "overflow");
    assert_invalid(Layout::sub_array(&[2, 2], &[0..1]), "not within");
    assert_invalid(Layout::sub_array(&[2], &[1..3]), "not within");
    assert_invalid(Layout::sub_array(&[usize::MAX, 2], &[0..1, 0..1]), "overflows");
}
