//! The `xpuhal` command.

fn main() {}
