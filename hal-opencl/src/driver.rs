//! Checked calls into a driver, and ownership of what they return.

use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use hal_core::backend::DriverLife;
use hal_core::{Error, ErrorKind, Result, ok_or_log};
use opencl_sys as cl;

use crate::sys::{Loader, Query, Raw, RetainOrRelease};

pub(crate) static LIFE: DriverLife = DriverLife::new("OpenCL");

/// Calls a function that returns a status.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $driver.call(stringify!($name), |cl| (cl.$name)($($argument),*))
    };
}

/// Calls a function that returns a new object, and gives its status through a last parameter.
macro_rules! create {
    ($driver:expr, $name:ident($($argument:expr),* $(,)?), $release:ident) => {
        $driver.create(stringify!($name), $driver.loader.v1.$release, |cl, status| {
            (cl.$name)($($argument,)* status)
        })
    };
}

/// Enqueues a command that waits for no event, and gives the command's own.
macro_rules! enqueue {
    ($driver:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        let mut event = std::ptr::null_mut();
        $crate::driver::call!($driver, $name($($argument,)* 0, std::ptr::null(), &raw mut event))
            .map(|()| $crate::driver::Event::new($driver, event))
    }};
}

pub(crate) use {call, create, enqueue};

/// Makes calls into one platform's driver.
#[derive(Clone, Copy)]
pub(crate) struct Driver {
    pub loader: &'static Loader,
    /// Set for Oclgrind, which is not thread-safe. One lock around every call cannot deadlock there,
    /// since it runs commands within the flush and never waits for another thread.
    pub needs_global_lock: bool,
}

type Functions = crate::sys::Version1;

impl Driver {
    #[inline]
    pub(crate) fn call(self, function: &str, call: impl FnOnce(&Functions) -> i32) -> Result<()> {
        static GLOBAL: Mutex<()> = Mutex::new(());
        let _alone = self.needs_global_lock.then(|| lock(&GLOBAL));
        match call(&self.loader.v1) {
            cl::CL_SUCCESS => Ok(()),
            status => Err(error(function, status)),
        }
    }

    /// Takes over the reference that `create` returns.
    ///
    /// # Safety
    /// `release` is the function for that kind of handle.
    pub(crate) unsafe fn create(
        self,
        function: &str,
        release: RetainOrRelease,
        create: impl FnOnce(&Functions, *mut i32) -> Raw,
    ) -> Result<Handle> {
        let (mut raw, mut status) = (null_mut(), cl::CL_SUCCESS);
        self.call(function, |cl| {
            raw = create(cl, &raw mut status);
            status
        })?;
        Ok(Handle { raw, release, driver: self })
    }

    /// Takes a reference of its own.
    ///
    /// # Safety
    /// `raw` is a live handle of the kind that `retain` and `release` count.
    pub(crate) unsafe fn share(
        self,
        raw: Raw,
        retain: RetainOrRelease,
        release: RetainOrRelease,
    ) -> Result<Handle> {
        // SAFETY: the caller's promise.
        self.call("retaining a handle", |_| unsafe { retain(raw) })?;
        Ok(Handle { raw, release, driver: self })
    }

    /// Asks for the size of an answer, and then for the answer. `ask` takes the room, the place and
    /// the size, as all of OpenCL's queries do.
    pub(crate) fn list<T: Pod>(
        self,
        function: &str,
        ask: impl Fn(usize, Raw, *mut usize) -> i32,
    ) -> Result<Vec<T>> {
        let mut bytes = 0;
        self.call(function, |_| ask(0, null_mut(), &raw mut bytes))?;
        let mut answer = vec![T::zeroed(); bytes.div_ceil(size_of::<T>())];
        if bytes > 0 {
            self.call(function, |_| ask(bytes, answer.as_mut_ptr().cast(), null_mut()))?;
        }
        Ok(answer)
    }

    /// # Safety
    /// `object` is alive, and is of the kind that `query` takes.
    pub(crate) unsafe fn ask_list<T: Pod>(
        self,
        query: Query,
        object: Raw,
        what: u32,
    ) -> Result<Vec<T>> {
        // SAFETY: the caller's promise, and `list` gives a place with that much room.
        self.list("a query", |room, to, size| unsafe { query(object, what, room, to, size) })
    }

    /// # Safety
    /// As for [`ask_list`](Self::ask_list).
    #[inline]
    pub(crate) unsafe fn ask<T: Pod>(self, query: Query, object: Raw, what: u32) -> Result<T> {
        let mut answer = T::zeroed();
        let place = bytemuck::bytes_of_mut(&mut answer).as_mut_ptr().cast();
        // SAFETY: the caller's promise, and the place has that much room.
        self.call("a query", |_| unsafe {
            query(object, what, size_of::<T>(), place, null_mut())
        })?;
        Ok(answer)
    }
}

/// An answer's bytes, up to their terminator.
pub(crate) fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// One reference to an OpenCL object. The driver keeps the object for the commands that use it.
pub(crate) struct Handle {
    raw: Raw,
    release: RetainOrRelease,
    driver: Driver,
}

