//! What writers of grains and of samples have in common, and a writer of either kind.

pub(crate) mod join;
pub(crate) mod options;
pub(crate) mod read_tracker;
pub(crate) mod state;

use crate::common_methods::writer_methods;
use crate::error::{Result, not_grains, not_samples};
use crate::grain::GrainWriter;
use crate::samples::SampleWriter;
use crate::store::open::Ring;
use state::WriterState;

/// A writer of any flow.
#[derive(Clone, Debug)]
pub enum Writer {
    /// Of video or data.
    Grains(GrainWriter),
    /// Of audio.
    Samples(SampleWriter),
}

impl Writer {
    pub(crate) fn new(state: WriterState, ring: Ring) -> Self {
        match ring {
            Ring::Grains(ring) => Self::Grains(GrainWriter::new(state, ring)),
            Ring::Samples(ring) => Self::Samples(SampleWriter::new(state, ring)),
        }
    }

    fn state(&self) -> &WriterState {
        match self {
            Self::Grains(writer) => writer.state(),
            Self::Samples(writer) => writer.state(),
        }
    }

    writer_methods!();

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
