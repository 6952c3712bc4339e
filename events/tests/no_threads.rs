//! A graph in a process that may start no more threads. The limit would fail any other test here.

#![cfg(all(target_os = "linux", not(loom)))]

use std::sync::mpsc::channel;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use hal_events::Graph;
use hal_events::hal::wait::blocking;
use hal_events::hal::{Error, ErrorKind, Result};

const PATIENCE: Duration = Duration::from_secs(60);
const NOBODY: libc::uid_t = 65534;

/// Returns the limit that it replaced.
fn limit_threads(most: libc::rlim_t) -> libc::rlim_t {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointers are to a live `rlimit`.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_NPROC, &raw mut limit), 0);
        let old = std::mem::replace(&mut limit.rlim_cur, most);
        assert_eq!(libc::setrlimit(libc::RLIMIT_NPROC, &raw const limit), 0);
        old
    }
}

#[track_caller]
fn assert_names_the_refusal(outcome: Result<()>) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Failed);
    assert!(error.to_string().contains("cannot start a graph's thread"), "{error}");
}

#[test]
fn a_wait_names_the_refused_thread_and_the_next_wait_tries_again() -> Result<()> {
    // SAFETY: it takes no pointer. Root is exempt from the limit, and for others the call just fails.
    unsafe { libc::setuid(NOBODY) };
    let (narrow, wide) =
        (Graph::builder().workers(1).build()?, Graph::builder().workers(2).build()?);
    // Ten sleepers are as many from one closure as two workers allow before they need a timer.
    let (barrier, (announce, has_begun)) = (Arc::new(Barrier::new(11)), channel());
    let meet = || {
        let (barrier, announce) = (barrier.clone(), announce.clone());
        wide.node().task(move || {
            blocking(|| announce.send(()).map(|()| _ = barrier.wait())).map_err(Error::other)
        })
    };
    for _ in 0..10 {
        meet();
        has_begun.recv().unwrap();
    }

    let usual = limit_threads(0);
    if std::thread::Builder::new().spawn(|| ()).is_ok() {
        eprintln!("skipped: this system does not limit threads");
        return Ok(());
    }
    let ((open, gate), announce) = (channel(), announce.clone());
    narrow.node().task(move || {
        announce.send(()).map_err(Error::other)?;
        blocking(|| gate.recv()).map_err(Error::other)
    });
    has_begun.recv().unwrap();
    let lacks_worker = narrow.node().task(move || open.send(()).map_err(Error::other));
    let stalled = [(&narrow, lacks_worker), (&wide, meet())];
    for (graph, node) in &stalled {
        assert_names_the_refusal(node.wait_timeout(PATIENCE));
        assert_names_the_refusal(graph.wait_timeout(PATIENCE));
    }

    limit_threads(usual);
    stalled.iter().try_for_each(|(graph, node)| {
        node.wait_timeout(PATIENCE).and_then(|()| graph.wait_timeout(PATIENCE))
    })
}
