//! A back end that panics while it serves another rank.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use hal_rma::hal::backend::{self, Memory, Span};
use hal_rma::hal::{Device, MemoryInfo, Place, Properties};
use hal_rma::{ErrorKind, Job, Result, Window};

use crate::support::{assert_fails, everywhere, is_mpi};

/// The CPU, but once it is armed, the next queue that it is asked for is a panic.
struct Panicking {
    cpu: Device,
    is_armed: Arc<AtomicBool>,
}

// SAFETY: each call either panics or is the CPU's own.
unsafe impl backend::Device for Panicking {
    fn properties(&self) -> Properties {
        self.cpu.backend().properties()
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        self.cpu.memory_info()
    }

    fn alloc(&self, bytes: usize, place: Place, zeroed: bool) -> Result<Box<dyn Memory>> {
        self.cpu.backend().alloc(bytes, place, zeroed)
    }

    fn queue(&self, timed: bool) -> Result<Box<dyn backend::Queue>> {
        assert!(!self.is_armed.swap(false, SeqCst), "a bug in the back end");
        self.cpu.backend().queue(timed)
    }

    unsafe fn read(&self, from: &Span, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise, for memory that is the CPU's.
        unsafe { self.cpu.backend().read(from, to) }
    }

    unsafe fn write(&self, from: &[u8], to: &Span) -> Result<()> {
        // SAFETY: as in `read`.
        unsafe { self.cpu.backend().write(from, to) }
    }
}

#[test]
fn the_panic_reaches_the_origin_and_the_window_goes_on() {
    everywhere(2, |world| {
        let is_armed = Arc::<AtomicBool>::default();
        let device = Device::new(Panicking { cpu: hal_cpu::open(0)?, is_armed: is_armed.clone() });
        let window = Window::on_device(world, &device.upload(&[3_u64])?)?;
        is_armed.store(true, SeqCst);
        let epoch = window.fence()?;
        if world.rank() == 0 {
            match catch_unwind(AssertUnwindSafe(|| epoch.get_one(1, 0))) {
                Ok(got) => assert_fails(got, ErrorKind::Failed, "panicked: a bug in the back end"),
                // A rank that is a thread calls the target's device itself.
                Err(_) => assert!(Job::launched().is_none() && !is_mpi()),
            }
            assert_eq!(epoch.get_one(1, 0)?, 3);
        }
        epoch.close()?;
        window.free()
    });
}
