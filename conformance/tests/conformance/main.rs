//! The suite and the wrapper device, tested on the CPU.

mod faulty;
mod suite;
