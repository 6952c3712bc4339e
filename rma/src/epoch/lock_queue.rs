//! Taking the lock on a rank, or a place in its queue.

use std::sync::Arc;
use std::time::Instant;

use hal_runtime::{ErrorKind, Result, ok_or_log};

use crate::state::{ControlLayout, WindowState};
use crate::transport::{LockStep, Routes, Update};

/// Waits for the lock in the order of asking, until the deadline.
#[inline(always)]
pub(super) fn acquire(
    state: &Arc<WindowState>,
    rank: usize,
    exclusive: bool,
    deadline: Option<Instant>,
) -> Result<()> {
    #[inline(never)]
    fn queue(mut request: LockRequest<'_>, deadline: Option<Instant>) -> Result<()> {
        request.state.routes.retry(request.rank, deadline, || request.attempt())
    }
    match step(&state.routes, rank, LockStep::Try { exclusive })? {
        0 => queue(LockRequest { state, rank, exclusive, leased: false, ticket: 0 }, deadline),
        _ => Ok(()),
    }
}

/// Takes the lock if it is free and nobody is ahead.
pub(super) fn try_acquire(routes: &Routes, rank: usize, exclusive: bool) -> Result<()> {
    entered_or_refused(routes, step(routes, rank, LockStep::Try { exclusive })? != 0)
}

/// A place in the queue for one rank's lock, until it is dropped.
pub(super) struct LockRequest<'a> {
    state: &'a Arc<WindowState>,
    rank: usize,
    exclusive: bool,
    leased: bool,
    /// 0 until it has been drawn.
    ticket: u32,
}

impl<'a> LockRequest<'a> {
    /// For a future. Its place lapses if it is not polled, so it holds up nobody for long.
    pub(super) fn leased(state: &'a Arc<WindowState>, rank: usize, exclusive: bool) -> Self {
        Self { state, rank, exclusive, leased: true, ticket: 0 }
    }

    /// Takes the lock if this request's turn has come, and else gives `WouldBlock`.
    pub(super) fn try_acquire(&mut self) -> Result<()> {
        entered_or_refused(&self.state.routes, self.attempt()?)
    }

    /// Joins the queue or renews its place there, and says whether it got the lock.
    fn attempt(&mut self) -> Result<bool> {
        let Self { state, exclusive, leased, ticket, .. } = *self;
        let (routes, rank) = (&state.routes, state.rank() as u32);
        let answer = step(routes, self.rank, LockStep::Queue { rank, ticket, exclusive, leased })?;
        self.ticket = (answer >> 1) as u32;
        Ok(answer & 1 != 0)
    }
}

impl Drop for LockRequest<'_> {
    fn drop(&mut self) {
        let (target, rank, ticket) = (self.rank, self.state.rank() as u32, self.ticket);
        if ticket != 0 {
            self.state.outside_loans(move |state| {
                // If this fails, so has the job, and nobody waits behind the ticket any more.
                let left = step(&state.routes, target, LockStep::Leave { rank, ticket });
                ok_or_log("leaving a lock's queue", left);
            });
        }
    }
}

fn entered_or_refused(routes: &Routes, has_entered: bool) -> Result<()> {
    if has_entered {
        return Ok(());
    }
    // The holder's release may be a message that is received only if this thread polls MPI.
    routes.team.waiter().poll();
    routes.team.check_loss().and(Err(ErrorKind::WouldBlock.into()))
}

#[inline(always)]
fn step(routes: &Routes, rank: usize, step: LockStep) -> Result<u64> {
    routes.update(ControlLayout::lock(rank), Update::Lock(step))
}
