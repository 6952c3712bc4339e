//! The graph's own queues, and which command goes on which. `N` is a handle to a command's node.
//!
//! A command joins a queue only if that is idle or ends in one of the command's parents. So it
//! never waits behind unrelated work, nor shares its fate on a driver that cancels a whole queue.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};

use hal_runtime::wait::SpinLock;
use hal_runtime::{Device, DeviceObserver, Error, Queue, Result};

/// Called when a device is lost while none of the graph's commands is on it.
pub(super) type OnLoss = Box<dyn Fn(&Device, &Error) + Send + Sync>;

/// Every device that the graph has had a command for.
pub(super) struct Devices<N> {
    queues_per_device: usize,
    known: SpinLock<Vec<Arc<DeviceQueues<N>>>>,
}

impl<N: Send + 'static> Devices<N> {
    pub(super) fn new(queues_per_device: usize) -> Self {
        Self { queues_per_device, known: SpinLock::default() }
    }

    pub(super) fn get_or_add(
        &self,
        device: &Device,
        on_loss: impl FnOnce() -> OnLoss,
    ) -> Arc<DeviceQueues<N>> {
        let mut known = self.known.lock();
        if let Some(queues) = known.iter().find(|queues| queues.device == *device) {
            return queues.clone();
        }
        let loads = vec![QueueLoad::default(); self.queues_per_device];
        let queues = Arc::new(DeviceQueues {
            device: device.clone(),
            on_loss: on_loss(),
            made: loads.iter().map(|_| OnceLock::new()).collect(),
            schedule: SpinLock::new(Schedule {
                loads,
                line: VecDeque::new(),
                held: BTreeMap::new(),
                on_device: 0,
            }),
        });
        device.observe(Arc::<DeviceQueues<N>>::downgrade(&queues));
        // Keeping a lost device open could stop its owner from resetting it.
        known.extend(device.check().is_ok().then(|| queues.clone()));
        queues
    }

    /// Notes that a command has left `device`.
    pub(super) fn returned(&self, device: &Device) {
        if let Some(queues) = self.known.lock().iter().find(|queues| queues.device == *device) {
            queues.schedule.lock().on_device -= 1;
        }
    }

    /// Lets go of a lost device.
    pub(super) fn forget(&self, device: &Device) -> Option<Arc<DeviceQueues<N>>> {
        let mut known = self.known.lock();
        let index = known.iter().position(|queues| queues.device == *device)?;
        Some(known.swap_remove(index))
    }
}

/// One device's queues, which are made when first needed.
pub(crate) struct DeviceQueues<N> {
    device: Device,
    on_loss: OnLoss,
    made: Box<[OnceLock<Queue>]>,
    schedule: SpinLock<Schedule<N>>,
}

struct Schedule<N> {
    loads: Vec<QueueLoad>,
    /// Ready commands that wait for an idle queue, with their numbers.
    line: VecDeque<(u64, N)>,
    /// Every command that has been neither submitted nor withdrawn, by number.
    held: BTreeMap<u64, N>,
    /// How many commands have been submitted and have not returned.
    on_device: usize,
}

#[derive(Clone, Default)]
struct QueueLoad {
    claims: usize,
    /// The number of the last node to claim it.
    last: u64,
}

/// A command's place on a queue, from before it is submitted until it has ended.
pub(super) struct QueueClaim<N> {
    queues: Arc<DeviceQueues<N>>,
    index: usize,
}

impl<N: Clone> DeviceQueues<N> {
    pub(super) fn hold(&self, id: u64, node: N) {
        self.schedule.lock().held.insert(id, node);
    }

    pub(super) fn release(&self, id: u64) {
        let _node = self.schedule.lock().held.remove(&id);
    }

    pub(super) fn submitted(&self, id: u64) {
        let _node;
        let mut schedule = self.schedule.lock();
        schedule.on_device += 1;
        _node = schedule.held.remove(&id);
    }

    pub(super) fn held(&self) -> Vec<N> {
        self.schedule.lock().held.values().cloned().collect()
    }

    /// Claims a queue for a ready command with these parents, or puts it in line for one.
    pub(super) fn claim(
        self: Arc<Self>,
        id: u64,
        node: &N,
        parents: &[u64],
    ) -> Option<QueueClaim<N>> {
        let mut schedule = self.schedule.lock();
        let loads = &schedule.loads;
        let behind_parent =
            loads.iter().position(|load| load.claims > 0 && parents.contains(&load.last));
        let idle = || loads.iter().position(|load| load.claims == 0);
        let Some(index) = behind_parent.or_else(idle) else {
            schedule.line.push_back((id, node.clone()));
            return None;
        };
        schedule.loads[index].claim(id);
        drop(schedule);
        Some(QueueClaim { queues: self, index })
    }
}

impl<N: Send> DeviceObserver for DeviceQueues<N> {
    /// If a command is on the device, the loss is left for its return to report. That way its
    /// dependents name it as their cause.
    fn lost(&self, cause: &Error) {
        if self.schedule.lock().on_device == 0 {
            (self.on_loss)(&self.device, cause);
        }
    }
}

impl QueueLoad {
    fn claim(&mut self, id: u64) {
        self.claims += 1;
        self.last = id;
    }
}

impl<N> QueueClaim<N> {
    pub(super) fn queue(&self, is_timed: bool) -> Result<&Queue> {
        let DeviceQueues { device, made, .. } = &*self.queues;
        if let Some(queue) = made[self.index].get() {
            return Ok(queue);
        }
        let queue = if is_timed { device.timed_queue() } else { device.queue() }?;
        Ok(made[self.index].get_or_init(|| queue))
    }

    /// Gives the claim up. If that leaves the queue idle, the first in line gets it.
    pub(super) fn give_up(self) -> Option<(N, Self)> {
        let mut schedule = self.queues.schedule.lock();
        let Schedule { loads, line, .. } = &mut *schedule;
        let load = &mut loads[self.index];
        load.claims -= 1;
        let (id, next) = line.pop_front_if(|_| load.claims == 0)?;
        load.claim(id);
        drop(schedule);
        Some((next, self))
    }
}
