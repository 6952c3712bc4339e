use crate::support::{run, xpuhal};

#[test]
fn every_back_end_is_listed_or_has_a_reason() {
    let listing = run(xpuhal().args(["devices", "--json"])).json(0);
    let [devices, unavailable] =
        ["devices", "unavailable"].map(|key| listing[key].as_array().unwrap());
    for backend in ["cpu", "cuda", "ascend", "opencl"] {
        assert!(devices.iter().chain(unavailable).any(|entry| entry["backend"] == backend));
    }
    assert!(unavailable.iter().all(|entry| entry["reason"].as_str().unwrap().len() > 10));
    let cpu = devices.iter().find(|device| device["id"] == "cpu:0").unwrap();
    assert!(cpu["name"].is_string() && cpu["compute_units"].as_u64() > Some(0));
}

#[test]
#[cfg(all(feature = "opencl", target_os = "linux"))]
fn a_missing_opencl_driver_is_explained() {
    let no_drivers = tempfile::tempdir().unwrap();
    let without_drivers = || {
        let mut command = xpuhal();
        command.env("OCL_ICD_VENDORS", no_drivers.path()).env_remove("OCL_ICD_FILENAMES");
        command
    };
    let ran = run(without_drivers().arg("devices"));
    let (found, missing) = ran.stdout.split_once("Unavailable:").unwrap();
    assert!(found.contains("cpu:0") && missing.contains("libOpenCL.so.1"), "{ran:?}");
    run(without_drivers().args(["check", "--device", "opencl"])).assert_refused("libOpenCL.so.1");
}
