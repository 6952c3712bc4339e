//! What a pool's handles and buffers share, and everything that happens outside its lock.

mod grow;
mod ledger;
mod line;
mod state;
mod ticket;

use std::panic::catch_unwind;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use hal_core::lease::{Lessor, Returned, Spare};
use hal_core::{Buffer, Device, Event, Place, Pod};
use hal_sync::SpinLock;

pub(crate) use self::ledger::{Caller, Site};
pub(crate) use self::line::Order;
use self::state::State;
pub(crate) use self::ticket::Ticket;
use crate::store::{Id, Piece, Store};

pub(crate) struct Shared {
    pub(crate) device: Device,
    pub(crate) place: Place,
    state: SpinLock<State>,
}

/// Work that may run other people's code, and so is put off until the lock has been released.
enum Chore {
    Wake(Waker),
    Watch(Event),
    /// An event may own a user's error.
    Drop(Vec<Event>),
}

impl Shared {
    pub(crate) fn new(device: &Device, place: Place, store: Store) -> Arc<Self> {
        Arc::new(Self { device: device.clone(), place, state: SpinLock::new(State::new(store)) })
    }

    /// Takes a free block, if that is all there is to do.
    #[inline(always)]
    pub(crate) fn take_if_calm<T: Pod>(
        self: &Arc<Self>,
        len: usize,
        caller: Caller<'_>,
    ) -> Option<Buffer<T>> {
        let mut state = self.state.lock();
        if !(state.admits_newcomers() & state.pending.is_empty()) {
            return None;
        }
        let id = state.store.take_free(len * size_of::<T>())?;
        Some(state.lend(self, id, len, &[], caller))
    }

    /// Changes the state, and then does the chores that this has left.
    pub(crate) fn edit<R>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        if !state.chores.is_empty() {
            let chores = std::mem::take(&mut state.chores);
            drop(state);
            self.run(chores);
        }
        result
    }

    /// Finds out which pending blocks the device has finished with.
    pub(crate) fn poll_device(self: &Arc<Self>) {
        for event in self.edit(|state| state.pending.latest()) {
            // How a tenant's command ended is that tenant's concern.
            _ = event.try_wait();
        }
    }

    #[inline(never)]
    fn serve(self: &Arc<Self>) {
        self.edit(|state| state.serve_and_nudge(self));
    }

    #[inline(never)]
    fn take_back_pending(self: &Arc<Self>, piece: Piece, spare: Spare) {
        self.edit(|state| {
            state.end_loan(piece.id, spare);
            state.put_back(piece);
            if !state.line.is_empty() {
                state.serve_and_nudge(self);
            }
        });
    }

    fn run(self: &Arc<Self>, chores: Vec<Chore>) {
        for chore in chores {
            match chore {
                // One executor's panic must not strand the other waiters. The hook has reported it.
                Chore::Wake(waker) => std::mem::forget(catch_unwind(|| waker.wake())),
                Chore::Watch(event) => {
                    event.wake_when_finished(&Arc::new(Watch(Arc::downgrade(self))).into());
                }
                Chore::Drop(events) => drop(events),
            }
        }
    }
}

impl Lessor for Shared {
    fn give_back(self: Arc<Self>, returned: Returned) {
        let Returned { tag, pending, spare, .. } = returned;
        if !pending.is_empty() {
            return self.take_back_pending(Piece { id: tag as Id, uses: pending }, spare);
        }
        let mut state = self.state.lock();
        state.end_loan(tag as Id, spare);
        state.store.free(tag as Id);
        if !state.line.is_empty() {
            // The line keeps newcomers off the block until it has been served.
            drop(state);
            self.serve();
        }
    }
}

/// Serves the line when the device has finished with a block.
struct Watch(Weak<Shared>);

impl Wake for Watch {
    fn wake(self: Arc<Self>) {
        if let Some(shared) = self.0.upgrade() {
            shared.serve();
        }
    }
}
