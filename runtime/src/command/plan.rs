//! A launch as its builder has described it, and how that becomes the back end's [`Launch`].

use std::ops::Range;
use std::sync::Arc;

use crate::backend::{Argument, Launch, Span, Work};
use crate::track::{Handle, Mode, NamedKernel};
use crate::{Access, Grid};

/// It names buffers by their regions, so that [`build`](Self::build) can reuse the references that
/// a finished launch has to their allocations.
#[derive(Clone, Debug, Default)]
pub(super) struct Plan {
    pub(super) shared_memory: usize,
    pub(super) arguments: Vec<Planned>,
    pub(super) indirect: Vec<(Span, Access)>,
}

#[derive(Clone, Debug)]
pub(super) enum Planned {
    /// Bytes of the allocation of the command's region with this index, as for [`Span::new`].
    Buffer {
        region: usize,
        range: Range<usize>,
        tracked: Range<usize>,
        access: Access,
    },
    Other(Argument),
}

impl Plan {
    pub(super) fn clear(&mut self) {
        self.shared_memory = 0;
        self.arguments.clear();
        self.indirect.clear();
    }

    /// Makes the work, and leaves the plan without arguments.
    ///
    /// # Safety
    /// Each buffer's `range` lies within its `tracked`, and that within its region's allocation.
    #[inline]
    pub(super) unsafe fn build(
        &mut self,
        kernel: &Arc<NamedKernel>,
        grid: Grid,
        regions: &[(Handle, Mode)],
    ) -> Arc<Work> {
        let (spare, generation) = kernel.device.state.recycler.launch();
        let mut work =
            spare.unwrap_or_else(|| Arc::new(Work::Launch(Launch::new(kernel.clone(), grid))));
        let Some(Work::Launch(launch)) = Arc::get_mut(&mut work) else {
            unreachable!("a spare is a launch that nobody else holds")
        };
        if !std::ptr::addr_eq(&*launch.kernel, &**kernel) {
            launch.kernel = kernel.clone();
        }
        (launch.grid, launch.shared_memory) = (grid, self.shared_memory);
        launch.generation = generation;
        launch.indirect.clear();
        launch.indirect.append(&mut self.indirect);
        launch.arguments.resize_with(self.arguments.len(), || Argument::Null);
        for (planned, slot) in self.arguments.iter_mut().zip(&mut launch.arguments) {
            match planned {
                Planned::Buffer { region, range, tracked, access } => {
                    let (range, tracked) = (range.clone(), tracked.clone());
                    // SAFETY: the caller's promise.
                    unsafe { set_buffer(slot, &regions[*region].0, range, tracked, *access) };
                }
                Planned::Other(argument) => {
                    // No generation ends with shared words, so a spare must not keep them.
                    if matches!(argument, Argument::Shared(_)) {
                        launch.generation = None;
                    }
                    std::mem::swap(slot, argument);
                }
            }
        }
        self.arguments.clear();
        work
    }
}

/// # Safety
/// `range` lies within `tracked`, and that within the region's allocation.
#[inline(always)]
unsafe fn set_buffer(
    slot: &mut Argument,
    region: &Handle,
    range: Range<usize>,
    tracked: Range<usize>,
    access: Access,
) {
    let block = &region.allocation.block;
    match slot {
        Argument::Buffer(span, old) if std::ptr::addr_eq(&**span.allocation(), &**block) => {
            // SAFETY: the caller's promise.
            unsafe { span.move_to(range, tracked, region.tenant) };
            *old = access;
        }
        _ => {
            // SAFETY: the caller's promise.
            let span =
                unsafe { Span::new(block.clone(), block.place, range, tracked, region.tenant) };
            *slot = Argument::Buffer(span, access);
        }
    }
}
