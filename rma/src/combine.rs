//! The loops that combine one run of elements into another.

use bytemuck::{bytes_of, pod_read_unaligned};
use hal_runtime::Result;

use crate::element::{Element, Kind, Op, with_type};
use crate::error::invalid;

/// How a collective combines the ranks' elements.
#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    pub(crate) kind: Kind,
    pub(crate) op: Op,
}

impl Reduction {
    /// For a collective without data.
    pub(crate) const NONE: Self = Self { kind: Kind::U8, op: Op::NoOp };

    #[inline]
    pub(crate) fn check(self) -> Result<()> {
        match self.op {
            op @ (Op::Replace | Op::NoOp) => {
                Err(invalid!("{op:?} is for windows, and cannot reduce"))
            }
            op => self.kind.check(op),
        }
    }

    pub(crate) fn apply(self, target: &mut [u8], operands: &[u8]) {
        combine(self.kind, self.op, target, operands);
    }
}

/// Sets each element of `target` to `op` of itself and the same element of `operands`. Neither
/// need be aligned.
#[inline(always)]
pub(crate) fn combine(kind: Kind, op: Op, target: &mut [u8], operands: &[u8]) {
    if operands.len() == kind.size() {
        with_type!(kind, combine_one(op, target, operands));
    } else {
        combine_many(kind, op, target, operands);
    }
}

#[inline]
fn combine_one<T: Element>(op: Op, target: &mut [u8], operand: &[u8]) {
    let result = pod_read_unaligned::<T>(target).combine(op, pod_read_unaligned(operand));
    target.copy_from_slice(bytes_of(&result));
}

fn combine_many(kind: Kind, op: Op, target: &mut [u8], operands: &[u8]) {
    match op {
        Op::NoOp => {}
        Op::Replace => target.copy_from_slice(operands),
        _ => with_type!(kind, combine_vectorised(op, target, operands)),
    }
}

/// Uses the widest vector instructions that the processor has.
fn combine_vectorised<T: Element>(op: Op, target: &mut [u8], operands: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn avx2<T: Element>(op: Op, target: &mut [u8], operands: &[u8]) {
            combine_each::<T>(op, target, operands);
        }
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::<T>(op, target, operands) };
    }
    combine_each::<T>(op, target, operands);
}

#[inline(always)]
fn combine_each<T: Element>(op: Op, target: &mut [u8], operands: &[u8]) {
    let pairs = target.chunks_exact_mut(size_of::<T>()).zip(operands.chunks_exact(size_of::<T>()));
    // A loop per operation, since one that branches on it would not be vectorised.
    macro_rules! loops {
        ($($op:ident)*) => {
            match op {
                $(Op::$op if T::KIND.supports(Op::$op) => {
                    for (target, operand) in pairs {
                        combine_one::<T>(Op::$op, target, operand);
                    }
                })*
                _ => {}
            }
        };
    }
    loops!(Sum Product Min Max BitAnd BitOr BitXor LogicalAnd LogicalOr LogicalXor MinLoc MaxLoc);
}
