//! The kernel's side of the device semaphores, which `xpuhal check` runs in each language.

use xpuhal::Sharing;

use crate::support::{run, xpuhal};

fn passes_what_its_memory_allows(id: &str) {
    let Some(device) = hal_conformance::or_skip(xpuhal::open(id)) else { return };
    let sharing = device.properties().sharing;
    let arguments = ["check", "--device", id, "--only", "semaphores::", "--json"];
    let report = run(xpuhal().args(arguments)).json(0);
    let cases = report["cases"].as_array().unwrap().len();
    let skipped = match sharing {
        Sharing::None => cases,
        Sharing::LoadsAndStores => 1,
        _ => 0,
    };
    assert!(report["passed"] == cases - skipped && report["skipped"] == skipped, "{report}");
}

#[test]
fn in_rust() {
    passes_what_its_memory_allows("cpu");
}

#[test]
#[cfg(feature = "opencl")]
fn in_opencl_c() {
    passes_what_its_memory_allows("opencl");
}
