//! Put, get and the atomics.

use std::borrow::Cow;
use std::slice;

use bytemuck::{Pod, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use hal_core::Result;

use super::access::{Access, Open};
use crate::element::{Element, Integer, Op};
use crate::error::{invalid, zeroed};
use crate::operand::{Destination, Operand, Origin, Place, Start};
use crate::transport::Action;
use crate::window::Signal;

impl<T: Pod> Access<'_, T> {
    /// Writes `data` to `rank`'s memory.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    #[inline]
    pub fn put<'a>(
        &self,
        data: impl Into<Origin<'a, T>>,
        rank: usize,
        at: impl Into<Place<'a>>,
    ) -> Result<()> {
        self.state().report(self.send(data.into(), rank, at.into()))
    }

    /// Reads from `rank`'s memory until `into` is full.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    #[inline]
    pub fn get<'a>(
        &self,
        into: impl Into<Destination<'a, T>>,
        rank: usize,
        at: impl Into<Place<'a>>,
    ) -> Result<()> {
        let at = at.into();
        let get = |data: &mut [T]| self.perform(rank, at, Action::Get(cast_slice_mut(data)));
        self.state().report(match into.into().0 {
            Operand::Slice(data) => get(data),
            into => self.open.admit(rank).and_then(|()| self.unpack(into, get)),
        })
    }

    /// Reads one element.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    #[inline]
    pub fn get_one<'a>(&self, rank: usize, at: impl Into<Place<'a>>) -> Result<T> {
        let mut value = T::zeroed();
        self.get(slice::from_mut(&mut value), rank, Place { ..at.into() }).map(|()| value)
    }

    /// Puts `data`, and once it is all there, changes one of `rank`'s signals. So whoever
    /// [sees the signal](crate::Window::wait_until) sees the data. Both are complete on return.
    ///
    /// # Errors
    /// `InvalidInput` if there is no such signal, and those of
    /// [every operation](Self#errors-of-every-operation).
    pub fn put_signal<'a>(
        &self,
        data: impl Into<Origin<'a, T>>,
        rank: usize,
        at: impl Into<Place<'a>>,
        signal: Signal,
    ) -> Result<()> {
        let state = self.state();
        state.report(state.words.signal(rank, signal.index).and_then(|word| {
            self.send(data.into(), rank, at.into())?;
            state.flush(rank)?;
            state.transport.update(word, signal.update).map(drop)
        }))
    }

    #[inline(always)]
    fn send(&self, data: Origin<'_, T>, rank: usize, at: Place<'_>) -> Result<()> {
        match data.0 {
            Operand::Slice(data) => self.perform(rank, at, Action::Put(cast_slice(data))),
            data => self.perform(rank, at, Action::Put(cast_slice(&self.pack(data, rank)?))),
        }
    }

    #[inline(always)]
    fn perform(&self, rank: usize, at: Place<'_>, mut action: Action<'_>) -> Result<()> {
        if self.open.try_perform(rank, at, &mut action) {
            return Ok(());
        }
        self.open.perform(rank, at, size_of::<T>(), action)
    }

    /// The elements of an origin, side by side, for an operation on `rank`.
    fn pack<'a>(&self, data: Operand<'_, &'a [T]>, rank: usize) -> Result<Cow<'a, [T]>> {
        self.open.admit(rank)?;
        match data {
            Operand::Slice(data) => Ok(Cow::Borrowed(data)),
            Operand::Laid(array, layout) => layout.pack(array).map(Cow::Owned),
            Operand::Own(own) => {
                let (state, size) = (self.state(), size_of::<T>());
                let bytes = own.len.saturating_mul(size);
                let located =
                    state.locate_bytes(state.ranks.rank, own.place, size, bytes, false)?;
                let mut data = zeroed(own.len)?;
                state.flush(located.span.rank)?;
                state.perform(
                    located.span.rank,
                    own.place,
                    size,
                    Action::Get(cast_slice_mut(&mut data)),
                )?;
                Ok(Cow::Owned(data))
            }
        }
    }

    /// Checks a destination, lets `fetch` fill its elements side by side, and stores them.
    fn unpack(
        &self,
        into: Operand<'_, &mut [T]>,
        fetch: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<()> {
        match into {
            Operand::Slice(data) => fetch(data),
            Operand::Laid(array, layout) => {
                layout.check_within(array.len()).and(layout.check_writable())?;
                let mut data = zeroed(layout.len())?;
                fetch(&mut data)?;
                layout.unpack(&data, array)
            }
            Operand::Own(own) => {
                let (state, size) = (self.state(), size_of::<T>());
                let bytes = own.len.saturating_mul(size);
                state.locate_bytes(state.ranks.rank, own.place, size, bytes, true)?;
                let mut data = zeroed::<T>(own.len)?;
                fetch(&mut data)?;
                state.perform_now(state.ranks.rank, own.place, size, Action::Put(cast_slice(&data)))
            }
        }
    }
}

