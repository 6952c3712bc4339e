//! A request's way from the line, through the driver, to its caller.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use hal_runtime::wait::{Backoff, Key, block_on_until, has_passed};
use hal_runtime::{Buffer, Error, ErrorKind, Place, Result};

use crate::heap::BlockId;
use crate::inner::PoolInner;
use crate::report;
use crate::request::{Request, Want};
use crate::state::PoolState;
use crate::store::{DriverStep, Grant, Layout, MapCall, Store};

/// How long a `try_` waits for a driver call that another thread is making.
const DRIVER_PATIENCE: Duration = Duration::from_secs(2);
/// If no memory has come back for this long, holding a request back helps no earlier waiter. So at
/// its deadline such a request takes what is free, rather than time out.
const STANDSTILL: Duration = Duration::from_millis(100);

thread_local! {
    /// Whether this thread is getting memory from a driver, which can run wakers and destructors.
    static IS_MAPPING: Cell<bool> = const { Cell::new(false) };
}

/// What a request has been given.
#[derive(Default)]
pub(crate) struct Served {
    /// Empty if the request asked for nothing, if a reservation is complete, or if it bypassed the line.
    pub(crate) blocks: Vec<BlockId>,
    pub(crate) buffers: Vec<Buffer<u8>>,
    pub(crate) share: Option<Arc<PoolInner>>,
}

/// Why a request has no answer yet.
#[derive(Clone, Copy, Eq, PartialEq)]
enum WaitCause {
    /// The budget is spent, or the room is being kept for an earlier request.
    Budget,
    /// The memory has been set aside, but another thread's driver call has to end first.
    Driver,
}

/// How long a blocking request waits.
#[derive(Clone, Copy)]
pub(crate) enum WaitLimit {
    /// For nothing but the driver.
    None,
    For(Duration),
}

impl WaitLimit {
    pub(crate) const FOREVER: Self = Self::For(Duration::MAX);
}

/// Takes a request through the line, blocking for as long as `wait` allows.
pub(crate) fn obtain(
    inner: &Arc<PoolInner>,
    request: Arc<Request>,
    wait: WaitLimit,
) -> Result<Served> {
    let mut ticket = Ticket::join(inner, &request)?;
    let WaitLimit::For(timeout) = wait else { return ticket.try_collect() };
    let deadline = Instant::now().checked_add(timeout);
    let cause = match ticket.poll_now() {
        Ok(answer) => return answer,
        Err(cause) => cause,
    };
    inner.edit(|state| state.ledger.waits += 1);
    if let (WaitCause::Budget, Want::Buffers(sizes), Some(queue)) =
        (cause, &request.want, &request.queue)
        && let [bytes] = sizes[..]
        && !cfg!(loom)
        && inner.edit(|state| state.line[ticket.key].shortage.is_none())
    {
        // Memory that is handed to a thread in line idles until that thread runs, which would turn
        // each brief shortage into a convoy. So the thread first spins outside the line.
        drop(ticket);
        let mut backoff = Backoff::new();
        while !has_passed(deadline) && backoff.try_snooze() {
            inner.poll_device();
            if let Some(buffer) = inner.take_at_once(bytes, queue, request.site, &request.label) {
                return Ok(Served { buffers: vec![buffer], ..Served::default() });
            }
        }
        ticket = Ticket::join(inner, &request)?;
    }
    ticket.collect_until(deadline)
}

pub(crate) async fn obtain_async(inner: &Arc<PoolInner>, request: Arc<Request>) -> Result<Served> {
    let mut ticket = Ticket::join(inner, &request)?;
    if let Ok(answer) = ticket.poll_now() {
        return answer;
    }
    inner.try_edit(|state| state.ledger.waits += 1);
    ticket.collect().await
}

/// A request's place in line. Dropping it leaves the line, and returns whatever had been set aside.
struct Ticket<'a> {
    inner: &'a Arc<PoolInner>,
    request: Arc<Request>,
    key: Key,
    has_left: bool,
}

