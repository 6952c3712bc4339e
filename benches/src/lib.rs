//! The workloads behind both benchmark runners: `cargo bench` gives them to Criterion, and the
//! `hal-benches` binary runs them beside their peers.

mod contest;
mod measure;
mod native;
pub mod suites;

pub use contest::{Case, Contest, Peer, Result, Workload};
pub use measure::{Measurement, measure};
pub use native::{NativePeer, tools_folder};
