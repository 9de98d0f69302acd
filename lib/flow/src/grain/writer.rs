//! The handle that lends a ring's slots.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::committed::has_opaque_grains;
use super::loan::{GrainLoan, STREAM_TIMEOUT};
use super::ring_writer::{LoanState, RingWriter};
use super::stream_commits;
use crate::common_methods::{grain_ring_methods, writer_methods};
use crate::error::{Error, Result};
use crate::shm::slot::HeaderBuffer;
use crate::store::open::GrainRing;
use crate::writer::state::WriterState;

/// Writes a video or data flow. When the flow's last writer is dropped, the flow is deleted.
///
/// A clone is the same writer: it shares its loans, and keeps the flow alive.
#[derive(Clone, Debug)]
pub struct GrainWriter(pub(super) Arc<RingWriter>);

impl GrainWriter {
    pub(crate) fn new(state: WriterState, ring: GrainRing) -> Self {
        Self(Arc::new(RingWriter::new(state, ring)))
    }

    pub(crate) fn state(&self) -> &WriterState {
        &self.0.state
    }

    writer_methods!();
    grain_ring_methods!();

    /// Lends the slot for grain `index`, which retires the grain that it held.
    ///
    /// Several slots can be on loan at once, but each only once ([`Error::Busy`]). If the slot
    /// is only waiting for a [commit on a stream](GrainLoan::commit_on), this waits too, for up to
    /// a second. It fails with [`Error::Conflict`] while another writer has the slot or has committed this grain, and with
    /// [`Error::Gone`] soon after someone has removed the flow from the domain.
    #[inline]
    pub fn open(&self, index: u64) -> Result<GrainLoan> {
        let entry = self
            .0
            .lend(index)
            .or_else(|error| self.lend_after_stream(index, error))?;
        Ok(GrainLoan::new(&self.0, entry))
    }

    #[cold]
    fn lend_after_stream(&self, index: u64, error: Error) -> Result<LoanState> {
        if !matches!(error, Error::Busy { .. }) || !self.0.has_streamed.load(Relaxed) {
            return Err(error);
        }
        // If this times out, the second try says that the slot is busy.
        let _ = stream_commits::wait(&self.0, Some(self.layout().slot_of(index)), STREAM_TIMEOUT);
        self.0.lend(index)
    }

    /// Whether `index` may be opened before its media is ready.
    ///
    /// Opening ahead retires the oldest grain, the only one that a stock `mxlsrc` asks for once it is
    /// a ring behind. For one index in 51 this is false: open it, and any later one, only when its
    /// media is due, so that the ring is whole for a moment.
    pub fn may_open_ahead(&self, index: u64) -> bool {
        !index.is_multiple_of(51)
    }

    /// Waits until every commit that was put on a stream has been made, and reports the first that
    /// has failed since the last flush. Dropping the writer waits likewise, for up to a second.
    pub fn flush(&self, timeout: Duration) -> Result<()> {
        if self.0.has_streamed.load(Relaxed) {
            stream_commits::wait(&self.0, None, timeout)?;
        }
        self.0.stream_failure.lock().take().map_or(Ok(()), Err)
    }

    /// Copies in a whole grain and commits it. Only an opaque grain may be shorter than the grain size.
    pub fn write(&self, index: u64, bytes: &[u8]) -> Result<()> {
        let size = self.layout().grain_size;
        // Checked before the open, which would retire a good grain for nothing.
        if bytes.len() > size || (bytes.len() < size && !has_opaque_grains(self.info())) {
            let (flow, len) = (self.id(), bytes.len());
            return Err(Error::argument(format!(
                "flow {flow}: {len} bytes do not fit its grains of {size}"
            )));
        }
        let mut loan = self.open(index)?;
        loan.set_len(bytes.len())?;
        loan.write_at(0, bytes)?;
        loan.commit()
    }

    /// Tells readers that `index` has no media.
    pub fn write_invalid(&self, index: u64) -> Result<()> {
        self.open(index)?.commit_invalid()
    }

    /// Keeps the ring's memory valid, without keeping the flow in the domain.
    pub fn keep_mapped(&self) -> Arc<dyn std::any::Any + Send + Sync> {
        Arc::clone(&self.0.ring) as _
    }

    /// Whether the ring holds `index` complete, or flagged invalid.
    pub fn is_finished(&self, index: u64) -> bool {
        let slot = self.0.ring.slot(self.layout().slot_of(index));
        let seen = slot.state().snapshot();
        seen.index == index
            && (seen.is_invalid() || seen.valid_slices >= self.layout().total_slices)
    }

    /// Copies the header of the slot that `index` maps to, whatever grain it holds.
    pub fn copy_slot_header(&self, index: u64, out: &mut HeaderBuffer) {
        let slot = self.0.ring.slot(self.layout().slot_of(index));
        slot.copy_info(&slot.state().snapshot(), self.layout(), out);
    }
}

impl Drop for GrainWriter {
    fn drop(&mut self) {
        // A program that ends now would otherwise leave its flow behind. Failures were logged.
        let _ = self.flush(STREAM_TIMEOUT);
    }
}
