//! Accumulates that an MPI gets wrong, done in another way.
//!
//! MPICH 4.0 compares unsigned integers as signed ones, and Open MPI 4.1 aborts on `MPI_SHORT_INT`.

use std::sync::OnceLock;

use hal_core::Result;

use super::library::enter;
use super::sys::{self, call};
use crate::combine::combine;
use crate::element::{Kind, Op};
use crate::transport::{Action, Span, Transport};

/// The signed kind of the same size, if this MPI would get `op` on `kind` wrong.
#[inline]
pub(super) fn mistaken_for(kind: Kind, op: Op) -> Result<Option<Kind>> {
    static IS_MISTAKEN: OnceLock<bool> = OnceLock::new();
    let signed = match (op, kind) {
        (Op::Min | Op::Max, Kind::U8) => Kind::I8,
        (Op::Min | Op::Max, Kind::U16) => Kind::I16,
        (Op::Min | Op::Max, Kind::U32) => Kind::I32,
        (Op::Min | Op::Max, Kind::U64) => Kind::I64,
        _ => return Ok(None),
    };
    let _mpi = enter()?;
    let is_mistaken = IS_MISTAKEN.get_or_init(|| {
        let (most, mut greatest) = (u64::MAX, 0_u64);
        let (from, to) = ((&raw const most).cast(), (&raw mut greatest).cast());
        // SAFETY: the library is entered, and each side is one element.
        _ = unsafe {
            call!(MPI_Reduce_local(from, to, 1, sys::datatype(Kind::U64), sys::operation(Op::Max)))
        };
        greatest != most
    });
    Ok(is_mistaken.then_some(signed))
}

/// Turns unsigned integers into signed ones in the same order, and back.
pub(super) fn flip_signs(data: &mut [u8], kind: Kind) {
    let top = if cfg!(target_endian = "little") { kind.size() - 1 } else { 0 };
    data.chunks_exact_mut(kind.size()).for_each(|element| element[top] ^= 0x80);
}

/// Whether MPI cannot be trusted with `action`.
#[inline]
pub(super) fn is_affected(action: &Action<'_>) -> Result<bool> {
    match *action {
        Action::Accumulate { kind: Kind::LocI16, .. } => Ok(true),
        Action::Accumulate { kind, op, .. } => Ok(mistaken_for(kind, op)?.is_some()),
        _ => Ok(false),
    }
}

/// Does an accumulate by compare-and-swap, an element at a time.
pub(super) fn emulate(
    window: &dyn Transport,
    span: &Span<'_>,
    mut action: Action<'_>,
) -> Result<()> {
    span.for_each_piece(action.alignment(), 1, |runs, packed| {
        let Action::Accumulate { kind, op, operands, previous } = action.part(packed) else {
            unreachable!("only accumulates are affected")
        };
        let element =
            Span { region: span.region, ..Span::contiguous(span.rank, runs[0].start, kind.size()) };
        let mut expected = vec![0; kind.size()];
        loop {
            let (mut new, mut found) = (expected.clone(), expected.clone());
            combine(kind, op, &mut new, operands);
            let kind = if kind == Kind::LocI16 { Kind::U64 } else { kind };
            let swap =
                Action::CompareSwap { kind, expected: &expected, new: &new, previous: &mut found };
            window.perform(&element, swap)?;
            if found == expected {
                previous.into_iter().for_each(|previous| previous.copy_from_slice(&found));
                return Ok(());
            }
            expected = found;
        }
    })
}
