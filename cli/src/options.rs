//! Options that several commands share.

use bytesize::ByteSize;
use xpuhal::{Device, Result};

#[derive(clap::Args, Debug)]
pub(crate) struct DeviceOption {
    #[arg(long = "device", value_name = "ID", default_value = "auto")]
    #[arg(help = "auto, cpu, opencl[:N], cuda[:N] or ascend[:N]")]
    id: String,
}

impl DeviceOption {
    pub(crate) fn open(&self) -> Result<Device> {
        xpuhal::open(&self.id)
    }
}

/// Reads a number of bytes, with or without a unit.
pub(crate) fn parse_size(text: &str) -> Result<usize, String> {
    let size = text.parse::<ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
    size.ok_or_else(|| "give a number of bytes, or a size such as 512KiB, 64MiB or 2GiB".into())
}
