//! A writer on the C API.

use std::ffi::{CString, c_char, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use anyhow::Result;

use super::c_api::{GrainInfo, Handle, Instance, UNKNOWN, call};
use super::{pacing, stop};
use crate::media::Flow;
use crate::message::Message;

const FLOW: Flow = Flow::CVideo;

pub fn write(domain: &Path) -> Result<()> {
    let mxl = Instance::open(domain)?;
    let definition = CString::new(FLOW.definition().json())?;
    let mut writer: Handle = null_mut();
    while !stop::requested() {
        // SAFETY: the signature is that of the header, and the optional arguments are null.
        let status = unsafe {
            call!(mxl, mxlCreateFlowWriter(mxl.handle => Handle, definition.as_ptr() => *const c_char,
                null() => *const c_char, &mut writer => *mut Handle, null_mut() => *mut c_void, null_mut() => *mut bool))
        };
        // MXL has no status of its own for a full file system.
        if status != UNKNOWN {
            mxl.require(status)?;
            break;
        }
        Message::Refused.send();
        std::thread::sleep(stop::GLANCE);
    }
    for indices in pacing::commits(FLOW) {
        write_picture(&mxl, writer, indices.start)?;
        Message::Wrote(FLOW, indices).send();
    }
    mxl.close()
}

fn write_picture(mxl: &Instance, writer: Handle, index: u64) -> Result<()> {
    let (picture, mut info, mut payload) = (FLOW.grain(index), GrainInfo::new(), null_mut::<u8>());
    // SAFETY: the signatures are those of the header, and the open grain has the picture's size.
    unsafe {
        mxl.require(
            call!(mxl, mxlFlowWriterOpenGrain(writer => Handle, index => u64,
            &mut info => *mut GrainInfo, &mut payload => *mut *mut u8)),
        )?;
        for (lines, bytes) in pacing::bands() {
            payload
                .add(bytes.start)
                .copy_from(picture[bytes.clone()].as_ptr(), bytes.len());
            pacing::dwell(FLOW, index);
            info.valid_slices = lines;
            mxl.require(
                call!(mxl, mxlFlowWriterCommitGrain(writer => Handle, &info => *const GrainInfo)),
            )?;
        }
    }
    Ok(())
}
