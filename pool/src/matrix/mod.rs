//! Images in buffers.

mod host;
mod shape;

use std::fmt;

use hal_runtime::{Buffer, Command, ErrorKind, Event, Pod, Queue, Rect, Result};
#[cfg(feature = "image")]
use image::{ImageBuffer, Pixel};
#[cfg(feature = "ndarray")]
use ndarray::{Array3, ArrayView2, ArrayView3};

pub use self::host::HostMatrix;
pub use self::shape::Shape;

/// A buffer, seen as rows of pixels whose channels are of type `T`.
///
/// Channel `c` of the pixel at `row` and `column` is element
/// `row * pitch + column * channels + c`. The gaps between rows belong to the matrix, and an upload
/// may overwrite them. So an upload or a copy also clears an earlier failure from the gaps.
///
/// Clones are views of the same buffer, and dropping is as for [`Buffer`].
#[derive(Clone)]
pub struct Matrix<T> {
    buffer: Buffer<T>,
    shape: Shape,
    pitch: usize,
}

impl<T: Pod> Matrix<T> {
    /// Views a buffer whose rows start `pitch` elements apart.
    ///
    /// # Errors
    /// `InvalidInput` if a row is longer than the pitch, or the rows do not fit the buffer.
    pub fn new(buffer: Buffer<T>, shape: Shape, pitch: usize) -> Result<Self> {
        shape.check_fits(pitch, buffer.len())?;
        Ok(Self { buffer, shape, pitch })
    }

    /// Its rows, columns and channels.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The elements from the start of one row to the start of the next.
    pub fn pitch(&self) -> usize {
        self.pitch
    }

    /// The buffer, to give to a kernel.
    pub fn buffer(&self) -> &Buffer<T> {
        &self.buffer
    }

    /// Copies an image from the host, which is free again on return. It blocks as
    /// [`Queue::write`] does.
    ///
    /// # Errors
    /// `InvalidInput` if the shapes differ; otherwise as for `Queue::write`.
    pub fn upload(&self, from: &HostMatrix<&[T]>, queue: &Queue) -> Result<Event> {
        self.shape.check_same(from.shape())?;
        match from.laid_out(self.pitch) {
            Some(elements) => {
                let padding = self.padded()?.slice(elements.len()..)?;
                if !padding.is_empty() {
                    queue.fill(&padding, T::zeroed())?;
                }
                queue.write(elements, &self.rows()?)
            }
            None => self.upload_rows(from.rows(), <[T]>::copy_from_slice, queue),
        }
    }

    /// Copies the image to the host, and blocks until that is done. The gaps between the host's
    /// rows are left alone.
    ///
    /// # Errors
    /// `InvalidInput` if the shapes differ; otherwise as for [`Queue::read`].
    pub fn download(&self, to: &mut HostMatrix<&mut [T]>, queue: &Queue) -> Result<()> {
        self.shape.check_same(to.shape())?;
        if let Some(elements) = to.without_gaps().filter(|_| self.pitch == self.shape.width()) {
            return queue.read(&self.rows()?, elements);
        }
        let elements = match queue.read_to_vec(&self.rows()?) {
            // A failure may linger in the gaps alone, which a pitched copy does not read.
            Err(error) if self.pitch > self.shape.width() => {
                let Ok(packed) = self.buffer.device().alloc(self.shape.rows * self.shape.width())
                else {
                    return Err(error);
                };
                let packed = Self::new(packed, self.shape, self.shape.width())?;
                packed.copy_from(self, queue)?.wait()?;
                return packed.download(to, queue);
            }
            outcome => outcome?,
        };
        let from = HostMatrix::strided(&elements[..], self.shape, self.pitch)?;
        to.rows_mut().zip(from.rows()).for_each(|(to, from)| to.copy_from_slice(from));
        Ok(())
    }

    /// [`download`](Self::download), into a new vector without gaps.
    ///
    /// # Errors
    /// As for [`Queue::read`].
    pub fn to_vec(&self, queue: &Queue) -> Result<Vec<T>> {
        let mut elements = vec![T::zeroed(); self.shape.rows * self.shape.width()];
        self.download(&mut HostMatrix::new(&mut elements[..], self.shape)?, queue)?;
        Ok(elements)
    }

