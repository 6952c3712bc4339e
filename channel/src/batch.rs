//! What a receiver gets.

use std::ops::Deref;
use std::sync::LazyLock;

use hal_runtime::Event;
use smallvec::SmallVec;

use crate::Tensor;

/// One thing that travelled through a channel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Item {
    /// The tensors of one send.
    Batch(Batch),
    /// The [end of an epoch](crate::Sender::end_sequence).
    EndOfSequence,
}

impl Item {
    /// The batch, unless this is a marker.
    pub fn into_batch(self) -> Option<Batch> {
        match self {
            Self::Batch(batch) => Some(batch),
            Self::EndOfSequence => None,
        }
    }
}

/// The tensors of one send, as a slice.
///
/// Each lies in a buffer of its own, which can be a kernel's argument on any queue at once.
/// Dropping never blocks. The memory is reused once all the buffers have gone and the commands that
/// use them have ended.
#[derive(Clone, Debug)]
pub struct Batch {
    /// A lone tensor lies inline, which saves an allocation that another thread would free.
    pub(crate) tensors: SmallVec<[Tensor<'static>; 1]>,
    /// `None` if the sender wrote the buffers itself.
    pub(crate) event: Option<Event>,
}

impl Batch {
    /// The end of the copies that fill the buffers, which fails if any of them does. The buffers'
    /// uses follow them without being told to.
    pub fn event(&self) -> &Event {
        static NO_COPY: LazyLock<Event> = LazyLock::new(Event::succeeded);
        self.event.as_ref().unwrap_or(&NO_COPY)
    }
}

impl Deref for Batch {
    type Target = [Tensor<'static>];

    fn deref(&self) -> &Self::Target {
        &self.tensors
    }
}

/// Lets a batch be sent on.
impl AsRef<[Tensor<'static>]> for Batch {
    fn as_ref(&self) -> &[Tensor<'static>] {
        self
    }
}
