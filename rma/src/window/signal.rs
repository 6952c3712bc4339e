//! Signals, as OpenSHMEM has them: counters that say that data has arrived.

use std::time::Instant;

use hal_runtime::Result;

use crate::borrowing::refuse_in_loan;
use crate::state::WindowState;
use crate::transport::{Awaited, WaitLimit};

/// How [`Window::wait_signal`](crate::Window::wait_signal) compares a signal with a value.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Compare {
    /// `signal == value`
    Equal,
    /// `signal != value`
    NotEqual,
    /// `signal > value`
    Greater,
    /// `signal >= value`
    AtLeast,
    /// `signal < value`
    Less,
    /// `signal <= value`
    AtMost,
}

impl Compare {
    fn holds(self, signal: u64, value: u64) -> bool {
        match self {
            Self::Equal => signal == value,
            Self::NotEqual => signal != value,
            Self::Greater => signal > value,
            Self::AtLeast => signal >= value,
            Self::Less => signal < value,
            Self::AtMost => signal <= value,
        }
    }
}

pub(super) fn wait(
    state: &WindowState,
    index: usize,
    compare: Compare,
    value: u64,
    deadline: Option<Instant>,
) -> Result<u64> {
    let word = refuse_in_loan().and(state.words.signal(state.rank(), index));
    state.report(word.and_then(|word| {
        let test = |signal| compare.holds(signal, value);
        let limit = WaitLimit { awaited: Awaited::AnyOther, deadline };
        let signal = state.routes.wait(word.index, test, limit)?;
        state.routes.sync().map(|()| signal)
    }))
}
