//! Attaching memory to a dynamic window, and detaching it.

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use hal_runtime::Result;

use super::create::bytes_in;
use super::loan::within;
use crate::address::Address;
use crate::borrowing::refuse_in_loan;
use crate::error::{invalid, zeroed};
use crate::operand::Position;
use crate::state::{Flavor, WindowState};
use crate::transport::{Action, Span};

/// Memory that this rank has attached to a dynamic window. If it is dropped rather than
/// [detached](crate::Window::detach), the memory stays attached as long as the window lives.
#[derive(Debug)]
pub struct Region<T> {
    window: Weak<WindowState>,
    id: u64,
    len: usize,
    in_place: bool,
    element: PhantomData<fn(T) -> T>,
}

impl<T> Region<T> {
    /// The address of its first element.
    pub fn address(&self) -> Address {
        Address::of_region(self.id)
    }

    /// How many elements it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<T: Pod> Region<T> {
    /// Attaches `len` elements: those `in_place`, or else a copy of `data`.
    ///
    /// # Safety
    /// `in_place` is as [`Window::attach_in_place`](crate::Window::attach_in_place) demands.
    pub(super) unsafe fn attach(
        state: &Arc<WindowState>,
        in_place: Option<NonNull<u8>>,
        len: usize,
        data: &[T],
    ) -> Result<Self> {
        refuse_in_loan()?;
        if state.flavor != Flavor::Dynamic {
            return Err(invalid!("memory can be attached only to a dynamic window"));
        }
        let bytes = bytes_in::<T>(len)?;
        // SAFETY: as the caller promises.
        let id =
            unsafe { state.directory.attach(&state.routes, in_place, bytes, align_of::<T>()) }?;
        let (window, in_place) = (Arc::downgrade(state), in_place.is_some());
        let region = Self { window, id, len, in_place, element: PhantomData };
        state.perform(state.rank(), region.address().into(), 1, Action::Put(cast_slice(data)))?;
        Ok(region)
    }

    pub(super) fn detach(&self, state: &Arc<WindowState>) -> Result<Vec<T>> {
        refuse_in_loan()?;
        self.check_window(state)?;
        let mut data = zeroed::<T>(if self.in_place { 0 } else { self.len })?;
        let (routes, len) = (&state.routes, size_of_val(&data[..]));
        state.directory.detach(routes, self.id, |region| {
            let span = Span { region: Some(region), ..Span::contiguous(state.rank(), 0, len) };
            let get = Action::Get(cast_slice_mut(&mut data));
            if len > 0 { routes.perform(&span, get) } else { Ok(()) }
        })?;
        Ok(data)
    }

    /// Where a range of its elements starts, and how many it has.
    pub(super) fn locate(
        &self,
        state: &Arc<WindowState>,
        range: impl RangeBounds<usize>,
    ) -> Result<(Position<'static>, usize)> {
        self.check_window(state)?;
        let range = within(range, self.len)?;
        Ok((self.address().offset::<T>(range.start).into(), range.len()))
    }

    fn check_window(&self, state: &Arc<WindowState>) -> Result<()> {
        if self.window.as_ptr() != Arc::as_ptr(state) {
            return Err(invalid!("the region belongs to another window"));
        }
        Ok(())
    }
}
