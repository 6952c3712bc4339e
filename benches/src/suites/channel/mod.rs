//! Suite `channel`.

use crate::Case;

pub(super) const CASES: &[Case] = &[];
