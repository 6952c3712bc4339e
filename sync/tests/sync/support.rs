//! Futures polled by hand, which fix the order of events without any sleep.

use std::fmt::Debug;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use hal_sync::{ErrorKind, Result};

/// Longer than any wait that ought to succeed, even on a loaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn kind<T: Debug>(result: Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

/// A waker that runs `action`.
pub(crate) fn waker(action: impl Fn() + Send + Sync + 'static) -> Waker {
    struct Action<F>(F);
    impl<F: Fn()> Wake for Action<F> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }
    Arc::new(Action(action)).into()
}

pub(crate) struct Task<'a, T> {
    future: Pin<Box<dyn Future<Output = T> + Send + 'a>>,
    woken: Arc<AtomicBool>,
}

impl<'a, T> Task<'a, T> {
    /// Polls `future` once, and expects it to wait.
    #[track_caller]
    pub(crate) fn waiting(future: impl Future<Output = T> + Send + 'a) -> Self {
        let mut task = Self { future: Box::pin(future), woken: Arc::default() };
        assert!(task.poll().is_pending(), "the future did not wait");
        task
    }

    /// Each poll brings a new waker, and only the latest counts.
    pub(crate) fn poll(&mut self) -> Poll<T> {
        self.woken = Arc::default();
        let woken = self.woken.clone();
        self.poll_with(&waker(move || woken.store(true, SeqCst)))
    }

    pub(crate) fn poll_with(&mut self, waker: &Waker) -> Poll<T> {
        self.future.as_mut().poll(&mut Context::from_waker(waker))
    }

    pub(crate) fn is_woken(&self) -> bool {
        self.woken.load(SeqCst)
    }

    /// Expects the task to have been woken, and to be ready.
    #[track_caller]
    pub(crate) fn finish(mut self) -> T {
        assert!(self.is_woken(), "the task was not woken");
        let Poll::Ready(output) = self.poll() else { panic!("the task is still waiting") };
        output
    }
}
