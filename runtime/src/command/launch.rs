//! Kernel launches.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::Command;
use super::declarations::Declarations;
use super::draft::Draft;
use super::plan::Planned;
use super::prepared::{Body, Owner};
use crate::backend::{Argument, Launch, Value, Work};
use crate::track::{DeviceState, HeldKernel};
use crate::{Access, Buffer, Grid, Pod, Properties, Result, SharedWords, require};

/// A launch in the making, from [`Kernel::launch`](crate::Kernel::launch). Arguments are given in
/// the kernel's order.
///
/// Only the kernel's author knows what it touches, so binding is unsafe:
///
/// ```compile_fail,E0133
/// # fn launch(kernel: hal_runtime::Kernel, buffer: hal_runtime::Buffer<f32>) {
/// let command = kernel.launch(hal_runtime::Grid::linear(1, 1)).write(&buffer).bind();
/// # }
/// ```
#[must_use = "a launch does nothing until it is bound and submitted"]
pub struct LaunchBuilder {
    draft: Draft,
    grid: Grid,
}

impl LaunchBuilder {
    #[inline(always)]
    pub(crate) fn new(kernel: Arc<HeldKernel>, grid: Grid) -> Self {
        Self { draft: Draft::of(Owner::Kernel(kernel)), grid }
    }

    /// Adds a buffer argument.
    #[inline(always)]
    pub fn buffer<T: Pod>(mut self, buffer: &Buffer<T>, access: Access) -> Self {
        self.draft.declare(buffer, access);
        self.last_region(buffer.byte_range(), buffer.region.range.clone(), access)
    }

    /// Adds a buffer argument with [`Access::Read`].
    #[inline(always)]
    pub fn read<T: Pod>(self, buffer: &Buffer<T>) -> Self {
        self.buffer(buffer, Access::Read)
    }

    /// Adds a buffer argument with [`Access::Write`].
    #[inline(always)]
    pub fn write<T: Pod>(self, buffer: &Buffer<T>) -> Self {
        self.buffer(buffer, Access::Write)
    }

    /// Adds a buffer argument with [`Access::Update`].
    #[inline(always)]
    pub fn update<T: Pod>(self, buffer: &Buffer<T>) -> Self {
        self.buffer(buffer, Access::Update)
    }

    /// Adds two arguments: a pointer to the start of the buffer's region, rounded down to
    /// [`Properties::argument_alignment`], and the buffer's offset from it in bytes, as a `u64`.
    /// So a view may start anywhere, and OpenCL gets one `cl_mem` for all views of a region. The
    /// kernel may still touch only the buffer's own elements.
    pub fn buffer_and_offset<T: Pod>(self, buffer: &Buffer<T>, access: Access) -> Self {
        let (region, alignment) =
            (&buffer.region.range, buffer.device().state.properties.argument_alignment);
        let around = region.start & !(alignment - 1)..region.end;
        let offset = (buffer.byte_range().start - around.start) as u64;
        self.uses(buffer, access)
            .last_region(around.clone(), around, Access::Untracked)
            .value(offset)
    }

    /// Adds a pointer to words that the host shares with the running kernel.
    pub fn shared_words(mut self, words: &SharedWords) -> Self {
        let span = self.draft.share(words);
        self.argument(|| Argument::Shared(span))
    }

    /// Adds a null pointer.
    #[inline(always)]
    pub fn null(self) -> Self {
        self.argument(|| Argument::Null)
    }

    /// Adds a value.
    #[inline(always)]
    pub fn value<T: Pod>(self, value: T) -> Self {
        self.argument(|| Argument::Value(Value::new(bytemuck::bytes_of(&value), align_of::<T>())))
    }

    /// Declares a buffer that is not an argument, such as one reached through a table of pointers.
    pub fn uses<T: Pod>(mut self, buffer: &Buffer<T>, access: Access) -> Self {
        self.draft.declare(buffer, access);
        self.draft.declared.plan.indirect.push((buffer.span(), access));
        self
    }

