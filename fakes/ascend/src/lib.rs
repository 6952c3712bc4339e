//! A strict stand-in for the AscendCL libraries, for tests.
