//! The operations that every kind of access epoch has.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, ptr, slice};

use bytemuck::{Pod, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use hal_runtime::Result;

use super::open::{EpochKind, OpenEpoch};
use super::request::Request;
use super::signal::Signal;
use super::transfer::{self, Merge, sending};
use crate::borrowing::refuse_in_loan;
use crate::element::{Element, Integer, Op};
use crate::error::{invalid, zeroed};
use crate::operand::{Array, Destination, Operand, Origin, Position};
use crate::state::WindowState;
use crate::transport::Action;

/// The operations of an open epoch. [`Fence`](crate::Fence), [`Started`](crate::Started) and
/// [`Lock`](crate::Lock) all dereference to it, and threads can share it.
///
/// An operation is done with the caller's data when it returns: a source can be reused, and what was
/// fetched is there. Its effect on the target is certain only after a flush or the end of the epoch.
/// It waits for nothing but other operations on, and loans of, the same memory.
///
/// # Errors of every operation
/// These write nothing:
/// - `InvalidInput` for a rank that the epoch does not cover, a range past the end, a displacement
///   that overflows, a detached region, sides that differ in length, or an [`Op`] that is
///   not defined on the type;
/// - `InUse` if the thread has window memory on loan.
///
/// `Lost` names a rank that has failed. MPI's and devices' errors are passed on.
#[repr(transparent)]
pub struct Epoch<'w, T> {
    pub(super) open: OpenEpoch<'w>,
    element: PhantomData<fn(T) -> T>,
}

impl<'w, T> Epoch<'w, T> {
    #[inline]
    pub(super) fn new(state: &'w Arc<WindowState>, kind: EpochKind, covers: Range<usize>) -> Self {
        Self { open: OpenEpoch::new(state, kind, covers), element: PhantomData }
    }

    pub(super) fn into_owned(self) -> Epoch<'static, T> {
        Epoch { open: self.open.into_owned(), element: PhantomData }
    }

    #[inline]
    pub(super) fn state(&self) -> &WindowState {
        &self.open.state
    }
}

