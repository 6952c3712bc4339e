//! Creating a window, and the limits on its memory.

use std::ptr::NonNull;

use bytemuck::{Pod, cast_slice};
use hal_runtime::{Buffer, Result};

use crate::error::{error, invalid};
use crate::state::{ControlLayout, Flavor, WindowState};
use crate::transport::{self, Action, Collective, Memory, Shape, Team};

const MOST_SIGNALS: usize = 1 << 20;
/// What every transport aligns a part to.
const MOST_ALIGNMENT: usize = 4096;
/// The most in one part or region. The range locks number each one's bytes within this span.
const MOST_BYTES: u64 = 1 << 47;

/// What a rank chooses besides its memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    /// The displacement unit, in elements.
    pub(super) unit: usize,
    pub(super) signals: usize,
}

impl Settings {
    /// Creates a window whose part on this rank has `len` elements, and starts with `data`. It is
    /// collective, so an error in `len` fails it on all ranks.
    pub(super) fn create<T: Pod>(
        self,
        team: &Team,
        flavor: Flavor,
        memory: Memory,
        len: Result<usize>,
        data: &[T],
        buffer: Option<Buffer<u8>>,
    ) -> Result<WindowState> {
        let shape = len.and_then(|len| self.shape::<T>(len));
        Collective::run(team, |all| {
            let arguments = [flavor as usize, size_of::<T>(), self.signals];
            let shape = all.agree("a window's constructor", &arguments, shape)?;
            let words = ControlLayout::new(team.size(), self.signals, flavor == Flavor::Dynamic);
            let routes = transport::open(all, memory, shape, words.len, buffer)?;
            let state = WindowState::new(routes, flavor, words);
            let filled =
                state.perform_now(state.rank(), 0.into(), 1, Action::Put(cast_slice(data)));
            all.all_succeed(filled).map(|()| state)
        })
    }

    fn shape<T>(self, len: usize) -> Result<Shape> {
        if size_of::<T>() == 0 || align_of::<T>() > MOST_ALIGNMENT {
            return Err(invalid!("a window cannot hold {}", std::any::type_name::<T>()));
        }
        if self.signals > MOST_SIGNALS {
            return Err(invalid!("a window has at most {MOST_SIGNALS} signals for each rank"));
        }
        let unit = self.unit.checked_mul(size_of::<T>()).filter(|unit| *unit > 0);
        let unit = unit.ok_or_else(|| invalid!("{} is no displacement unit", self.unit))?;
        Ok(Shape { len: bytes_in::<T>(len)?, unit })
    }
}

pub(super) fn bytes_in<T>(len: usize) -> Result<usize> {
    (len.checked_mul(size_of::<T>()).filter(|bytes| *bytes as u64 <= MOST_BYTES))
        .ok_or_else(|| error!(OutOfMemory, "{len} elements are more than a window can hold"))
}

pub(super) fn check_pointer<T>(memory: *mut [T]) -> Result<NonNull<u8>> {
    let start = NonNull::new(memory.cast::<T>()).filter(|start| start.is_aligned());
    start.map(NonNull::cast).ok_or_else(|| invalid!("the pointer is null or misaligned"))
}
