//! An operation as a transport sees it: what to do, and where, in bytes.

use std::ops::Range;
use std::slice;

use hal_runtime::Result;

use crate::combine::combine;
use crate::element::{Kind, Op};
use crate::operand::{Layout, Line};

/// What to do to a span. Every slice is packed, and as long as the span.
pub(crate) enum Action<'a> {
    Put(&'a [u8]),
    Get(&'a mut [u8]),
    Accumulate {
        kind: Kind,
        op: Op,
        operands: &'a [u8],
        previous: Option<&'a mut [u8]>,
    },
    /// Always concerns a single element.
    CompareSwap {
        kind: Kind,
        expected: &'a [u8],
        new: &'a [u8],
        previous: &'a mut [u8],
    },
}

impl Action<'_> {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Put(data) | Self::Accumulate { operands: data, .. } => data.len(),
            Self::Get(data) | Self::CompareSwap { previous: data, .. } => data.len(),
        }
    }

    #[inline(always)]
    pub(crate) fn writes(&self) -> bool {
        !matches!(self, Self::Get(_) | Self::Accumulate { op: Op::NoOp, .. })
    }

    /// Whether it has nothing to write and nothing to fetch.
    pub(crate) fn is_idle(&self) -> bool {
        self.len() == 0 || matches!(self, Self::Accumulate { op: Op::NoOp, previous: None, .. })
    }

    /// What the offset must be a multiple of for its elements to be aligned.
    #[inline(always)]
    pub(crate) fn alignment(&self) -> usize {
        match self {
            Self::Put(_) | Self::Get(_) => 1,
            Self::Accumulate { kind, .. } | Self::CompareSwap { kind, .. } => kind.alignment(),
        }
    }

    /// Whether each element must be updated in one step.
    #[inline(always)]
    pub(crate) fn is_atomic(&self) -> bool {
        !matches!(self, Self::Put(_) | Self::Get(_))
    }

    #[inline(always)]
    pub(crate) fn fetches(&self) -> bool {
        !matches!(self, Self::Put(_) | Self::Accumulate { previous: None, .. })
    }

    /// Rounds `len` down to whole elements of an atomic, but never to less than one.
    pub(crate) fn whole_elements(&self, len: usize) -> usize {
        match self {
            Self::Put(_) | Self::Get(_) => len,
            Self::Accumulate { kind, .. } | Self::CompareSwap { kind, .. } => {
                (len - len % kind.size()).max(kind.size())
            }
        }
    }

    /// The slice that receives what it fetches.
    #[inline(always)]
    pub(crate) fn fetched(&mut self) -> Option<&mut [u8]> {
        match self {
            Self::Put(_) => None,
            Self::Get(data) | Self::CompareSwap { previous: data, .. } => Some(data),
            Self::Accumulate { previous, .. } => previous.as_deref_mut(),
        }
    }

    /// The same action on a range of its packed bytes.
    #[inline(always)]
    pub(crate) fn part(&mut self, range: Range<usize>) -> Action<'_> {
        match self {
            Self::Put(data) => Action::Put(&data[range]),
            Self::Get(data) => Action::Get(&mut data[range]),
            Self::Accumulate { kind, op, operands, previous } => Action::Accumulate {
                kind: *kind,
                op: *op,
                operands: &operands[range.clone()],
                previous: previous.as_mut().map(|previous| &mut previous[range]),
            },
            Self::CompareSwap { kind, expected, new, previous } => {
                Action::CompareSwap { kind: *kind, expected, new, previous }
            }
        }
    }

    /// Applies it to packed bytes that nobody else is using.
    #[inline(always)]
    pub(crate) fn apply(self, target: &mut [u8]) {
        match self {
            Self::Put(data) => copy(target, data),
            Self::Get(data) => copy(data, target),
            Self::Accumulate { kind, op, operands, previous } => {
                if let Some(previous) = previous {
                    copy(previous, target);
                }
                combine(kind, op, target, operands);
            }
            Self::CompareSwap { expected, new, previous, .. } => {
                copy(previous, target);
                if previous == expected {
                    copy(target, new);
                }
            }
        }
    }

    /// Like [`apply`](Self::apply), for an action that does not [write](Self::writes).
    #[inline(always)]
    pub(crate) fn read(mut self, target: &[u8]) {
        if let Some(data) = self.fetched() {
            copy(data, target);
        }
    }
}

/// Moves a single number without a call to `memcpy`.
#[inline(always)]
fn copy(to: &mut [u8], from: &[u8]) {
    match from.len() {
        8 => to[..8].copy_from_slice(from),
        4 => to[..4].copy_from_slice(from),
        _ => to.copy_from_slice(from),
    }
}

/// A dynamic region, as its owner published it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RegionRef {
    /// Never used again by the same rank and window.
    pub(crate) id: u64,
    pub(crate) slot: usize,
    pub(crate) len: usize,
    /// Where it lies in its owner's process.
    pub(crate) address: u64,
    pub(crate) slab: SlabRef,
}

/// Where a region lies in its machine's shared memory. All zeroes for one attached in place.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SlabRef {
    pub(crate) handle: u64,
    pub(crate) len: usize,
    pub(crate) offset: usize,
}

/// Bytes within a rank's part or one of its regions.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub(crate) rank: usize,
    pub(crate) region: Option<RegionRef>,
    pub(crate) offset: usize,
    /// How many bytes are selected.
    pub(crate) len: usize,
    /// A layout, and the size of its elements. Without one, the bytes are contiguous.
    pub(crate) layout: Option<(&'a Layout, usize)>,
}

impl Span<'_> {
    pub(crate) fn contiguous(rank: usize, offset: usize, len: usize) -> Self {
        Self { rank, region: None, offset, len, layout: None }
    }

    #[inline]
    pub(crate) fn for_each_line(&self, mut visit: impl FnMut(Line) -> Result<()>) -> Result<()> {
        let Some((layout, size)) = self.layout else {
            return visit(Line::single(self.offset, self.len));
        };
        layout.for_each_line(|Line { start, len, count, stride }| {
            let start = self.offset + start * size;
            visit(Line { start, len: len * size, count, stride: stride * size })
        })
    }

    /// Calls `visit` with the offset and the length of each contiguous run, in order.
    pub(crate) fn for_each_run(
        &self,
        mut visit: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<()> {
        self.for_each_line(|line| line.starts().try_for_each(|start| visit(start, line.len)))
    }

    /// Cuts the span into pieces of at most so many `bytes` and `runs`. `bytes` is a power of two, so
    /// no element is split. Calls `visit` with each piece's runs, and its range of the packed bytes.
    #[inline]
    pub(crate) fn for_each_piece(
        &self,
        bytes: usize,
        runs: usize,
        mut visit: impl FnMut(&[Range<usize>], Range<usize>) -> Result<()>,
    ) -> Result<()> {
        if self.layout.is_none() && self.len <= bytes {
            return visit(slice::from_ref(&(self.offset..self.offset + self.len)), 0..self.len);
        }
        let mut piece = smallvec::SmallVec::<[Range<usize>; 1]>::new();
        let mut packed = 0..0;
        self.for_each_run(|mut offset, mut len| {
            while len > 0 {
                let taken = len.min(bytes - packed.len());
                piece.push(offset..offset + taken);
                (offset, len, packed.end) = (offset + taken, len - taken, packed.end + taken);
                if packed.len() == bytes || piece.len() == runs || packed.end == self.len {
                    visit(&piece, packed.clone())?;
                    piece.clear();
                    packed.start = packed.end;
                }
            }
            Ok(())
        })
    }
}
