//! Opening devices by name.

use xpuhal::ErrorKind;

#[test]
fn an_id_gives_that_device_or_says_why_not() {
    for id in ["cpu", "cpu:0"] {
        assert_eq!(xpuhal::open(id).unwrap().to_string(), "cpu:0");
    }
    for id in ["cpu:1", "cuda:999", "ascend:999", "opencl:999"] {
        assert_eq!(xpuhal::open(id).unwrap_err().kind(), ErrorKind::Unavailable, "{id}");
    }
    for id in ["", "gpu", "cuda:", "cuda:-1", "auto:0"] {
        assert_eq!(xpuhal::open(id).unwrap_err().kind(), ErrorKind::InvalidInput, "{id}");
    }
}

#[test]
fn auto_takes_an_accelerator_or_else_the_cpu() {
    let found = xpuhal::discover();
    let accelerator = found.devices.iter().find(|device| device.properties().is_accelerator);
    let expected = accelerator.map_or("cpu:0".into(), ToString::to_string);
    assert_eq!(xpuhal::open("auto").unwrap().to_string(), expected);
}

#[test]
fn discovery_accounts_for_every_back_end() {
    let found = xpuhal::discover();
    let working = found.devices.iter().map(|device| device.properties().backend);
    let all: std::collections::BTreeSet<_> =
        working.chain(found.unavailable.iter().map(|missing| missing.backend)).collect();
    assert_eq!(Vec::from_iter(all), ["ascend", "cpu", "cuda", "opencl"]);
}
