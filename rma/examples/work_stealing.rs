//! Counts primes in tasks of uneven length. Each rank has a counter over its own share of the tasks,
//! and once that runs out, takes tasks from the others' counters without disturbing them.

mod support;

use hal_rma::{Op, Result, Window};

const TASKS_PER_RANK: usize = 20;
const NUMBERS_PER_TASK: usize = 1000;

fn main() -> Result<()> {
    support::job().run(|world| {
        let counters = Window::<usize>::allocate(world, 1)?;
        let epoch = counters.lock_all()?;
        let (mut primes, mut stolen) = (0, 0);
        for owner in (0..world.size()).map(|step| (world.rank() + step) % world.size()) {
            while let task @ ..TASKS_PER_RANK = epoch.fetch_and_op(1, owner, 0, Op::Sum)? {
                primes += primes_in(owner * TASKS_PER_RANK + task);
                stolen += usize::from(owner != world.rank());
            }
        }
        epoch.unlock()?;

        if let Some(&[primes, stolen]) = world.reduce(&[primes, stolen], Op::Sum, 0)?.as_deref() {
            let tasks = world.size() * TASKS_PER_RANK;
            assert_eq!(primes, (0..tasks).map(primes_in).sum());
            println!("{primes} primes, as counted serially; {stolen} of {tasks} tasks were stolen");
        }
        counters.free()
    })
}

fn primes_in(task: usize) -> usize {
    let is_prime = |n: &usize| *n > 1 && (2..=n.isqrt()).all(|factor| !n.is_multiple_of(factor));
    (task * NUMBERS_PER_TASK..).take(NUMBERS_PER_TASK).filter(is_prime).count()
}
