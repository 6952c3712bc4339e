//! Shared ownership. Unlike an `Arc`, it lets the last owner keep the heap cell, without which every
//! lease of a pool would cost an allocation.

use std::ops::Deref;
use std::ptr::NonNull;

use crate::primitive::atomic::AtomicUsize;
use crate::primitive::atomic::Ordering::{AcqRel, Acquire, Relaxed};

/// A value that decides what becomes of its cell once no handle to it is left.
pub(crate) trait Release: Sized {
    fn release(cell: Box<Counted<Self>>);
}

/// A heap cell with the number of its handles.
pub(crate) struct Counted<T> {
    handles: AtomicUsize,
    /// A `loom` model needs the same order of locking in every run, so it cannot go by addresses.
    #[cfg(loom)]
    number: usize,
    pub(crate) value: T,
}

impl<T> Counted<T> {
    pub(crate) fn new(value: T) -> Box<Self> {
        #[cfg(loom)]
        static MADE: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        Box::new(Self {
            handles: AtomicUsize::new(0),
            #[cfg(loom)]
            number: MADE.fetch_add(1, Relaxed),
            value,
        })
    }
}

pub(crate) struct Handle<T: Release>(NonNull<Counted<T>>);

// SAFETY: a handle shares its value as an `Arc` would.
unsafe impl<T: Release + Send + Sync> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T: Release + Send + Sync> Sync for Handle<T> {}

impl<T: Release> Handle<T> {
    #[inline]
    pub(crate) fn new(cell: Box<Counted<T>>) -> Self {
        cell.handles.store(1, Relaxed);
        Self(NonNull::from(Box::leak(cell)))
    }

    /// The value, if this is its only handle. Whatever other handles did is then visible.
    #[inline]
    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        if self.cell().handles.load(Acquire) != 1 {
            return None;
        }
        // SAFETY: there is no other handle, and this one is borrowed exclusively.
        Some(unsafe { &mut self.0.as_mut().value })
    }

    pub(crate) fn count(&self) -> usize {
        self.cell().handles.load(Acquire)
    }

    /// Tells cells apart, and gives an order in which to lock them.
    #[inline]
    pub(crate) fn key(&self) -> usize {
        #[cfg(loom)]
        return self.cell().number;
        #[cfg(not(loom))]
        self.0.addr().get()
    }

    #[inline]
    fn cell(&self) -> &Counted<T> {
        // SAFETY: the cell lives, and is only shared, for as long as it has a handle.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Release> Clone for Handle<T> {
    #[inline]
    fn clone(&self) -> Self {
        // Forgotten clones must not wrap the count around.
        if self.cell().handles.fetch_add(1, Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
        Self(self.0)
    }
}

impl<T: Release> Deref for Handle<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.cell().value
    }
}

impl<T: Release> Drop for Handle<T> {
    #[inline]
    fn drop(&mut self) {
        if self.get_mut().is_some() || self.cell().handles.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: `new` leaked this box, and no other handle to it is left.
            T::release(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}
