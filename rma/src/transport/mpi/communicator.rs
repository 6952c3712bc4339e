//! Communicators of our own, and the blocking collectives with which a job or a window begins.

use std::ffi::c_int;

use bytemuck::Pod;
use hal_runtime::wait::blocking;
use hal_runtime::{Result, ok_or_log};
use mpi::traits::AsRaw;

use super::library::enter;
use super::sys::{self, MPI_Comm, SendHandle, call, output};
use crate::error::invalid;

/// An `MPI_Comm` that this crate owns. MPI returns its errors, where by default it would abort.
pub(crate) struct Communicator {
    raw: SendHandle<MPI_Comm>,
    pub(crate) rank: usize,
    pub(crate) size: usize,
}

impl Communicator {
    pub(crate) fn duplicate(comm: &impl AsRaw<Raw = MPI_Comm>) -> Result<Self> {
        let comm = comm.as_raw();
        // SAFETY: the `mpi` crate keeps a communicator valid while it is borrowed.
        unsafe {
            Self::new(|new| match output(|yes| call!(MPI_Comm_test_inter(comm, yes)))? {
                0 => call!(MPI_Comm_dup(comm, new)),
                _ => Err(invalid!("an inter-communicator cannot have windows")),
            })
        }
    }

    pub(crate) fn world_size() -> Result<usize> {
        let _mpi = enter()?;
        // SAFETY: the library is entered.
        unsafe { output(|size| call!(MPI_Comm_size(sys::RSMPI_COMM_WORLD, size))) }
            .map(|n| n as usize)
    }

    /// The ranks that MPI takes to be on the caller's machine.
    pub(crate) fn on_this_machine(&self) -> Result<Self> {
        // SAFETY: the communicator is valid.
        unsafe {
            Self::new(|new| {
                let (shared, info) = (sys::RSMPI_COMM_TYPE_SHARED, sys::RSMPI_INFO_NULL);
                call!(MPI_Comm_split_type(self.raw(), shared, 0, info, new))
            })
        }
    }

    /// A communicator of `members`, who alone call this. `tag` tells apart the calls that threads
    /// make at once.
    pub(super) fn subset(&self, members: &[usize], tag: u64) -> Result<Self> {
        let members: Vec<_> = members.iter().map(|member| *member as c_int).collect();
        // Every MPI has tags up to 32,767, and the link uses 0.
        let (count, tag) = (members.len() as c_int, (1 + tag % 32_767) as c_int);
        // SAFETY: the communicator is valid, and `members` has `count` of its ranks.
        unsafe {
            Self::new(|new| {
                let mut all = output(|all| call!(MPI_Comm_group(self.raw(), all)))?;
                let mut some =
                    output(|some| call!(MPI_Group_incl(all, count, members.as_ptr(), some)))?;
                let created = call!(MPI_Comm_create_group(self.raw(), some, tag, new));
                created.and(call!(MPI_Group_free(&mut all))).and(call!(MPI_Group_free(&mut some)))
            })
        }
    }

    pub(crate) fn all_gather<T: Pod>(&self, mine: T) -> Result<Vec<T>> {
        let (mut all, len) = (vec![mine; self.size], size_of::<T>() as c_int);
        let (from, to, byte) = ((&raw const mine).cast(), all.as_mut_ptr().cast(), sys::byte());
        let _mpi = enter()?;
        // SAFETY: the library is entered, and `all` has room for a value from each rank.
        blocking(|| unsafe { call!(MPI_Allgather(from, len, byte, to, len, byte, self.raw())) })?;
        Ok(all)
    }

    /// Whether every rank passes `true`. It is collective.
    pub(crate) fn is_true_on_all(&self, mine: bool) -> Result<bool> {
        Ok(!self.all_gather(u8::from(mine))?.contains(&0))
    }

    /// What `MPI_COMM_WORLD` calls each rank, so that groups from different communicators compare.
    pub(super) fn world_ranks(&self) -> Result<Vec<usize>> {
        let ranks: Vec<_> = (0..self.size as c_int).collect();
        let (mut names, count) = (ranks.clone(), self.size as c_int);
        let _mpi = enter()?;
        // SAFETY: the library is entered, and both arrays have `count` entries.
        let outside = unsafe {
            let mut own = output(|group| call!(MPI_Comm_group(self.raw(), group)))?;
            let mut world = output(|group| call!(MPI_Comm_group(sys::RSMPI_COMM_WORLD, group)))?;
            let (from, to) = (ranks.as_ptr(), names.as_mut_ptr());
            call!(MPI_Group_translate_ranks(own, count, from, world, to))?;
            call!(MPI_Group_free(&mut own)).and(call!(MPI_Group_free(&mut world)))?;
            sys::RSMPI_UNDEFINED
        };
        // Spawned or connected ranks are not in this process's world, and keep their own numbers.
        let names = if names.contains(&outside) { ranks } else { names };
        Ok(names.into_iter().map(|name| name as usize).collect())
    }

    pub(super) fn raw(&self) -> MPI_Comm {
        self.raw.0
    }

    /// # Safety
    /// `make` is a sound MPI call that writes a new communicator, once the library is entered.
    unsafe fn new(make: impl FnOnce(*mut MPI_Comm) -> Result<()>) -> Result<Self> {
        let _mpi = enter()?;
        // SAFETY: the library is entered, and the communicator is valid.
        unsafe {
            let raw = blocking(|| output(make))?;
            call!(MPI_Comm_set_errhandler(raw, sys::RSMPI_ERRORS_RETURN))?;
            let rank = output(|rank| call!(MPI_Comm_rank(raw, rank)))? as usize;
            let size = output(|size| call!(MPI_Comm_size(raw, size)))? as usize;
            Ok(Self { raw: SendHandle(raw), rank, size })
        }
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if let Ok(_mpi) = enter() {
            // SAFETY: the library is entered. MPI only marks it, and frees it after its last use.
            let freed = unsafe { call!(MPI_Comm_free(&mut self.raw.0)) };
            ok_or_log("freeing a communicator", freed);
        }
    }
}
