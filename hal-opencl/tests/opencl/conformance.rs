use hal_conformance::Suite;

use crate::support::{device, raw_copy};

#[test]
fn the_suite_passes() {
    let Some(_) = device() else { return };
    // SAFETY: `raw_copy` enqueues that copy, and nothing else.
    unsafe { Suite::new(|| hal_opencl::open(0)).foreign_copy(raw_copy) }.run().assert_passed();
}
