//! Reader handles, and the calls that work on readers of both kinds.

use std::ffi::c_uint;

use grainline::{Error, GrainReader, Reader, SampleReader, WaitPolicy};

use crate::error::{Failure, Outcome, guard};
use crate::handle::{Handle, Kind, Pinned, Table};
use crate::layout::{mxlFlowConfigInfo, mxlFlowInfo, mxlFlowRuntimeInfo};
use crate::pointer::Out;
use crate::registry::Opened;
use crate::status::*;

pub type mxlFlowReader = Handle<Reader>;

pub type mxlWaitPolicy = c_uint;
const MXL_WAIT_POLICY_SLEEP: mxlWaitPolicy = 0;
const MXL_WAIT_POLICY_POLL: mxlWaitPolicy = 1;
const MXL_WAIT_POLICY_PACED: mxlWaitPolicy = 2;

pub static READERS: Table<Reader> = Table::new(Kind::Reader);

impl Opened for Reader {
    fn table() -> &'static Table<Self> {
        &READERS
    }

    fn is_gone(&self) -> bool {
        Reader::is_gone(self)
    }

    fn on_release(&self) {
        self.interrupt().raise();
    }
}

#[cold]
fn invalid(reason: &'static str) -> Failure {
    Failure::fixed(MXL_ERR_INVALID_FLOW_READER, reason)
}

#[inline]
pub fn lookup(reader: mxlFlowReader) -> Outcome<Pinned<Reader>> {
    READERS
        .get(reader)
        .ok_or_else(|| invalid("`reader` is NULL, released, or not a reader"))
}

#[inline]
pub fn of_grains(reader: &Reader) -> Outcome<&GrainReader> {
    match reader {
        Reader::Grains(reader) => Ok(reader),
        Reader::Samples(_) => Err(invalid("the flow is audio; use the sample functions")),
    }
}

#[inline]
pub fn of_samples(reader: &Reader) -> Outcome<&SampleReader> {
    match reader {
        Reader::Samples(reader) => Ok(reader),
        Reader::Grains(_) => Err(invalid(
            "the flow is video or data; use the grain functions",
        )),
    }
}

/// Only a reader's last release interrupts it.
#[inline]
pub fn read_failure(error: Error) -> Failure {
    match error {
        Error::Interrupted => invalid("the reader was released during the wait"),
        other => other.into(),
    }
}

fn info_of(reader: mxlFlowReader) -> Outcome<mxlFlowInfo> {
    let reader = lookup(reader)?;
    let mut info = mxlFlowInfo::from(reader.header_bytes());
    // A plain copy may tear the fields that a writer is changing.
    let (now, runtime) = (reader.runtime(), &mut info.runtime);
    runtime.headIndex = now.head.unwrap_or(0);
    (runtime.lastWriteTime, runtime.lastReadTime) = (now.last_write, now.last_read);
    Ok(info)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetInfo(
    reader: mxlFlowReader,
    info: *mut mxlFlowInfo,
) -> mxlStatus {
    guard("mxlFlowReaderGetInfo", || {
        // SAFETY: the crate's contract on pointer arguments.
        let info = unsafe { Out::new(info, "info") }?;
        info.write(info_of(reader)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetConfigInfo(
    reader: mxlFlowReader,
    info: *mut mxlFlowConfigInfo,
) -> mxlStatus {
    guard("mxlFlowReaderGetConfigInfo", || {
        // SAFETY: the crate's contract on pointer arguments.
        let info = unsafe { Out::new(info, "info") }?;
        info.write(info_of(reader)?.config);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetRuntimeInfo(
    reader: mxlFlowReader,
    info: *mut mxlFlowRuntimeInfo,
) -> mxlStatus {
    guard("mxlFlowReaderGetRuntimeInfo", || {
        // SAFETY: the crate's contract on pointer arguments.
        let info = unsafe { Out::new(info, "info") }?;
        info.write(info_of(reader)?.runtime);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFlowReaderSetWaitPolicy(
    reader: mxlFlowReader,
    policy: mxlWaitPolicy,
) -> mxlStatus {
    guard("mxlFlowReaderSetWaitPolicy", || {
        lookup(reader)?.set_wait_policy(match policy {
            MXL_WAIT_POLICY_SLEEP => WaitPolicy::Sleep,
            MXL_WAIT_POLICY_POLL => WaitPolicy::Poll,
            MXL_WAIT_POLICY_PACED => WaitPolicy::Paced,
            _ => {
                return Err(Failure::new(
                    MXL_ERR_INVALID_ARG,
                    format_args!("{policy} is not a wait policy"),
                ));
            }
        });
        Ok(())
    })
}
