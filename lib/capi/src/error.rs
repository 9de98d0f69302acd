//! How an entry point fails: panics and errors become status codes, and the reason is kept for
//! `mxlGetLastError`.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use grainline::Error;
use grainline::payload::DeviceError;

use crate::status::*;

pub type Outcome<T = ()> = Result<T, Failure>;

/// A status code and its reason.
#[derive(Debug)]
pub struct Failure {
    status: mxlStatus,
    reason: Reason,
}

/// Polling loops fail millions of times a second, so text is made only when someone asks for it.
#[derive(Debug)]
enum Reason {
    Fixed(&'static str),
    Null(&'static str),
    Text(String),
    Flow(Error),
}

impl Failure {
    pub fn new(status: mxlStatus, reason: impl fmt::Display) -> Self {
        Self {
            status,
            reason: Reason::Text(reason.to_string()),
        }
    }

    /// Allocates nothing.
    pub const fn fixed(status: mxlStatus, reason: &'static str) -> Self {
        Self {
            status,
            reason: Reason::Fixed(reason),
        }
    }

    /// An argument is wrong.
    pub const fn argument(reason: &'static str) -> Self {
        Self::fixed(MXL_ERR_INVALID_ARG, reason)
    }

    #[cold]
    pub const fn null(argument: &'static str) -> Self {
        Self {
            status: MXL_ERR_INVALID_ARG,
            reason: Reason::Null(argument),
        }
    }

    /// The same reason under another code.
    pub fn with_status(self, status: mxlStatus) -> Self {
        Self { status, ..self }
    }

    #[cold]
    fn panicked(payload: Box<dyn Any + Send>) -> Self {
        let message = payload
            .downcast_ref::<&str>()
            .copied()
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
            .unwrap_or("no message");
        Self::new(
            MXL_ERR_INTERNAL,
            format_args!("internal error, please report it: {message}"),
        )
    }
}

impl From<Error> for Failure {
    #[inline]
    fn from(error: Error) -> Self {
        let status = match error {
            Error::TooEarly { .. } => MXL_ERR_OUT_OF_RANGE_TOO_EARLY,
            Error::TooLate { .. } | Error::Overwritten { .. } => MXL_ERR_OUT_OF_RANGE_TOO_LATE,
            Error::Gone { .. } => MXL_ERR_FLOW_INVALID,
            Error::NotFound { .. } => MXL_ERR_FLOW_NOT_FOUND,
            Error::InvalidArgument { .. } => MXL_ERR_INVALID_ARG,
            Error::Conflict { .. } | Error::Exclusive { .. } => MXL_ERR_CONFLICT,
            Error::ReadOnlyDomain { .. } => MXL_ERR_PERMISSION_DENIED,
            Error::NotHostMemory { .. } => MXL_ERR_UNSUPPORTED_OPERATION,
            Error::Interrupted => MXL_ERR_INTERRUPTED,
            Error::Device(DeviceError::TimedOut) => MXL_ERR_TIMEOUT,
            Error::Device(DeviceError::Invalid(_)) => MXL_ERR_INVALID_ARG,
            // MXL has one code for all the rest, and callers match on it.
            _ => MXL_ERR_UNKNOWN,
        };
        Self {
            status,
            reason: Reason::Flow(error),
        }
    }
}

impl From<DeviceError> for Failure {
    fn from(error: DeviceError) -> Self {
        Error::from(error).into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.reason {
            Reason::Fixed(text) => f.write_str(text),
            Reason::Null(argument) => write!(f, "`{argument}` is NULL"),
            Reason::Text(text) => f.write_str(text),
            Reason::Flow(error) => error.fmt(f),
        }
    }
}

#[derive(Default)]
struct LastError {
    unread: Option<(&'static str, Failure)>,
    text: CString,
}

thread_local! {
    static LAST_ERROR: RefCell<LastError> = RefCell::default();
}

/// Runs the body of the entry point `function` and returns its status.
#[inline]
pub fn guard(function: &'static str, body: impl FnOnce() -> Outcome) -> mxlStatus {
    match attempt(function, body) {
        Ok(()) => MXL_STATUS_OK,
        Err(status) => status,
    }
}

/// As [`guard`], for an entry point that returns a value, and `fallback` on failure.
#[inline]
pub fn guard_or<T>(function: &'static str, fallback: T, body: impl FnOnce() -> Outcome<T>) -> T {
    attempt(function, body).unwrap_or(fallback)
}

#[inline]
fn attempt<T>(function: &'static str, body: impl FnOnce() -> Outcome<T>) -> Result<T, mxlStatus> {
    // Only a status leaves the closure, so that a call that succeeds copies no `Failure`.
    let recorded = || body().map_err(|failure| record(function, failure));
    catch_unwind(AssertUnwindSafe(recorded))
        .unwrap_or_else(|payload| Err(record(function, Failure::panicked(payload))))
}

#[cold]
fn record(function: &'static str, failure: Failure) -> mxlStatus {
    let status = failure.status;
    // A call from an exit handler can outlive the thread's storage; it still gets its status.
    let _ = LAST_ERROR.try_with(|last| last.borrow_mut().unread = Some((function, failure)));
    status
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlGetLastError() -> *const c_char {
    let render = |last: &RefCell<LastError>| {
        let mut last = last.borrow_mut();
        if let Some((function, failure)) = last.unread.take() {
            let text = format!("{function}: {failure}").replace('\0', "\\0");
            last.text = CString::new(text).unwrap_or_default();
        }
        last.text.as_ptr()
    };
    match catch_unwind(|| LAST_ERROR.try_with(render)) {
        Ok(Ok(text)) => text,
        _ => c"".as_ptr(),
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    fn last_error() -> String {
        // SAFETY: the function returns a C string that lasts until this thread calls it again.
        unsafe { CStr::from_ptr(mxlGetLastError()) }
            .to_string_lossy()
            .into_owned()
    }

    #[test]
    fn a_panic_becomes_a_status_with_its_message() {
        let slot = 7;
        assert_eq!(
            guard("mxlCall", || panic!("slot {slot} is gone")),
            MXL_ERR_INTERNAL
        );
        assert_eq!(
            last_error(),
            "mxlCall: internal error, please report it: slot 7 is gone"
        );
        assert_eq!(guard_or("mxlCall", 3, || panic!("plain")), 3);
        assert!(last_error().ends_with("plain"));
    }

    #[test]
    fn a_nul_in_the_reason_does_not_cut_it_short() {
        guard("mxlCall", || Err(Failure::new(MXL_ERR_UNKNOWN, "a\0b")));
        assert_eq!(last_error(), "mxlCall: a\\0b");
    }
}
