//! Suite `hal`.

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
    Case { name: "stats-photos", set_up: stats::photos_on_cpu },
    histogram!("cpu", "grey", Grey),
    histogram!("cpu", "rgb", Rgb),
    histogram!("cpu", "rgba", Rgba),
    histogram!("opencl", "grey", Grey),
    histogram!("opencl", "rgb", Rgb),
    histogram!("opencl", "rgba", Rgba),
];
