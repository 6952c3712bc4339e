//! The histogram kernel of each back end. Nothing else in `stats` knows which device it is on.

#[cfg(feature = "ascend")]
mod ascend;
mod counter;
mod cpu;
mod portable;

use xpuhal::Result;
use xpuhal::kernel::Target;
use xpuhal::pool::Pool;

pub use self::counter::{Counter, Layout};

/// Builds the kernels of the pool's device, for pieces of up to `piece_bytes`. Any scratch memory
/// that they need is taken from the pool now.
///
/// # Errors
/// If they do not build, the device cannot count exactly, or the pool is too small.
#[cfg_attr(not(feature = "ascend"), expect(unused_variables))]
pub fn counter(pool: &Pool, piece_bytes: usize) -> Result<Box<dyn Counter>> {
    let device = pool.device();
    Ok(match device.properties().backend {
        #[cfg(feature = "ascend")]
        "ascend" => Box::new(ascend::Operator::new(pool, piece_bytes)?),
        "cpu" => Box::new(cpu::Kernels::build(device)?),
        _ => Box::new(portable::Kernels::load(device, Target::of(device)?)?),
    })
}
