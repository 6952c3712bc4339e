//! Commands, as a back end sees them.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Kernel, Queue, Span};
use crate::{Access, Error, ErrorKind, Grid, Rect, Result};

/// What a command does. It is never empty.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Work {
    /// A copy between any two places.
    Copy(Transfer),
    /// Repeats a pattern over device or pinned memory.
    #[non_exhaustive]
    Fill {
        /// Its offset and length are multiples of the pattern's length.
        to: Span,
        /// Its length is a power of two, up to the
        /// [back end's limit](super::Device::max_fill_pattern).
        pattern: Value,
    },
    /// A kernel launch.
    Launch(Launch),
    /// The user's own code.
    Foreign(Foreign),
    /// Several of the above, in order. A failure ends it.
    Sequence(Sequence),
}

impl Work {
    /// A copy, with the rows in bytes if it is pitched.
    #[inline]
    pub fn copy(from: Span, to: Span, rect: Option<Rect>) -> Self {
        Self::Copy(Transfer { from, to, rect, image: None })
    }

    /// A fill.
    #[inline]
    pub fn fill(to: Span, pattern: &[u8]) -> Self {
        Self::Fill { to, pattern: Value::new(pattern, 1) }
    }

    /// A sequence's steps, or else this alone.
    pub fn steps(&self) -> &[Self] {
        match self {
            Self::Sequence(sequence) => &sequence.steps,
            single => std::slice::from_ref(single),
        }
    }

    /// Calls `visit` with all the memory that the work names, and how it is used. Of a pitched
    /// copy's span only the rows are used, whose width and pitch come third.
    pub fn for_each_span(&self, visit: &mut impl FnMut(&Span, Access, Option<(usize, usize)>)) {
        match self {
            Self::Copy(Transfer { from, to, rect, image }) => {
                visit(from, Access::Read, rect.map(|rect| (rect.width, rect.from_pitch)));
                let rows = rect.filter(|_| image.is_none()).map(|rect| (rect.width, rect.to_pitch));
                visit(image.as_deref().unwrap_or(to), Access::Write, rows);
            }
            Self::Fill { to, .. } => visit(to, Access::Write, None),
            Self::Launch(launch) => {
                for argument in &launch.arguments {
                    match argument {
                        Argument::Buffer(span, access) => visit(span, *access, None),
                        Argument::Shared(span) => visit(span, Access::Untracked, None),
                        Argument::Null | Argument::Value(_) => {}
                    }
                }
                launch.indirect.iter().for_each(|(span, access)| visit(span, *access, None));
            }
            Self::Foreign(Foreign { spans, accesses, .. }) => {
                spans.iter().zip(accesses).for_each(|(span, access)| visit(span, *access, None));
            }
            Self::Sequence(sequence) => {
                sequence.steps.iter().for_each(|step| step.for_each_span(visit));
            }
        }
    }
}

/// A copy. No byte is both read and written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Transfer {
    /// From the first byte read to the last.
    pub from: Span,
    /// From the first byte written to the last.
    pub to: Span,
    /// The rows in bytes, for a pitched copy. Without it, the spans have the same length.
    pub rect: Option<Rect>,
    /// `to` with its gaps and padding, if those hold nothing and so count as overwritten too.
    pub image: Option<Box<Span>>,
}

/// A kernel with its arguments.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// What to run.
    pub kernel: Arc<dyn LoadedKernel>,
    /// Within the device's limits.
    pub grid: Grid,
    /// Bytes of dynamic shared memory for each group.
    pub shared_memory: usize,
    /// In the kernel's order.
    pub arguments: Vec<Argument>,
    /// Buffers that the kernel reaches in another way, such as through a table of pointers.
    pub indirect: Vec<(Span, Access)>,
    /// For the runtime, which tells by it whether a launch that has ended is worth reusing.
    pub generation: Option<u64>,
}

impl Launch {
    /// A launch without arguments or shared memory.
    pub fn new(kernel: Arc<dyn LoadedKernel>, grid: Grid) -> Self {
        let (arguments, indirect) = Default::default();
        Self { kernel, grid, shared_memory: 0, arguments, indirect, generation: None }
    }
}

/// A back end's kernel, held together with its module.
pub trait LoadedKernel: fmt::Debug + Send + Sync {
    /// Its name in the module.
    fn name(&self) -> &str;

    /// The back end's side of it.
    fn backend(&self) -> &dyn Kernel;
}

impl dyn LoadedKernel {
    /// The back end's kernel as its own type.
    ///
    /// # Errors
    /// `InvalidInput` if another back end made it.
    #[inline]
    pub fn backend_as<K: Kernel>(&self) -> Result<&K> {
        super::downcast(self.backend(), "kernel")
    }
}

