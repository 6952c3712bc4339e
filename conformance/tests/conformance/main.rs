//! The suite and the wrapper device, tested on the CPU.

mod broken;
mod faulty;
mod suite;
