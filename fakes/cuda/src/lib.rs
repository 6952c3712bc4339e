//! A strict stand-in for the CUDA driver library, for tests.
