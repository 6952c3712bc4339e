//! Suite `hal`.

mod overhead;
mod stats;

use xpuhal_cli::stats::kernels::Layout;

use crate::Case;

macro_rules! histogram {
    ($device:literal, $name:literal, $layout:ident) => {
        Case {
            name: concat!($device, "-histogram-", $name),
            set_up: || stats::kernel(&xpuhal::open($device)?, Layout::$layout),
        }
    };
}

pub(super) const CASES: &[Case] = &[
    Case { name: "opencl-write-4b", set_up: || overhead::opencl_write(4) },
    Case { name: "opencl-empty-kernel", set_up: overhead::opencl_empty_kernel },
    Case { name: "opencl-write-16mib", set_up: || overhead::opencl_write(16 << 20) },
    Case { name: "cpu-write-16mib", set_up: || overhead::cpu_write(16 << 20) },
    Case { name: "stats-photos", set_up: stats::photos_on_cpu },
    histogram!("cpu", "grey", Grey),
    histogram!("cpu", "rgb", Rgb),
    histogram!("cpu", "rgba", Rgba),
    histogram!("opencl", "grey", Grey),
    histogram!("opencl", "rgb", Rgb),
    histogram!("opencl", "rgba", Rgba),
];
