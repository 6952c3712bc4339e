//! What a command uses, in a heap cell that is reused.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

use super::plan::Plan;
use crate::Error;
use crate::primitive::per_thread;
use crate::track::{Handle, Mode};

/// What has been declared of a command.
#[derive(Clone, Default)]
pub(super) struct Declarations {
    /// Once it is bound: in the order of locking, and without repeats.
    pub(super) regions: Vec<(Handle, Mode)>,
    /// Whether it shares words with the host, and so may run until the host says stop.
    pub(super) may_stall: bool,
    /// For a launch, until it is bound.
    pub(super) plan: Plan,
    /// The first mistake, which is kept so that builders can chain.
    pub(super) error: Option<Error>,
}

/// Declarations in a heap cell that passes on to the thread's next command.
#[derive(Clone)]
pub(super) struct RecycledDeclarations(ManuallyDrop<Box<Declarations>>);

per_thread! {
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    static SPARES: RefCell<Vec<Box<Declarations>>> = RefCell::new(Vec::new());
}

impl RecycledDeclarations {
    const MAX_SPARES: usize = 16;

    #[inline]
    pub(super) fn new() -> Self {
        let spare = SPARES.try_with(|spares| spares.borrow_mut().pop());
        Self(ManuallyDrop::new(spare.ok().flatten().unwrap_or_default()))
    }

    fn keep(mut declared: Box<Declarations>) {
        declared.regions.clear();
        declared.plan.clear();
        (declared.may_stall, declared.error) = (false, None);
        _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < Self::MAX_SPARES {
                spares.push(declared);
            }
        });
    }
}

impl Drop for RecycledDeclarations {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        Self::keep(unsafe { ManuallyDrop::take(&mut self.0) });
    }
}

impl Deref for RecycledDeclarations {
    type Target = Declarations;

    #[inline]
    fn deref(&self) -> &Declarations {
        &self.0
    }
}

impl DerefMut for RecycledDeclarations {
    #[inline]
    fn deref_mut(&mut self) -> &mut Declarations {
        &mut self.0
    }
}
