//! What a pool's handles and buffers share, and everything that happens outside its lock.

mod grow;
mod ledger;
mod line;
mod state;
mod ticket;

use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use hal_core::lease::{Lessor, Returned};
use hal_core::{Device, Event, Place};
use hal_sync::SpinLock;

pub(crate) use self::ledger::Caller;
pub(crate) use self::line::Order;
use self::state::State;
pub(crate) use self::ticket::Ticket;
use crate::store::{Id, Store};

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

    /// The only way to the state.
    #[inline(always)]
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
    fn run(self: &Arc<Self>, chores: Vec<Chore>) {
        for chore in chores {
            match chore {
                Chore::Wake(waker) => waker.wake(),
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
        self.edit(|state| {
            state.take_back(tag as Id, pending, spare);
            if !state.line.is_empty() {
                state.serve_and_nudge(&self);
            }
        });
    }
}

/// Serves the line when the device has finished with a block.
struct Watch(Weak<Shared>);

impl Wake for Watch {
    fn wake(self: Arc<Self>) {
        if let Some(shared) = self.0.upgrade() {
            shared.edit(|state| state.serve_and_nudge(&shared));
        }
    }
}