impl<'w, T: Pod> Epoch<'w, T> {
    /// Writes `data` to `rank`'s memory.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    #[inline(always)]
    pub fn put<'a>(
        &self,
        data: impl Into<Origin<'a, T>>,
        rank: usize,
        at: impl Into<Position<'a>>,
    ) -> Result<()> {
        self.state().report(self.send(data.into(), rank, at.into(), None))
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
        at: impl Into<Position<'a>>,
    ) -> Result<()> {
        let at = at.into();
        self.state().report(match into.into().0 {
            Operand { array: Array::Host(data), layout: None } => {
                self.perform(rank, at, Action::Get(cast_slice_mut(data)))
            }
            into => {
                self.open.admit(rank).and_then(|()| transfer::get(self.state(), into, rank, at))
            }
        })
    }

    /// Does many gets, each into a slice from a rank at a position, and waits once for them all.
    /// Between machines that takes one round trip to each rank instead of one for each get.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation). Some slices may then be filled.
    pub fn get_many<'a, 'd, P: Into<Position<'a>>>(
        &self,
        gets: impl IntoIterator<Item = (&'d mut [T], usize, P)>,
    ) -> Result<()> {
        let state = self.state();
        let mut begun = Vec::new();
        let all = gets.into_iter().try_for_each(|(into, rank, at)| {
            let (into, at) = (cast_slice_mut(into), at.into());
            let mut action = Action::Get(into);
            if !self.open.try_perform(rank, at, &mut action) {
                self.open.admit(rank)?;
                let fetches = state.begin(rank, at, size_of::<T>(), action)?;
                begun.push((fetches, into));
            }
            Ok(())
        });
        state.report(
            all.and_then(|()| state.routes.flush_fetches(None)).and_then(|()| {
                begun.into_iter().try_for_each(|(fetches, into)| fetches.collect(into))
            }),
        )
    }

    /// Reads one element.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    #[inline]
    pub fn get_one<'a>(&self, rank: usize, at: impl Into<Position<'a>>) -> Result<T> {
        let mut value = T::zeroed();
        self.get(slice::from_mut(&mut value), rank, Position { ..at.into() }).map(|()| value)
    }

    /// Puts `data`, and once it is all there, changes one of `rank`'s signals. So whoever
    /// [sees the signal](crate::Window::wait_signal) sees the data. Both are complete on return.
    ///
    /// # Errors
    /// `InvalidInput` if there is no such signal, and those of
    /// [every operation](Self#errors-of-every-operation).
    pub fn put_signal<'a>(
        &self,
        data: impl Into<Origin<'a, T>>,
        rank: usize,
        at: impl Into<Position<'a>>,
        signal: Signal,
    ) -> Result<()> {
        let state = self.state();
        state.report(state.words.signal(rank, signal.index).and_then(|word| {
            self.send(data.into(), rank, at.into(), None)?;
            state.routes.update(word, signal.update).map(drop)
        }))
    }

    /// Begins a [`put`](Self::put). The target is certain to have the data only after a flush.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn request_put<'a>(
        &self,
        data: Vec<T>,
        rank: usize,
        at: impl Into<Position<'a>>,
    ) -> Result<Request<T>> {
        Request::begin(&self.open, Ok(data), &[], rank, at.into(), |data, _| {
            Ok(Action::Put(cast_slice(data)))
        })
    }

    /// Begins a [`get`](Self::get) of `len` elements.
    ///
    /// # Errors
    /// `OutOfMemory`, and those of [every operation](Self#errors-of-every-operation).
    pub fn request_get<'a>(
        &self,
        len: usize,
        rank: usize,
        at: impl Into<Position<'a>>,
    ) -> Result<Request<T>> {
        Request::begin(&self.open, zeroed(len), &[], rank, at.into(), |data, _| {
            Ok(Action::Get(cast_slice_mut(data)))
        })
    }

    /// Like [`request_get`](Self::request_get), into a `Vec` that an earlier request may have handed
    /// back. It fetches as many elements as `into` has.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn request_get_into<'a>(
        &self,
        into: Vec<T>,
        rank: usize,
        at: impl Into<Position<'a>>,
    ) -> Result<Request<T>> {
        Request::begin(&self.open, Ok(into), &[], rank, at.into(), |data, _| {
            Ok(Action::Get(cast_slice_mut(data)))
        })
    }

    /// The elements of any origin, side by side, as the [request forms](Request) take them.
    ///
    /// # Errors
    /// `OutOfMemory`, and those of [every operation](Self#errors-of-every-operation).
    pub fn pack<'a>(&self, data: impl Into<Origin<'a, T>>) -> Result<Vec<T>> {
        self.state().report(transfer::pack(self.state(), data.into().0))
    }

    /// The same epoch, for operations on elements of another type, such as one field of a struct.
    /// Displacements keep their meaning in bytes, and an atomic's must suit its type's alignment.
    pub fn cast<U: Pod>(&self) -> &Epoch<'w, U> {
        const { assert!(size_of::<U>() > 0, "an element needs a size") };
        // SAFETY: both types are transparent wrappers of `OpenEpoch`.
        unsafe { &*ptr::from_ref(self).cast() }
    }

    /// Blocks until this rank's operations on `rank` are complete there.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    #[inline(always)]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.state().report(self.open.admit(rank).and_then(|()| self.state().routes.flush(rank)))
    }

    /// [`flush`](Self::flush), for every target.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn flush_all(&self) -> Result<()> {
        self.state().report(refuse_in_loan().and_then(|()| self.state().routes.flush_all()))
    }

    /// Blocks until this rank's operations on `rank` are complete here, which concerns only
    /// [requests](Request).
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn flush_local(&self, rank: usize) -> Result<()> {
        let routes = &self.state().routes;
        self.state().report(self.open.admit(rank).and_then(|()| routes.flush_fetches(Some(rank))))
    }

    /// [`flush_local`](Self::flush_local), for every target.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn flush_local_all(&self) -> Result<()> {
        self.state().report(refuse_in_loan().and_then(|()| self.state().routes.flush_fetches(None)))
    }

    /// Orders loads and stores through [`Window::base`](crate::Window::base) with other ranks'
    /// operations. Safe code never needs it.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn sync(&self) -> Result<()> {
        self.state().report(refuse_in_loan().and_then(|()| self.state().routes.sync()))
    }

    #[inline(always)]
    fn send(&self, data: Origin<'_, T>, rank: usize, at: Position<'_>, merge: Merge) -> Result<()> {
        match data.0 {
            Operand { array: Array::Host(data), layout: None } => {
                self.perform(rank, at, sending(merge, cast_slice(data)))
            }
            data => {
                self.open.admit(rank)?;
                transfer::send(self.state(), data, rank, at, merge)
            }
        }
    }

    #[inline(always)]
    fn perform(&self, rank: usize, at: Position<'_>, mut action: Action<'_>) -> Result<()> {
        if self.open.try_perform(rank, at, &mut action) {
            return Ok(());
        }
        // Passing on copies lets the fast path above keep `at` and `action` in registers.
        let (at, len) = (Position { start: at.start, layout: at.layout }, action.len());
        self.open.perform(rank, at, size_of::<T>(), action.part(0..len))
    }
}

