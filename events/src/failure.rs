//! Why a node did not succeed.

use std::sync::Arc;
use std::{fmt, mem};

use hal_runtime::{Error, ErrorKind};

use crate::reentry::isolate;

/// A longer path loses its middle, so that an endless chain needs no more memory than a short one.
const LONGEST_PATH: usize = 32;

/// The root cause of a node's failure, and the way from there to the node.
///
/// It converts into the [`Error`] that waiting for the node returns, whose
/// [`source`](std::error::Error::source) is the root cause. It keeps no node or buffer alive.
#[derive(Clone)]
pub struct Failure {
    kind: ErrorKind,
    is_inherited: bool,
    trail: Arc<Trail>,
}

struct Trail {
    cause: Error,
    /// Whether the root was cancelled, as opposed to having failed.
    is_cancellation: bool,
    path: Vec<Arc<str>>,
    /// How many labels are missing from the middle of the path.
    omitted: u64,
}

impl Failure {
    /// The error of the node where it all began.
    pub fn cause(&self) -> &Error {
        &self.trail.cause
    }

    /// The node where it all began, then each labelled node on the way to this one.
    ///
    /// Of more than 32, only the first and last 16 are kept.
    pub fn path(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator {
        self.trail.path.iter().map(|label| &**label)
    }

    /// A node's own failure.
    pub(crate) fn root(name: Arc<str>, kind: ErrorKind, cause: Error) -> Self {
        let is_cancellation = kind == ErrorKind::Cancelled;
        let trail = Arc::new(Trail { cause, is_cancellation, path: vec![name], omitted: 0 });
        Self { kind, is_inherited: false, trail }
    }

    /// The failure of a child. One without a label shares the trail.
    pub(crate) fn pass_to(&self, label: Option<&Arc<str>>, kind: ErrorKind) -> Self {
        let trail = label.map_or_else(|| self.trail.clone(), |label| self.trail.extend(label));
        Self { kind, is_inherited: true, trail }
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl Trail {
    fn extend(&self, label: &Arc<str>) -> Arc<Self> {
        let mut path: Vec<_> = self.path.iter().chain([label]).cloned().collect();
        let mut omitted = self.omitted;
        if path.len() > LONGEST_PATH {
            path.remove(LONGEST_PATH / 2);
            omitted += 1;
        }
        Arc::new(Self { cause: self.cause.clone(), path, omitted, ..*self })
    }

    fn write_path(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, label) in self.path.iter().enumerate() {
            if index == LONGEST_PATH / 2 && self.omitted > 0 {
                write!(f, " -> {} more", self.omitted)?;
            }
            write!(f, "{}{label}", if index == 0 { "" } else { " -> " })?;
        }
        Ok(())
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        // The cause's source is the user's, and this may be one of the graph's threads.
        let cause = mem::replace(&mut self.cause, ErrorKind::Failed.into());
        isolate(|| drop(cause));
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Trail { cause, is_cancellation, path, .. } = &*self.trail;
        if self.is_inherited {
            match self.kind {
                ErrorKind::Failed => f.write_str("failed, and may have run")?,
                kind => kind.fmt(f)?,
            }
            if path.len() > 1 {
                f.write_str(" (")?;
                self.trail.write_path(f)?;
                f.write_str(")")?;
            }
            f.write_str(": ")?;
        }
        write!(
            f,
            "{} {}: {cause}",
            path[0],
            if *is_cancellation { "did not run" } else { "failed" }
        )
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Failure({self})")
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let cause = failure.cause();
        let error = Self::new(failure.kind, failure.to_string()).with_source(cause.clone());
        cause.vendor_code().into_iter().fold(error, Self::with_vendor_code)
    }
}
