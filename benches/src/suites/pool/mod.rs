//! Suite `pool`.

use crate::Case;

pub(super) const CASES: &[Case] = &[];
