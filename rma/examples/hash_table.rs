//! Counts keys in a hash table whose buckets are spread over the ranks. Compare-and-swap claims a
//! bucket and an accumulate counts, so nothing is locked.

mod support;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use hal_rma::{Epoch, Layout, Op, Result, Window};

const BUCKETS_PER_RANK: usize = 128;
const KEYS_PER_RANK: usize = 200;
const EMPTY: u64 = 0;

/// A bucket's second element.
static COUNT: LazyLock<Layout> = LazyLock::new(|| Layout::indexed(Some(1..2)).expect("a block"));

fn main() -> Result<()> {
    support::job().run(|world| {
        // A bucket is a key and its count, so a displacement is a bucket's number.
        let window = Window::builder(world).displacement_unit(2).allocate(2 * BUCKETS_PER_RANK)?;
        let epoch = window.fence()?;
        let table = Table { access: &epoch, ranks: world.size() };
        keys(world.rank()).try_for_each(|key| table.count(key))?;
        epoch.close()?;

        let mut expected = BTreeMap::new();
        (0..world.size()).flat_map(keys).for_each(|key| *expected.entry(key).or_default() += 1);
        let epoch = window.lock_all()?;
        let table = Table { access: &epoch, ranks: world.size() };
        for key in 1..=100 {
            assert_eq!(table.look_up(key)?, expected.get(&key).copied());
        }
        epoch.unlock()?;
        if world.rank() == 0 {
            println!("{} keys have the counts of a serial map", expected.len());
        }
        window.free()
    })
}

fn keys(rank: usize) -> impl Iterator<Item = u64> {
    (rank * KEYS_PER_RANK..).take(KEYS_PER_RANK).map(|n| (n * n % 97 + 1) as u64)
}

struct Table<'a> {
    access: &'a Epoch<'a, u64>,
    ranks: usize,
}

impl Table<'_> {
    fn count(&self, key: u64) -> Result<()> {
        for (rank, bucket) in self.probes(key) {
            let found = self.access.compare_and_swap(EMPTY, key, rank, bucket)?;
            if found == EMPTY || found == key {
                return self.access.accumulate(&[1], rank, COUNT.at(bucket), Op::Sum);
            }
        }
        panic!("the table is full");
    }

    fn look_up(&self, key: u64) -> Result<Option<u64>> {
        for (rank, bucket) in self.probes(key) {
            let mut entry = [0; 2];
            self.access.get(&mut entry, rank, bucket)?;
            match entry {
                [EMPTY, _] => break,
                [found, count] if found == key => return Ok(Some(count)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Every rank and bucket, starting where the key's hash says.
    fn probes(&self, key: u64) -> impl Iterator<Item = (usize, usize)> {
        let buckets = self.ranks * BUCKETS_PER_RANK;
        let first = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
        let all = (first..first + buckets).map(move |at| at % buckets);
        all.map(|at| (at / BUCKETS_PER_RANK, at % BUCKETS_PER_RANK))
    }
}