/// One argument of a launch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Argument {
    /// A buffer, which may be empty, and how the kernel uses it.
    Buffer(Span, Access),
    /// Words that the host shares with the running kernel.
    Shared(Span),
    /// A null pointer.
    Null,
    /// A value's bytes, in no particular alignment.
    Value(Value),
}

/// The bytes of a value argument.
#[derive(Clone, Debug)]
pub struct Value {
    bytes: SmallVec<[u8; 16]>,
    alignment: usize,
}

impl Value {
    /// Keeps a copy of the bytes of a value whose type has this alignment.
    #[inline]
    pub fn new(bytes: &[u8], alignment: usize) -> Self {
        Self { bytes: SmallVec::from_slice(bytes), alignment }
    }

    /// The alignment of its type, for a back end that packs arguments into one block.
    #[inline]
    pub fn alignment(&self) -> usize {
        self.alignment
    }
}

impl Deref for Value {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

type Body = dyn Fn(&Call<'_>) -> Result<()> + Send + Sync;

/// The user's code, which enqueues work through the raw handles. A back end whose queue is a host
/// thread calls it there, in its turn; any other calls it during the submission.
#[derive(Clone)]
pub struct Foreign {
    body: Arc<Body>,
    spans: Vec<Span>,
    accesses: Vec<Access>,
}

impl Foreign {
    /// A call of `body`, which uses each of `spans` as the access at the same index says.
    pub fn new(body: Arc<Body>, spans: Vec<Span>, accesses: Vec<Access>) -> Self {
        Self { body, spans, accesses }
    }

    /// Calls it. The back end first makes its context current.
    ///
    /// # Errors
    /// `Failed`, if the code returned an error or panicked.
    ///
    /// # Safety
    /// `queue` stands for the queue that is running or recording this call's job. A worker thread,
    /// which cannot reach the queue that the runtime owns, may pass a stand-in.
    pub unsafe fn call(&self, queue: &dyn Queue) -> Result<()> {
        let call = Call { queue, spans: &self.spans };
        catch_unwind(AssertUnwindSafe(|| (self.body)(&call)))
            .unwrap_or_else(|payload| Err(Error::from_panic("the call", payload)))
            // Other kinds make claims about the device that only a back end can make.
            .map_err(|error| error.with_kind(ErrorKind::Failed))
    }
}

impl fmt::Debug for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Foreign").field("spans", &self.spans).finish_non_exhaustive()
    }
}

/// What a foreign call is given. Each back end turns these into its raw handles.
pub struct Call<'a> {
    queue: &'a dyn Queue,
    spans: &'a [Span],
}

impl<'a> Call<'a> {
    /// The queue to enqueue on, as the back end's own type.
    ///
    /// # Errors
    /// `InvalidInput` if it is another back end's.
    pub fn queue<Q: Queue>(&self) -> Result<&'a Q> {
        super::downcast(self.queue, "queue")
    }

    /// The declared buffers, in the order of their declaration.
    pub fn spans(&self) -> &'a [Span] {
        self.spans
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("spans", &self.spans).finish_non_exhaustive()
    }
}

/// Holds what [`Device::record`](super::Device::record) returned.
pub type Recorded = Arc<dyn Deref<Target = dyn Any + Send + Sync> + Send + Sync>;

/// Steps that run as one command. None of them is a sequence.
#[derive(Clone, Default)]
pub struct Sequence {
    recording: Option<Recorded>,
    steps: Vec<Work>,
    revisions: Vec<u64>,
}

impl Sequence {
    /// Steps with a revision each, and their recording if they have one.
    pub fn new(steps: Vec<Work>, revisions: Vec<u64>, recording: Option<Recorded>) -> Self {
        Self { recording, steps, revisions }
    }

    /// A number for each step: zero as it was recorded, and a new one whenever it is changed. The
    /// sequences that share a recording agree in every step whose number is the same, and
    /// elsewhere differ only in values, grids and buffers.
    pub fn revisions(&self) -> &[u64] {
        &self.revisions
    }

    /// The steps, in order.
    pub fn steps(&self) -> &[Work] {
        &self.steps
    }

    /// The holder of its recording, for another revision to share.
    pub fn recorded(&self) -> Option<&Recorded> {
        self.recording.as_ref()
    }

    /// What [`Device::record`](super::Device::record) made of the steps, if anything.
    pub fn recording<R: Any>(&self) -> Option<&R> {
        (***self.recording.as_ref()?).downcast_ref()
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.steps).finish()
    }
}
