//! Where an operation's data comes from, where it goes, and which elements of each it touches.

use std::ops::Range;

use bytemuck::Pod;
use hal_runtime::{Buffer, Result};

use crate::address::Address;
use crate::error::{invalid, zeroed};

/// Where in a target's memory an operation applies. Made from
/// - a `usize`: a displacement, in the target's units;
/// - an [`Address`] within a region of a dynamic window;
/// - [`Layout::at`] one of those.
#[derive(Clone, Copy, Debug)]
pub struct Position<'a> {
    pub(crate) start: Start,
    pub(crate) layout: Option<&'a Layout>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Start {
    Displacement(usize),
    /// In elements, whatever the displacement unit.
    Index(usize),
    Address(Address),
}

impl From<usize> for Position<'_> {
    #[inline]
    fn from(displacement: usize) -> Self {
        Self { start: Start::Displacement(displacement), layout: None }
    }
}

impl From<Address> for Position<'_> {
    #[inline]
    fn from(address: Address) -> Self {
        Self { start: Start::Address(address), layout: None }
    }
}

/// A range of elements in the caller's own part of the window, as an [`Origin`] or a
/// [`Destination`].
#[derive(Clone, Debug)]
pub struct Own(pub Range<usize>);

/// The data that an operation sends. Made from
/// - a reference to a slice, an array or a `Vec`;
/// - a reference to a device's [`Buffer`], which is read after the commands that write it;
/// - [`Own`];
/// - [`Layout::of`] one of those.
#[derive(Debug)]
pub struct Origin<'a, T: Pod>(pub(crate) Operand<'a, &'a [T], T>);

/// Where an operation puts what it fetches. Made like an [`Origin`], from mutable references to host
/// memory and with [`Layout::of_mut`]. A [`Buffer`] is written after the commands that use it.
#[derive(Debug)]
pub struct Destination<'a, T: Pod>(pub(crate) Operand<'a, &'a mut [T], T>);

#[derive(Debug)]
pub(crate) struct Operand<'a, S, T: Pod> {
    pub(crate) array: Array<'a, S, T>,
    pub(crate) layout: Option<&'a Layout>,
}

#[derive(Debug)]
pub(crate) enum Array<'a, S, T: Pod> {
    Host(S),
    Device(&'a Buffer<T>),
    Own(Range<usize>),
}

impl<S, T: Pod> Array<'_, S, T> {
    fn own(Own(range): Own) -> Self {
        Self::Own(range)
    }
}

macro_rules! conversion {
    ($name:ident, $from:ty, $array:expr $(, $len:ident)?) => {
        impl<'a, T: Pod $(, const $len: usize)?> From<$from> for $name<'a, T> {
            #[inline]
            fn from(from: $from) -> Self {
                Self(Operand { array: $array(from), layout: None })
            }
        }
    };
}