/// Each element is updated atomically with respect to all of these, of any length, from any
/// rank. One rank's calls on the same element take effect in the order they were made.
impl<T: Element> Epoch<'_, T> {
    /// Combines `data` into `rank`'s memory, element by element.
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    #[inline]
    pub fn accumulate<'a>(
        &self,
        data: impl Into<Origin<'a, T>>,
        rank: usize,
        at: impl Into<Position<'a>>,
        op: Op,
    ) -> Result<()> {
        let send = |()| self.send(data.into(), rank, at.into(), Some((T::KIND, op)));
        self.state().report(T::KIND.check(op).and_then(send))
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
        at: impl Into<Position<'a>>,
        op: Op,
    ) -> Result<()> {
        let at = at.into();
        let exchange = |data: &[T], previous: &mut [T]| match (data.len(), previous.len()) {
            (sent, fetched) if sent == fetched => self.fetch(data, previous, rank, at, op),
            (_, fetched) if op == Op::NoOp => self.fetch(&zeroed(fetched)?, previous, rank, at, op),
            (sent, fetched) => Err(invalid!("{sent} elements are sent, but {fetched} fetched")),
        };
        let exchanged =
            |()| transfer::exchange(self.state(), data.into().0, previous.into().0, exchange);
        self.state().report(self.open.admit(rank).and_then(exchanged))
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
        at: impl Into<Position<'a>>,
        op: Op,
    ) -> Result<T> {
        let mut previous = [value];
        let done = self.fetch(&[value], &mut previous, rank, at.into(), op);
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
        at: impl Into<Position<'a>>,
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

    /// Begins an [`accumulate`](Self::accumulate).
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    pub fn request_accumulate<'a>(
        &self,
        data: Vec<T>,
        rank: usize,
        at: impl Into<Position<'a>>,
        op: Op,
    ) -> Result<Request<T>> {
        Request::begin(&self.open, Ok(data), &[], rank, at.into(), |data, _| {
            accumulation(data, None, op)
        })
    }

    /// Begins a [`get_accumulate`](Self::get_accumulate) of as many elements as `data` has.
    ///
    /// # Errors
    /// `OutOfMemory`, and those of [every operation](Self#errors-of-every-operation).
    pub fn request_get_accumulate<'a>(
        &self,
        data: Vec<T>,
        rank: usize,
        at: impl Into<Position<'a>>,
        op: Op,
    ) -> Result<Request<T>> {
        Request::begin(&self.open, zeroed(data.len()), &data, rank, at.into(), |previous, data| {
            accumulation(data, Some(previous), op)
        })
    }

    #[inline(always)]
    fn fetch(
        &self,
        data: &[T],
        previous: &mut [T],
        rank: usize,
        at: Position<'_>,
        op: Op,
    ) -> Result<()> {
        self.perform(rank, at, accumulation(data, Some(previous), op)?)
    }
}

#[inline(always)]
fn accumulation<'a, T: Element>(
    data: &'a [T],
    previous: Option<&'a mut [T]>,
    op: Op,
) -> Result<Action<'a>> {
    T::KIND.check(op)?;
    let (operands, previous) = (cast_slice(data), previous.map(cast_slice_mut));
    Ok(Action::Accumulate { kind: T::KIND, op, operands, previous })
}

impl<T> fmt::Debug for Epoch<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.state().fmt(f)
    }
}

/// What the guards of access epochs have in common.
macro_rules! guard {
    ($name:ident) => {
        impl<T> $name<'_, T> {
            /// The same epoch, no longer tied to a borrow of the window, to keep in a struct or
            /// share through an `Arc`. The window cannot be freed until the epoch ends.
            pub fn into_owned(self) -> $name<'static, T> {
                $name(self.0.into_owned())
            }
        }

        impl<'w, T> std::ops::Deref for $name<'w, T> {
            type Target = Epoch<'w, T>;

            #[inline]
            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }
    };
}
pub(super) use guard;
