//! What a thread may do while it has window memory on loan, and what changed in a lent copy.

use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};
use std::ops::Range;

use hal_runtime::{Error, Result};

use crate::error::error;

thread_local! {
    /// Whether `WINDOWS` is not empty. Every operation checks that, and a flag is the cheapest way.
    static IN_LOAN: Cell<bool> = const { Cell::new(false) };
    /// The windows of which this thread has a loan, outermost first.
    static WINDOWS: RefCell<Vec<WindowId>> = const { RefCell::new(Vec::new()) };
    /// Whether `DEFERRED` is not empty, for the check at the end of every loan.
    static HAS_DEFERRED: Cell<bool> = const { Cell::new(false) };
    /// It is empty outside loans. With no destructor, it serves other thread-locals' destructors too.
    static DEFERRED: RefCell<ManuallyDrop<Vec<Deferred>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

type Deferred = Box<dyn FnOnce()>;

/// The id of a window's team, which orders windows alike on all ranks, and the address of its state.
pub(crate) type WindowId = (u64, usize);

/// Which loans a thread holds already, when it asks for another.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Nesting {
    None,
    /// Only of windows that come earlier in one order of all windows, so waiting cannot deadlock.
    InOrder,
    OutOfOrder,
}

#[inline]
pub(crate) fn is_in_loan() -> bool {
    IN_LOAN.get()
}

/// A loan makes other ranks' operations wait, so its thread must not wait for other ranks.
#[inline]
pub(crate) fn refuse_in_loan() -> Result<()> {
    #[cold]
    fn refusal() -> Error {
        error!(InUse, "no operation or synchronisation is allowed while window memory is on loan")
    }
    if is_in_loan() { Err(refusal()) } else { Ok(()) }
}

/// Keeps `work` until this thread's last loan has ended. It is for destructors, which cannot refuse.
pub(crate) fn defer(work: impl FnOnce() + 'static) {
    DEFERRED.with_borrow_mut(|deferred| deferred.push(Box::new(work)));
    HAS_DEFERRED.set(true);
}

/// Outlives a loan. Dropping it runs what was [deferred](defer), unless an outer loan goes on.
pub(crate) struct RunDeferred;

impl Drop for RunDeferred {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn run() {
            HAS_DEFERRED.set(false);
            DEFERRED
                .with_borrow_mut(|deferred| mem::take(&mut **deferred))
                .into_iter()
                .for_each(|work| work());
        }
        if HAS_DEFERRED.get() && !is_in_loan() {
            run();
        }
    }
}

/// How a loan of `window` would nest with this thread's others.
pub(crate) fn nesting(window: WindowId) -> Result<Nesting> {
    WINDOWS.with_borrow(|held| match held {
        _ if held.is_empty() => Ok(Nesting::None),
        _ if held.contains(&window) => {
            Err(error!(InUse, "this thread already has memory of this window on loan"))
        }
        _ if held.iter().all(|(id, _)| *id < window.0) => Ok(Nesting::InOrder),
        _ => Ok(Nesting::OutOfOrder),
    })
}

/// Runs `borrower` with the thread marked as having a loan of `window`.
pub(crate) fn while_lent<R>(window: WindowId, borrower: impl FnOnce() -> R) -> R {
    struct Unmark;
    impl Drop for Unmark {
        fn drop(&mut self) {
            IN_LOAN.set(WINDOWS.with_borrow_mut(|held| {
                held.pop();
                !held.is_empty()
            }));
        }
    }
    WINDOWS.with_borrow_mut(|held| held.push(window));
    IN_LOAN.set(true);
    let _unmark = Unmark;
    borrower()
}

/// The bytes of each element, of `size` bytes, that differs between two copies.
pub(crate) fn changed_elements<'a>(
    size: usize,
    before: &'a [u8],
    after: &'a [u8],
) -> impl Iterator<Item = Range<usize>> + 'a {
    let elements = (0..before.len()).step_by(size).map(move |start| start..start + size);
    elements.filter(|element| before[element.clone()] != after[element.clone()])
}

/// Fails if an element that the borrower changed, from `before` to `after`, has changed in the
/// window too, which holds `now`.
pub(crate) fn check_untouched(size: usize, before: &[u8], after: &[u8], now: &[u8]) -> Result<()> {
    if before == now
        || changed_elements(size, before, after).all(|at| before[at.clone()] == now[at])
    {
        return Ok(());
    }
    Err(error!(
        InUse,
        "an operation changed elements that were lent as a copy, so nothing was stored; try again, \
         or hold the rank's exclusive lock during the loan"
    ))
}