impl<'a> Ticket<'a> {
    fn join(inner: &'a Arc<PoolInner>, request: &Arc<Request>) -> Result<Self> {
        inner.device.check()?;
        let has_parked = inner.edit(|state| {
            // It may take memory that is still in use, so it first learns what has become idle.
            if request.behind_events {
                state.store.heap.park_all();
            }
            state.store.heap.occupancy().parked > 0
        });
        if has_parked {
            inner.poll_device();
        }
        let key = inner.edit(|state| state.join(request))?;
        Ok(Self { inner, request: request.clone(), key, has_left: false })
    }

    /// The answer, if there is one without waiting.
    fn poll_now(&mut self) -> Result<Result<Served>, WaitCause> {
        match self.poll(None) {
            // The attempt has parked the blocks in its way, whose commands may have ended unnoticed.
            Err(WaitCause::Budget) if self.inner.poll_device() => self.poll(None),
            outcome => outcome,
        }
    }

    /// Waits for nothing but the driver.
    fn try_collect(mut self) -> Result<Served> {
        if let Ok(answer) = self.poll_now() {
            return answer;
        }
        let answered = poll_fn(|context| match self.poll(Some(context.waker())) {
            Err(WaitCause::Driver) => Poll::Pending,
            outcome => Poll::Ready(outcome.ok()),
        });
        let answer = block_on_until(answered, Instant::now() + DRIVER_PATIENCE);
        answer.ok().flatten().unwrap_or_else(|| Err(ErrorKind::WouldBlock.into()))
    }

