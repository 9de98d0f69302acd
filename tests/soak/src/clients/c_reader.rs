//! A reader on the C API, which checks each band of a picture in place as it is committed.

use std::ffi::{CString, c_char, c_int};
use std::path::Path;
use std::ptr::{null, null_mut};

use anyhow::Result;

use super::c_api::{
    FLOW_INVALID, FLOW_NOT_FOUND, GrainInfo, Handle, Instance, OK, TOO_EARLY, TOO_LATE, call,
};
use super::coverage::Coverage;
use super::{pacing, stop};
use crate::media::{Flow, LINE_BYTES, Verdict};

/// `mxlPayloadView`, of a payload in host memory.
#[repr(C)]
struct PayloadView {
    description: [u32; 4],
    host: *const u8,
}

enum Outcome {
    /// This many lines are there, and right.
    Partial(u16),
    Judged(Verdict),
    Lost,
    Missed(c_int),
}

pub fn read(domain: &Path, flow: Flow) -> Result<()> {
    let mxl = Instance::open(domain)?;
    let id = CString::new(flow.id().to_string())?;
    let mut coverage = Coverage::new(flow);
    while !stop::requested() {
        let mut reader: Handle = null_mut();
        // SAFETY: the signature is that of the header.
        let status = unsafe {
            call!(mxl, mxlCreateFlowReader(mxl.handle => Handle, id.as_ptr() => *const c_char,
                null() => *const c_char, &mut reader => *mut Handle))
        };
        if matches!(status, FLOW_NOT_FOUND | FLOW_INVALID) {
            std::thread::sleep(stop::GLANCE);
            continue;
        }
        mxl.require(status)?;
        follow(&mxl, reader, flow, &mut coverage)?;
        // SAFETY: the reader is live, and is not used again.
        mxl.require(unsafe {
            call!(mxl, mxlReleaseFlowReader(mxl.handle => Handle, reader => Handle))
        })?;
    }
    mxl.close()
}

/// Reads until the flow is gone.
fn follow(mxl: &Instance, reader: Handle, flow: Flow, coverage: &mut Coverage) -> Result<()> {
    let mut index = coverage
        .next()
        .unwrap_or_else(|| flow.rate().current_index());
    let mut lines = 0;
    while !stop::requested() {
        let next = match look(mxl, reader, flow, index, lines + 1)? {
            Outcome::Partial(valid) => {
                lines = valid;
                continue;
            }
            Outcome::Judged(verdict) => {
                coverage.grain(index, verdict);
                (index, lines) = (index + 1, 0);
                continue;
            }
            Outcome::Lost => index + 1,
            Outcome::Missed(FLOW_INVALID) => break,
            Outcome::Missed(TOO_LATE | TOO_EARLY) => match head(mxl, reader)? {
                head if head > index => head,
                _ => continue,
            },
            Outcome::Missed(status) => return mxl.require(status),
        };
        coverage.lose(index..next);
        (index, lines) = (next, 0);
    }
    Ok(())
}

fn head(mxl: &Instance, reader: Handle) -> Result<u64> {
    let mut runtime = [0_u64; 8];
    // SAFETY: `mxlFlowRuntimeInfo` has 64 bytes, and starts with the head.
    mxl.require(unsafe {
        call!(mxl, mxlFlowReaderGetRuntimeInfo(reader => Handle, runtime.as_mut_ptr() => *mut u64))
    })?;
    Ok(runtime[0])
}

fn look(mxl: &Instance, reader: Handle, flow: Flow, index: u64, lines: u16) -> Result<Outcome> {
    let (mut info, mut stamp) = (GrainInfo::new(), 0);
    let mut view = PayloadView {
        description: [0; 4],
        host: null(),
    };
    // SAFETY: the signature is that of the header.
    let status = unsafe {
        call!(mxl, mxlFlowReaderGetGrainStamped(reader => Handle, index => u64, lines => u16,
            stop::GLANCE.as_nanos() as u64 => u64, &mut info => *mut GrainInfo,
            &mut view => *mut PayloadView, &mut stamp => *mut u64))
    };
    if status != OK {
        return Ok(Outcome::Missed(status));
    }
    if info.flags & 1 != 0 {
        return Ok(Outcome::Lost);
    }
    pacing::dwell(flow, index);
    let len = usize::from(info.valid_slices) * LINE_BYTES;
    // SAFETY: the valid slices stay mapped. They are only compared, and verified below.
    let verdict = flow.check_start(index, unsafe { std::slice::from_raw_parts(view.host, len) });
    // SAFETY: the signature is that of the header.
    let status = unsafe {
        call!(mxl, mxlFlowReaderCheckGrain(reader => Handle, index => u64, stamp => u64))
    };
    if status == TOO_LATE {
        return Ok(Outcome::Lost);
    }
    mxl.require(status)?;
    Ok(match verdict {
        _ if info.index != index => {
            Outcome::Judged(Err(format!("grain {} came for {index}", info.index)))
        }
        Ok(_) if info.valid_slices < info.total_slices => Outcome::Partial(info.valid_slices),
        verdict => Outcome::Judged(verdict),
    })
}
