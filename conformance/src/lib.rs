#![doc = include_str!("../README.md")]

mod faulty;

pub use faulty::{Faulty, FaultyBuilder, Gate, Operation, Rule, Usage};