    /// Gives each group dynamic shared memory: CUDA's `extern __shared__` array, or in OpenCL one
    /// more `__local` pointer after the other arguments.
    pub fn shared_memory(mut self, bytes: usize) -> Self {
        self.draft.declared.plan.shared_memory = bytes;
        self
    }

    /// Makes the command, which is then safe to submit.
    ///
    /// # Errors
    /// `InvalidInput` for a grid or shared memory past the device's limits, another device's
    /// buffer, or a sub-range that misses [`Properties::argument_alignment`].
    ///
    /// # Safety
    /// - The arguments match the kernel's parameters in number, order and type.
    /// - Whatever the buffers hold, the kernel stays within them and uses each only as declared.
    /// - Its work-items do not race, and nothing races on an untracked buffer.
    #[inline(always)]
    pub unsafe fn bind(self) -> Result<Command> {
        let Self { mut draft, grid } = self;
        draft.check()?;
        let Owner::Kernel(kernel) = &draft.owner else { unreachable!("a launch has a kernel") };
        let Declarations { plan, regions, .. } = &mut *draft.declared;
        // SAFETY: a buffer lies within its region. That lies within its allocation, also when its
        // start is rounded down.
        let work = unsafe { plan.build(&kernel.0, grid, regions) };
        let Work::Launch(launch) = &*work else { unreachable!("a plan makes a launch") };
        check(launch, &kernel.0.device.state)?;
        let is_empty = grid.count.contains(&0);
        Ok(Command(draft.into_prepared(if is_empty { Body::Empty } else { Body::Ready(work) })))
    }

    /// Adds an argument in the allocation of the buffer that was declared last.
    #[inline(always)]
    fn last_region(self, range: Range<usize>, tracked: Range<usize>, access: Access) -> Self {
        let region = self.draft.declared.regions.len() - 1;
        self.push(|| Planned::Buffer { region, range, tracked, access })
    }

    #[inline(always)]
    fn argument(self, argument: impl FnOnce() -> Argument) -> Self {
        self.push(|| Planned::Other(argument()))
    }

    #[inline(always)]
    fn push(mut self, argument: impl FnOnce() -> Planned) -> Self {
        // Unlike `Vec::push`, this makes room first, and so builds the argument where it will stay.
        self.draft.declared.plan.arguments.extend(std::iter::once_with(argument));
        self
    }
}

fn check(launch: &Launch, device: &Arc<DeviceState>) -> Result<()> {
    check_limits(launch, &device.properties)
        .and_then(|()| device.call(|_| launch.kernel.backend().check(launch)))
        .map_err(|error| error.context(format_args!("kernel `{}`", launch.kernel.name())))
}

fn check_limits(launch: &Launch, limits: &Properties) -> Result<()> {
    let Grid { count, size, .. } = launch.grid;
    let within = |sides: [u32; 3], most: [u32; 3]| (0..3).all(|axis| sides[axis] <= most[axis]);
    let most = limits.max_group_count;
    require!(count != Grid::UNCOUNTABLE, "the grid has more groups than can be counted");
    require!(within(count, most), "{count:?} groups exceed the device's {most:?}");
    let (most, most_items) = (limits.max_group_size, limits.max_group_items);
    let items: u128 = size.iter().map(|&side| u128::from(side)).product();
    require!(
        within(size, most) && (1..=most_items.into()).contains(&items),
        "a group of {size:?} is empty, or exceeds the device's {most:?} or {most_items} work-items"
    );
    let (bytes, most) = (launch.shared_memory, limits.max_shared_memory);
    require!(bytes <= most, "{bytes} bytes of shared memory exceed the device's {most}");
    for (index, argument) in launch.arguments.iter().enumerate() {
        if let Argument::Buffer(span, _) = argument {
            let (offset, alignment) = (span.offset(), limits.argument_alignment);
            require!(
                alignment == 1 || offset.is_multiple_of(alignment),
                "argument {index} starts at byte {offset}, but the device's alignment is {alignment}"
            );
        }
    }
    Ok(())
}

impl fmt::Debug for LaunchBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LaunchBuilder").field(&self.grid).field(&self.draft.declared.plan).finish()
    }
}
