use std::ffi::c_char;

use crate::info::text;
use crate::library::library;

/// The result of a libfabric call.
pub type Result<T> = std::result::Result<T, Error>;

/// Why libfabric could not be loaded, or a call to it failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No usable libfabric was found.
    #[error(
        "libfabric 1.17 or later is not available ({reason}); install it (Debian and Ubuntu: \
         apt-get install libfabric1) or set GRAINLINE_LIBFABRIC to the path of libfabric.so.1"
    )]
    #[non_exhaustive]
    NotInstalled {
        /// What the loader said.
        reason: String,
    },
    /// A call failed, or the transfer or connection that it began.
    #[error("{call} failed: {description}")]
    #[non_exhaustive]
    Call {
        /// The libfabric function, or what it began.
        call: &'static str,
        /// The positive `FI_E*` value.
        code: i32,
        /// libfabric's text for the code, and the provider's own if it has one.
        description: String,
    },
}

impl Error {
    /// The positive `FI_E*` value of a failed call.
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Call { code, .. } => Some(*code),
            Self::NotInstalled { .. } => None,
        }
    }
}

pub(crate) fn failure(call: &'static str, code: i32) -> Error {
    Error::Call {
        call,
        code,
        description: describe(code),
    }
}

/// The error in a queue's entry. `strerror` is the queue's own, and is given a buffer and its
/// length. Only that knows an adapter's real complaint, which `code` often gives as `FI_EIO`.
pub(crate) fn queued_failure(
    call: &'static str,
    (code, provider_code): (i32, i32),
    strerror: impl FnOnce(*mut c_char, usize) -> *const c_char,
) -> Error {
    let (code, mut buffer) = (code.saturating_abs(), [0; 512]);
    let mut description = describe(code);
    if provider_code != 0 {
        // SAFETY: the result is null, a static C string, or the buffer, whose last byte stays 0.
        let cause = unsafe { text(strerror(buffer.as_mut_ptr(), buffer.len() - 1)) };
        if !cause.is_empty() && cause != description {
            description += &format!(" ({cause})");
        }
    }
    Error::Call {
        call,
        code,
        description,
    }
}

fn describe(code: i32) -> String {
    // SAFETY: `fi_strerror` returns a C string.
    let known = library().map(|library| unsafe { text((library.strerror)(code)) });
    known.unwrap_or("unknown error").to_owned()
}

/// Turns a negative return value into an error.
pub(crate) fn check(call: &'static str, status: impl TryInto<i64>) -> Result<usize> {
    let status = status.try_into().unwrap_or(i64::MAX);
    usize::try_from(status).map_err(|_| failure(call, -status as i32))
}
