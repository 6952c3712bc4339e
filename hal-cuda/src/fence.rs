//! Fences, which are CUDA events. No host callback is involved: those never run after a fault.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use hal_core::{Result, backend, ok_or_log};

use crate::driver::frees::FreeHold;
use crate::driver::sys::CUevent_flags::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
use crate::driver::sys::{CUevent, CUresult, CUstream};
use crate::driver::{Context, Functions, LIFE, Owned, call, check, get, status_of};
use crate::lock;

/// A wait polls flat out for this long, which covers a short command from launch to end.
const SPIN: Duration = Duration::from_micros(50);
/// It then polls and yields for this long. After that it sleeps in the driver, whose delay in waking
/// it is small beside the wait.
const YIELD: Duration = Duration::from_millis(4);
const SPARE_EVENTS: usize = 1024;

/// One queue's events, which are reused because creating one costs more than recording it.
pub(crate) struct EventPool {
    context: Arc<Context>,
    pub timed: bool,
    spare: Mutex<Vec<Owned<CUevent>>>,
}

impl EventPool {
    pub(crate) fn new(context: &Arc<Context>, timed: bool) -> Arc<Self> {
        Arc::new(Self { context: context.clone(), timed, spare: Mutex::default() })
    }

    /// # Safety
    /// The context is current, and the stream is its own and alive.
    pub(crate) unsafe fn record(self: &Arc<Self>, stream: CUstream) -> Result<PooledEvent> {
        let spare = lock(&self.spare).pop();
        let event = spare.map_or_else(|| self.create(), Ok)?;
        // SAFETY: the caller's promise. A stream that still waits for the event's last recording
        // is not affected by this one.
        unsafe { call!(cuEventRecord(event.get(), stream)) }?;
        Ok(PooledEvent { event: ManuallyDrop::new(event), pool: self.clone() })
    }

    fn create(&self) -> Result<Owned<CUevent>> {
        let timing = if self.timed { 0 } else { CU_EVENT_DISABLE_TIMING as u32 };
        let flags = CU_EVENT_BLOCKING_SYNC as u32 | timing;
        // SAFETY: `record` has the context current, and the event is new.
        unsafe { Ok(Owned::new(&self.context, get!(cuEventCreate(_, flags))?)) }
    }
}

/// An event that goes back to its queue on drop.
pub(crate) struct PooledEvent {
    event: ManuallyDrop<Owned<CUevent>>,
    pool: Arc<EventPool>,
}

impl Drop for PooledEvent {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let event = unsafe { ManuallyDrop::take(&mut self.event) };
        if !LIFE.is_forked() {
            let mut spare = lock(&self.pool.spare);
            if spare.len() < SPARE_EVENTS {
                spare.push(event);
            }
        }
    }
}

pub(crate) struct CudaFence {
    start: Option<PooledEvent>,
    end: PooledEvent,
    /// The first outcome stands, so that a later fault does not undo a success.
    outcome: OnceLock<Result<()>>,
    /// Holds frees back while a kernel that waits for the host runs, until the outcome is known.
    hold: Mutex<Option<FreeHold>>,
}

impl CudaFence {
    pub(crate) fn new(
        start: Option<PooledEvent>,
        end: PooledEvent,
        hold: Option<FreeHold>,
    ) -> Self {
        Self { start, end, outcome: OnceLock::new(), hold: Mutex::new(hold) }
    }

    pub(crate) fn event(&self) -> CUevent {
        self.end.event.get()
    }

    pub(crate) fn context(&self) -> &Context {
        self.end.event.context()
    }

    /// Whether the stream has passed the event. The context is current.
    fn query(&self) -> Result<bool> {
        // SAFETY: the event is alive.
        let status = unsafe { status_of!(cuEventQuery(self.event())) };
        if status == CUresult::CUDA_ERROR_NOT_READY as u32 {
            return Ok(false);
        }
        check("cuEventQuery", status).map(|()| true)
    }

    /// The context is current.
    fn block(&self) -> Result<()> {
        let start = Instant::now();
        while !self.query()? {
            match start.elapsed() {
                waited if waited < SPIN => std::hint::spin_loop(),
                waited if waited < YIELD => std::thread::yield_now(),
                // SAFETY: the event is alive.
                _ => return unsafe { call!(cuEventSynchronize(self.event())) },
            }
        }
        Ok(())
    }

    fn settle(&self, outcome: Result<()>) -> Result<()> {
        let first = || {
            drop(lock(&self.hold).take());
            outcome
        };
        self.outcome.get_or_init(first).clone()
    }

    fn in_context<T>(&self, ask: fn(&Self) -> Result<T>) -> Result<T> {
        let answer = self.context().enter_relaxed().and_then(|_current| ask(self));
        answer.map_err(|error| self.context().lost(error))
    }
}

// SAFETY: an event completes after all that precedes it in its stream, and every error is `Lost`.
unsafe impl backend::Fence for CudaFence {
    fn poll(&self) -> Option<Result<()>> {
        if let Some(known) = self.outcome.get() {
            return Some(known.clone());
        }
        let outcome =
            self.in_context(Self::query).map(|passed| passed.then_some(())).transpose()?;
        Some(self.settle(outcome))
    }

    fn wait(&self) -> Result<()> {
        let outcome = self.outcome.get().cloned().unwrap_or_else(|| self.in_context(Self::block));
        self.settle(outcome)
    }

    fn duration(&self) -> Option<Duration> {
        // `cudarc` declares it only before CUDA 13, but later drivers still export it.
        type Elapsed = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> u32;
        let (start, mut milliseconds) = (self.start.as_ref()?.event.get(), 0.0);
        let _current = ok_or_log("timing a command", self.context().enter_relaxed())?;
        // SAFETY: this is its type in `cuda.h`, and both events are alive.
        let status = unsafe {
            let elapsed: Elapsed = std::mem::transmute(Functions::get().cuEventElapsedTime);
            elapsed(&raw mut milliseconds, start, self.event())
        };
        ok_or_log("timing a command", check("cuEventElapsedTime", status))?;
        Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).ok()
    }
}
