//! The version of MXL that the library stands in for, and its own.

use std::ffi::c_char;

use crate::error::guard;
use crate::pointer::Out;
use crate::status::mxlStatus;

const MXL_VERSION_MAJOR: u16 = 1;
const MXL_VERSION_MINOR: u16 = 2;
const MXL_VERSION_PATCH: u16 = 0;
const MXL_VERSION_BUILD: u16 = 0;

#[repr(C)]
pub struct mxlVersionType {
    major: u16,
    minor: u16,
    bugfix: u16,
    build: u16,
    full: *const c_char,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlGetVersion(version: *mut mxlVersionType) -> mxlStatus {
    guard("mxlGetVersion", || {
        // SAFETY: the crate's contract on pointer arguments.
        unsafe { Out::new(version, "out_version") }?.write(mxlVersionType {
            major: MXL_VERSION_MAJOR,
            minor: MXL_VERSION_MINOR,
            bugfix: MXL_VERSION_PATCH,
            build: MXL_VERSION_BUILD,
            full: c"1.2.0-dev+0 gc2661a9155f7".as_ptr(),
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlGetGrainlineVersion() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
