//! A loaded kernel, as its user and its launches hold it.

use std::fmt;
use std::sync::Arc;

use super::{Deferred, Device};
use crate::backend;

/// What launches in flight hold.
pub(crate) struct NamedKernel {
    pub(crate) backend: Deferred<dyn backend::Kernel>,
    /// Keeps the code loaded, so it is dropped after the kernel.
    pub(crate) _module: Arc<Deferred<dyn backend::Module>>,
    pub(crate) device: Device,
    pub(crate) name: Box<str>,
}

/// What the user's handles and commands hold. When they have all gone, so must the finished launches
/// that are kept for reuse, or the code would stay loaded.
pub(crate) struct HeldKernel(pub(crate) Arc<NamedKernel>);

impl Drop for HeldKernel {
    fn drop(&mut self) {
        self.0.device.state.recycler.begin_generation();
    }
}

impl backend::LoadedKernel for NamedKernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn backend(&self) -> &dyn backend::Kernel {
        &*self.backend
    }
}

impl fmt::Debug for NamedKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({} on {})", self.name, self.device)
    }
}
