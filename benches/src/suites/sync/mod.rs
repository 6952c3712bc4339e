//! Suite `sync`.

use crate::Case;

pub(super) const CASES: &[Case] = &[];
