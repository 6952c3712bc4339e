//! Compiles CUDA C++ with NVRTC.
//!
//! `cudarc`'s bindings look only for the NVRTC of the CUDA version chosen at build time. These
//! take whichever is installed and suits the driver.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::OnceLock;

use hal_core::backend::Library;
use hal_core::{Error, ErrorKind, Result};

use crate::driver::{Driver, c_string};

/// Newest first. What CUDA 13 compiles does not load on a CUDA 12 driver.
const LIBRARY_NAMES: &[&str] = if cfg!(windows) {
    &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]
} else {
    &["libnvrtc.so.13", "libnvrtc.so.12"]
};

type RawProgram = *mut c_void;
type Strings = *const *const c_char;

/// The pair of functions that fetch one of a program's outputs.
struct Output {
    size: unsafe extern "C" fn(RawProgram, *mut usize) -> c_int,
    read: unsafe extern "C" fn(RawProgram, *mut u8) -> c_int,
}

struct Nvrtc {
    create: unsafe extern "C" fn(
        *mut RawProgram,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> c_int,
    compile: unsafe extern "C" fn(RawProgram, c_int, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut RawProgram) -> c_int,
    log: Output,
    ptx: Output,
    cubin: Output,
    /// Such as 90 for `sm_90`.
    architectures: Vec<u32>,
    /// The folder that has `cuda_fp16.h` and its kin, which NVRTC does not look for itself.
    headers: Option<PathBuf>,
}

/// Compiles for a device of `architecture`: to a cubin, which loads even on a driver that is
/// older than NVRTC, or else, for a device that is newer than NVRTC, to PTX.
pub(crate) fn compile(source: &str, options: &[&str], architecture: u32) -> Result<Vec<u8>> {
    let nvrtc = Nvrtc::get()?;
    let known = nvrtc.architectures.iter().filter(|&&known| known <= architecture).max();
    let target = match known {
        Some(&known) if known < architecture => format!("--gpu-architecture=compute_{known}"),
        // From Hopper on, instructions such as `wgmma` need the target of that one architecture.
        _ if architecture >= 90 => format!("--gpu-architecture=sm_{architecture}a"),
        _ => format!("--gpu-architecture=sm_{architecture}"),
    };
    let chosen =
        options.iter().any(|o| o.starts_with("-arch") || o.starts_with("--gpu-architecture"));
    let headers =
        nvrtc.headers.as_ref().map(|folder| format!("--include-path={}", folder.display()));
    let options =
        options.iter().copied().chain((!chosen).then_some(&*target)).chain(headers.as_deref());
    let options: Vec<_> =
        options.map(|option| c_string("an option", option)).collect::<Result<_>>()?;

    let program = Program::new(nvrtc, source)?;
    program.compile(&options)?;
    let cubin = program.fetch(&nvrtc.cubin)?;
    if cubin.is_empty() { program.fetch(&nvrtc.ptx) } else { Ok(cubin) }
}

impl Nvrtc {
    fn get() -> Result<&'static Self> {
        static NVRTC: OnceLock<Nvrtc> = OnceLock::new();
        if let Some(nvrtc) = NVRTC.get() {
            return Ok(nvrtc);
        }
        let names = &LIBRARY_NAMES[usize::from(Driver::get()?.version < 13000)..];
        // SAFETY: these are NVIDIA's libraries, whose initialisers have no preconditions.
        let library = unsafe { Library::find(&Vec::from_iter(names.iter().map(PathBuf::from))) };
        let nvrtc = library.and_then(|library| Self::bind(&library));
        let nvrtc = nvrtc
            .map_err(|error| error.context("cannot load NVRTC, which compiles CUDA source"))?;
        Ok(NVRTC.get_or_init(|| nvrtc))
    }

