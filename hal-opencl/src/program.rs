//! Programs, from source or from a binary.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use hal_core::{Code, Error, ErrorKind, Result, backend};
use opencl3::program as cl;

use crate::context::Context;
use crate::driver::Handle;
use crate::invalid;
use crate::kernel::OpenClKernel;

pub(crate) struct Program {
    pub(crate) handle: Handle,
    pub(crate) context: Arc<Context>,
}

impl Program {
    pub(crate) fn build(context: &Arc<Context>, code: Code<'_>, options: &[&str]) -> Result<Self> {
        let options = c_string(&options.join(" "), "an option")?;
        let program = Self { handle: create(context, code)?, context: context.clone() };
        let build =
            |raw| cl::build_program(raw, &[context.facts.id.id()], &options, None, null_mut());
        match program.handle.call("clBuildProgram", build) {
            Ok(()) => Ok(program),
            Err(error) if error.kind() == ErrorKind::Build => Err(program.with_log(&error)),
            Err(error) => Err(error),
        }
    }

    fn with_log(&self, error: &Error) -> Error {
        let device = self.context.facts.id.id();
        let ask = |raw| cl::get_program_build_info(raw, device, cl::CL_PROGRAM_BUILD_LOG);
        let log = self.handle.call("clGetProgramBuildInfo", ask);
        let log = log.map_or_else(|error| format!("there is no log: {error}"), String::from);
        let logged = Error::new(error.kind(), format!("{error}\n{log}").trim_end());
        error.vendor_code().into_iter().fold(logged, Error::with_vendor_code)
    }
}

fn create(context: &Context, code: Code<'_>) -> Result<Handle> {
    let (driver, raw) = (context.facts.driver, context.handle.raw());
    match code {
        Code::Source(source) => {
            c_string(source, "the source")?;
            // With a length of zero, the driver would read on until it met a NUL.
            let source = if source.is_empty() { "\n" } else { source };
            let create = || cl::create_program_with_source(raw, &[source]);
            // SAFETY: it creates a program.
            unsafe { driver.create("clCreateProgramWithSource", cl::release_program, create) }
        }
        Code::Binary(binary) if !may_load(context, binary) => Err(Error::new(
            ErrorKind::Build,
            "the bytes are not a whole program binary of this driver",
        )),
        // SAFETY: there is one binary for the one device, and the call creates a program.
        Code::Binary(binary) => unsafe {
            driver.create("clCreateProgramWithBinary", cl::release_program, || {
                cl::create_program_with_binary(raw, &[context.facts.id.id()], &[binary])
            })
        },
        _ => Err(Error::new(ErrorKind::Unsupported, "OpenCL takes source or a binary")),
    }
}

/// rusticl aborts the process on a header that it does not know, where others return an error.
fn may_load(context: &Context, binary: &[u8]) -> bool {
    if !context.facts.properties.driver.starts_with("rusticl") {
        return !binary.is_empty();
    }
    match binary.as_chunks().0 {
        // Later releases start with their name, and check the rest themselves.
        [[b'r', b'u', b's', b't'], ..] => true,
        [version, len, _kind, ..] => {
            u32::from_ne_bytes(*version) == 1
                && u32::from_ne_bytes(*len) as usize == binary.len() - 12
        }
        _ => false,
    }
}

impl backend::Module for Program {
    fn kernel(&self, name: &str) -> Result<Box<dyn backend::Kernel>> {
        let kernel = OpenClKernel::new(self, &c_string(name, "a kernel's name")?);
        Ok(Box::new(kernel.map_err(|error| error.context(format_args!("kernel `{name}`")))?))
    }

    fn binary(&self) -> Result<Vec<u8>> {
        let ask = |raw| cl::get_program_info(raw, cl::CL_PROGRAM_BINARIES);
        let binaries: Vec<Vec<u8>> = self.handle.call("clGetProgramInfo", ask)?.into();
        // An adopted context may have other devices, for which nothing was built.
        let built = binaries.into_iter().find(|binary| !binary.is_empty());
        built.ok_or_else(|| Error::new(ErrorKind::Unsupported, "this driver gives out no binary"))
    }
}

fn c_string(text: &str, what: &str) -> Result<CString> {
    CString::new(text)
        .map_err(|error| invalid(format!("{what} has a NUL at byte {}", error.nul_position())))
}
