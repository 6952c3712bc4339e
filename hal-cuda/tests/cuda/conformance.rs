//! The suite that every back end passes.

use fake_cuda::isolated;
use hal_conformance::Suite;

use crate::interop::enqueue_copy;
use crate::modules::load_nvrtc;

fn suite() -> Suite {
    load_nvrtc();
    // SAFETY: the call copies its first buffer to its second, on the call's stream.
    unsafe { Suite::new(|| hal_cuda::open(0)).foreign_copy(enqueue_copy) }
}

#[test]
fn the_suite_passes_and_leaks_nothing() {
    isolated(|| {
        let driver = fake_cuda::load();
        let report = suite().except("leaks::").run();
        eprintln!("{report}");
        report.assert_passed();
        driver.assert_clean();
    });
}

#[test]
fn forgetting_handles_breaks_no_rule() {
    isolated(|| {
        let driver = fake_cuda::load();
        suite().only("leaks::").run().assert_passed();
        assert_eq!(driver.take_violations(), [""; 0]);
    });
}