    fn collect_until(mut self, deadline: Option<Instant>) -> Result<Served> {
        if !cfg!(loom) && IS_MAPPING.get() {
            let message = "a waker or a destructor cannot wait while the pool's call runs it";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let returns = |state: &mut PoolState| state.store.heap.occupancy().returns;
        let (standstill, before) = (Instant::now() + STANDSTILL, self.inner.edit(returns));
        if let Ok(answer) = block_on_until(self.collect(), deadline) {
            return answer;
        }
        self.inner.edit(|state| {
            let is_waiting = state.line[self.key].answer.is_none();
            if is_waiting && has_passed(Some(standstill)) && returns(state) == before {
                state.try_answer(self.key);
            }
        });
        self.poll(None).unwrap_or_else(|cause| Err(self.time_out(cause)))
    }

    async fn collect(&mut self) -> Result<Served> {
        poll_fn(|context| self.poll(Some(context.waker())).map_or(Poll::Pending, Poll::Ready)).await
    }

    /// Serves the line, and maps this request's memory if it has been granted. Only the request's
    /// own thread does that, so one that is not being polled has no work that others wait for.
    fn poll(&mut self, waker: Option<&Waker>) -> Result<Result<Served>, WaitCause> {
        // The new waker is swapped for the stored one, so that the old one is dropped outside the lock.
        let (key, mut waker) = (self.key, waker.cloned());
        loop {
            if let Err(error) = self.inner.device.check() {
                return Ok(Err(error));
            }
            let step = self.inner.edit(|state| {
                state.serve(Some(key));
                let limit = state.limit(key);
                let step = match &mut state.line[key].answer {
                    Some(Ok(grant)) => Ok(Some(state.store.next_step(grant, limit))),
                    Some(Err(error)) => Err(error.clone()),
                    None => Ok(None),
                };
                if matches!(step, Ok(Some(DriverStep::Wait))) {
                    state.line.await_driver(key);
                }
                if matches!(step, Ok(None | Some(DriverStep::Wait))) {
                    std::mem::swap(&mut state.line[key].waker, &mut waker);
                }
                step
            });
            match step {
                Err(error) => return Ok(Err(error)),
                Ok(None) => return Err(WaitCause::Budget),
                Ok(Some(DriverStep::Wait)) => return Err(WaitCause::Driver),
                Ok(Some(DriverStep::Release(releases))) => _ = self.inner.release(releases),
                Ok(Some(DriverStep::Map(mapping))) => self.map(&mapping),
                Ok(Some(DriverStep::Lend)) => return Ok(Ok(self.lend())),
            }
        }
    }

    fn map(&self, mapping: &MapCall) {
        let PoolInner { device, place, .. } = &**self.inner;
        let was_mapping = IS_MAPPING.replace(true);
        let (memory, outcome) = mapping.run(device, *place);
        IS_MAPPING.set(was_mapping);
        let failure = outcome.err().map(|error| {
            let info = device.memory_info().ok().filter(|_| *place == Place::Device);
            let free = info.map_or(0, |info| info.free.min(mapping.bytes() as u64 - 1) as usize);
            (error.context("the pool cannot grow"), free)
        });
        self.inner.edit(|state| {
            state.store.segments.end_mapping(mapping, memory, failure.is_none());
            failure.iter().for_each(|(error, free)| state.note_failure(self.key, error, *free));
            state.note_driver_call_ended();
        });
    }

    /// Leaves the line with a grant that is mapped.
    fn lend(&mut self) -> Served {
        self.has_left = true;
        let (inner, want, mut kept) = (self.inner, &self.request.want, None);
        let lens = if let Want::Growable { max, .. } = *want { vec![max] } else { want.sizes() };
        let (_waiter, blocks, buffers) = inner.edit(|state| {
            let mut waiter = state.line.leave(self.key);
            let Some(Ok(grant)) = waiter.answer.take() else { unreachable!("it has been granted") };
            let (blocks, mut buffers) = (grant.blocks.clone(), Vec::new());
            match *want {
                Want::Buffers(_) | Want::Growable { .. } => {
                    for (&id, len) in blocks.iter().zip(lens) {
                        state.ledger.confirm(id);
                        // SAFETY: the block was granted for `len` bytes. A `Growable` has a segment
                        // of that length, and shows only the part that is mapped.
                        buffers.push(unsafe { state.store.lend(id, len, inner.clone()) });
                    }
                }
                Want::Growth { block, to, .. } => {
                    state.ledger.release(blocks[0]);
                    state.store.heap.extend(block, blocks[0]);
                    state.ledger.resize(block, to);
                }
                Want::Share(_) => {
                    state.ledger.confirm(blocks[0]);
                    state.store.heap.forget_uses(blocks[0]);
                    kept = state.store.swap_kept(blocks[0], None);
                }
                Want::Reserve(_) => give_up(state, want, grant),
            }
            (waiter, blocks, buffers)
        });
        let share = if let Want::Share(bytes) = *want {
            let kept = kept
                .and_then(|kept| kept.downcast::<Store>().ok())
                .and_then(|store| store.reused());
            let PoolInner { device, place, .. } = &**inner;
            let store = kept
                .unwrap_or_else(|| Store::new(device, *place, Layout::for_share(device, bytes)));
            Some(PoolInner::new(device, *place, store, Some((inner.clone(), blocks[0]))))
        } else {
            None
        };
        Served { buffers, blocks, share }
    }

    fn time_out(&self, cause: WaitCause) -> Error {
        let (stats, ahead, tenants) = self.inner.edit(|state| {
            state.ledger.timeouts += 1;
            (state.stats(), state.line.count_before(self.key), state.ledger.tenants())
        });
        let (sizes, holders) = (self.request.want.sizes(), report::holders(tenants));
        let error = report::timeout(&sizes, &stats, ahead, &holders);
        match cause {
            WaitCause::Budget => error,
            WaitCause::Driver => error.context("the driver has yet to map or release memory"),
        }
    }
}

fn give_up(state: &mut PoolState, want: &Want, grant: Grant) {
    state.withdraw(want, grant);
    state.serve(None);
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        if self.has_left {
            return;
        }
        let left = self.inner.try_edit(|state| {
            let mut waiter = state.line.leave(self.key);
            let grant = waiter.answer.take_if(|answer| answer.is_ok()).and_then(Result::ok);
            give_up(state, &self.request.want, grant.unwrap_or_default());
            (waiter, state.store.segments.take_releases())
        });
        left.into_iter().for_each(|(_waiter, releases)| _ = self.inner.release(releases));
    }
}
