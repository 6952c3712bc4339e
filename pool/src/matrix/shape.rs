//! The size of an image.

use std::fmt;

use hal_runtime::{Device, Error, ErrorKind, Result};

/// The size of an image whose channels are interleaved. It displays as `480×640×3`.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub struct Shape {
    /// The height.
    pub rows: usize,
    /// The pixels in a row.
    pub columns: usize,
    /// The elements in a pixel.
    pub channels: usize,
}

impl Shape {
    /// A shape, with the height first.
    pub const fn new(rows: usize, columns: usize, channels: usize) -> Self {
        Self { rows, columns, channels }
    }

    /// The elements in a row. Sizes saturate, and no buffer is that large.
    pub(super) fn width(self) -> usize {
        self.columns.saturating_mul(self.channels)
    }

    /// How many elements it spans at this pitch, counting the gaps but the one after the last row.
    pub(super) fn extent(self, pitch: usize) -> usize {
        match (self.rows, self.width()) {
            (0, _) | (_, 0) => 0,
            (rows, width) => (rows - 1).saturating_mul(pitch).saturating_add(width),
        }
    }

    /// The length and the pitch of a buffer of `T` in which every row has the device's alignment.
    pub(crate) fn aligned_layout<T>(self, device: &Device) -> (usize, usize) {
        // The fewest elements that make a multiple of the alignment, which is a power of two.
        let alignment = device.properties().alignment;
        let step = alignment.unbounded_shr(size_of::<T>().trailing_zeros()).max(1);
        let pitch = self.width().checked_next_multiple_of(step).unwrap_or(usize::MAX);
        (pitch.saturating_mul(self.rows), pitch)
    }

    pub(super) fn check_fits(self, pitch: usize, len: usize) -> Result<()> {
        if self.width() > pitch {
            return Err(invalid(format!(
                "a row of a {self} image is longer than its pitch, {pitch}"
            )));
        }
        if self.extent(pitch) > len {
            return Err(invalid(format!("a {self} image of pitch {pitch} exceeds {len} elements")));
        }
        Ok(())
    }

    pub(super) fn check_same(self, other: Self) -> Result<()> {
        if self == other {
            return Ok(());
        }
        Err(invalid(format!("the matrix is {self} (rows×columns×channels), not {other}")))
    }
}

pub(super) fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}×{}×{}", self.rows, self.columns, self.channels)
    }
}

#[cfg(feature = "ndarray")]
impl<S: ndarray::RawData> From<&ndarray::ArrayBase<S, ndarray::Ix3>> for Shape {
    fn from(array: &ndarray::ArrayBase<S, ndarray::Ix3>) -> Self {
        let (rows, columns, channels) = array.dim();
        Self::new(rows, columns, channels)
    }
}

#[cfg(feature = "image")]
impl<P: image::Pixel, C: std::ops::Deref<Target = [P::Subpixel]>> From<&image::ImageBuffer<P, C>>
    for Shape
{
    fn from(image: &image::ImageBuffer<P, C>) -> Self {
        Self::new(image.height() as usize, image.width() as usize, P::CHANNEL_COUNT.into())
    }
}
