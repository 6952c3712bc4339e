//! The fake notices each mistake that the other tests claim the back end does not make.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaContext, result};
use fake_cuda::{Controls, isolated};

#[track_caller]
fn assert_caught(driver: &dyn Controls, status: CUresult, reason: &str) {
    assert_ne!(status, CUresult::CUDA_SUCCESS);
    let violations = driver.take_violations();
    assert!(matches!(&violations[..], [only] if only.contains(reason)), "{violations:?}");
}

#[test]
fn forbidden_calls_fail_and_are_recorded() {
    isolated(|| {
        let driver = fake_cuda::load();
        // SAFETY: the fake checks every handle and device address.
        unsafe {
            assert_caught(driver, sys::cuCtxSynchronize(), "cuInit");
            let contexts = [1, 0].map(|index| CudaContext::new(index).unwrap());
            let (address, stream) = (result::malloc_sync(64).unwrap(), null_mut());
            assert_caught(driver, sys::cuMemsetD32Async(address + 2, 0, 1, stream), "misaligned");
            assert_caught(driver, sys::cuMemsetD8Async(address, 0, 65, stream), "out of bounds");
            assert_caught(driver, sys::cuMemcpyAsync(address, address + 1, 2, stream), "overlap");

            result::ctx::set_current(null_mut()).unwrap();
            assert_caught(driver, sys::cuMemFree_v2(address), "no context is current");
            contexts[0].bind_to_thread().unwrap();
            assert_caught(driver, sys::cuMemFree_v2(address), "another context");
            contexts[1].bind_to_thread().unwrap();

            driver.hold(true);
            result::memset_d8_async(address, 0, 64, stream).unwrap();
            assert_caught(driver, sys::cuMemFree_v2(address), "still uses it");
            driver.hold(false);
            result::stream::synchronize(stream).unwrap();
            result::free_sync(address).unwrap();
            assert_caught(driver, sys::cuMemsetD8Async(address, 0, 1, stream), "freed");
            assert_caught(driver, sys::cuMemFree_v2(address), "destroyed");

            result::malloc_sync(8).unwrap();
            assert!(driver.leaks().contains(&"8 bytes of Device memory".into()));
        }
        assert_eq!(
            driver.take_violations(),
            ["a context was released before 8 bytes of Device memory"]
        );
    });
}