// SAFETY: OpenCL's objects belong to no thread.
unsafe impl Send for Handle {}
// SAFETY: OpenCL's calls are thread-safe, but for setting a kernel's arguments, which takes a lock.
unsafe impl Sync for Handle {}

impl Handle {
    #[inline]
    pub(crate) fn raw(&self) -> Raw {
        self.raw
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(_release) = LIFE.begin_release() {
            // SAFETY: this gives up the one reference that it owns. A failure can only leak.
            ok_or_log(
                "releasing a handle",
                self.driver.call("releasing a handle", |_| unsafe { (self.release)(self.raw) }),
            );
        }
    }
}

/// A command's event.
pub(crate) struct Event(Handle);

impl Event {
    /// # Safety
    /// `raw` is a reference to an event, which this takes over.
    #[inline]
    pub(crate) unsafe fn new(driver: Driver, raw: Raw) -> Self {
        Self(Handle { raw, release: driver.loader.v1.clReleaseEvent, driver })
    }

    #[inline]
    pub(crate) fn raw(&self) -> Raw {
        self.0.raw
    }

    /// Whether the command has completed, or else why it failed. This synchronises nothing.
    #[inline]
    pub(crate) fn has_completed(&self) -> Result<bool> {
        let (driver, what) = (self.0.driver, cl::CL_EVENT_COMMAND_EXECUTION_STATUS);
        // SAFETY: the event is alive.
        match unsafe { driver.ask(driver.loader.v1.clGetEventInfo, self.raw(), what) }? {
            status @ ..0 => Err(error("a command", status)),
            status => Ok(status == cl::CL_COMPLETE),
        }
    }

    /// Blocks in the driver. Only this makes the command's writes visible to the host.
    pub(crate) fn wait(&self) -> Result<()> {
        // SAFETY: the event is alive.
        let waited = unsafe { call!(self.0.driver, clWaitForEvents(1, &self.0.raw)) };
        // The status names the cause, where the wait says only that something failed.
        self.has_completed().and(waited)
    }

    /// One of the command's timestamps, on a timed queue.
    pub(crate) fn time(&self, moment: u32) -> Option<u64> {
        let driver = self.0.driver;
        // SAFETY: the event is alive.
        let time =
            unsafe { driver.ask(driver.loader.v1.clGetEventProfilingInfo, self.raw(), moment) };
        ok_or_log("timing a command", time)
    }
}

#[cold]
pub(crate) fn error(function: &str, status: i32) -> Error {
    macro_rules! describe {
        ($($kind:ident: $($name:ident)*;)*) => {
            match status {
                $($(cl::$name => (ErrorKind::$kind, stringify!($name)),)*)*
                _ => (ErrorKind::Failed, "an unknown status"),
            }
        };
    }
    let (kind, name) = describe! {
        OutOfMemory: CL_MEM_OBJECT_ALLOCATION_FAILURE CL_OUT_OF_HOST_MEMORY CL_INVALID_BUFFER_SIZE;
        Build: CL_BUILD_PROGRAM_FAILURE CL_INVALID_BINARY CL_INVALID_BUILD_OPTIONS
            CL_INVALID_COMPILER_OPTIONS;
        InvalidInput: CL_INVALID_KERNEL_NAME CL_INVALID_ARG_SIZE CL_INVALID_ARG_VALUE
            CL_INVALID_WORK_GROUP_SIZE CL_INVALID_GLOBAL_WORK_SIZE;
        Unsupported: CL_COMPILER_NOT_AVAILABLE;
        Unavailable: CL_DEVICE_NOT_AVAILABLE CL_DEVICE_NOT_FOUND CL_PLATFORM_NOT_FOUND_KHR;
        Failed: CL_OUT_OF_RESOURCES CL_MEM_COPY_OVERLAP CL_MAP_FAILURE
            CL_MISALIGNED_SUB_BUFFER_OFFSET CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
            CL_INVALID_VALUE CL_INVALID_PLATFORM CL_INVALID_DEVICE CL_INVALID_CONTEXT
            CL_INVALID_QUEUE_PROPERTIES CL_INVALID_COMMAND_QUEUE CL_INVALID_MEM_OBJECT
            CL_INVALID_PROGRAM CL_INVALID_PROGRAM_EXECUTABLE CL_INVALID_KERNEL_DEFINITION
            CL_INVALID_KERNEL CL_INVALID_ARG_INDEX CL_INVALID_KERNEL_ARGS CL_INVALID_WORK_ITEM_SIZE
            CL_INVALID_EVENT_WAIT_LIST CL_INVALID_EVENT CL_INVALID_OPERATION CL_INVALID_PROPERTY;
    };
    Error::new(kind, format!("{function} failed with {name} ({status})"))
        .with_vendor_code(status.into())
}

pub(crate) fn has_status(error: &Error, status: i32) -> bool {
    error.vendor_code() == Some(status.into())
}

/// Nothing under this crate's locks leaves its data half changed.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
