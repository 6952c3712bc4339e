//! The state behind a [`Queue`](crate::Queue), and the ways to wait for its commands.

use std::any::Any;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, TryLockError, Weak};

use super::in_flight::{FenceStatus, Fences, InFlight};
use super::position::{Patience, Position, Progress, Retire};
use super::turn::{Turn, TurnState};
use super::{Deferred, DeviceState, Op, Staging, reentry};
use crate::backend::{self, Fence, Span};
use crate::primitive::{Mutex, MutexGuard, lock};
use crate::wait::{SpinLock, blocking};
use crate::{Place, Result};

pub(crate) struct Timeline {
    pub(crate) backend: Deferred<dyn backend::Queue>,
    /// Whether others put work on the native queue too.
    pub(crate) is_adopted: bool,
    turn: Mutex<TurnState>,
    pub(super) in_flight: InFlight,
    pub(super) staging: SpinLock<Staging>,
    /// Whether the last `Queue` handle has gone. The watcher looks at least once in a tick.
    is_closed: AtomicBool,
}

impl Timeline {
    pub(crate) fn new(
        device: &Arc<DeviceState>,
        backend: Box<dyn backend::Queue>,
        is_adopted: bool,
    ) -> Arc<Self> {
        Arc::new_cyclic(|timeline: &Weak<Self>| Self {
            backend: device.reaper.guard(backend),
            is_adopted,
            turn: Mutex::new(TurnState::default()),
            in_flight: InFlight::new(device.clone(), Progress::new(Some(timeline.clone()))),
            staging: SpinLock::default(),
            is_closed: AtomicBool::new(false),
        })
    }

    /// The queue that a position is in. `None` if it has ended, or is a copy by the host.
    pub(crate) fn of(position: &Position) -> Option<Arc<Self>> {
        (position.progress.queue()? as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    #[inline]
    pub(crate) fn device(&self) -> &Arc<DeviceState> {
        &self.in_flight.device
    }

    #[inline]
    pub(crate) fn progress(&self) -> &Arc<Progress> {
        &self.in_flight.progress
    }

    /// Lets the watcher end, and the native queue with it, as soon as the work has.
    pub(crate) fn close(&self) {
        if self.device().process.is_current() {
            self.trim_staging(0);
            self.is_closed.store(true, Relaxed);
            self.progress().watcher_wanted.notify_one();
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    #[inline]
    pub(super) fn try_turn(&self) -> Option<Turn<'_>> {
        match self.turn.try_lock() {
            Ok(state) => Some(self.turn_with(state)),
            Err(TryLockError::Poisoned(poisoned)) => Some(self.turn_with(poisoned.into_inner())),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    #[inline(always)]
    pub(super) fn take_turn(&self) -> Result<Turn<'_>> {
        reentry::check_outside(self.progress())?;
        Ok(self.try_turn().unwrap_or_else(|| self.turn_with(self.wait_for_turn())))
    }

    #[cold]
    fn wait_for_turn(&self) -> MutexGuard<'_, TurnState> {
        blocking(|| lock(&self.turn))
    }

    #[inline]
    fn turn_with<'a>(&'a self, state: MutexGuard<'a, TurnState>) -> Turn<'a> {
        Turn { state, backend: &*self.backend, in_flight: &self.in_flight }
    }

    /// Makes sure that a fence covers the command. False if that would block, and may not.
    pub(super) fn ensure_fenced(&self, sequence: u64, patience: Patience) -> Result<bool> {
        loop {
            let mut turn = match (self.try_turn(), patience) {
                (Some(turn), _) => turn,
                (None, Patience::Poll) => return Ok(false),
                (None, Patience::Block) => self.take_turn()?,
            };
            match self.in_flight.fence_status(sequence) {
                FenceStatus::Retired => return Ok(true),
                FenceStatus::Fence(_fence) => {
                    // The fence may hold a user's error, whose destructor must find no lock held.
                    drop(turn);
                    return Ok(true);
                }
                FenceStatus::Unfenced => turn.place_marker(),
                FenceStatus::Held => {
                    if let Some(parent) = turn.issue_held()
                        && !parent.advance(patience)?
                    {
                        return Ok(false);
                    }
                }
            }
        }
    }

    /// The native fence that covers a command, unless the command has been retired.
    pub(crate) fn fence(&self, sequence: u64) -> Result<Option<Arc<dyn Fence>>> {
        self.device().process.check()?;
        loop {
            match self.in_flight.fence_status(sequence) {
                FenceStatus::Retired => return Ok(None),
                FenceStatus::Fence(fence) => return Ok(Some(fence)),
                FenceStatus::Unfenced | FenceStatus::Held => {
                    self.ensure_fenced(sequence, Patience::Block)?
                }
            };
        }
    }

    /// Retires whatever has ended.
    pub(super) fn poll(&self) {
        // Polling fails only after a fork, when nothing ends any more.
        _ = self.advance(self.progress().submitted(), Patience::Poll);
    }

    /// Notes that a caller has been handed the command's failure.
    pub(crate) fn see_failure(&self, op: &Op) {
        if self.device().process.is_current() {
            self.in_flight.see_failure(op);
        }
    }

    /// Pinned bytes for one command of this queue.
    pub(crate) fn stage(&self, bytes: usize) -> Result<Span> {
        self.device().check()?;
        if bytes > Staging::SMALL {
            return self.device().alloc_pinned_span(bytes);
        }
        let mut has_polled = false;
        loop {
            let mut staging = self.staging.lock();
            if let Some(span) = staging.cut(bytes) {
                return Ok(span);
            }
            let is_at_limit = staging.is_at_limit();
            drop(staging);
            let oldest = self.progress().retired() + 1;
            if !std::mem::replace(&mut has_polled, true) {
                self.poll();
            } else if is_at_limit && oldest <= self.progress().submitted() {
                self.advance(oldest, Patience::Block)?;
            } else {
                let chunk = self.device().alloc_block(Staging::CHUNK, Place::Pinned, false)?;
                self.staging.lock().add(chunk);
            }
        }
    }

    /// Gives back all but `keep` chunks of staging memory.
    pub(super) fn trim_staging(&self, keep: usize) {
        let _chunks = self.staging.lock().trim(keep);
    }
}

impl Retire for Timeline {
    fn advance(&self, target: u64, patience: Patience) -> Result<()> {
        self.device().process.check()?;
        if patience == Patience::Block && self.progress().retired() < target {
            reentry::check_outside(self.progress())?;
            // Sleep once, on the last fence. The loop below reads each fence's outcome.
            if self.progress().retired() + 1 < target {
                _ = self.fence(target)?.map(|last| blocking(|| last.wait()));
            }
        }
        while let oldest = self.progress().retired() + 1
            && oldest <= target
        {
            let mut fences = Fences::new();
            self.in_flight.oldest_fences(target, &mut fences);
            let goes_on = if fences.is_empty() {
                self.ensure_fenced(oldest, patience)?
            } else {
                self.in_flight.retire_fenced(&fences, patience)?
            };
            if !goes_on {
                break;
            }
        }
        Ok(())
    }

    fn reclaim(&self) {
        self.poll();
        self.trim_staging(0);
    }
}
