//! Suite `sync`.

mod kernel;
mod peers;
mod workloads;

use hal_sync::{Permit, Semaphore};

use self::peers::Posix;
use self::workloads::{
    contended, crowded, idle_cpu_percent, longest_wait_ms, ping_pong, uncontended,
};
use crate::{Case, Contest, NativePeer, Result, Workload};

pub(super) const CASES: &[Case] = &[
    Case { name: "uncontended", set_up: uncontended_contest },
    Case { name: "ping-pong", set_up: ping_pong_contest },
    Case { name: "ping-pong-crowded", set_up: crowded_contest },
    Case { name: "contended", set_up: contended_contest::<2> },
    // On two cores, two permits run out only when a holder is preempted. One runs out all the time.
    Case { name: "contended-one-permit", set_up: contended_contest::<1> },
    Case { name: "kernel-round-trip-cpu", set_up: kernel::on_cpu },
    Case { name: "kernel-round-trip-opencl", set_up: kernel::on_opencl },
];

fn uncontended_contest() -> Result<Contest> {
    Ok(Contest::new(uncontended::<Semaphore>)
        .peer("sem_t", uncontended::<Posix>)
        .peer("tokio", uncontended::<tokio::sync::Semaphore>))
}

fn ping_pong_contest() -> Result<Contest> {
    let cxx20 = NativePeer::compile("c++", "ping_pong.cpp", &["-std=c++20", "-pthread"])
        .map(|peer| Box::new(move |rounds: u64| peer.time(&[rounds.to_string()])) as Workload);
    let idle_wait = |timeout| Semaphore::new(0).acquire_timeout(1, timeout).map(Permit::forget);
    Ok(Contest::new(ping_pong::<Semaphore>)
        .optional_peer("cxx20", cxx20)
        .peer("sem_t", ping_pong::<Posix>)
        .figure("one_second_wait_cpu_percent", move || idle_cpu_percent(idle_wait)))
}

/// Shows what spinning and yielding cost when threads outnumber cores: `sem_t` does neither.
fn crowded_contest() -> Result<Contest> {
    Ok(Contest::new(|rounds| crowded(|| ping_pong::<Semaphore>(rounds)))
        .peer("sem_t", |rounds| crowded(|| ping_pong::<Posix>(rounds))))
}

fn contended_contest<const PERMITS: u32>() -> Result<Contest> {
    Ok(Contest::new(contended::<Semaphore, PERMITS>)
        .peer("async-lock", contended::<async_lock::Semaphore, PERMITS>)
        .peer("sem_t", contended::<Posix, PERMITS>)
        .figure("longest_wait_ms", longest_wait_ms::<Semaphore, PERMITS>)
        .figure("async_lock_longest_wait_ms", longest_wait_ms::<async_lock::Semaphore, PERMITS>))
}
