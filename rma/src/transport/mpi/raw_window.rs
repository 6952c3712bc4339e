//! The two MPI windows behind each of ours, and the few calls that are made on them.
//!
//! Only bytes are put and got. MPI's own atomics are never used, since stock MPIs crash in some and
//! give wrong results in others. Neighbours use the same memory directly, which takes MPI's unified
//! model: Open MPI and MPICH have no other.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use hal_runtime::wait::blocking;
use hal_runtime::{Result, ok_or_log};

use super::communicator::Communicator;
use super::creation_turn::CreationTurn;
use super::library::{MpiGuard, enter};
use super::sys::{self, MPI_Aint, MPI_Win, SendHandle, call, output};
use crate::error::{error, lock};
use crate::transport::net::WindowMemory;
use crate::transport::shm::SharedWindow;

/// The number of the [`CreationTurn`] in which a window was made. Keys sort alike on all ranks, so
/// [`free_all`] frees windows in the same order everywhere.
pub(super) type WindowKey = u64;

/// The windows not yet freed, with their memory. Those that were dropped are freed when MPI ends.
static OPEN: Mutex<BTreeMap<WindowKey, (WindowPair, Arc<SharedWindow>)>> =
    Mutex::new(BTreeMap::new());

#[derive(Clone, Copy)]
pub(super) struct WindowPair {
    /// Spends its life in one `MPI_Win_lock_all` epoch.
    pub(super) data: RawWindow,
    /// The control words. Its exclusive lock on a rank also guards the atomics on that rank's data.
    pub(super) control: RawWindow,
}

impl WindowPair {
    /// Creates both windows. It is collective, and fails on all ranks or on none.
    pub(super) fn open(comm: &Communicator, memory: WindowMemory<'_>) -> Result<(WindowKey, Self)> {
        let turn = CreationTurn::take(comm)?;
        let words = &memory.shared.words(memory.shared.seat).cells;
        let words = (NonNull::from(&**words).cast(), size_of_val(&**words));
        // SAFETY: the turn is held. `shared` keeps both valid, and stays in `OPEN` until they are freed.
        let (control, data) = unsafe {
            (RawWindow::create(comm, Some(words))?, RawWindow::create(comm, memory.part))
        };
        let data = data.or_else(|error| control.free(&enter()?).and(Err(error)))?;
        let (key, pair) = (turn.number, Self { data, control });
        drop(turn);
        lock(&OPEN).insert(key, (pair, memory.shared));
        let _mpi = enter()?;
        // SAFETY: the library is entered, and the window is live.
        unsafe { call!(MPI_Win_lock_all(sys::MPI_MODE_NOCHECK as c_int, data.0.0)) }?;
        Ok((key, pair))
    }

    pub(super) fn is_open(key: WindowKey) -> bool {
        lock(&OPEN).contains_key(&key)
    }

    /// Frees both windows, if they are still open. It is collective.
    pub(super) fn free(key: WindowKey) -> Result<()> {
        let mpi = enter()?;
        let Some((Self { data, control }, memory)) = lock(&OPEN).remove(&key) else {
            return Ok(());
        };
        // SAFETY: the library is entered, and the window is live and in its epoch.
        let unlocked = blocking(|| unsafe { call!(MPI_Win_unlock_all(data.0.0)) });
        let freed = unlocked.and(data.free(&mpi)).and(control.free(&mpi));
        // After an error MPI may still use the memory.
        freed.inspect_err(|_| std::mem::forget(memory))
    }
}

/// Frees the windows that were only dropped. It is collective, and every rank has left every job.
pub(super) fn free_all() {
    let keys: Vec<_> = lock(&OPEN).keys().copied().collect();
    for key in keys {
        ok_or_log("freeing a dropped window", WindowPair::free(key));
    }
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Put,
    Get,
}

/// An `MPI_Win`. It is live for as long as its [`WindowPair`] is open, which every caller checks.
#[derive(Clone, Copy)]
pub(super) struct RawWindow(SendHandle<MPI_Win>);

