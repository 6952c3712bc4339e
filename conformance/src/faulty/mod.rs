//! A device that delays, gates and fails the operations that a test chooses.

mod controls;
mod device;
mod gate;
mod operation;
mod pages;
mod queue;
mod rule;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hal_runtime::{Device, Place, Properties, Sharing};

use controls::Controls;
pub use controls::Usage;
use device::FaultyDevice;
pub use gate::Gate;
pub use operation::Operation;
pub use rule::Rule;

/// The controls of a wrapper around any device. Until it is given [rules](Self::on), the wrapper
/// behaves as that device does.
///
/// Each of its queues is a host thread that passes on one command at a time. So a back end's
/// kernels, adopted memory and foreign calls work, but its raw queue handles do not, and the
/// wrapper is no other device's peer. Clones control the same wrapper, which keeps its rules and
/// goes on working when they have all been dropped.
#[derive(Clone, Debug)]
pub struct Faulty {
    device: Device,
    controls: Arc<Controls>,
}

impl Faulty {
    /// Wraps `inner`.
    pub fn new(inner: Device) -> Self {
        Self::builder(inner).build()
    }

    /// Wraps `inner` in a device that can claim to be more awkward than it is.
    pub fn builder(inner: Device) -> FaultyBuilder {
        let drop_may_block = inner.backend().drop_may_block();
        FaultyBuilder {
            properties: inner.properties().clone(),
            drop_may_block,
            least_page: Some(1),
            inner,
        }
    }

    /// The wrapper, to hand to the code under test.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Starts a rule for every later `operation`. All rules that match apply, oldest first.
    pub fn on(&self, operation: Operation) -> Rule<'_> {
        Rule::new(&self.controls, operation)
    }

    /// Removes every rule. What a gate holds stays held, and a lost device stays lost.
    pub fn clear(&self) {
        self.controls.clear();
    }

    /// Loses the device now: unfinished commands, held ones too, and all later calls report `Lost`.
    pub fn lose_device(&self) {
        self.controls.lose();
    }

    /// How often `operation` has been attempted.
    pub fn count(&self, operation: Operation) -> u64 {
        self.controls.count(operation)
    }

    /// Makes allocations of device memory fail with `OutOfMemory` where they would take the live
    /// bytes past `bytes`, which the device then reports as its total.
    pub fn limit_memory(&self, bytes: usize) {
        self.controls.limit_memory(bytes);
    }

    /// What has been allocated in `place`. Shared words count as pinned, as do the buffers in which
    /// the runtime stages small writes. Call [`Device::reclaim`] first to count out deferred frees.
    pub fn usage(&self, place: Place) -> Usage {
        self.controls.usage(place)
    }
}

/// Makes a [`Faulty`] device that promises less, or asks more, than the one inside.
#[derive(Debug)]
#[must_use]
pub struct FaultyBuilder {
    inner: Device,
    properties: Properties,
    drop_may_block: bool,
    least_page: Option<usize>,
}

impl FaultyBuilder {
    /// Raises [`Properties::alignment`] to at least `bytes`, rounded up to a power of two.
    pub fn alignment(mut self, bytes: usize) -> Self {
        let rounded = bytes.checked_next_power_of_two().unwrap_or(1 << (usize::BITS - 1));
        self.properties.alignment = self.properties.alignment.max(rounded);
        self
    }

    /// Raises [`Properties::padding`] to at least `bytes`.
    pub fn padding(mut self, bytes: usize) -> Self {
        self.properties.padding = self.properties.padding.max(bytes);
        self
    }

    /// Lowers [`Properties::max_allocation`] to at most `bytes`.
    pub fn max_allocation(mut self, bytes: usize) -> Self {
        self.properties.max_allocation = self.properties.max_allocation.min(bytes);
        self
    }

    /// Lowers [`Properties::sharing`] to at most `sharing`.
    pub fn sharing(mut self, sharing: Sharing) -> Self {
        self.properties.sharing = self.properties.sharing.min(sharing);
        self
    }

    /// Withdraws the promise of [`Properties::stops_after_failure`].
    pub fn may_run_on_after_failure(mut self) -> Self {
        self.properties.stops_after_failure = false;
        self
    }

    /// Withdraws [`Properties::unified_memory`], so that large copies go through pinned memory.
    pub fn separate_memory(mut self) -> Self {
        self.properties.unified_memory = false;
        self
    }

    /// Says that a free may block, so that the runtime frees on a thread of its own.
    pub fn drop_may_block(mut self) -> Self {
        self.drop_may_block = true;
        self
    }

    /// Raises the size of a page of virtual memory to at least `bytes`, rounded up to a power of two.
    pub fn page_size(mut self, bytes: usize) -> Self {
        self.least_page =
            self.least_page.map(|page| page.max(bytes.min(1 << 30).next_power_of_two()));
        self
    }

    /// Withholds virtual memory, as OpenCL does.
    pub fn without_virtual_memory(mut self) -> Self {
        self.least_page = None;
        self
    }

    /// Makes the wrapper.
    pub fn build(self) -> Faulty {
        let Self { inner, properties, drop_may_block, least_page } = self;
        let controls = Arc::<Controls>::default();
        let wrapper = FaultyDevice {
            inner,
            properties,
            drop_may_block,
            least_page,
            controls: controls.clone(),
        };
        Faulty { device: Device::new(wrapper), controls }
    }
}

/// Ignores poisoning, since nothing that can panic runs under these locks.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
