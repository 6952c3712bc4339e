//! Epochs that all ranks open and close together.

use std::ops::Range;
use std::sync::Arc;

use hal_runtime::Result;

use super::access::{Epoch, guard};
use super::assert::Assert;
use super::open::EpochKind;
use crate::borrowing::refuse_in_loan;
use crate::state::WindowState;
use crate::transport::Collective;

/// An epoch between two fences, in which every rank may reach every rank.
///
/// Dropping it completes this rank's operations, but is no fence: nobody is waited for or released.
#[derive(Debug)]
#[must_use = "an epoch between fences ends with `close`"]
pub struct Fence<'w, T>(Epoch<'w, T>);

guard!(Fence);

impl<'w, T> Fence<'w, T> {
    pub(crate) fn open(state: &'w Arc<WindowState>, assert: Assert) -> Result<Self> {
        let epochs = &state.epochs;
        let opened = refuse_in_loan().and_then(|()| {
            epochs.open_sole(&state.routes)?;
            epochs.open_exposure().inspect_err(|_| epochs.close_sole())?;
            Ok(Fence(Epoch::new(state, EpochKind::Fence, covered_after(state, assert))))
        });
        state.report(synchronise(state, assert, opened))
    }

    /// Waits until every rank has called it and all their operations are complete, and opens the
    /// next epoch.
    ///
    /// # Errors
    /// Those of [every collective](crate::Comm#errors-of-every-collective).
    pub fn fence(&mut self) -> Result<()> {
        self.fence_with(Assert::NONE)
    }

    /// [`fence`](Self::fence), with assertions.
    ///
    /// # Errors
    /// Also `InvalidInput` for an assertion that is not for fences.
    pub fn fence_with(&mut self, assert: Assert) -> Result<()> {
        let state = self.0.state();
        state.report(synchronise(state, assert, Ok(())))?;
        self.0.open.covers = covered_after(state, assert);
        Ok(())
    }

    /// The last fence, which opens no epoch.
    ///
    /// # Errors
    /// Those of [every collective](crate::Comm#errors-of-every-collective).
    pub fn close(mut self) -> Result<()> {
        self.fence()?;
        self.0.open.end()
    }
}

#[inline]
fn covered_after(state: &WindowState, assert: Assert) -> Range<usize> {
    0..if assert.contains(Assert::NO_SUCCEED) { 0 } else { state.team().size() }
}

#[inline]
fn synchronise<R>(state: &WindowState, assert: Assert, outcome: Result<R>) -> Result<R> {
    let allowed = Assert::NO_STORE | Assert::NO_PUT | Assert::NO_PRECEDE | Assert::NO_SUCCEED;
    Collective::run(state.team(), |all| {
        let outcome = assert.check(allowed, "a fence").and(state.routes.flush_all()).and(outcome);
        let outcome = all.agree("fence", &[], outcome)?;
        state.routes.acquire().map(|()| outcome)
    })
}
