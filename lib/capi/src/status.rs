//! Status codes, with the numbers that MXL gave them.

#![allow(
    dead_code,
    reason = "the list is complete, and some codes are never returned"
)]

use std::ffi::c_uint;

pub type mxlStatus = c_uint;

pub const MXL_STATUS_OK: mxlStatus = 0;
pub const MXL_ERR_UNKNOWN: mxlStatus = 1;
pub const MXL_ERR_FLOW_NOT_FOUND: mxlStatus = 2;
pub const MXL_ERR_OUT_OF_RANGE_TOO_LATE: mxlStatus = 3;
pub const MXL_ERR_OUT_OF_RANGE_TOO_EARLY: mxlStatus = 4;
pub const MXL_ERR_INVALID_FLOW_READER: mxlStatus = 5;
pub const MXL_ERR_INVALID_FLOW_WRITER: mxlStatus = 6;
pub const MXL_ERR_TIMEOUT: mxlStatus = 7;
pub const MXL_ERR_INVALID_ARG: mxlStatus = 8;
pub const MXL_ERR_CONFLICT: mxlStatus = 9;
pub const MXL_ERR_PERMISSION_DENIED: mxlStatus = 10;
pub const MXL_ERR_FLOW_INVALID: mxlStatus = 11;
pub const MXL_ERR_STRLEN: mxlStatus = 1024;
pub const MXL_ERR_INTERRUPTED: mxlStatus = 1025;
pub const MXL_ERR_NO_FABRIC: mxlStatus = 1026;
pub const MXL_ERR_INVALID_STATE: mxlStatus = 1027;
pub const MXL_ERR_INTERNAL: mxlStatus = 1028;
pub const MXL_ERR_NOT_READY: mxlStatus = 1029;
pub const MXL_ERR_NOT_FOUND: mxlStatus = 1030;
pub const MXL_ERR_EXISTS: mxlStatus = 1031;
pub const MXL_ERR_UNSUPPORTED_OPERATION: mxlStatus = 1032;
