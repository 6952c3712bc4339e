//! Memory that another process exposed in place, which the kernel copies to and from.

use std::io;
use std::ops::Range;

use hal_runtime::{Error, Result};

use super::health::Health;
use super::range_locks::{Access, GRANULE, RangeLocks};
use crate::error::{echo, error};
use crate::transport::action::{Action, Span};

/// The kernel's limit for one call.
const MOST_RUNS: usize = 1024;

/// Whether the system lets this process read the byte at `address` of another.
pub(super) fn can_read(process: i32, address: u64) -> bool {
    let mut byte = 0_u8;
    let local = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let remote =
        libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), ..local };
    // SAFETY: in this process only `byte` is written.
    unsafe { libc::process_vm_readv(process, &local, 1, &remote, 1, 0) == 1 }
}

pub(super) struct ForeignMemory<'a> {
    pub(super) locks: &'a RangeLocks,
    pub(super) health: &'a Health,
    pub(super) process: i32,
    pub(super) address: u64,
    pub(super) key: u64,
}

impl ForeignMemory<'_> {
    pub(super) fn perform(&self, span: &Span<'_>, mut action: Action<'_>) -> Result<()> {
        // Runs that share a granule share a lock and a system call.
        let mut runs: Vec<Range<usize>> = Vec::new();
        let mut packed = 0..0;
        span.for_each_run(|mut offset, len| {
            let end = offset + len;
            while offset < end {
                let is_elsewhere = |run: &Range<usize>| run.start / GRANULE != offset / GRANULE;
                if runs.len() == MOST_RUNS || runs.first().is_some_and(is_elsewhere) {
                    self.perform_in_granule(&runs, action.part(packed.clone()))?;
                    runs.clear();
                    packed.start = packed.end;
                }
                let len = action.whole_elements((end - offset).min(GRANULE - offset % GRANULE));
                runs.push(offset..offset + len);
                (offset, packed.end) = (offset + len, packed.end + len);
            }
            Ok(())
        })?;
        self.perform_in_granule(&runs, action.part(packed))
    }

    fn perform_in_granule(&self, runs: &[Range<usize>], action: Action<'_>) -> Result<()> {
        let start = runs.iter().map(|run| run.start).min().unwrap_or(0) as u64;
        let end = runs.iter().map(|run| run.end).max().unwrap_or(0) as u64;
        let access = Access { keys: self.key + start..self.key + end, writes: action.writes() };
        let _held = self.locks.hold(&access, self.health)?;
        match action {
            Action::Put(data) => self.write(runs, data),
            Action::Get(data) => self.read(runs, data),
            action => {
                let mut copy = vec![0; action.len()];
                self.read(runs, &mut copy)?;
                action.apply(&mut copy);
                if access.writes { self.write(runs, &copy) } else { Ok(()) }
            }
        }
    }

    fn read(&self, runs: &[Range<usize>], data: &mut [u8]) -> Result<()> {
        let local = libc::iovec { iov_base: data.as_mut_ptr().cast(), iov_len: data.len() };
        let remote = self.vectors(runs);
        // SAFETY: in this process only `data` is written.
        let copied = unsafe {
            libc::process_vm_readv(self.process, &local, 1, remote.as_ptr(), remote.len() as _, 0)
        };
        self.check(copied, data.len())
    }

    fn write(&self, runs: &[Range<usize>], data: &[u8]) -> Result<()> {
        let local = libc::iovec { iov_base: data.as_ptr().cast_mut().cast(), iov_len: data.len() };
        let remote = self.vectors(runs);
        // SAFETY: the other process exposed these bytes, and their stripe is held.
        let copied = unsafe {
            libc::process_vm_writev(self.process, &local, 1, remote.as_ptr(), remote.len() as _, 0)
        };
        self.check(copied, data.len())
    }

    fn vectors(&self, runs: &[Range<usize>]) -> Vec<libc::iovec> {
        let vector = |run: &Range<usize>| libc::iovec {
            iov_base: std::ptr::without_provenance_mut(self.address as usize + run.start),
            iov_len: run.len(),
        };
        runs.iter().map(vector).collect()
    }

    fn check(&self, copied: isize, wanted: usize) -> Result<()> {
        match usize::try_from(copied) {
            Ok(copied) if copied == wanted => Ok(()),
            Ok(_) => Err(self.refusal(io::Error::from_raw_os_error(libc::EFAULT))),
            Err(_) => Err(self.refusal(io::Error::last_os_error())),
        }
    }

    fn refusal(&self, cause: io::Error) -> Error {
        match cause.raw_os_error() {
            Some(libc::ESRCH) => echo("its process has ended"),
            Some(libc::EPERM | libc::ENOSYS) => error!(
                Unsupported,
                "this system does not let processes reach memory exposed in place: {cause}"
            ),
            _ => error!(Failed, "memory exposed in place cannot be reached: {cause}"),
        }
    }
}
