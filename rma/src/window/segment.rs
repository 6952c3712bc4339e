//! Any rank's part of a shared window, by load and store.

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::ptr::NonNull;

use bytemuck::{Pod, bytes_of, bytes_of_mut};
use hal_runtime::Result;

use super::loan::{lend, lend_mut, within};
use crate::borrowing::refuse_in_loan;
use crate::error::invalid;
use crate::operand::{Position, Start};
use crate::state::{Flavor, WindowState};
use crate::transport::Action;

/// One rank's part of a shared window. Its accessors need no epoch, are checked, and cannot
/// cause a data race.
#[derive(Debug)]
pub struct Segment<'w, T> {
    state: &'w WindowState,
    rank: usize,
    element: PhantomData<fn(T) -> T>,
}

impl<'w, T: Pod> Segment<'w, T> {
    pub(super) fn new(state: &'w WindowState, rank: usize) -> Self {
        Self { state, rank, element: PhantomData }
    }

    pub(super) fn query(state: &'w WindowState, rank: Option<usize>) -> Result<Option<Self>> {
        if state.flavor != Flavor::Shared {
            return Err(invalid!("the window is not a shared one"));
        }
        rank.map_or(Ok(()), |rank| state.team().check_rank(rank))?;
        let first_with_data = || state.routes.peers.iter().position(|part| part.len > 0);
        Ok(rank.or_else(first_with_data).map(|rank| Self::new(state, rank)))
    }

    /// Whose part it is.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many elements it holds.
    pub fn len(&self) -> usize {
        self.state.routes.peers[self.rank].len / size_of::<T>()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its displacement unit, in elements.
    pub fn displacement_unit(&self) -> usize {
        self.state.routes.peers[self.rank].unit / size_of::<T>()
    }

    /// Its address in this process, valid until the window is freed or dropped. Whoever goes through
    /// it answers for races, as in C.
    pub fn base(&self) -> Option<NonNull<T>> {
        self.state.routes.base(self.rank).filter(|_| !self.is_empty()).map(NonNull::cast)
    }

    /// Reads one element.
    ///
    /// # Errors
    /// `InvalidInput` if it is past the end.
    pub fn load(&self, index: usize) -> Result<T> {
        let mut value = T::zeroed();
        self.perform(index, Action::Get(bytes_of_mut(&mut value))).map(|()| value)
    }

    /// Writes one element.
    ///
    /// # Errors
    /// `InvalidInput` if it is past the end.
    pub fn store(&self, index: usize, value: T) -> Result<()> {
        self.perform(index, Action::Put(bytes_of(&value)))
    }

    fn perform(&self, at: usize, action: Action<'_>) -> Result<()> {
        let state = self.state;
        let perform = |()| state.perform_now(self.rank, index(at), size_of::<T>(), action);
        state.report(refuse_in_loan().and_then(perform))
    }

    /// [`Window::with_local`](crate::Window::with_local), for this part. Many ranks can read a range at once.
    ///
    /// # Errors
    /// `InvalidInput` if the range is not within the part.
    pub fn with_slice<R>(
        &self,
        range: impl RangeBounds<usize>,
        read: impl FnOnce(&[T]) -> R,
    ) -> Result<R> {
        let range = self.state.report(within(range, self.len()))?;
        self.state.report(lend(self.state, self.rank, index(range.start), range.len(), read))
    }

    /// [`Window::with_local_mut`](crate::Window::with_local_mut), for this part.
    ///
    /// # Errors
    /// As [`Window::with_local_mut`](crate::Window::with_local_mut).
    pub fn with_slice_mut<R>(
        &self,
        range: impl RangeBounds<usize>,
        write: impl FnOnce(&mut [T]) -> R,
    ) -> Result<R> {
        let range = self.state.report(within(range, self.len()))?;
        self.state.report(lend_mut(self.state, self.rank, index(range.start), range.len(), write))
    }
}

fn index(index: usize) -> Position<'static> {
    Position { start: Start::Index(index), layout: None }
}
