//! Loaded code and its entry points.

use std::fmt;
use std::sync::Arc;

use crate::track::{Deferred, HeldKernel, NamedKernel};
use crate::{Device, Grid, LaunchBuilder, Result, backend};

/// Code loaded on a device. It stays loaded for as long as a kernel or a command uses it.
#[derive(Clone)]
pub struct Module {
    backend: Arc<Deferred<dyn backend::Module>>,
    device: Device,
}

impl Module {
    /// Finds a kernel by name.
    ///
    /// # Errors
    /// `InvalidInput` if there is none.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let state = &self.device.state;
        let kernel = NamedKernel {
            backend: state.reaper.guard(state.call(|_| self.backend.kernel(name))?),
            _module: self.backend.clone(),
            device: self.device.clone(),
            name: name.into(),
        };
        Ok(Kernel(Arc::new(HeldKernel(Arc::new(kernel)))))
    }

    /// The compiled form, to cache and later [load](Device::load).
    ///
    /// # Errors
    /// `Unsupported` if the driver does not give it out.
    pub fn binary(&self) -> Result<Vec<u8>> {
        self.device.state.call(|_| self.backend.binary())
    }
}

/// For back ends.
impl Module {
    /// Wraps a module that `device`'s back end has made.
    pub fn new(device: &Device, backend: Box<dyn backend::Module>) -> Self {
        Self { backend: Arc::new(device.state.reaper.guard(backend)), device: device.clone() }
    }

    /// The back end's module as its own type.
    ///
    /// # Errors
    /// `InvalidInput` if another back end made it.
    pub fn backend_as<M: backend::Module>(&self) -> Result<&M> {
        backend::downcast(&**self.backend, "module")
    }
}

/// An entry point of a [`Module`]. Any number of threads may launch it at once.
#[derive(Clone)]
pub struct Kernel(Arc<HeldKernel>);

impl Kernel {
    /// Starts to describe a launch.
    #[inline]
    pub fn launch(&self, grid: Grid) -> LaunchBuilder {
        LaunchBuilder::new(self.0.clone(), grid)
    }

    /// Its name in the module.
    pub fn name(&self) -> &str {
        &self.loaded().name
    }

    /// The device that it runs on.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.loaded().device
    }

    /// The back end's kernel as its own type.
    ///
    /// # Errors
    /// `InvalidInput` if another back end made it.
    #[inline]
    pub fn backend_as<K: backend::Kernel>(&self) -> Result<&K> {
        backend::downcast(&*self.loaded().backend, "kernel")
    }

    #[inline]
    fn loaded(&self) -> &NamedKernel {
        &self.0.0
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module(on {})", self.device)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.loaded().fmt(f)
    }
}
