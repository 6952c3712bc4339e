//! The pools, through their public API.

mod budget;
mod support;
