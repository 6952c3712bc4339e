//! Operations as bytes, for a rank to do on its own memory at another's request.
//!
//! A request is any number of records. Its reply has what each of them fetched, in order, and then a
//! byte that says whether those bytes are an error instead.

use std::ops::Range;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use hal_runtime::Result;

use super::action::{Action, RegionRef, SlabRef, Span};
use super::control::Update;
use crate::element::{Kind, Op};
use crate::error::{invalid, pack, unpack};
use crate::operand::Layout;

/// Raise it whenever these records, the handshake, or anything in shared memory changes.
#[cfg(any(target_os = "linux", feature = "mpi"))]
pub(crate) const VERSION: u64 = 3;

/// The most bytes of data, and the most runs, in one record.
pub(crate) const PIECE: usize = 512 << 10;
pub(crate) const RUNS: usize = 2048;
/// More than the longest record.
pub(crate) const LONGEST: usize = PIECE + RUNS * size_of::<[u64; 2]>() + 256;

const PUT: u8 = 0;
const GET: u8 = 1;
const ACCUMULATE: u8 = 2;
const FETCH: u8 = 3;
const COMPARE_SWAP: u8 = 4;
const UPDATE: u8 = 5;

/// A rank's own memory and control words.
pub(crate) trait Target: Send + Sync {
    fn perform(&self, span: &Span<'_>, action: Action<'_>) -> Result<()>;

    fn update(&self, index: usize, update: Update) -> Result<u64>;

    /// Whether `perform` may have to wait, for a loan or for a device.
    fn may_block(&self) -> bool;
}

/// Appends one record: a byte each for the verb, the kind, the operation and whether there is a
/// region; then the number of runs, the region if any, the runs, and the data.
#[inline(always)]
pub(crate) fn encode_operation(
    request: &mut Vec<u8>,
    region: Option<RegionRef>,
    runs: &[Range<usize>],
    action: &Action<'_>,
) {
    let (verb, kind, op, data): (_, _, _, [&[u8]; 2]) = match *action {
        Action::Put(data) => (PUT, Kind::U8, Op::NoOp, [data, &[]]),
        Action::Get(_) => (GET, Kind::U8, Op::NoOp, [&[], &[]]),
        Action::Accumulate { kind, op, operands, previous: None } => {
            (ACCUMULATE, kind, op, [operands, &[]])
        }
        Action::Accumulate { kind, op, operands, .. } => (FETCH, kind, op, [operands, &[]]),
        Action::CompareSwap { kind, expected, new, .. } => {
            (COMPARE_SWAP, kind, Op::NoOp, [expected, new])
        }
    };
    request.extend_from_slice(&[verb, kind as u8, op as u8, region.is_some().into()]);
    request.extend_from_slice(bytes_of(&(runs.len() as u32)));
    if let Some(RegionRef { slot, len, address, .. }) = region {
        request.extend_from_slice(bytes_of(&[slot as u64, len as u64, address]));
    }
    for run in runs {
        request.extend_from_slice(bytes_of(&[run.start as u64, run.len() as u64]));
    }
    request.extend_from_slice(data[0]);
    request.extend_from_slice(data[1]);
}

pub(crate) fn encode_update(request: &mut Vec<u8>, index: usize, update: Update) {
    let [verb, operand, flags] = update.encode();
    request.extend_from_slice(&[UPDATE, 0, 0, 0]);
    request.extend_from_slice(bytes_of(&[index as u64, verb, operand, flags]));
}

/// Whether the first record of `request` is for a control word, and so never waits.
pub(crate) fn begins_with_update(request: &[u8]) -> bool {
    request.first() == Some(&UPDATE)
}

/// Takes the first record off `request`, does it, and appends what it fetched to `reply`.
#[inline]
pub(crate) fn execute(request: &mut &[u8], target: &dyn Target, reply: &mut Vec<u8>) -> Result<()> {
    let [verb, kind, op, has_region] = take::<[u8; 4]>(request)?;
    if verb == UPDATE {
        let [index, update @ ..] = take::<[u64; 4]>(request)?;
        let update = Update::decode(update).ok_or_else(malformed)?;
        reply.extend_from_slice(bytes_of(&target.update(index as usize, update)?));
        return Ok(());
    }
    let kind = *Kind::ALL.get(usize::from(kind)).ok_or_else(malformed)?;
    let op = *Op::ALL.get(usize::from(op)).ok_or_else(malformed)?;
    let runs = take::<u32>(request)?;
    let mut span = Span::contiguous(0, 0, 0);
    if has_region != 0 {
        let [slot, len, address] = take::<[u64; 3]>(request)?;
        let (slot, len) = (slot as usize, len as usize);
        span.region = Some(RegionRef { id: 0, slot, len, address, slab: SlabRef::default() });
    }
    let mut run = || take(request).map(|[at, len]: [u64; 2]| at as usize..(at + len) as usize);
    let layout;
    if runs == 1 {
        let run = run()?;
        (span.offset, span.len) = (run.start, run.len());
    } else {
        layout = Layout::indexed((0..runs).map(|_| run()).collect::<Result<Vec<_>>>()?)?;
        (span.len, span.layout) = (layout.len(), Some((&layout, 1)));
    }

    let fetched = reply.len();
    if !matches!(verb, PUT | ACCUMULATE) {
        reply.resize(fetched + span.len, 0);
    }
    let previous = &mut reply[fetched..];
    let mut data = || request.split_off(..span.len).ok_or_else(malformed);
    let action = match verb {
        PUT => Action::Put(data()?),
        GET => Action::Get(previous),
        ACCUMULATE => Action::Accumulate { kind, op, operands: data()?, previous: None },
        FETCH => Action::Accumulate { kind, op, operands: data()?, previous: Some(previous) },
        _ => Action::CompareSwap { kind, expected: data()?, new: data()?, previous },
    };
    target.perform(&span, action)
}

/// Ends the reply that begins at `start`.
pub(crate) fn end_reply(reply: &mut Vec<u8>, start: usize, outcome: Result<()>) {
    if let Err(error) = &outcome {
        reply.truncate(start);
        reply.extend_from_slice(&pack(error));
    }
    reply.push(outcome.is_err().into());
}

/// What a request fetched.
pub(crate) fn decode_reply(reply: &[u8]) -> Result<&[u8]> {
    match reply {
        [fetched @ .., 0] => Ok(fetched),
        [error @ .., _] => Err(error.try_into().map_or_else(|_| malformed(), unpack)),
        [] => Err(malformed()),
    }
}

#[inline]
pub(crate) fn take<T: Pod>(bytes: &mut &[u8]) -> Result<T> {
    bytes.split_off(..size_of::<T>()).map(pod_read_unaligned).ok_or_else(malformed)
}

#[cold]
fn malformed() -> hal_runtime::Error {
    invalid!("a message is of another version of this library")
}
