//! One behaviour suite for every xpuhal back end, and a device that delays, gates and fails operations.
