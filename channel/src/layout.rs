//! What a tensor holds, apart from its data.

use std::fmt;

use hal_runtime::Pod;
use smallvec::SmallVec;

use crate::{ElementType, Result, invalid};

/// The most sides that a shape can have.
const MAX_RANK: usize = 64;

/// A Rust type that can be a tensor's element.
///
/// A tensor of a type that Rust lacks can be reached through its bits: `F16` and `Bf16` as `u16`,
/// and `Bool` as `u8`.
pub trait Element: Pod + Send + Sync {
    /// What it is called at run time.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($rust:ty => $name:ident),+) => {
        $(impl Element for $rust {
            const TYPE: ElementType = ElementType::$name;
        })+
    };
}
elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64, f32 => F32);
elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, f64 => F64);
#[cfg(feature = "half")]
elements!(half::f16 => F16, half::bf16 => Bf16);

/// A tensor's element type and shape. Elements lie in row-major order, without gaps.
#[derive(Clone, Eq, Hash, PartialEq)]
pub struct Layout {
    element: ElementType,
    shape: SmallVec<[usize; 4]>,
    byte_len: usize,
}

impl Layout {
    /// A layout with these sides, outermost first. A scalar has none.
    ///
    /// # Errors
    /// `InvalidInput` for more than 64 sides, or more bytes than can be addressed.
    pub fn new(element: ElementType, shape: &[usize]) -> Result<Self> {
        let rank = shape.len();
        if rank > MAX_RANK {
            return Err(invalid(format!("a shape has at most {MAX_RANK} sides, not {rank}")));
        }
        // A side of zero does not excuse the others, or strides would overflow.
        let extent = shape.iter().fold(element.size(), |n, &side| n.saturating_mul(side.max(1)));
        if extent > isize::MAX as usize {
            return Err(invalid(format!("no memory can hold {element:?}{shape:?}")));
        }
        let byte_len = if shape.contains(&0) { 0 } else { extent };
        Ok(Self { element, shape: shape.into(), byte_len })
    }

    /// A layout of `T`.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn of<T: Element>(shape: &[usize]) -> Result<Self> {
        Self::new(T::TYPE, shape)
    }

    /// The type of the elements.
    pub fn element(&self) -> ElementType {
        self.element
    }

    /// The sides, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The size in bytes.
    pub fn byte_len(&self) -> usize {
        self.byte_len
    }

    pub(crate) fn check_byte_len(&self, given: usize) -> Result<()> {
        if given != self.byte_len {
            return Err(invalid(format!("{self:?} takes {} bytes, not {given}", self.byte_len)));
        }
        Ok(())
    }

    pub(crate) fn check_element<T: Element>(&self) -> Result<()> {
        let bits = match self.element {
            ElementType::F16 | ElementType::Bf16 => ElementType::U16,
            ElementType::Bool => ElementType::U8,
            other => other,
        };
        if T::TYPE != self.element && T::TYPE != bits {
            return Err(invalid(format!("{self:?} does not hold {:?}", T::TYPE)));
        }
        Ok(())
    }
}

/// Lets one layout stand for a batch of one.
impl AsRef<[Layout]> for Layout {
    fn as_ref(&self) -> &[Layout] {
        std::slice::from_ref(self)
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{:?}", self.element, self.shape())
    }
}
