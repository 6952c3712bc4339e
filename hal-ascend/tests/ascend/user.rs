//! Another user of AscendCL in the process, who calls it directly.

use std::ffi::c_void;

use fake_ascend::Fake;

pub(crate) const UPLOAD: usize = 1;
pub(crate) const ON_DEVICE: usize = 3;

#[derive(Clone, Copy)]
pub(crate) struct User<'a>(pub(crate) &'a Fake);

impl User<'_> {
    /// Calls a function whose arguments are all pointers or integers, and returns its status.
    pub(crate) fn status(self, name: &str, arguments: &[usize]) -> i32 {
        type W = usize;
        let mut words = [0; 8];
        words[..arguments.len()].copy_from_slice(arguments);
        let [a, b, c, d, e, f, g, h] = words;
        // SAFETY: on the 64-bit hosts that CANN supports, each such argument takes one word,
        // and a function ignores those that it does not take. The fake checks every address that
        // it has given out, and the tests pass no other but those of their own locals.
        unsafe {
            self.0.function::<extern "C" fn(W, W, W, W, W, W, W, W) -> i32>(name)(
                a, b, c, d, e, f, g, h,
            )
        }
    }

    #[track_caller]
    pub(crate) fn call(self, name: &str, arguments: &[usize]) {
        assert_eq!(self.status(name, arguments), 0, "{name}");
    }

    /// Calls a function that returns a handle through its first argument.
    #[track_caller]
    pub(crate) fn make(self, name: &str, arguments: &[usize]) -> usize {
        let mut handle = 0_usize;
        self.call(name, &[&[(&raw mut handle).expose_provenance()], arguments].concat());
        handle
    }

    pub(crate) fn current_context(self) -> usize {
        self.make("aclrtGetCurrentContext", &[])
    }
}

pub(crate) fn pointer(handle: usize) -> *mut c_void {
    std::ptr::without_provenance_mut(handle)
}