    fn bind(library: &Library) -> Result<Self> {
        type Query = unsafe extern "C" fn(*mut u32) -> c_int;
        // SAFETY: the types are those of `nvrtc.h`, the library is never unloaded, and
        // the list of architectures has the length that NVRTC asked for.
        unsafe {
            let output = |name: &str| -> Result<Output> {
                let size = library.symbol(&format!("nvrtcGet{name}Size"))?;
                Ok(Output { size, read: library.symbol(&format!("nvrtcGet{name}"))? })
            };
            let mut count = 0;
            check(library.symbol::<Query>("nvrtcGetNumSupportedArchs")?(&mut count))?;
            let mut architectures = vec![0; count as usize];
            check(library.symbol::<Query>("nvrtcGetSupportedArchs")?(architectures.as_mut_ptr()))?;
            Ok(Self {
                create: library.symbol("nvrtcCreateProgram")?,
                compile: library.symbol("nvrtcCompileProgram")?,
                destroy: library.symbol("nvrtcDestroyProgram")?,
                log: output("ProgramLog")?,
                ptx: output("PTX")?,
                cubin: output("CUBIN")?,
                architectures,
                headers: find_headers(folder_of(library.symbol("nvrtcCreateProgram")?)),
            })
        }
    }
}

/// Prefers the headers that were installed with NVRTC, as a toolkit, by conda or by pip.
fn find_headers(nvrtc_folder: Option<PathBuf>) -> Option<PathBuf> {
    let target = format!("../targets/{}-linux/include", std::env::consts::ARCH);
    let neighbours = ["../include", &target, "../../cuda_runtime/include"];
    let beside = nvrtc_folder.iter().flat_map(|folder| neighbours.map(|path| folder.join(path)));
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os);
    let roots = named.chain(["/usr/local/cuda", "/usr"].map(Into::into));
    let mut folders = beside.chain(roots.map(|root| Path::new(&root).join("include")));
    folders.find(|folder| folder.join("cuda_fp16.h").is_file())
}

/// The folder of the library that has this function.
#[cfg(unix)]
fn folder_of(function: *const c_void) -> Option<PathBuf> {
    // SAFETY: zeros are valid for the structure, and the name lives as long as the library.
    let file = unsafe {
        let mut found = std::mem::zeroed();
        (libc::dladdr(function, &mut found) != 0).then(|| std::ffi::CStr::from_ptr(found.dli_fname))
    };
    Some(Path::new(file?.to_str().ok()?).canonicalize().ok()?.parent()?.into())
}

/// On Windows, the toolkit's installer sets `CUDA_PATH`.
#[cfg(not(unix))]
fn folder_of(_function: *const c_void) -> Option<PathBuf> {
    None
}

struct Program {
    nvrtc: &'static Nvrtc,
    handle: RawProgram,
}

impl Program {
    fn new(nvrtc: &'static Nvrtc, source: &str) -> Result<Self> {
        let source = c_string("the source", source)?;
        let (name, none, mut handle) = (c"source.cu".as_ptr(), ptr::null(), ptr::null_mut());
        // SAFETY: both strings are terminated, and NVRTC copies them.
        check(unsafe { (nvrtc.create)(&mut handle, source.as_ptr(), name, 0, none, none) })?;
        Ok(Self { nvrtc, handle })
    }

    fn compile(&self, options: &[CString]) -> Result<()> {
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: the program is alive, and the options are as many C strings as stated.
        let status =
            unsafe { (self.nvrtc.compile)(self.handle, options.len() as c_int, options.as_ptr()) };
        check(status)
            .or_else(|error| Err(super::log::with_log(error, &self.fetch(&self.nvrtc.log)?)))
    }

    fn fetch(&self, output: &Output) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is alive.
        check(unsafe { (output.size)(self.handle, &mut size) })?;
        let mut bytes = vec![0; size];
        if size > 0 {
            // SAFETY: the buffer has the size that NVRTC asked for.
            check(unsafe { (output.read)(self.handle, bytes.as_mut_ptr()) })?;
        }
        Ok(bytes)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is alive, and is not used again.
        unsafe { (self.nvrtc.destroy)(&mut self.handle) };
    }
}

fn check(status: c_int) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    let error = Error::new(ErrorKind::Build, format!("NVRTC failed with status {status}"));
    Err(error.with_vendor_code(status.into()))
}
