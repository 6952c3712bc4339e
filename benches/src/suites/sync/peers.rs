//! Every semaphore in the contest, behind one trait.

use std::cell::UnsafeCell;

/// Keeps other data off a value's cache line.
#[repr(align(128))]
pub(super) struct Padded<T>(pub(super) T);

/// A semaphore that is used one permit at a time.
pub(super) trait Contender: Sync {
    fn new(permits: u32) -> Self;
    /// Blocks for a permit and uses it up.
    fn wait(&self);
    fn post(&self);
    /// Takes a permit, if one is free.
    fn try_wait(&self) -> bool;
}

impl Contender for hal_sync::Semaphore {
    fn new(permits: u32) -> Self {
        Self::new(permits)
    }

    #[inline]
    fn wait(&self) {
        self.acquire(1).expect("it is never closed").forget();
    }

    #[inline]
    fn post(&self) {
        self.release(1).expect("it is far from full");
    }

    fn try_wait(&self) -> bool {
        self.try_acquire(1).map(hal_sync::Permit::forget).is_ok()
    }
}

impl Contender for tokio::sync::Semaphore {
    fn new(permits: u32) -> Self {
        Self::new(permits as usize)
    }

    /// Tokio cannot block, and its quickest way to a free permit involves no future.
    #[inline]
    fn wait(&self) {
        let permit = self.try_acquire().or_else(|_| hal_sync::block_on(self.acquire()));
        permit.expect("it is never closed").forget();
    }

    #[inline]
    fn post(&self) {
        self.add_permits(1);
    }

    fn try_wait(&self) -> bool {
        self.try_acquire().map(|permit| permit.forget()).is_ok()
    }
}

impl Contender for async_lock::Semaphore {
    fn new(permits: u32) -> Self {
        Self::new(permits as usize)
    }

    #[inline]
    fn wait(&self) {
        self.try_acquire().unwrap_or_else(|| self.acquire_blocking()).forget();
    }

    #[inline]
    fn post(&self) {
        self.add_permits(1);
    }

    fn try_wait(&self) -> bool {
        self.try_acquire().map(|permit| permit.forget()).is_some()
    }
}

/// The C library's `sem_t`. It is boxed because it must not move.
pub(super) struct Posix(Box<Padded<UnsafeCell<libc::sem_t>>>);

// SAFETY: a `sem_t` is made to be used from many threads.
unsafe impl Sync for Posix {}

impl Posix {
    #[inline]
    fn call(&self, function: unsafe extern "C" fn(*mut libc::sem_t) -> libc::c_int) -> bool {
        // SAFETY: `new` initialised the semaphore, and only `drop` destroys it.
        unsafe { function(self.0.0.get()) == 0 }
    }
}

impl Contender for Posix {
    fn new(permits: u32) -> Self {
        // SAFETY: a `sem_t` is plain bytes.
        let storage = Box::new(Padded(UnsafeCell::new(unsafe { std::mem::zeroed() })));
        // SAFETY: the pointer is to a `sem_t` that nobody else has yet.
        assert_eq!(unsafe { libc::sem_init(storage.0.get(), 0, permits) }, 0);
        Self(storage)
    }

    #[inline]
    fn wait(&self) {
        while !self.call(libc::sem_wait) {}
    }

    #[inline]
    fn post(&self) {
        assert!(self.call(libc::sem_post));
    }

    fn try_wait(&self) -> bool {
        self.call(libc::sem_trywait)
    }
}

impl Drop for Posix {
    fn drop(&mut self) {
        self.call(libc::sem_destroy);
    }
}
