//! Post, start, complete and wait: epochs between chosen groups of ranks.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hal_runtime::Result;

use super::access::{Epoch, guard};
use super::assert::Assert;
use super::open::EpochKind;
use crate::borrowing::refuse_in_loan;
use crate::error::{invalid, would_block};
use crate::group::Group;
use crate::retry::retry;
use crate::state::WindowState;
use crate::transport::{Awaited, Update, WaitLimit};

/// An epoch in which this rank may reach the ranks that it [started](crate::Window::start) on.
///
/// Dropping it is [`complete`](Self::complete) without the error.
#[derive(Debug)]
#[must_use = "dropping it completes the epoch"]
pub struct Started<'w, T>(Epoch<'w, T>);

guard!(Started);

/// An epoch in which the ranks that this one [posted](crate::Window::post) to may reach it.
///
/// Dropping it waits for nobody, so their operations may then be incomplete.
#[derive(Debug)]
#[must_use = "an exposure epoch ends with `wait`"]
pub struct Exposure<'w> {
    state: Cow<'w, Arc<WindowState>>,
    /// The origins that have not been seen to complete, or `None` once the epoch has ended.
    pending: Option<Vec<usize>>,
}

impl<'w, T> Started<'w, T> {
    pub(crate) fn open(
        state: &'w Arc<WindowState>,
        targets: &Group,
        assert: Assert,
        deadline: Option<Instant>,
    ) -> Result<Self> {
        let allowed = assert.check(Assert::NO_CHECK, "a start");
        state.report(allowed.and_then(|()| members(state, targets)).and_then(|targets| {
            state.epochs.open_sole(&state.routes)?;
            await_posts(state, &targets, deadline).inspect_err(|_| state.epochs.close_sole())?;
            let first = targets.first().map_or(0..0, |first| *first..first + 1);
            Ok(Started(Epoch::new(state, EpochKind::Started(targets), first)))
        }))
    }

    /// Completes this rank's operations, and tells the targets so. It does not wait for their calls.
    ///
    /// # Errors
    /// `Lost` if a rank has failed, and the errors of operations that were still under way. `InUse`
    /// within a [loan](crate::Window::with_local): the epoch is then completed when that ends.
    pub fn complete(self) -> Result<()> {
        self.0.open.end()
    }
}

impl<'w> Exposure<'w> {
    pub(crate) fn open(
        state: &'w Arc<WindowState>,
        origins: &Group,
        assert: Assert,
    ) -> Result<Self> {
        let allowed = assert.check(Assert::NO_CHECK | Assert::NO_STORE | Assert::NO_PUT, "a post");
        state.report(allowed.and_then(|()| members(state, origins)).and_then(|origins| {
            state.epochs.open_exposure()?;
            let mut exposure = Exposure { state: Cow::Borrowed(state), pending: Some(origins) };
            state.routes.sync()?;
            for &origin in exposure.pending.get_or_insert_default().iter() {
                count(&state.epochs.peers[origin].posts);
                state.routes.update(state.words.posts(origin, state.rank()), Update::Add(1))?;
            }
            Ok(exposure)
        }))
    }

    /// Blocks until every origin has [completed](Started::complete), which ends the epoch.
    ///
    /// # Errors
    /// `Lost` if one has failed, or has left without completing.
    pub fn wait(mut self) -> Result<()> {
        self.wait_until(None)
    }

    /// Like [`wait`](Self::wait), without waiting. Once it has succeeded, it always does.
    ///
    /// # Errors
    /// Also `WouldBlock`.
    #[doc(alias = "test")]
    pub fn try_wait(&mut self) -> Result<()> {
        would_block(self.wait_timeout(Duration::ZERO))
    }

    /// Like [`wait`](Self::wait), for at most `timeout`.
    ///
    /// # Errors
    /// Also `TimedOut`.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<()> {
        self.wait_until(Instant::now().checked_add(timeout))
    }

    /// Like [`wait`](Self::wait), as a future for any runtime. Dropping it leaves the epoch open.
    ///
    /// # Errors
    /// As [`wait`](Self::wait).
    pub async fn wait_async(&mut self) -> Result<()> {
        retry(|| self.try_wait()).await
    }

    /// The same epoch, no longer tied to a borrow of the window.
    pub fn into_owned(mut self) -> Exposure<'static> {
        Exposure { state: Cow::Owned(Arc::clone(&self.state)), pending: self.pending.take() }
    }

    fn wait_until(&mut self, deadline: Option<Instant>) -> Result<()> {
        let state = &**self.state;
        if let Some(pending) = &mut self.pending {
            state.report(await_completions(state, pending, deadline))?;
            self.pending = None;
            state.epochs.close_exposure();
        }
        Ok(())
    }
}

impl Drop for Exposure<'_> {
    fn drop(&mut self) {
        if self.pending.is_some() {
            self.state.epochs.close_exposure();
        }
        if let Cow::Owned(state) = &self.state {
            state.outlive_loans();
        }
    }
}

/// What the window calls the members of `group`, sorted.
fn members(state: &WindowState, group: &Group) -> Result<Vec<usize>> {
    refuse_in_loan()?;
    let translate = |rank| {
        (group.translate(rank, &state.team().roster.group))
            .ok_or_else(|| invalid!("rank {rank} of the group is not a rank of the window"))
    };
    let mut members = (0..group.size()).map(translate).collect::<Result<Vec<_>>>()?;
    members.sort_unstable();
    Ok(members)
}

/// Waits for a post from every target. Only then are the posts counted as used.
fn await_posts(state: &WindowState, targets: &[usize], deadline: Option<Instant>) -> Result<()> {
    for &target in targets {
        let used = state.epochs.peers[target].starts.load(Relaxed);
        let word = state.words.posts(state.rank(), target);
        let limit = WaitLimit { awaited: Awaited::Rank(target), deadline };
        state.routes.wait(word.index, |posts| posts > used, limit)?;
    }
    targets.iter().for_each(|&target| count(&state.epochs.peers[target].starts));
    Ok(())
}

fn await_completions(
    state: &WindowState,
    pending: &mut Vec<usize>,
    deadline: Option<Instant>,
) -> Result<()> {
    refuse_in_loan()?;
    while let Some(&origin) = pending.last() {
        let wanted = state.epochs.peers[origin].posts.load(Relaxed);
        let word = state.words.completions(state.rank(), origin);
        let limit = WaitLimit { awaited: Awaited::Rank(origin), deadline };
        state.routes.wait(word.index, |completions| completions >= wanted, limit)?;
        pending.pop();
    }
    state.routes.acquire()
}

/// Adds one to a counter. Only the open epoch writes it, so that need not be one atomic step.
fn count(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Relaxed);
}
