use crate::support::{run, xpuhal};

#[test]
fn the_cpu_passes_and_each_skipped_case_says_why() {
    let report = run(xpuhal().args(["check", "--device", "cpu", "--json"])).json(0);
    assert_eq!((&report["device"], &report["failed"]), (&"cpu:0".into(), &0.into()));
    let cases = report["cases"].as_array().unwrap();
    for outcome in ["passed", "skipped"] {
        let cases: Vec<_> = cases.iter().filter(|case| case["outcome"] == outcome).collect();
        assert!(!cases.is_empty() && report[outcome] == cases.len());
        assert!(cases.iter().all(|case| case["reason"].is_string() == (outcome == "skipped")));
    }
}

#[test]
fn the_report_for_people_names_the_machine_and_the_totals() {
    let ran = run(xpuhal().args(["check", "--device", "cpu", "--only", "modules::a_"]));
    assert_eq!(ran.status, Some(0), "{ran:?}");
    let version = concat!("xpuhal ", env!("CARGO_PKG_VERSION"));
    let skipped = "skipped  modules::a_build_error_holds_the_log: the suite has no source code";
    for text in [version, "cpu:0", "driver: hal-cpu", skipped, "1 passed, 0 failed, 3 skipped"] {
        assert!(ran.stdout.contains(text), "no `{text}` in {ran:?}");
    }
}

#[test]
#[cfg(feature = "opencl")]
fn opencl_runs_the_foreign_calls() {
    if hal_conformance::or_skip(xpuhal::open("opencl")).is_none() {
        return;
    }
    let ran = run(xpuhal().args(["check", "--device", "opencl", "--only", "foreign", "--json"]));
    assert_eq!(ran.json(0)["skipped"], 0);
}

#[test]
fn a_missing_device_or_case_is_refused() {
    run(xpuhal().args(["check", "--device", "cpu:3"])).assert_refused("no cpu:3");
    run(xpuhal().args(["check", "--device", "cpu", "--only", "nonsense"]))
        .assert_refused("`nonsense`");
}
