//! How large the next arena should be.
//!
//! Free blocks cannot merge across arenas, so few large arenas fit more than many small ones. But
//! what is reserved and never used is taken from other programs. A budget settles that trade, since
//! it names what the pool may have.

/// Drivers map memory in pages of this size, so a smaller arena saves little.
const SMALLEST: usize = 2 << 20;
/// With a budget, what is reserved climbs the rungs …, 1/16, 1/4 and all of it. So three quarters
/// of a full pool are one arena.
const RUNG_RATIO: usize = 4;
/// Without one, the pool grows by this fraction of itself, which bounds what it overshoots.
const GROWTH_DIVISOR: usize = 12;

/// At least `needed`, which the budget has room for.
pub(super) fn within_budget(budget: usize, reserved: usize, needed: usize) -> usize {
    let floor = SMALLEST.max(reserved + needed);
    let mut rung = budget;
    while rung / RUNG_RATIO >= floor {
        rung /= RUNG_RATIO;
    }
    rung - reserved
}

/// A whole number of blocks of the size that is `needed`, because programs repeat their sizes.
pub(super) fn without_budget(reserved: usize, needed: usize) -> usize {
    SMALLEST.max(reserved / GROWTH_DIVISOR).next_multiple_of(needed)
}
