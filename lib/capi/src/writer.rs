//! Writer handles. Unlike a Rust writer, a C one remembers what it has open.

use std::mem::MaybeUninit;

use grainline::{GrainLoan, GrainWriter, SampleLoan, SampleWriter, Writer};

use crate::call::{Failure, Outcome};
use crate::handle::{Handle, Kind, Locked, Pinned, Table};
use crate::layout::{mxlFlowConfigInfo, mxlFlowInfo};
use crate::registry::Opened;
use crate::status::MXL_ERR_INVALID_FLOW_WRITER;

pub type mxlFlowWriter = Handle<OpenWriter>;

pub static WRITERS: Table<OpenWriter, Loans> = Table::new(Kind::Writer);

pub struct OpenWriter {
    pub writer: Writer,
    /// The definition and options that made it.
    pub request: [Vec<u8>; 2],
}

/// The open grain or run of samples.
#[derive(Default)]
pub struct Loans {
    pub grain: Option<GrainLoan>,
    pub samples: Option<SampleLoan>,
}

#[cold]
fn invalid(reason: &'static str) -> Failure {
    Failure::fixed(MXL_ERR_INVALID_FLOW_WRITER, reason)
}

fn unknown() -> Failure {
    invalid("`writer` is NULL, released, or not a writer")
}

pub fn lookup(writer: mxlFlowWriter) -> Outcome<Pinned<OpenWriter, Loans>> {
    WRITERS.get(writer).ok_or_else(unknown)
}

#[inline(always)]
pub fn lock(writer: mxlFlowWriter) -> Outcome<Locked<OpenWriter, Loans>> {
    WRITERS.lock(writer).ok_or_else(unknown)
}

impl OpenWriter {
    pub fn new(writer: Writer, request: [&[u8]; 2]) -> Self {
        Self {
            writer,
            request: request.map(Vec::from),
        }
    }

    #[inline]
    pub fn grains(&self) -> Outcome<&GrainWriter> {
        match &self.writer {
            Writer::Grains(grains) => Ok(grains),
            Writer::Samples(_) => Err(invalid("the flow is audio; use the sample functions")),
        }
    }

    #[inline]
    pub fn samples(&self) -> Outcome<&SampleWriter> {
        match &self.writer {
            Writer::Samples(samples) => Ok(samples),
            Writer::Grains(_) => Err(invalid(
                "the flow is video or data; use the grain functions",
            )),
        }
    }

    pub fn config(&self) -> mxlFlowConfigInfo {
        let mut info = MaybeUninit::<mxlFlowInfo>::uninit();
        // SAFETY: the call fills all 2048 bytes, and any bytes are a valid `mxlFlowInfo`.
        unsafe {
            self.writer.copy_flow_header(info.as_mut_ptr().cast());
            info.assume_init().config
        }
    }
}

impl Opened for OpenWriter {
    type State = Loans;

    fn table() -> &'static Table<Self, Loans> {
        &WRITERS
    }

    fn is_gone(&self) -> bool {
        self.writer.is_gone()
    }
}
