//! A graph in a process that may start no more threads. The limit would fail any other test here.

#![cfg(all(target_os = "linux", not(loom)))]

use std::sync::mpsc::channel;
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

#[test]
fn a_wait_names_the_refused_thread_and_the_next_wait_tries_again() -> Result<()> {
    // SAFETY: it takes no pointer. Root is exempt from the limit, and for others the call just fails.
    unsafe { libc::setuid(NOBODY) };
    let graph = Graph::builder().workers(1).build()?;
    let usual = limit_threads(0);
    if std::thread::Builder::new().spawn(|| ()).is_ok() {
        eprintln!("skipped: this system does not limit threads");
        return Ok(());
    }

    let ((open, gate), (announce, has_begun)) = (channel(), channel());
    graph.node().task(move || {
        announce.send(()).map_err(Error::other)?;
        blocking(|| gate.recv()).map_err(Error::other)
    });
    has_begun.recv().unwrap();
    graph.node().task(move || open.send(()).map_err(Error::other));
    let refused = graph.wait_timeout(PATIENCE).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Failed);
    assert!(refused.to_string().contains("cannot start a graph's thread"), "{refused}");

    limit_threads(usual);
    graph.wait_timeout(PATIENCE)
}