impl RawWindow {
    /// Fails on all ranks or on none. Without memory, the window is a dynamic one.
    ///
    /// # Safety
    /// The memory stays valid until the window is freed, and the caller has the [`CreationTurn`].
    unsafe fn create(comm: &Communicator, memory: Option<(NonNull<u8>, usize)>) -> Result<Self> {
        // SAFETY: the library is entered, and the caller vouches for the memory.
        let created = enter().and_then(|_mpi| unsafe {
            let (info, comm) = (sys::RSMPI_INFO_NULL, comm.raw());
            let window = blocking(|| {
                output(|new| match memory {
                    None => call!(MPI_Win_create_dynamic(info, comm, new)),
                    Some((start, len)) => {
                        call!(MPI_Win_create(
                            start.as_ptr().cast(),
                            len as MPI_Aint,
                            1,
                            info,
                            comm,
                            new
                        ))
                    }
                })
            })?;
            call!(MPI_Win_set_errhandler(window, sys::RSMPI_ERRORS_RETURN))?;
            Ok(Self(SendHandle(window)))
        });
        let all_have_one = comm.is_true_on_all(created.is_ok())?;
        // Freeing is collective, so a window that only some ranks have is leaked.
        created.and_then(|window| match all_have_one {
            true => Ok(window),
            false => Err(error!(Unsupported, "another rank has no window")),
        })
    }

    fn free(mut self, _: &MpiGuard) -> Result<()> {
        // SAFETY: the library is entered, and nothing uses the window again.
        blocking(|| unsafe { call!(MPI_Win_free(&mut self.0.0)) })
    }

    /// Begins to put `bytes` to the `runs` of `rank`, or to get them.
    ///
    /// # Safety
    /// `bytes` is as long as the runs together, and is left to MPI until a flush has succeeded.
    pub(super) unsafe fn transfer(
        self,
        _: &MpiGuard,
        direction: Direction,
        bytes: *mut u8,
        rank: usize,
        runs: &[Range<usize>],
    ) -> Result<()> {
        let (byte, len) = (sys::byte(), runs.iter().map(Range::len).sum::<usize>() as c_int);
        let first = runs.iter().map(|run| run.start).min().unwrap_or(0);
        let (bytes, rank, at) = (bytes.cast::<c_void>(), rank as c_int, first as MPI_Aint);
        // SAFETY: the library is entered, and the caller vouches for the memory. MPI copies the
        // arrays, and keeps a datatype for as long as an operation uses it.
        unsafe {
            let issue = |count, shape| match direction {
                Direction::Put => {
                    call!(MPI_Put(bytes, len, byte, rank, at, count, shape, self.0.0))
                }
                Direction::Get => {
                    call!(MPI_Get(bytes, len, byte, rank, at, count, shape, self.0.0))
                }
            };
            if runs.len() == 1 {
                return issue(len, byte);
            }
            let lens: Vec<_> = runs.iter().map(|run| run.len() as c_int).collect();
            let starts: Vec<_> = runs.iter().map(|run| (run.start - first) as MPI_Aint).collect();
            let (count, lens, starts) = (runs.len() as c_int, lens.as_ptr(), starts.as_ptr());
            let mut shape =
                output(|new| call!(MPI_Type_create_hindexed(count, lens, starts, byte, new)))?;
            let issued = call!(MPI_Type_commit(&mut shape)).and_then(|()| issue(1, shape));
            issued.and(call!(MPI_Type_free(&mut shape)))
        }
    }

    pub(super) fn flush(self, _: &MpiGuard, rank: usize) -> Result<()> {
        // SAFETY: the library is entered, and the window is live.
        blocking(|| unsafe { call!(MPI_Win_flush(rank as c_int, self.0.0)) })
    }

    /// MPI may put off taking the lock until the first operation is flushed.
    pub(super) fn lock(self, _: &MpiGuard, rank: usize) -> Result<()> {
        let exclusive = sys::MPI_LOCK_EXCLUSIVE as c_int;
        // SAFETY: the library is entered, and the window is live.
        blocking(|| unsafe { call!(MPI_Win_lock(exclusive, rank as c_int, 0, self.0.0)) })
    }

    pub(super) fn unlock(self, _: &MpiGuard, rank: usize) -> Result<()> {
        // SAFETY: the library is entered, and the window is live.
        blocking(|| unsafe { call!(MPI_Win_unlock(rank as c_int, self.0.0)) })
    }

    pub(super) fn sync(self, _: &MpiGuard) -> Result<()> {
        // SAFETY: the library is entered, and the window is live.
        unsafe { call!(MPI_Win_sync(self.0.0)) }
    }

    /// # Safety
    /// The memory stays valid until it is detached, or the window is freed.
    pub(super) unsafe fn attach(self, _: &MpiGuard, start: NonNull<u8>, len: usize) -> Result<()> {
        // SAFETY: the library is entered, the window is live, and the caller vouches for the memory.
        unsafe { call!(MPI_Win_attach(self.0.0, start.as_ptr().cast(), len as MPI_Aint)) }
    }

    pub(super) fn detach(self, _: &MpiGuard, start: NonNull<u8>) -> Result<()> {
        // SAFETY: the library is entered, and the window is live.
        unsafe { call!(MPI_Win_detach(self.0.0, start.as_ptr().cast())) }
    }
}
