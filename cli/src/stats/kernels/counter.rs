//! What a histogram kernel is given, and what it has to do.

use xpuhal::{Buffer, Command, Result};

/// The channels of a pixel, each one byte.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Layout {
    /// One level for all three colours.
    Grey,
    /// Red, green and blue.
    Rgb,
    /// With an alpha channel, which is not counted.
    Rgba,
}

impl Layout {
    /// In the order of their discriminants.
    pub const ALL: [Self; 3] = [Self::Grey, Self::Rgb, Self::Rgba];

    /// Bytes per pixel.
    pub const fn channels(self) -> usize {
        [1, 3, 4][self as usize]
    }

    pub(in crate::stats) fn with_channels(channels: usize) -> Self {
        match channels {
            1 => Self::Grey,
            3 => Self::Rgb,
            _ => Self::Rgba,
        }
    }
}

/// Makes the commands that count pixels on one device.
pub trait Counter: Send + Sync {
    /// A command that counts `pixels`, of which there are fewer than 2³¹ bytes, into `counts`: 256
    /// levels for each of three channels, all zero before it runs. Grey has only the first channel.
    ///
    /// # Errors
    /// If the device cannot bind the buffers.
    fn command(&self, layout: Layout, pixels: &Buffer<u8>, counts: &Buffer<u32>)
    -> Result<Command>;
}
