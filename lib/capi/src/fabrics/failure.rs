//! The status codes of the fabrics calls.

use grainline_fabric::mxl::Error;

use crate::error::Failure;
use crate::status::*;

pub const fn invalid(reason: &'static str) -> Failure {
    Failure::fixed(MXL_ERR_INVALID_ARG, reason)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::QueueFull => {
                return Self::fixed(
                    MXL_ERR_NOT_READY,
                    "every target's queue is full; make progress and try again",
                );
            }
            Error::Interrupted => {
                return Self::fixed(MXL_ERR_INTERRUPTED, "the wait was interrupted by a signal");
            }
            Error::Invalid(_) => MXL_ERR_INVALID_ARG,
            Error::Mismatch { .. } => MXL_ERR_INVALID_STATE,
            Error::Incapable(_) => MXL_ERR_NO_FABRIC,
            Error::Unsupported(_) => MXL_ERR_UNSUPPORTED_OPERATION,
            Error::TargetExists => MXL_ERR_EXISTS,
            Error::TargetNotFound => MXL_ERR_NOT_FOUND,
            Error::Libfabric(error) => match error.code() {
                None => MXL_ERR_NO_FABRIC,
                Some(libc::EINTR) => MXL_ERR_INTERRUPTED,
                Some(libc::EAGAIN) => MXL_ERR_NOT_READY,
                Some(libc::ENOSYS) => MXL_ERR_UNSUPPORTED_OPERATION,
                Some(_) => MXL_ERR_UNKNOWN,
            },
            _ => MXL_ERR_UNKNOWN,
        };
        Self::new(status, error)
    }
}
