//! In a steady state, an operation of suite `op` makes no heap allocation on any thread.

use hal_benches::suites;
use hal_conformance::CountingHeap;

const OPERATIONS: u64 = 2000;
/// What the fences, one for every 128 commands, and the check of the result may allocate.
const ALLOWANCE: u64 = OPERATIONS / 20;
/// The recycled records stop growing only once a run has had as much work in flight as any will.
const MOST_RUNS: usize = 30;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

/// `None` once a run is within the allowance, or else what the last run allocated.
fn excess(case: &hal_benches::Case) -> Option<u64> {
    let mut contest = (case.set_up)().unwrap();
    let mut allocations = 0;
    for _ in 0..MOST_RUNS {
        let before = HEAP.allocations();
        (contest.ours)(OPERATIONS).unwrap();
        allocations = HEAP.allocations() - before;
        if allocations <= ALLOWANCE {
            return None;
        }
    }
    Some(allocations)
}

/// One test for all the cases, because the count is the whole process's.
#[test]
fn a_steady_operation_allocates_nothing() {
    let has_opencl = hal_opencl::count().is_ok() || std::env::var_os("CI").is_some();
    if !has_opencl {
        eprintln!("skipped on OpenCL: there is no driver");
    }
    let (_, cases) = suites::ALL.iter().find(|(name, _)| *name == "op").unwrap();
    let operations = cases.iter().filter(|case| !case.name.ends_with("replay"));
    let runnable = operations.filter(|case| has_opencl || !case.name.starts_with("opencl"));
    let over: Vec<_> = runnable.filter_map(|case| Some((case.name, excess(case)?))).collect();
    assert!(over.is_empty(), "heap allocations in {OPERATIONS} operations: {over:?}");
}
