//! The flows that the cases measure.

use crate::harness::Scratch;
use anyhow::Result;
use grainline::{
    Definition, Domain, GrainReader, GrainWriter, Rate, SampleReader, SampleWriter, WriterOptions,
};

/// The rate of every video flow here.
pub(crate) const RATE: Rate = Rate::hz(50);
/// The default history at that rate.
pub(crate) const SLOTS: u64 = 10;

/// Samples in an audio commit: 10 ms.
pub(crate) const BATCH: usize = 480;
pub(crate) const CHANNELS: usize = 2;

/// A temporary domain.
pub(crate) struct Fixture {
    pub domain: Domain,
    _scratch: Scratch,
}

impl Fixture {
    pub fn new() -> Result<Self> {
        let scratch = Scratch::new()?;
        Ok(Self {
            domain: Domain::open(scratch.path())?,
            _scratch: scratch,
        })
    }

    /// A v210 flow with the default history, which is ten slots.
    pub fn video(&self, width: u32, height: u32) -> Result<(GrainWriter, GrainReader)> {
        let definition = Definition::video(width, height, RATE).build()?;
        let writer = self
            .domain
            .grain_writer(&definition, &WriterOptions::new())?;
        Ok((writer, self.domain.grain_reader(definition.id())?))
    }

    pub fn audio(&self) -> Result<(SampleWriter, SampleReader)> {
        let definition = Definition::audio(CHANNELS as u32, Rate::hz(48_000)).build()?;
        let writer = self
            .domain
            .sample_writer(&definition, &WriterOptions::new())?;
        Ok((writer, self.domain.sample_reader(definition.id())?))
    }
}

/// A worker's word that its flows did not fit.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct NoRoom(pub String);

/// Whether a case failed only because the tmpfs is too small for it.
pub(crate) fn lacks_room(error: &anyhow::Error) -> bool {
    error.is::<NoRoom>() || matches!(error.downcast_ref(), Some(grainline::Error::NoSpace { .. }))
}
