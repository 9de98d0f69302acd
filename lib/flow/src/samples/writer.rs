//! The handle that lends runs of samples.

use std::sync::Arc;

use super::loan::{RingWriter, SampleLoan};
use super::span::Sample;
use crate::common_methods::writer_methods;
use crate::error::{Error, Result};
use crate::info::SampleLayout;
use crate::store::open::SampleRing;
use crate::writer::state::WriterState;

/// Writes an audio flow. When the flow's last writer is dropped, the flow is deleted.
///
/// A clone is the same writer: it shares its loan, and keeps the flow alive.
#[derive(Clone, Debug)]
pub struct SampleWriter(Arc<RingWriter>);

impl SampleWriter {
    pub(crate) fn new(state: WriterState, ring: SampleRing) -> Self {
        Self(Arc::new(RingWriter::new(state, ring)))
    }

    pub(crate) fn state(&self) -> &WriterState {
        &self.0.state
    }

    writer_methods!();

    /// The ring's geometry.
    pub fn layout(&self) -> &SampleLayout {
        &self.0.ring.layout
    }

    /// Lends the `count` samples before index `end`, at most [half a ring](SampleLayout::max_window).
    ///
    /// There is one loan at a time: [`Error::Busy`] if this writer has it, [`Error::Conflict`] if
    /// another has. It fails with [`Error::Gone`] soon after someone has removed the flow from the domain.
    pub fn open(&self, end: u64, count: usize) -> Result<SampleLoan> {
        SampleLoan::new(&self.0, end, count, true)
    }

    /// Copies in what a fabric has received, without moving the head: a later commit does that, and
    /// does not take these samples for a gap. It works while a run is on loan, as MXL's programs leave one.
    pub fn land_planar_bytes(&self, end: u64, count: usize, bytes: &[u8]) -> Result<()> {
        let mut run = SampleLoan::new(&self.0, end, count, false)?;
        run.write_planar_bytes(bytes)?;
        run.land();
        Ok(())
    }

    /// Copies in interleaved samples that end before index `end`, and commits them.
    pub fn write_interleaved<T: Sample>(&self, end: u64, samples: &[T]) -> Result<()> {
        let channels = self.layout().channels as usize;
        if !samples.len().is_multiple_of(channels) {
            let (flow, len) = (self.id(), samples.len());
            return Err(Error::argument(format!(
                "flow {flow}: {len} samples do not divide among {channels} channels"
            )));
        }
        let mut loan = self.open(end, samples.len() / channels)?;
        loan.write_interleaved(samples)?;
        loan.commit()
    }
}