/// Each element is updated atomically with respect to all four of these, of any length, from any
/// rank. One rank's calls on the same element take effect in the order they were made.
impl<T: Element> Access<'_, T> {
    /// Combines `data` into `rank`'s memory, element by element.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    #[inline]
    pub fn accumulate<'a>(
        &self,
        data: impl Into<Origin<'a, T>>,
        rank: usize,
        at: impl Into<Place<'a>>,
        op: Op,
    ) -> Result<()> {
        let at = at.into();
        self.state().report(match data.into().0 {
            Operand::Slice(data) => self.combine(data, None, rank, at, op),
            data => self.pack(data, rank).and_then(|data| self.combine(&data, None, rank, at, op)),
        })
    }

    /// Like [`accumulate`](Self::accumulate), and fetches what each element held before. With
    /// [`Op::NoOp`], `data` is ignored and may be empty.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn get_accumulate<'a>(
        &self,
        data: impl Into<Origin<'a, T>>,
        previous: impl Into<Destination<'a, T>>,
        rank: usize,
        at: impl Into<Place<'a>>,
        op: Op,
    ) -> Result<()> {
        let at = at.into();
        self.state().report(self.pack(data.into().0, rank).and_then(|data| {
            self.unpack(previous.into().0, |previous| match (data.len(), previous.len()) {
                (sent, fetched) if sent == fetched => {
                    self.combine(&data, Some(previous), rank, at, op)
                }
                (_, fetched) if op == Op::NoOp => {
                    self.combine(&zeroed(fetched)?, Some(previous), rank, at, op)
                }
                (sent, fetched) => Err(invalid!("{sent} elements are sent, but {fetched} fetched")),
            })
        }))
    }

    /// Combines `value` into one element, and returns what it held before.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    #[inline]
    pub fn fetch_and_op<'a>(
        &self,
        value: T,
        rank: usize,
        at: impl Into<Place<'a>>,
        op: Op,
    ) -> Result<T> {
        let mut previous = [value];
        let done = self.combine(&[value], Some(&mut previous), rank, at.into(), op);
        self.state().report(done).map(|()| previous[0])
    }

    /// Writes `new` to one element if it holds `expected`, and returns what it held before.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    #[inline]
    pub fn compare_and_swap<'a>(
        &self,
        expected: T,
        new: T,
        rank: usize,
        at: impl Into<Place<'a>>,
    ) -> Result<T>
    where
        T: Integer,
    {
        let mut found = new;
        let (expected, new, previous) =
            (bytes_of(&expected), bytes_of(&new), bytes_of_mut(&mut found));
        let action = Action::CompareSwap { kind: T::KIND, expected, new, previous };
        self.state().report(self.perform(rank, at.into(), action)).map(|()| found)
    }

    #[inline(always)]
    fn combine(
        &self,
        data: &[T],
        previous: Option<&mut [T]>,
        rank: usize,
        at: Place<'_>,
        op: Op,
    ) -> Result<()> {
        self.perform(rank, at, accumulation(data, previous, op)?)
    }
}

#[inline(always)]
pub(super) fn accumulation<'a, T: Element>(
    data: &'a [T],
    previous: Option<&'a mut [T]>,
    op: Op,
) -> Result<Action<'a>> {
    if !T::KIND.supports(op) {
        T::KIND.check(op)?;
    }
    let (operands, previous) = (cast_slice(data), previous.map(cast_slice_mut));
    Ok(Action::Accumulate { kind: T::KIND, op, operands, previous })
}

impl Open<'_> {
    /// The common case, inlined: a short, contiguous operation on shared memory that is free now.
    #[inline(always)]
    fn try_perform(&self, rank: usize, at: Place<'_>, action: &mut Action<'_>) -> bool {
        if let Place { start: Start::Displacement(steps), layout: None } = at
            && self.admits(rank)
            && let Some(part) = self.state.parts.get(rank)
            && let Some(direct) = &part.direct
            && let Some(offset) = steps.checked_mul(part.unit)
            && offset.is_multiple_of(action.alignment())
        {
            return direct.try_perform(offset, action);
        }
        false
    }

    fn perform(&self, rank: usize, at: Place<'_>, size: usize, action: Action<'_>) -> Result<()> {
        self.admit(rank)?;
        self.state.perform(rank, at, size, action)
    }
}
