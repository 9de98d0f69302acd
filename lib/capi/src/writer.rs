//! Writer handles. Unlike a Rust writer, a C one remembers what it has open.

use grainline::{GrainLoan, GrainWriter, SampleLoan, SampleWriter, Writer};
use parking_lot::Mutex;

use crate::error::{Failure, Outcome};
use crate::handle::{Handle, Kind, Pinned, Table};
use crate::layout::{mxlFlowConfigInfo, mxlFlowInfo};
use crate::registry::Opened;
use crate::status::MXL_ERR_INVALID_FLOW_WRITER;

pub type mxlFlowWriter = Handle<OpenWriter>;

pub static WRITERS: Table<OpenWriter> = Table::new(Kind::Writer);

pub struct OpenWriter {
    pub writer: Writer,
    /// The definition and options that made it.
    pub request: [Vec<u8>; 2],
    pub open_grain: Mutex<Option<GrainLoan>>,
    pub open_samples: Mutex<Option<SampleLoan>>,
}

#[cold]
fn invalid(reason: &'static str) -> Failure {
    Failure::fixed(MXL_ERR_INVALID_FLOW_WRITER, reason)
}

pub fn lookup(writer: mxlFlowWriter) -> Outcome<Pinned<OpenWriter>> {
    (WRITERS.get(writer)).ok_or_else(|| invalid("`writer` is NULL, released, or not a writer"))
}

impl OpenWriter {
    pub fn new(writer: Writer, request: [&[u8]; 2]) -> Self {
        Self {
            writer,
            request: request.map(Vec::from),
            open_grain: Mutex::default(),
            open_samples: Mutex::default(),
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
        mxlFlowInfo::from(self.writer.header_bytes()).config
    }
}

impl Opened for OpenWriter {
    fn table() -> &'static Table<Self> {
        &WRITERS
    }

    fn is_gone(&self) -> bool {
        self.writer.is_gone()
    }
}
