//! Writer handles. Unlike a Rust writer, a C one remembers what it has open.

use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use grainline::{GrainLoan, GrainWriter, SampleLoan, SampleWriter, Writer};

use crate::call::{Failure, Outcome};
use crate::handle::{Handle, Kind, Pinned, Table};
use crate::layout::{mxlFlowConfigInfo, mxlFlowInfo};
use crate::registry::Opened;
use crate::status::MXL_ERR_INVALID_FLOW_WRITER;

pub type mxlFlowWriter = Handle<OpenWriter>;

pub static WRITERS: Table<OpenWriter> = Table::new(Kind::Writer);

pub struct OpenWriter {
    pub ring: Ring,
    /// The definition and options that made it.
    pub request: [Vec<u8>; 2],
}

pub enum Ring {
    Grains(Lender<GrainWriter, GrainLoan>),
    Samples(Lender<SampleWriter, SampleLoan>),
}

pub struct Lender<W, Loan> {
    open: Mutex<Option<Loan>>,
    /// Shared with any fabrics target that fills it.
    pub writer: Arc<W>,
}

impl<W, Loan> Lender<W, Loan> {
    fn new(writer: W) -> Self {
        Self {
            open: Mutex::new(None),
            writer: Arc::new(writer),
        }
    }

    /// The open grain or run of samples.
    #[inline]
    pub fn open(&self) -> MutexGuard<'_, Option<Loan>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn invalid(reason: &'static str) -> Failure {
    Failure::fixed(MXL_ERR_INVALID_FLOW_WRITER, reason)
}

#[inline]
pub fn lookup(writer: mxlFlowWriter) -> Outcome<Pinned<OpenWriter>> {
    WRITERS
        .get(writer)
        .ok_or_else(|| invalid("`writer` is NULL, released, or not a writer"))
}

impl OpenWriter {
    pub fn new(writer: Writer, request: [&[u8]; 2]) -> Self {
        let ring = match writer {
            Writer::Grains(writer) => Ring::Grains(Lender::new(writer)),
            Writer::Samples(writer) => Ring::Samples(Lender::new(writer)),
        };
        Self {
            ring,
            request: request.map(Vec::from),
        }
    }

    #[inline]
    pub fn grains(&self) -> Outcome<&Lender<GrainWriter, GrainLoan>> {
        match &self.ring {
            Ring::Grains(grains) => Ok(grains),
            Ring::Samples(_) => Err(invalid("the flow is audio; use the sample functions")),
        }
    }

    #[inline]
    pub fn samples(&self) -> Outcome<&Lender<SampleWriter, SampleLoan>> {
        match &self.ring {
            Ring::Samples(samples) => Ok(samples),
            Ring::Grains(_) => Err(invalid(
                "the flow is video or data; use the grain functions",
            )),
        }
    }

    pub fn config(&self) -> mxlFlowConfigInfo {
        let mut info = MaybeUninit::<mxlFlowInfo>::uninit();
        // SAFETY: each call fills all 2048 bytes, and any bytes are a valid `mxlFlowInfo`.
        unsafe {
            match &self.ring {
                Ring::Grains(grains) => grains.writer.copy_flow_header(info.as_mut_ptr().cast()),
                Ring::Samples(samples) => samples.writer.copy_flow_header(info.as_mut_ptr().cast()),
            }
            info.assume_init().config
        }
    }
}

impl Opened for OpenWriter {
    fn table() -> &'static Table<Self> {
        &WRITERS
    }

    fn is_gone(&self) -> bool {
        match &self.ring {
            Ring::Grains(grains) => grains.writer.is_gone(),
            Ring::Samples(samples) => samples.writer.is_gone(),
        }
    }
}
