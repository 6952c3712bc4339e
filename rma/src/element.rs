//! The types and operations of accumulates and reductions.

use bytemuck::{Pod, Zeroable};
use hal_runtime::{Error, Result};
use half::{bf16, f16};

use crate::error::invalid;

/// MPI's predefined operations. Each applies to the types for which MPI defines it, and is an
/// [`InvalidInput`](crate::ErrorKind::InvalidInput) error on the rest.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Op {
    /// Integers (which wrap), floats and [`Complex`].
    Sum,
    /// Integers (which wrap), floats and [`Complex`].
    Product,
    /// Integers and floats.
    Min,
    /// Integers and floats.
    Max,
    /// Integers.
    BitAnd,
    /// Integers.
    BitOr,
    /// Integers.
    BitXor,
    /// Integers, where all but 0 is true. The result is 0 or 1.
    LogicalAnd,
    /// Integers, where all but 0 is true. The result is 0 or 1.
    LogicalOr,
    /// Integers, where all but 0 is true. The result is 0 or 1.
    LogicalXor,
    /// Pairs such as [`LocF64`]: the lesser value, and the lesser index on a tie.
    MinLoc,
    /// Pairs such as [`LocF64`]: the greater value, and the lesser index on a tie.
    MaxLoc,
    /// Every type: an atomic write. Not for reductions.
    Replace,
    /// Every type: an atomic read. Not for reductions.
    NoOp,
}

impl Op {
    /// Indexed by `op as u8`, which is how an operation travels in a message.
    #[rustfmt::skip]
    pub(crate) const ALL: &[Self] = {
        use Op::*;
        &[
            Sum, Product, Min, Max, BitAnd, BitOr, BitXor, LogicalAnd, LogicalOr, LogicalXor,
            MinLoc, MaxLoc, Replace, NoOp,
        ]
    };
}

/// A type that accumulates and reductions can combine: the integers up to 64 bits, `f32`, `f64`,
/// [`struct@f16`], [`bf16`], [`Complex`], and the pairs such as [`LocF64`].
pub trait Element: Pod + Send + Sync + Combine {}

/// An [`Element`] that compare-and-swap accepts.
pub trait Integer: Element {}

/// Seals [`Element`].
#[doc(hidden)]
pub trait Combine: Copy {
    const KIND: Kind;

    /// Any result will do for an operation that `KIND` does not support.
    fn combine(self, op: Op, operand: Self) -> Self;
}

/// An [`Element`] type, as a value.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Kind {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F32,
    F64,
    F16,
    BF16,
    ComplexF32,
    ComplexF64,
    LocI16,
    LocI32,
    LocI64,
    LocF32,
    LocF64,
}

/// Calls `function::<T>(arguments)` with the type that `kind` stands for.
macro_rules! with_type {
    ($kind:expr, $function:ident $arguments:tt) => {{
        use $crate::element::*;
        match $kind {
            Kind::I8 => $function::<i8> $arguments,
            Kind::I16 => $function::<i16> $arguments,
            Kind::I32 => $function::<i32> $arguments,
            Kind::I64 => $function::<i64> $arguments,
            Kind::U8 => $function::<u8> $arguments,
            Kind::U16 => $function::<u16> $arguments,
            Kind::U32 => $function::<u32> $arguments,
            Kind::U64 => $function::<u64> $arguments,
            Kind::F32 => $function::<f32> $arguments,
            Kind::F64 => $function::<f64> $arguments,
            Kind::F16 => $function::<half::f16> $arguments,
            Kind::BF16 => $function::<half::bf16> $arguments,
            Kind::ComplexF32 => $function::<Complex<f32>> $arguments,
            Kind::ComplexF64 => $function::<Complex<f64>> $arguments,
            Kind::LocI16 => $function::<LocI16> $arguments,
            Kind::LocI32 => $function::<LocI32> $arguments,
            Kind::LocI64 => $function::<LocI64> $arguments,
            Kind::LocF32 => $function::<LocF32> $arguments,
            Kind::LocF64 => $function::<LocF64> $arguments,
        }
    }};
}
pub(crate) use with_type;

impl Kind {
    /// Indexed by `kind as u8`, which is how a type travels in a message.
    #[rustfmt::skip]
    pub(crate) const ALL: &[Self] = {
        use Kind::*;
        &[
            I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, F16, BF16, ComplexF32, ComplexF64,
            LocI16, LocI32, LocI64, LocF32, LocF64,
        ]
    };

    /// Always a power of two. So is the length of the pieces in which long data is sent, and so no
    /// element is split between two.
    #[inline]
    pub(crate) fn size(self) -> usize {
        with_type!(self, size_of())
    }

    #[inline]
    pub(crate) fn alignment(self) -> usize {
        with_type!(self, align_of())
    }

    #[inline]
    fn is_integer(self) -> bool {
        use Kind::*;
        matches!(self, I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64)
    }

    #[inline]
    pub(crate) fn supports(self, op: Op) -> bool {
        use Kind::*;
        let is_real = self.is_integer() || matches!(self, F32 | F64 | F16 | BF16);
        match op {
            Op::Replace | Op::NoOp => true,
            Op::Sum | Op::Product => is_real || matches!(self, ComplexF32 | ComplexF64),
            Op::Min | Op::Max => is_real,
            Op::BitAnd | Op::BitOr | Op::BitXor => self.is_integer(),
            Op::LogicalAnd | Op::LogicalOr | Op::LogicalXor => self.is_integer(),
            Op::MinLoc | Op::MaxLoc => matches!(self, LocI16 | LocI32 | LocI64 | LocF32 | LocF64),
        }
    }

