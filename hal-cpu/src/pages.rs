//! Virtual memory, from the operating system.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{self, NonNull};

use hal_core::backend::{Memory, Pages};
use hal_core::{Error, ErrorKind, Result, ok_or_log};
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

pub(crate) struct Reservation {
    first: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Reservation {}
// SAFETY: a shared reference gives only the address, and the system orders its own calls.
unsafe impl Sync for Reservation {}

impl Reservation {
    pub(crate) fn new(bytes: usize) -> Result<Self> {
        // Under such a limit, addresses that are reserved and unused could starve the rest of the program.
        if getrlimit(Resource::As).current.is_some() {
            let message = "the process has a limit on its address space";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let (len, flags) = (bytes, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the system chooses addresses that nothing else has.
        let first = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, ProtFlags::empty(), flags) };
        let first = first.map_err(|cause| refusal(len, "addresses", cause))?;
        Ok(Self { first: NonNull::new(first.cast()).expect("a mapping is not at zero"), len })
    }

    fn locate(&self, bytes: Range<usize>) -> (*mut c_void, usize) {
        let pages = self.starting_in(bytes);
        (self.first.as_ptr().wrapping_add(pages.start).cast(), pages.len())
    }
}

fn refusal(len: usize, what: &str, cause: rustix::io::Errno) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("the host refused {len} {what}: {cause}"))
}

fn log_failure(outcome: rustix::io::Result<()>) {
    let failure = |cause: rustix::io::Errno| Error::new(ErrorKind::Failed, cause.to_string());
    ok_or_log("freeing virtual memory", outcome.map_err(failure));
}

// SAFETY: the address stays the same until the drop.
unsafe impl Memory for Reservation {
    #[inline]
    fn host_ptr(&self) -> Option<NonNull<u8>> {
        Some(self.first)
    }

    fn pages(&self) -> Option<&dyn Pages> {
        Some(self)
    }
}

// SAFETY: anonymous pages are this mapping's own, and read as zeros until they are written.
unsafe impl Pages for Reservation {
    fn size(&self) -> usize {
        rustix::param::page_size()
    }

    unsafe fn map(&self, bytes: Range<usize>) -> Result<()> {
        let (first, len) = self.locate(bytes);
        // SAFETY: the caller promises that the pages lie within the mapping.
        unsafe { mm::mprotect(first, len, MprotectFlags::READ | MprotectFlags::WRITE) }
            .map_err(|cause| refusal(len, "bytes", cause))
    }

    /// The pages stay accessible. Protecting each hole would split the mapping, and a process may
    /// have only some 65,000.
    unsafe fn unmap(&self, bytes: Range<usize>) {
        let (first, len) = self.locate(bytes);
        // SAFETY: the caller promises that nothing uses the pages. This fails only if the program
        // has locked its memory, and the pages then stay until the drop.
        log_failure(unsafe { mm::madvise(first, len, Advice::LinuxDontNeed) });
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no command uses it any more.
        log_failure(unsafe { mm::munmap(self.first.as_ptr().cast(), self.len) });
    }
}
