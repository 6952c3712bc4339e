//! Suite `pool`. One operation takes a buffer and returns one, without zeroing.

mod mixed;
mod one_size;

use std::time::Duration;

use hal_pool::Pool;

use self::mixed::Load;
use crate::{Case, Contest, Result};

const MIXED: Load = Load { live: 16, busy: 16, sizes: [4 << 10, 4 << 20], is_reserved: true };

pub(super) const CASES: &[Case] = &[
    Case { name: "one-size", set_up: one_size::alone },
    Case { name: "one-size-8-threads", set_up: one_size::eight_threads::<8> },
    Case { name: "one-size-8-threads-2-slots", set_up: one_size::eight_threads::<2> },
    Case { name: "mixed", set_up: || mixed::contest(MIXED) },
    Case { name: "mixed-grown", set_up: || mixed::contest(Load { is_reserved: false, ..MIXED }) },
    // Shows what the number of live buffers costs the algorithm.
    Case { name: "live-1000", set_up: || among(1000, 16) },
    Case { name: "live-100000", set_up: || among(100_000, 16) },
    // Shows what it costs when their bookkeeping outgrows the processor's caches.
    Case { name: "live-1000-all-busy", set_up: || among(1000, 1000) },
    Case { name: "live-100000-all-busy", set_up: || among(100_000, 100_000) },
];

/// Smaller buffers, so that a hundred thousand of them fit any machine.
fn among(live: usize, busy: usize) -> Result<Contest> {
    mixed::contest(Load { live, busy, sizes: [256, 16 << 10], is_reserved: true })
}

fn checked(took: Duration, pool: &Pool, live_buffers: usize) -> Result<Duration> {
    match pool.stats() {
        stats if stats.live_buffers == live_buffers => Ok(took),
        stats => Err(format!("{live_buffers} buffers should be live: {stats:?}").into()),
    }
}