    #[inline]
    pub(crate) fn check(self, op: Op) -> Result<()> {
        #[cold]
        fn undefined(kind: Kind, op: Op) -> Error {
            invalid!("{op:?} is not defined on {kind:?}")
        }
        if self.supports(op) { Ok(()) } else { Err(undefined(self, op)) }
    }
}

macro_rules! integers {
    ($($type:ty => $kind:expr),*) => {$(
        impl Element for $type {}
        impl Integer for $type {}
        impl Combine for $type {
            const KIND: Kind = $kind;

            #[inline]
            fn combine(self, op: Op, operand: Self) -> Self {
                match op {
                    Op::Sum => self.wrapping_add(operand),
                    Op::Product => self.wrapping_mul(operand),
                    Op::Min => self.min(operand),
                    Op::Max => self.max(operand),
                    Op::BitAnd => self & operand,
                    Op::BitOr => self | operand,
                    Op::BitXor => self ^ operand,
                    Op::LogicalAnd => Self::from((self != 0) & (operand != 0)),
                    Op::LogicalOr => Self::from((self != 0) | (operand != 0)),
                    Op::LogicalXor => Self::from((self != 0) ^ (operand != 0)),
                    Op::Replace => operand,
                    _ => self,
                }
            }
        }
    )*};
}

integers! {
    i8 => Kind::I8, i16 => Kind::I16, i32 => Kind::I32, i64 => Kind::I64,
    u8 => Kind::U8, u16 => Kind::U16, u32 => Kind::U32, u64 => Kind::U64,
    isize => if isize::BITS == 64 { Kind::I64 } else { Kind::I32 },
    usize => if usize::BITS == 64 { Kind::U64 } else { Kind::U32 }
}

/// A complex number of `f32` or `f64`, laid out as C's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Complex<F> {
    /// The real part.
    pub re: F,
    /// The imaginary part.
    pub im: F,
}

// SAFETY: both fields can be zeroed.
unsafe impl<F: Zeroable> Zeroable for Complex<F> {}
// SAFETY: two `Pod` fields of one type leave no padding.
unsafe impl<F: Pod> Pod for Complex<F> {}

macro_rules! floats {
    ($($type:ty => $kind:ident),*) => {$(
        impl Element for $type {}
        impl Combine for $type {
            const KIND: Kind = Kind::$kind;

            #[inline]
            fn combine(self, op: Op, operand: Self) -> Self {
                match op {
                    Op::Sum => self + operand,
                    Op::Product => self * operand,
                    Op::Min if operand < self => operand,
                    Op::Max if operand > self => operand,
                    Op::Replace => operand,
                    _ => self,
                }
            }
        }
    )*};
}

floats!(f32 => F32, f64 => F64, f16 => F16, bf16 => BF16);

macro_rules! complex {
    ($($type:ty => $complex:ident),*) => {$(
        impl Element for Complex<$type> {}
        impl Combine for Complex<$type> {
            const KIND: Kind = Kind::$complex;

            #[inline]
            fn combine(self, op: Op, operand: Self) -> Self {
                let Self { re, im } = operand;
                match op {
                    Op::Sum => Self { re: self.re + re, im: self.im + im },
                    Op::Product => {
                        Self { re: self.re * re - self.im * im, im: self.re * im + self.im * re }
                    }
                    Op::Replace => operand,
                    _ => self,
                }
            }
        }
    )*};
}

complex!(f32 => ComplexF32, f64 => ComplexF64);

macro_rules! pairs {
    ($($name:ident($type:ty), padded by $before:literal and $after:literal;)*) => {$(
        #[doc = concat!("An `", stringify!($type), "` and where it was found, for")]
        /// [`Op::MinLoc`] and [`Op::MaxLoc`].
        #[derive(Clone, Copy, Default)]
        #[repr(C)]
        pub struct $name {
            /// What is compared.
            pub value: $type,
            _before: [u8; $before],
            /// What breaks a tie, such as a rank.
            pub index: i32,
            _after: [u8; $after],
        }

        impl $name {
            /// A value and its index.
            pub const fn new(value: $type, index: i32) -> Self {
                Self { value, _before: [0; $before], index, _after: [0; $after] }
            }
        }

        const _: () = assert!(size_of::<$name>() == size_of::<$type>() + $before + 4 + $after);
        // SAFETY: every field can be zeroed.
        unsafe impl Zeroable for $name {}
        // SAFETY: every field is `Pod`, and the assertion above rules out hidden padding.
        unsafe impl Pod for $name {}

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                (self.value, self.index) == (other.value, other.index)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{:?} at {}", self.value, self.index)
            }
        }

        impl Element for $name {}
        impl Combine for $name {
            const KIND: Kind = Kind::$name;

            #[inline]
            fn combine(self, op: Op, operand: Self) -> Self {
                let wins_tie = operand.value == self.value && operand.index < self.index;
                match op {
                    Op::MinLoc if wins_tie || operand.value < self.value => operand,
                    Op::MaxLoc if wins_tie || operand.value > self.value => operand,
                    Op::Replace => operand,
                    _ => self,
                }
            }
        }
    )*};
}

pairs! {
    LocI16(i16), padded by 2 and 0;
    LocI32(i32), padded by 0 and 0;
    LocI64(i64), padded by 0 and 4;
    LocF32(f32), padded by 0 and 0;
    LocF64(f64), padded by 0 and 4;
}
