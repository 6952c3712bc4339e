//! The manual's pages, so that their code runs as doctests.

/// Tests a page of the repository when the features that it needs are on.
macro_rules! guide {
    ($name:ident, $page:literal, $($feature:literal),+) => {
        #[cfg(all($(feature = $feature),+))]
        #[doc = include_str!(concat!("../../", $page))]
        mod $name {}
    };
}

// The core
guide!(core, "docs/core.md", "cpu", "opencl");

// Semaphores
guide!(sync, "docs/sync.md", "cpu", "sync");

// Pools
guide!(pool, "docs/pool.md", "cpu", "pool");

// Events
guide!(events, "docs/events.md", "cpu", "events");

// Channels
guide!(channel, "docs/channel.md", "cpu", "channel", "pool");

// Windows
guide!(rma, "docs/rma.md", "cpu", "rma");

// CUDA
guide!(cuda, "docs/cuda.md", "cuda");

// Ascend
guide!(ascend, "docs/ascend.md", "ascend");

// OpenCL
guide!(opencl, "docs/opencl.md", "opencl");
