//! Where an operation's data comes from, and where it goes.

use std::ops::Range;

use crate::layout::Layout;
use crate::window::Address;

/// Where in a target's memory an operation applies. Made from
/// - a `usize`: a displacement, in the target's units;
/// - an [`Address`] within a region of a dynamic window;
/// - [`Layout::at`] one of those.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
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

impl From<usize> for Place<'_> {
    #[inline]
    fn from(displacement: usize) -> Self {
        Self { start: Start::Displacement(displacement), layout: None }
    }
}

impl From<Address> for Place<'_> {
    #[inline]
    fn from(address: Address) -> Self {
        Self { start: Start::Address(address), layout: None }
    }
}

/// Elements of the caller's own part of the window, as an [`Origin`] or a [`Destination`].
#[derive(Clone, Copy, Debug)]
pub struct Own<'a> {
    pub(crate) place: Place<'a>,
    pub(crate) len: usize,
}

impl<'a> Own<'a> {
    /// These elements.
    pub fn range(range: Range<usize>) -> Self {
        Self { place: Place { start: Start::Index(range.start), layout: None }, len: range.len() }
    }

    /// The elements that `layout` selects, from index `start` on.
    pub fn layout(layout: &'a Layout, start: usize) -> Self {
        Self {
            place: Place { start: Start::Index(start), layout: Some(layout) },
            len: layout.len(),
        }
    }
}

/// The data that an operation sends. Made from a reference to a slice, an array or a `Vec`, from
/// [`Layout::of`] a slice, or from [`Own`].
#[derive(Debug)]
pub struct Origin<'a, T>(pub(crate) Operand<'a, &'a [T]>);

/// Where an operation puts what it fetches. Made from a mutable reference to a slice, an array or a
/// `Vec`, from [`Layout::of_mut`] a slice, or from [`Own`].
#[derive(Debug)]
pub struct Destination<'a, T>(pub(crate) Operand<'a, &'a mut [T]>);

#[derive(Debug)]
pub(crate) enum Operand<'a, S> {
    Slice(S),
    Laid(S, &'a Layout),
    Own(Own<'a>),
}

macro_rules! conversions {
    ($name:ident $(, $mutable:tt)?) => {
        impl<'a, T> From<&'a $($mutable)? [T]> for $name<'a, T> {
            #[inline]
            fn from(data: &'a $($mutable)? [T]) -> Self {
                Self(Operand::Slice(data))
            }
        }

        impl<'a, T, const N: usize> From<&'a $($mutable)? [T; N]> for $name<'a, T> {
            #[inline]
            fn from(data: &'a $($mutable)? [T; N]) -> Self {
                Self(Operand::Slice(data))
            }
        }

        impl<'a, T> From<&'a $($mutable)? Vec<T>> for $name<'a, T> {
            #[inline]
            fn from(data: &'a $($mutable)? Vec<T>) -> Self {
                Self(Operand::Slice(data))
            }
        }

        impl<'a, T> From<Own<'a>> for $name<'a, T> {
            #[inline]
            fn from(own: Own<'a>) -> Self {
                Self(Operand::Own(own))
            }
        }
    };
}

conversions!(Origin);
conversions!(Destination, mut);

impl Layout {
    /// This layout in a target's memory, from a displacement or an [`Address`] on.
    #[inline]
    pub fn at<'a>(&'a self, start: impl Into<Place<'a>>) -> Place<'a> {
        Place { layout: Some(self), ..start.into() }
    }

    /// The elements of `array` that this layout selects, to send.
    #[inline]
    pub fn of<'a, T>(&'a self, array: &'a [T]) -> Origin<'a, T> {
        Origin(Operand::Laid(array, self))
    }

    /// The elements of `array` that this layout selects, to fetch into.
    #[inline]
    pub fn of_mut<'a, T>(&'a self, array: &'a mut [T]) -> Destination<'a, T> {
        Destination(Operand::Laid(array, self))
    }
}
