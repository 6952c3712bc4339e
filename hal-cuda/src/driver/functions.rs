//! The driver's functions that this crate uses, all looked up before the first is called.
//!
//! `cudarc` supplies their types, but they are not called through it. It panics on a missing
//! symbol, and returns statuses as an enum, for which one that is new to it is undefined behaviour.

#![allow(non_snake_case)]

use std::ffi::c_void;
use std::sync::OnceLock;

use hal_core::Result;
use hal_core::backend::Library;

use super::sys::CUresult;

/// Where one function lies.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Address(pub *const c_void);

// SAFETY: it points to code, which is never unloaded.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

macro_rules! functions {
    ($($name:ident)*) => {
        pub(crate) struct Functions {
            $(pub $name: Address,)*
        }

        impl Functions {
            fn find(library: &Library) -> Result<Self> {
                // SAFETY: any symbol is an address, and the library is never unloaded.
                unsafe { Ok(Self { $($name: library.symbol(stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    cuInit
    cuDeviceGetCount cuDeviceGet cuDeviceGetName cuDeviceGetAttribute cuDeviceCanAccessPeer
    cuDeviceTotalMem_v2 cuStreamCreateWithPriority
    cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2
    cuCtxGetCurrent cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuCtxEnablePeerAccess
    cuMemGetInfo_v2 cuMemAlloc_v2 cuMemAllocManaged cuMemFree_v2 cuMemHostAlloc cuMemFreeHost
    cuMemGetAllocationGranularity cuMemAddressReserve cuMemAddressFree cuMemCreate cuMemRelease
    cuMemMap cuMemUnmap cuMemSetAccess
    cuPointerGetAttribute cuMemcpyAsync cuMemcpy2DAsync_v2 cuMemcpyPeerAsync
    cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async
    cuStreamCreate cuStreamDestroy_v2 cuStreamGetCtx cuStreamSynchronize cuStreamWaitEvent
    cuEventCreate cuEventDestroy_v2 cuEventRecord cuEventQuery cuEventSynchronize cuEventElapsedTime
    cuModuleLoadDataEx cuModuleUnload cuModuleGetFunction
    cuFuncGetAttribute cuFuncSetAttribute cuLaunchKernel cuLaunchHostFunc
    cuStreamBeginCapture_v2 cuStreamEndCapture cuThreadExchangeStreamCaptureMode
    cuGraphInstantiateWithFlags cuGraphDestroy cuGraphLaunch cuGraphExecDestroy cuGraphUpload
    cuStreamGetCaptureInfo_v2 cuGraphExecKernelNodeSetParams_v2 cuGraphExecUpdate_v2
}

pub(super) static LIBRARY: OnceLock<Library> = OnceLock::new();
static FUNCTIONS: OnceLock<Functions> = OnceLock::new();

impl Functions {
    pub(super) fn load(library: &'static Library) -> Result<()> {
        Self::find(library).map(|found| _ = FUNCTIONS.set(found))
    }

    #[inline]
    pub(crate) fn get() -> &'static Self {
        FUNCTIONS.get().expect("whatever calls the driver was made from a `Driver`")
    }
}

/// A function that this crate can do without.
///
/// # Safety
/// `F` is its type.
pub(crate) unsafe fn optional<F: Copy>(name: &str) -> Option<F> {
    // SAFETY: the caller's promise, and the library is never unloaded.
    unsafe { LIBRARY.get()?.symbol(name) }.ok()
}

/// The type of a function as `cudarc` declares it, from which a call infers the type of the export.
pub(crate) trait Declaration: Sized {
    /// The same as the driver exports it, with its status as a number.
    type Export;

    /// # Safety
    /// `address` is that of the function which `self` declares.
    #[inline]
    unsafe fn at(self, address: Address) -> Self::Export {
        // SAFETY: the caller's promise, and every `Export` is a pointer to a function.
        unsafe { std::mem::transmute_copy(&address) }
    }
}

macro_rules! declarations {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> Declaration for unsafe fn($first, $($rest),*) -> CUresult {
            type Export = unsafe extern "C" fn($first, $($rest),*) -> u32;
        }
        declarations!($($rest)*);
    };
}

declarations!(A B C D E F G H I J K);

/// Calls one of the [`Functions`], and gives its status as a number.
macro_rules! status_of {
    (@infer $argument:expr) => { _ };
    ($function:ident($($argument:expr),* $(,)?)) => {{
        use $crate::driver::{Declaration, Functions, sys};
        let declared: unsafe fn($($crate::driver::status_of!(@infer $argument)),*) -> _ =
            sys::$function;
        declared.at(Functions::get().$function)($($argument),*)
    }};
}

pub(crate) use status_of;
