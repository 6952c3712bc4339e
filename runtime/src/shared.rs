//! Memory that the host and a running kernel share.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::task::Wake;

use crate::backend::{Memory, Span, Work};
use crate::buffer::byte_len;
use crate::track::{Block, Op, pinned_ptr};
use crate::{Device, Error, ErrorKind, FailureObserver, Place, Result, Sharing};

/// Words that the host and a running kernel both see, which no hazard tracking covers.
///
/// Clones share the words. They are freed once no handle or command uses them.
#[derive(Clone, Debug)]
pub struct SharedWords {
    span: Span,
    device: Device,
}

impl SharedWords {
    pub(crate) fn alloc(device: &Device, len: usize) -> Result<Self> {
        if device.state.properties.sharing == Sharing::None {
            let message =
                format!("{device} has no memory that the host and a running kernel share");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let bytes = byte_len::<u32>(len)?;
        let memory = device.state.call(|backend| backend.alloc_shared(bytes.max(1)))?;
        // SAFETY: `backend::Device` promises this of shared memory.
        Ok(unsafe { Self::adopt(device, memory, len) })
    }

    /// The words.
    #[inline]
    pub fn words(&self) -> &[AtomicU32] {
        let (first, len) = (pinned_ptr(&self.span).cast(), self.span.len() / size_of::<u32>());
        // SAFETY: the span keeps the words alive, and safe code reaches them only atomically.
        unsafe { std::slice::from_raw_parts(first.as_ptr(), len) }
    }

    /// The device that they are shared with.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Tells `observer` whenever a command that was given these words fails. It is kept for as long
    /// as the words are. Returns `false`, and does nothing, if they have an observer already.
    pub fn observe(&self, observer: Arc<dyn FailureObserver>) -> bool {
        Block::of(&self.span).observer.set(observer).is_ok()
    }

    /// The same words, for commands whose failures their [observer](Self::observe) is not told of.
    pub fn unobserved(&self) -> Self {
        let alias = Box::new(Alias(self.span.allocation().clone()));
        // SAFETY: back ends find the original through the alias, which keeps it alive.
        unsafe { Self::adopt(&self.device, alias, self.words().len()) }
    }
}

/// For back ends.
impl SharedWords {
    /// Wraps another kind of shared memory that a back end offers.
    ///
    /// # Safety
    /// `memory` is of the type that `device`'s back end uses. It has an aligned host address with
    /// `len` initialised words, which the host may use while kernels do.
    pub unsafe fn adopt(device: &Device, memory: Box<dyn Memory>, len: usize) -> Self {
        let block = Block::new(device.state.reaper.guard(memory), Place::Pinned);
        // SAFETY: the caller's promise.
        Self { span: unsafe { block.span(0..len * size_of::<u32>()) }, device: device.clone() }
    }

    /// The back end's view of the words.
    pub fn span(&self) -> Span {
        self.span.clone()
    }
}

/// Another name for a block, so that it can be in a second block without the first one's observer.
struct Alias(Arc<dyn Memory>);

// SAFETY: the address is that of the memory that it keeps alive.
unsafe impl Memory for Alias {
    fn host_ptr(&self) -> Option<NonNull<u8>> {
        self.0.host_ptr()
    }

    fn inner(&self) -> Option<&dyn Memory> {
        Some(&*self.0)
    }
}

/// Sees to it that the observers of the words in `steps` hear if their submission fails.
#[cold]
pub(crate) fn watch_for_failure(steps: &[Work], submitted: &Result<Arc<Op>>) {
    let mut observers = Vec::new();
    for step in steps {
        step.for_each_span(&mut |span, _, _| {
            observers.extend(Block::of(span).observer.get().cloned())
        });
    }
    match submitted.as_ref().map_err(|error| (error.kind(), error)) {
        _ if observers.is_empty() => {}
        Ok(op) => op.position.wake_when_finished(&Arc::new(Watch(op.clone(), observers)).into()),
        // The caller can mend these and submit again.
        Err((ErrorKind::InUse | ErrorKind::InvalidInput | ErrorKind::OutOfMemory, _)) => {}
        Err((_, cause)) => observers.iter().for_each(|observer| observer.failed(cause)),
    }
}

struct Watch(Arc<Op>, Vec<Arc<dyn FailureObserver>>);

impl Wake for Watch {
    fn wake(self: Arc<Self>) {
        if let Some(Err(cause)) = self.0.outcome() {
            self.1.iter().for_each(|observer| observer.failed(&cause));
        }
    }
}
