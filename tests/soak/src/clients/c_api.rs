//! `libmxl.so`, loaded and called as a C program would.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, ensure};
use libloading::Library;

pub type Handle = *mut c_void;

pub const OK: c_int = 0;
pub const UNKNOWN: c_int = 1;
pub const FLOW_NOT_FOUND: c_int = 2;
pub const TOO_LATE: c_int = 3;
pub const TOO_EARLY: c_int = 4;
pub const FLOW_INVALID: c_int = 11;

/// `mxlGrainInfo`.
#[repr(C)]
pub struct GrainInfo {
    version_and_size: [u32; 2],
    pub index: u64,
    pub flags: u32,
    grain_size: u32,
    pub total_slices: u16,
    pub valid_slices: u16,
    reserved: [u8; 4068],
}

impl GrainInfo {
    pub fn new() -> Self {
        // SAFETY: it holds only integers.
        unsafe { std::mem::zeroed() }
    }
}

/// Calls a function that returns an `mxlStatus`. The arguments' types make its signature.
macro_rules! call {
    ($instance:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        $instance.library.get::<unsafe extern "C" fn($($type),*) -> std::ffi::c_int>(stringify!($name).as_bytes())?($($argument),*)
    };
}
pub(super) use call;

pub struct Instance {
    pub library: Library,
    pub handle: Handle,
}

impl Instance {
    pub fn open(domain: &Path) -> Result<Self> {
        type Create = unsafe extern "C" fn(*const c_char, *const c_char) -> Handle;
        let path = CString::new(domain.as_os_str().as_bytes())?;
        // SAFETY: this is the project's own library, and the signature is that of its header.
        let (handle, library) = unsafe {
            let library = Library::new(grainline_test_support::shared_object("libmxl.so"))?;
            let create = *library.get::<Create>(b"mxlCreateInstance".as_slice())?;
            (create(path.as_ptr(), std::ptr::null()), library)
        };
        ensure!(!handle.is_null(), "mxlCreateInstance failed");
        Ok(Self { library, handle })
    }

    pub fn require(&self, status: c_int) -> Result<()> {
        type LastError = unsafe extern "C" fn() -> *const c_char;
        if status == OK {
            return Ok(());
        }
        // SAFETY: the signature is that of the header, and the text is never null.
        let text = unsafe {
            CStr::from_ptr(self
                .library
                .get::<LastError>(b"mxlGetLastError".as_slice())?(
            ))
        };
        anyhow::bail!("status {status}: {}", text.to_string_lossy())
    }

    /// Releases the instance's readers and writers. The library stays loaded.
    pub fn close(self) -> Result<()> {
        // SAFETY: the handle is live, and is not used again.
        self.require(unsafe { call!(self, mxlDestroyInstance(self.handle => Handle)) })?;
        std::mem::forget(self.library);
        Ok(())
    }
}
