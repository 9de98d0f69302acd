//! Pointer arguments, checked for NULL before a call does anything.

use std::ffi::{CStr, c_char};
use std::ptr::NonNull;

use grainline::HeaderBuffer;

use crate::error::{Failure, Outcome};
use crate::layout::mxlGrainInfo;
use crate::status::MXL_ERR_INVALID_ARG;

/// Where a call stores a result. It may be uninitialised, so it is never read.
pub struct Out<T>(NonNull<T>);

impl<T> Out<T> {
    /// # Safety
    /// `pointer` is NULL, or aligned and writable while the result lives.
    #[inline]
    pub unsafe fn new(pointer: *mut T, name: &'static str) -> Outcome<Self> {
        NonNull::new(pointer)
            .map(Self)
            .ok_or_else(|| Failure::null(name))
    }

    /// # Safety
    /// As for [`Out::new`].
    pub unsafe fn optional(pointer: *mut T) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }

    #[inline]
    pub fn write(&self, value: T) {
        // SAFETY: the constructor's caller vouched for the pointer.
        unsafe { self.0.write(value) }
    }
}

impl Out<mxlGrainInfo> {
    pub fn as_header(&mut self) -> &mut HeaderBuffer {
        const { assert!(size_of::<mxlGrainInfo>() == size_of::<HeaderBuffer>()) };
        // SAFETY: the constructor's caller vouched for the pointer, and the buffer may be uninitialised.
        unsafe { self.0.cast().as_mut() }
    }
}

/// # Safety
/// `pointer` is NULL, or points to a `T` that stays unchanged for `'a`.
#[inline]
pub unsafe fn input<'a, T>(pointer: *const T, name: &'static str) -> Outcome<&'a T> {
    // SAFETY: passed on to the caller.
    unsafe { pointer.as_ref() }.ok_or_else(|| Failure::null(name))
}

/// # Safety
/// `pointer` is NULL, or points to a C string that stays unchanged for `'a`.
pub unsafe fn bytes<'a>(pointer: *const c_char, name: &'static str) -> Outcome<&'a [u8]> {
    if pointer.is_null() {
        return Err(Failure::null(name));
    }
    // SAFETY: not NULL, and the caller vouches for the rest.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

/// # Safety
/// As for [`bytes`].
pub unsafe fn text<'a>(pointer: *const c_char, name: &'static str) -> Outcome<&'a str> {
    // SAFETY: passed on to the caller.
    str::from_utf8(unsafe { bytes(pointer, name) }?).map_err(|error| {
        Failure::new(
            MXL_ERR_INVALID_ARG,
            format_args!("`{name}` is not UTF-8: {error}"),
        )
    })
}

/// # Safety
/// As for [`bytes`].
pub unsafe fn optional_text<'a>(
    pointer: *const c_char,
    name: &'static str,
) -> Outcome<Option<&'a str>> {
    // SAFETY: passed on to the caller.
    (!pointer.is_null())
        .then(|| unsafe { text(pointer, name) })
        .transpose()
}