conversion!(Origin, &'a [T], Array::Host);
conversion!(Origin, &'a [T; N], Array::<&[T], T>::Host, N);
conversion!(Origin, &'a Vec<T>, Array::<&[T], T>::Host);
conversion!(Origin, &'a Buffer<T>, Array::Device);
conversion!(Origin, Own, Array::own);
conversion!(Destination, &'a mut [T], Array::Host);
conversion!(Destination, &'a mut [T; N], Array::<&mut [T], T>::Host, N);
conversion!(Destination, &'a mut Vec<T>, Array::<&mut [T], T>::Host);
conversion!(Destination, &'a Buffer<T>, Array::Device);
conversion!(Destination, Own, Array::own);

/// A pattern of elements, as MPI's derived datatypes describe. Build it once and use it on either
/// side of an operation: [`at`](Self::at) a target's displacement, or [`of`](Self::of) a slice.
///
/// Everything is counted in elements. The two sides of an operation may have different layouts,
/// so long as they select equally many. One that selects an element twice can only be read.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Layout {
    pattern: Pattern,
    len: usize,
    extent: usize,
    overlaps: bool,
}

#[derive(Clone, Debug, Eq, PartialEq)]
enum Pattern {
    /// Blocks along `inner`, repeated along each of `outer`, of which the first is the fastest.
    Regular {
        start: usize,
        block: usize,
        inner: Axis,
        outer: Vec<Axis>,
    },
    Indexed(Vec<Range<usize>>),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
struct Axis {
    count: usize,
    stride: usize,
}

/// Evenly spaced runs of elements or bytes: `count` runs of `len`, whose starts are `stride` apart.
#[derive(Clone, Copy)]
pub(crate) struct Line {
    pub(crate) start: usize,
    pub(crate) len: usize,
    pub(crate) count: usize,
    pub(crate) stride: usize,
}

impl Line {
    #[inline]
    pub(crate) fn single(start: usize, len: usize) -> Self {
        Self { start, len, count: 1, stride: 0 }
    }

    #[inline]
    pub(crate) fn starts(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |index| self.start + index * self.stride)
    }
}

impl Layout {
    /// `len` elements side by side.
    pub fn contiguous(len: usize) -> Self {
        let inner = Axis { count: usize::from(len > 0), stride: len };
        let pattern = Pattern::Regular { start: 0, block: len, inner, outer: Vec::new() };
        Self { pattern, len, extent: len, overlaps: false }
    }

    /// `count` blocks of `block` elements, whose starts are `stride` elements apart.
    ///
    /// # Errors
    /// `InvalidInput` if the size overflows.
    pub fn strided(count: usize, block: usize, stride: usize) -> Result<Self> {
        let overflow = || invalid!("{count} blocks of {block}, {stride} apart, overflow");
        let len = count.checked_mul(block).ok_or_else(overflow)?;
        if len == 0 || count == 1 || stride == block {
            return Ok(Self::contiguous(len));
        }
        let last = (count - 1).checked_mul(stride);
        let extent = last.and_then(|last| last.checked_add(block)).ok_or_else(overflow)?;
        let inner = Axis { count, stride };
        let pattern = Pattern::Regular { start: 0, block, inner, outer: Vec::new() };
        Ok(Self { pattern, len, extent, overlaps: stride < block })
    }

    /// These blocks, in the order given.
    ///
    /// # Errors
    /// `InvalidInput` if a block ends before it starts, or the size overflows.
    pub fn indexed(blocks: impl IntoIterator<Item = Range<usize>>) -> Result<Self> {
        let mut merged: Vec<Range<usize>> = Vec::new();
        let mut len = 0_usize;
        for block in blocks {
            if block.end < block.start {
                return Err(invalid!("the block {block:?} ends before it starts"));
            }
            len = len.checked_add(block.len()).ok_or_else(|| invalid!("the blocks overflow"))?;
            match merged.last_mut() {
                _ if block.is_empty() => {}
                Some(last) if last.end == block.start => last.end = block.end,
                _ => merged.push(block),
            }
        }
        let mut sorted = merged.clone();
        sorted.sort_unstable_by_key(|block| block.start);
        let overlaps = sorted.windows(2).any(|pair| pair[0].end > pair[1].start);
        let extent = sorted.iter().map(|block| block.end).max().unwrap_or(0);
        Ok(Self { pattern: Pattern::Indexed(merged), len, extent, overlaps })
    }

    /// A box within an array of these `sizes`, stored with the last index running fastest: one of
    /// `ranges` for each dimension. For Fortran's order, reverse both.
    ///
    /// # Errors
    /// `InvalidInput` if the box is not within the array, or the array's size overflows.
    pub fn sub_array(sizes: &[usize], ranges: &[Range<usize>]) -> Result<Self> {
        let fits =
            |(size, range): (&usize, &Range<usize>)| range.start <= range.end && range.end <= *size;
        if sizes.is_empty() || sizes.len() != ranges.len() || !sizes.iter().zip(ranges).all(fits) {
            return Err(invalid!("{ranges:?} is not within an array of {sizes:?}"));
        }
        if ranges.iter().any(Range::is_empty) {
            return Ok(Self::contiguous(0));
        }
        if sizes.iter().try_fold(1_usize, |total, size| total.checked_mul(*size)).is_none() {
            return Err(invalid!("an array of {sizes:?} overflows"));
        }
        let (mut start, mut last, mut block, mut stride) = (0, 0, 1, 1);
        let mut axes = Vec::new();
        for (size, range) in sizes.iter().zip(ranges).rev() {
            start += range.start * stride;
            last += (range.end - 1) * stride;
            if block == stride {
                block *= range.len();
            } else if range.len() > 1 {
                axes.push(Axis { count: range.len(), stride });
            }
            stride *= size;
        }
        let inner = if axes.is_empty() { Axis { count: 1, stride: 0 } } else { axes.remove(0) };
        let len = ranges.iter().map(Range::len).product();
        let pattern = Pattern::Regular { start, block, inner, outer: axes };
        Ok(Self { pattern, len, extent: last + 1, overlaps: false })
    }

    /// This layout in a target's memory, from a displacement or an [`Address`] on.
    #[inline]
    pub fn at<'a>(&'a self, start: impl Into<Position<'a>>) -> Position<'a> {
        Position { layout: Some(self), ..start.into() }
    }

    /// The elements of `array` that this layout selects, to send.
    #[inline]
    pub fn of<'a, T: Pod>(&'a self, array: impl Into<Origin<'a, T>>) -> Origin<'a, T> {
        Origin(Operand { layout: Some(self), ..array.into().0 })
    }

    /// The elements of `array` that this layout selects, to fetch into.
    #[inline]
    pub fn of_mut<'a, T: Pod>(
        &'a self,
        array: impl Into<Destination<'a, T>>,
    ) -> Destination<'a, T> {
        Destination(Operand { layout: Some(self), ..array.into().0 })
    }

    /// How many elements it selects.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it selects nothing.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How long an array must be to hold every selected element.
    pub fn extent(&self) -> usize {
        self.extent
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        match self.overlaps {
            true => Err(invalid!("a layout that selects an element twice cannot be written")),
            false => Ok(()),
        }
    }

    /// Calls `visit` with its blocks, in order. None is empty.
    #[inline]
    pub(crate) fn for_each_line(&self, mut visit: impl FnMut(Line) -> Result<()>) -> Result<()> {
        match &self.pattern {
            Pattern::Indexed(blocks) => {
                blocks.iter().try_for_each(|block| visit(Line::single(block.start, block.len())))
            }
            &Pattern::Regular { start, block, inner: Axis { count, stride }, ref outer } => {
                (0..outer.iter().map(|axis| axis.count).product()).try_for_each(|line| {
                    let (_, start) = outer.iter().fold((line, start), |(rest, start), axis| {
                        (rest / axis.count, start + rest % axis.count * axis.stride)
                    });
                    visit(Line { start, len: block, count, stride })
                })
            }
        }
    }

    pub(crate) fn check_within(&self, len: usize) -> Result<()> {
        if self.extent > len {
            return Err(invalid!("the layout spans {} elements, of only {len}", self.extent));
        }
        Ok(())
    }

    /// The selected elements of `array`, which is long enough, side by side.
    pub(crate) fn pack<T: Pod>(&self, array: &[T]) -> Result<Vec<T>> {
        let mut packed = zeroed(self.len)?;
        let mut rest = &mut packed[..];
        self.for_each_line(|line| {
            for (start, block) in line.starts().zip(rest.chunks_mut(line.len.max(1))) {
                copy(block, &array[start..][..line.len]);
            }
            _ = rest.split_off_mut(..line.count * line.len);
            Ok(())
        })?;
        Ok(packed)
    }

    /// The reverse of [`pack`](Self::pack).
    pub(crate) fn unpack<T: Copy>(&self, mut packed: &[T], array: &mut [T]) -> Result<()> {
        self.for_each_line(|line| {
            for (start, block) in line.starts().zip(packed.chunks(line.len.max(1))) {
                copy(&mut array[start..][..line.len], block);
            }
            _ = packed.split_off(..line.count * line.len);
            Ok(())
        })
    }
}

/// A column of a matrix is made of single elements, which a call to `memcpy` would slow down.
#[inline]
fn copy<T: Copy>(to: &mut [T], from: &[T]) {
    match (to, from) {
        ([to], [from]) => *to = *from,
        (to, from) => to.copy_from_slice(from),
    }
}
