//! The handle that lends runs of samples.

use std::sync::Arc;

use super::loan::{SampleLoan, Sink};
use super::span::Sample;
use crate::accessors::writer_accessors;
use crate::error::{Error, Result};
use crate::info::SampleLayout;
use crate::store::claim::Claim;
use crate::store::open::SampleRing;

/// Writes an audio flow. When the flow's last writer is dropped, the flow is deleted.
#[derive(Debug)]
pub struct SampleWriter(Arc<Sink>);

impl SampleWriter {
    pub(crate) fn new(claim: Claim, ring: SampleRing) -> Self {
        Self(Arc::new(Sink::new(claim, ring)))
    }

    pub(crate) fn claim(&self) -> &Claim {
        &self.0.claim
    }

    writer_accessors!();

    /// Another handle on this same writer, which shares its loans and keeps the flow alive.
    #[doc(hidden)]
    pub fn share(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    /// The ring's geometry.
    pub fn layout(&self) -> &SampleLayout {
        &self.0.ring.layout
    }

    /// Lends the `count` samples before index `end`, at most [half a ring](SampleLayout::max_window).
    ///
    /// There is one loan at a time ([`Error::Busy`]).
    pub fn open(&self, end: u64, count: usize) -> Result<SampleLoan> {
        SampleLoan::new(&self.0, end, count, true)
    }

    /// Copies in what a fabric has received and [lands](SampleLoan::land) it, even while a run is on
    /// loan: MXL's programs may leave one open.
    #[doc(hidden)]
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