    /// [`upload`](Self::upload), from rows, columns and channels with any strides.
    ///
    /// # Errors
    /// As for `upload`.
    #[cfg(feature = "ndarray")]
    pub fn upload_array(&self, from: ArrayView3<'_, T>, queue: &Queue) -> Result<Event> {
        let shape = Shape::from(&from);
        if let Some(elements) = from.as_slice() {
            return self.upload(&HostMatrix::new(elements, shape)?, queue);
        }
        self.shape.check_same(shape)?;
        let copy = |to: &mut [T], row: ArrayView2<'_, T>| {
            to.iter_mut().zip(row).for_each(|(to, from)| *to = *from);
        };
        self.upload_rows(from.outer_iter(), copy, queue)
    }

    /// [`download`](Self::download), into a new array of rows, columns and channels.
    ///
    /// # Errors
    /// `InvalidInput` if an axis is too long for `ndarray`; otherwise as for `download`.
    #[cfg(feature = "ndarray")]
    pub fn to_array(&self, queue: &Queue) -> Result<Array3<T>> {
        let Shape { rows, columns, channels } = self.shape;
        Array3::from_shape_vec((rows, columns, channels), self.to_vec(queue)?).map_err(|error| {
            shape::invalid(format!("ndarray cannot hold a {} image: {error}", self.shape))
        })
    }

    /// [`upload`](Self::upload), from an image of the `image` crate.
    ///
    /// # Errors
    /// As for `upload`.
    #[cfg(feature = "image")]
    pub fn upload_image<P: Pixel<Subpixel = T>>(
        &self,
        from: &ImageBuffer<P, impl std::ops::Deref<Target = [T]>>,
        queue: &Queue,
    ) -> Result<Event> {
        let shape = Shape::from(from);
        self.upload(&HostMatrix::strided(&**from, shape, shape.width())?, queue)
    }

    /// [`download`](Self::download), into a new image of the `image` crate.
    ///
    /// # Errors
    /// `InvalidInput` if `P` has other channels, or a side is too long for that crate; otherwise as
    /// for `download`.
    #[cfg(feature = "image")]
    pub fn to_image<P: Pixel<Subpixel = T>>(
        &self,
        queue: &Queue,
    ) -> Result<ImageBuffer<P, Vec<T>>> {
        let shape = self.shape;
        shape.check_same(Shape { channels: P::CHANNEL_COUNT.into(), ..shape })?;
        let elements = self.to_vec(queue)?;
        let sides = u32::try_from(shape.columns).ok().zip(u32::try_from(shape.rows).ok());
        let image =
            sides.and_then(|(width, height)| ImageBuffer::from_raw(width, height, elements));
        image.ok_or_else(|| shape::invalid(format!("the image crate cannot hold a {shape} image")))
    }

    /// Submits a copy from another matrix, of any pitch. From or to pinned memory, this is the
    /// upload or download that does not block.
    ///
    /// # Errors
    /// `InvalidInput` if the shapes differ; otherwise as for [`Queue::copy_2d`].
    pub fn copy_from(&self, from: &Self, queue: &Queue) -> Result<Event> {
        self.shape.check_same(from.shape)?;
        let rect = Rect::new(self.shape.width(), self.shape.rows).pitches(from.pitch, self.pitch);
        match Command::copy_image(&from.buffer, &self.padded()?, rect) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                queue.copy_2d(&from.buffer, &self.buffer, rect)
            }
            command => queue.submit(&command?),
        }
    }

    /// Lays rows out at this pitch on the host, so that one plain copy takes them all.
    fn upload_rows<R>(
        &self,
        rows: impl Iterator<Item = R>,
        copy: impl Fn(&mut [T], R),
        queue: &Queue,
    ) -> Result<Event> {
        let to = self.padded()?;
        let mut elements = vec![T::zeroed(); to.len()];
        let mut staged = HostMatrix::strided(&mut elements[..], self.shape, self.pitch)?;
        staged.rows_mut().zip(rows).for_each(|(to, from)| copy(to, from));
        queue.write(&elements, &to)
    }

    /// The rows, each with the gap after it as far as the buffer goes.
    fn padded(&self) -> Result<Buffer<T>> {
        self.buffer.slice(..self.shape.rows.saturating_mul(self.pitch).min(self.buffer.len()))
    }

    /// The part of the buffer from the image's first element to its last.
    fn rows(&self) -> Result<Buffer<T>> {
        self.buffer.slice(..self.shape.extent(self.pitch))
    }
}

impl<T: Pod> fmt::Debug for Matrix<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Matrix({}, pitch {}, {:?})", self.shape, self.pitch, self.buffer)
    }
}
