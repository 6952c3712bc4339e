//! The error that hands an item back.

use std::fmt;

use crate::{Error, ErrorKind};

/// A send that failed, with what was not sent. `?` turns it into an [`Error`].
pub struct SendError<T> {
    /// Boxed, so that a large batch does not widen every successful result.
    item: Box<T>,
    error: Error,
}

impl<T> SendError<T> {
    pub(crate) fn new(item: T, error: Error) -> Self {
        Self { item: Box::new(item), error }
    }

    /// Why it failed.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The kind of that error.
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }

    /// What was not sent.
    pub fn into_inner(self) -> T {
        *self.item
    }
}

impl<T> From<SendError<T>> for Error {
    fn from(failed: SendError<T>) -> Self {
        failed.error
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SendError").field(&self.error).finish()
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> std::error::Error for SendError<T> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}
