//! Small accumulates that wait to go to one target together.

use std::ops::Range;

use super::issue::RUNS;
use crate::combine::combine;
use crate::element::{Kind, Op};

/// The most bytes that count as a small accumulate.
pub(super) const SMALL: usize = 64;

pub(super) struct Batch {
    pub(super) kind: Kind,
    pub(super) op: Op,
    /// Each element's displacement, and the position of its operand.
    places: Vec<(usize, usize)>,
    operands: Vec<u8>,
}

/// Elements that are all different, as MPI demands of one call.
#[derive(Default)]
pub(super) struct Round {
    pub(super) runs: Vec<Range<usize>>,
    pub(super) operands: Vec<u8>,
}

impl Batch {
    pub(super) fn new(kind: Kind, op: Op) -> Self {
        Self { kind, op, places: Vec::new(), operands: Vec::new() }
    }

    pub(super) fn accepts(&self, kind: Kind, op: Op) -> bool {
        (self.kind, self.op) == (kind, op) && self.places.len() + SMALL <= RUNS
    }

    pub(super) fn push(&mut self, displacement: usize, operands: &[u8]) {
        let first = self.operands.len();
        let offsets = (0..operands.len()).step_by(self.kind.size());
        self.places.extend(offsets.map(|offset| (displacement + offset, first + offset)));
        self.operands.extend_from_slice(operands);
    }

    /// An element's nth update goes in the nth round, so that its updates keep their order. Where
    /// the result is exactly the same, as it is not for floats, they are combined here instead.
    pub(super) fn into_rounds(mut self) -> Vec<Round> {
        let size = self.kind.size();
        let is_associative = self.kind.is_integer() || self.op == Op::Replace;
        self.places.sort_unstable();
        let mut rounds = vec![Round::default()];
        for updates in self.places.chunk_by(|a, b| a.0 == b.0) {
            for (nth, &(displacement, position)) in updates.iter().enumerate() {
                let operand = &self.operands[position..position + size];
                if is_associative && nth > 0 {
                    let last = rounds[0].operands.len() - size;
                    combine(self.kind, self.op, &mut rounds[0].operands[last..], operand);
                    continue;
                }
                if nth == rounds.len() {
                    rounds.push(Round::default());
                }
                rounds[nth].push(displacement, operand);
            }
        }
        rounds
    }
}

impl Round {
    fn push(&mut self, displacement: usize, operand: &[u8]) {
        match self.runs.last_mut() {
            Some(last) if last.end == displacement => last.end += operand.len(),
            _ => self.runs.push(displacement..displacement + operand.len()),
        }
        self.operands.extend_from_slice(operand);
    }
}
