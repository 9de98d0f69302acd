//! The collectives' errors as status codes, and the rank that each blames.

use std::cell::Cell;
use std::ffi::c_uint;

use grainline_collective::Error;

use crate::error::Failure;
use crate::pointer::Out;
use crate::status::*;

pub type mxlRankFault = c_uint;
const MXL_RANK_FAULT_NONE: mxlRankFault = 0;
const MXL_RANK_FAULT_TIMED_OUT: mxlRankFault = 1;
const MXL_RANK_FAULT_LOST: mxlRankFault = 2;
const MXL_RANK_FAULT_LEFT: mxlRankFault = 3;
const MXL_RANK_FAULT_MISMATCH: mxlRankFault = 4;
const MXL_RANK_FAULT_ABORTED: mxlRankFault = 5;

thread_local! {
    static LAST_FAULT: Cell<(mxlRankFault, u32)> = const { Cell::new((MXL_RANK_FAULT_NONE, 0)) };
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (status, fault) = match error {
            Error::Flow(error) => return error.into(),
            Error::TimedOut { .. } => (MXL_ERR_TIMEOUT, MXL_RANK_FAULT_TIMED_OUT),
            // Not MXL_ERR_TIMEOUT, on which a caller would try again for ever.
            Error::Stalled { .. } => (MXL_ERR_FLOW_INVALID, MXL_RANK_FAULT_TIMED_OUT),
            Error::PeerLost { .. } => (MXL_ERR_FLOW_INVALID, MXL_RANK_FAULT_LOST),
            Error::PeerLeft { .. } => (MXL_ERR_FLOW_INVALID, MXL_RANK_FAULT_LEFT),
            Error::Aborted { .. } => (MXL_ERR_FLOW_INVALID, MXL_RANK_FAULT_ABORTED),
            Error::Mismatch { .. } => (MXL_ERR_CONFLICT, MXL_RANK_FAULT_MISMATCH),
            Error::Busy(_) => (MXL_ERR_INVALID_STATE, MXL_RANK_FAULT_NONE),
            Error::Invalid(_) => (MXL_ERR_INVALID_ARG, MXL_RANK_FAULT_NONE),
            Error::Fabric(_) | Error::Link { .. } => (MXL_ERR_NO_FABRIC, MXL_RANK_FAULT_NONE),
            _ => (MXL_ERR_UNKNOWN, MXL_RANK_FAULT_NONE),
        };
        if let Some(rank) = error.rank() {
            LAST_FAULT.set((fault, rank as u32));
        }
        Self::new(status, error)
    }
}

pub fn invalid(reason: impl std::fmt::Display) -> Failure {
    Failure::new(MXL_ERR_INVALID_ARG, reason)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlGetLastRankFault(rank: *mut u32) -> mxlRankFault {
    let (fault, blamed) = LAST_FAULT.get();
    // SAFETY: the crate's contract on pointer arguments.
    if let Some(rank) = unsafe { Out::optional(rank) } {
        rank.write(blamed);
    }
    fault
}
