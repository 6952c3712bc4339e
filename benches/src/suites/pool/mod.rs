//! Suite `pool`. One operation takes a buffer and returns one, without zeroing.

mod mixed;
mod one_size;

use std::time::Duration;

use hal_pool::Pool;

use self::mixed::Load;
use crate::{Case, Result};

const MIXED: Load = Load { live: 16, busy: 16, sizes: [4 << 10, 4 << 20], is_reserved: true };
/// Smaller buffers, so that a hundred thousand of them fit any machine.
const MANY: Load = Load { live: 1000, busy: 1000, sizes: [256, 16 << 10], is_reserved: true };

pub(super) const CASES: &[Case] = &[
    Case { name: "one-size", set_up: one_size::alone },
    Case { name: "one-size-8-threads", set_up: one_size::eight_threads::<8> },
    Case { name: "one-size-8-threads-2-slots", set_up: one_size::eight_threads::<2> },
    Case { name: "mixed", set_up: || mixed::contest(MIXED) },
    Case { name: "mixed-grown", set_up: || mixed::contest(Load { is_reserved: false, ..MIXED }) },
    Case { name: "live-1000", set_up: || mixed::contest(MANY) },
    Case { name: "live-100000", set_up: || mixed::contest(Load { live: 100_000, ..MANY }) },
    // The bookkeeping of all of them no longer fits the processor's caches.
    Case {
        name: "live-100000-all-busy",
        set_up: || mixed::contest(Load { live: 100_000, busy: 100_000, ..MANY }),
    },
];

fn checked(took: Duration, pool: &Pool, live_buffers: usize) -> Result<Duration> {
    match pool.stats() {
        stats if stats.live_buffers == live_buffers => Ok(took),
        stats => Err(format!("{live_buffers} buffers should be live: {stats:?}").into()),
    }
}
