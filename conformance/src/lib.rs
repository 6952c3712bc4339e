#![doc = include_str!("../README.md")]

mod cases;
mod faulty;
mod fixture;
mod heap;
mod kernels;
mod report;
mod skip;
mod stall;
mod suite;
mod verdict;

pub use faulty::{Faulty, FaultyBuilder, Gate, Operation, Rule, Usage};
pub use heap::CountingHeap;
pub use report::{CaseReport, Outcome, Report};
pub use skip::or_skip;
pub use suite::Suite;
