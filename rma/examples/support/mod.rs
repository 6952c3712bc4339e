//! How the examples choose their ranks.

use hal_rma::Job;

/// The launcher's ranks, if there is one. Otherwise four threads, or with `--processes`, processes.
pub(crate) fn job() -> Job {
    Job::launched().unwrap_or_else(|| match has_flag("--processes") {
        true => Job::processes(4),
        false => Job::threads(4),
    })
}

pub(crate) fn has_flag(flag: &str) -> bool {
    std::env::args().any(|argument| argument == flag)
}
