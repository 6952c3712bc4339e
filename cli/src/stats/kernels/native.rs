//! The kernels in `histogram.cu` and `histogram.cl`, which take the same arguments.

use xpuhal::{Buffer, Code, Command, Device, Error, ErrorKind, Grid, Kernel, Module, Result};

use super::{Counter, Layout};
use crate::stats::totals::{CHANNELS, LEVELS};

/// The kernels read this many bytes at once.
const LOAD_BYTES: usize = 16;

pub(super) struct Kernels {
    by_layout: Vec<Kernel>,
    shape: Shape,
}

/// How to launch a kernel, whose groups stride over the pixels however many there are.
struct Shape {
    group_size: u32,
    /// Fewer bytes would not repay a group's adding its counts to the total.
    bytes_per_group: usize,
    most_groups: usize,
}

impl Kernels {
    pub(super) fn cuda(device: &Device) -> Result<Self> {
        let module = device.build(Code::Binary(include_bytes!("histogram.ptx")), &[])?;
        let most_groups = 4 * device.properties().compute_units;
        Self::new(&module, Shape { group_size: 256, bytes_per_group: 16 << 10, most_groups })
    }

    pub(super) fn opencl(device: &Device) -> Result<Self> {
        let module = device.build(Code::Source(include_str!("histogram.cl")), &[])?;
        let most_groups = 4 * device.properties().compute_units;
        Self::new(&module, Shape { group_size: 32, bytes_per_group: 16 << 10, most_groups })
    }

    fn new(module: &Module, shape: Shape) -> Result<Self> {
        let kernels = Layout::ALL.iter().map(|layout| module.kernel(layout.kernel_name()));
        Ok(Self { by_layout: kernels.collect::<Result<_>>()?, shape })
    }
}

impl Counter for Kernels {
    fn command(
        &self,
        layout: Layout,
        pixels: &Buffer<u8>,
        counts: &Buffer<u32>,
    ) -> Result<Command> {
        let is_aligned = pixels.span().offset().is_multiple_of(LOAD_BYTES);
        if !is_aligned || pixels.len() > i32::MAX as usize || counts.len() != CHANNELS * LEVELS {
            let message = format!("cannot count {pixels:?} into {counts:?}");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let Shape { group_size, bytes_per_group, most_groups } = self.shape;
        let groups = pixels.len().div_ceil(bytes_per_group).min(most_groups);
        let launch = self.by_layout[layout as usize]
            .launch(Grid::linear(groups as u32, group_size))
            .read(pixels)
            .value((pixels.len() / layout.channels()) as u32)
            .update(counts);
        // SAFETY: these are the kernels' parameters. They read that many pixels, aligned as checked
        // above, and add atomically to counts that a byte and a channel index.
        unsafe { launch.bind() }
    }
}
