//! Readers and writers of either kind, for programs that learn the kind from the flow.

use std::path::Path;

use crate::accessors::{reader_accessors, writer_accessors};
use crate::attachment::Attachment;
use crate::error::{Error, Result};
use crate::grain::{GrainReader, GrainWriter};
use crate::id::FlowId;
use crate::payload::{DeviceRing, Opener};
use crate::reader_options::ReaderOptions;
use crate::samples::{SampleReader, SampleWriter};
use crate::shm::mapping::Access;
use crate::store::claim::Claim;
use crate::store::open::{self, OpenFlow, Ring};

pub(crate) fn not_grains(flow: FlowId) -> Error {
    Error::WrongKind {
        flow,
        holds: "audio samples",
        wanted: "grains",
    }
}

pub(crate) fn not_samples(flow: FlowId) -> Error {
    Error::WrongKind {
        flow,
        holds: "grains",
        wanted: "audio samples",
    }
}

/// A reader of any flow.
#[derive(Clone, Debug)]
pub enum Reader {
    /// Of video or data.
    Grains(GrainReader),
    /// Of audio.
    Samples(SampleReader),
}

impl Reader {
    pub(crate) fn open(domain: &Path, id: FlowId, options: &ReaderOptions) -> Result<Self> {
        let directory = open::find(domain, id)?;
        let flow = OpenFlow::open(&directory, id, Access::Read)?;
        // A deletion moves the directory away before it sets the mark.
        if flow.header.is_marked_deleted() && directory.is_current() {
            return Err(Error::damaged(id, "it is marked as deleted"));
        }
        if flow.is_on_device() && directory.has_writer().is_ok_and(|live| !live) {
            return Err(Error::Gone { flow: id });
        }
        let interrupt = options.interrupt.clone().unwrap_or_default();
        let ring = flow.ring(&directory, Access::Read, |layout| {
            let watched = flow.clone();
            let opener = Opener::Reader {
                choice: options.device,
                interrupt: interrupt.clone(),
                is_gone: Box::new(move || watched.has_ended()),
            };
            DeviceRing::open(
                &flow.info,
                directory.descriptor(),
                directory.path(),
                layout,
                opener,
            )
        })?;
        let attachment = Attachment::new(flow, &options.clone().interrupt(interrupt));
        Ok(match ring {
            Ring::Grains(ring) => GrainReader::new(attachment, ring).into(),
            Ring::Samples(ring) => SampleReader::new(attachment, ring).into(),
        })
    }

    pub(crate) fn attachment(&self) -> &Attachment {
        match self {
            Self::Grains(reader) => reader.attachment(),
            Self::Samples(reader) => reader.attachment(),
        }
    }

    reader_accessors!();

    /// The index of the oldest grain or sample that can be read.
    pub fn oldest(&self) -> Option<u64> {
        match self {
            Self::Grains(reader) => reader.oldest(),
            Self::Samples(reader) => reader.oldest(),
        }
    }

    /// The grain reader, or [`Error::WrongKind`].
    pub fn into_grains(self) -> Result<GrainReader> {
        match self {
            Self::Grains(reader) => Ok(reader),
            Self::Samples(reader) => Err(not_grains(reader.id())),
        }
    }

    /// The sample reader, or [`Error::WrongKind`].
    pub fn into_samples(self) -> Result<SampleReader> {
        match self {
            Self::Samples(reader) => Ok(reader),
            Self::Grains(reader) => Err(not_samples(reader.id())),
        }
    }
}

impl From<GrainReader> for Reader {
    fn from(reader: GrainReader) -> Self {
        Self::Grains(reader)
    }
}

impl From<SampleReader> for Reader {
    fn from(reader: SampleReader) -> Self {
        Self::Samples(reader)
    }
}

/// A writer of any flow.
#[derive(Debug)]
pub enum Writer {
    /// Of video or data.
    Grains(GrainWriter),
    /// Of audio.
    Samples(SampleWriter),
}

impl Writer {
    pub(crate) fn new(claim: Claim, ring: Ring) -> Self {
        match ring {
            Ring::Grains(ring) => Self::Grains(GrainWriter::new(claim, ring)),
            Ring::Samples(ring) => Self::Samples(SampleWriter::new(claim, ring)),
        }
    }

    fn claim(&self) -> &Claim {
        match self {
            Self::Grains(writer) => writer.claim(),
            Self::Samples(writer) => writer.claim(),
        }
    }

    writer_accessors!();

    /// The grain writer, or [`Error::WrongKind`].
    pub fn into_grains(self) -> Result<GrainWriter> {
        match self {
            Self::Grains(writer) => Ok(writer),
            Self::Samples(writer) => Err(not_grains(writer.id())),
        }
    }

    /// The sample writer, or [`Error::WrongKind`].
    pub fn into_samples(self) -> Result<SampleWriter> {
        match self {
            Self::Samples(writer) => Ok(writer),
            Self::Grains(writer) => Err(not_samples(writer.id())),
        }
    }
}
