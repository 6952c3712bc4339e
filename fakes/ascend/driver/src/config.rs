//! Which machine the fake pretends to be.

use std::env;

/// The pretended chip and CANN release.
#[derive(Clone, Debug)]
pub struct Config {
    /// What `aclrtGetSocName` returns. It decides what the chip can do.
    pub chip: String,
    /// The minor API version: 13 is CANN 8.1, 16 is 8.5 and 17 is 9.0.
    pub api_minor: i32,
    /// The number of devices.
    pub devices: u32,
    /// The bytes of memory on each device.
    pub memory: usize,
    /// The scratch memory that `aclnnHistc` asks for besides a packed copy of its input.
    pub histc_workspace: usize,
    /// Makes `aclnnHistc` lose a count, as a release that does not count exactly would.
    pub histc_miscounts: bool,
}

impl Default for Config {
    /// Two Atlas A2 devices under CANN 9.0.
    fn default() -> Self {
        Self {
            chip: "Ascend910B2".into(),
            api_minor: 17,
            devices: 2,
            memory: 1 << 30,
            histc_workspace: 16 << 20,
            histc_miscounts: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Series {
    FirstTraining,
    Inference,
    Edge,
    A2OrLater,
}

impl Config {
    /// The variable that carries a configuration into a child process.
    pub const VARIABLE: &str = "FAKE_ASCEND";

    /// The value for [`VARIABLE`](Self::VARIABLE).
    pub fn encode(&self) -> String {
        let Self { chip, api_minor, devices, memory, histc_workspace, histc_miscounts } = self;
        format!("{chip} {api_minor} {devices} {memory} {histc_workspace} {histc_miscounts}")
    }

    pub(crate) fn from_environment() -> Option<Self> {
        let text = env::var(Self::VARIABLE).ok()?;
        let mut words = text.split(' ');
        Some(Self {
            chip: words.next()?.into(),
            api_minor: words.next()?.parse().ok()?,
            devices: words.next()?.parse().ok()?,
            memory: words.next()?.parse().ok()?,
            histc_workspace: words.next()?.parse().ok()?,
            histc_miscounts: words.next()?.parse().ok()?,
        })
    }

    pub(crate) fn series(&self) -> Series {
        match self.chip.as_str() {
            "Ascend910A" | "Ascend910B" | "Ascend910ProA" | "Ascend910ProB" => {
                Series::FirstTraining
            }
            chip if chip.starts_with("Ascend310P") => Series::Inference,
            chip if chip.starts_with("Ascend310B") => Series::Edge,
            _ => Series::A2OrLater,
        }
    }
}
