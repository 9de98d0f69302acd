//! The handle that lends a ring's slots.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::ledger::Sink;
use super::loan::{GrainLoan, STREAM_PATIENCE};
use super::publisher;
use super::view::has_opaque_grains;
use crate::accessors::{grain_ring_accessors, writer_accessors};
use crate::error::{Error, Result};
use crate::store::claim::Claim;
use crate::store::open::GrainRing;
use crate::thread::lock;

/// Writes a video or data flow. When the flow's last writer is dropped, the flow is deleted.
#[derive(Debug)]
pub struct GrainWriter(Arc<Sink>);

impl GrainWriter {
    pub(crate) fn new(claim: Claim, ring: GrainRing) -> Self {
        Self(Arc::new(Sink::new(claim, ring)))
    }

    pub(crate) fn claim(&self) -> &Claim {
        &self.0.claim
    }

    writer_accessors!();
    grain_ring_accessors!();

    /// Another handle on this same writer, which shares its loans and keeps the flow alive.
    #[doc(hidden)]
    pub fn share(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    /// Lends the slot for grain `index`, which retires the grain that it held.
    ///
    /// Several slots can be on loan at once, but each only once ([`Error::Busy`]). If the slot
    /// is only waiting for a [commit on a stream](GrainLoan::commit_on), this waits too, for up to
    /// a second.
    #[inline(always)]
    pub fn open(&self, index: u64) -> Result<GrainLoan> {
        match self.0.lend(index) {
            Ok(entry) => Ok(GrainLoan::new(&self.0, entry)),
            Err(lent) => self.open_busy(index, lent),
        }
    }

    #[cold]
    fn open_busy(&self, index: u64, lent: u64) -> Result<GrainLoan> {
        let mut entry = Err(lent);
        if self.0.has_streamed.load(Relaxed) {
            // If this times out, the second try says that the slot is busy.
            let _ = publisher::wait(&self.0, Some(self.layout().slot_of(index)), STREAM_PATIENCE);
            entry = self.0.lend(index);
        }
        let flow = self.id();
        let entry = entry.map_err(|lent| Error::Busy { flow, index, lent })?;
        Ok(GrainLoan::new(&self.0, entry))
    }

    /// Waits until every commit that was put on a stream has been made, and reports the first that
    /// has failed since the last flush. Dropping the writer waits likewise, for up to a second.
    pub fn flush(&self, timeout: Duration) -> Result<()> {
        if self.0.has_streamed.load(Relaxed) {
            publisher::wait(&self.0, None, timeout)?;
        }
        lock(&self.0.stream_failure).take().map_or(Ok(()), Err)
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
    #[doc(hidden)]
    pub fn keep_mapped(&self) -> Arc<dyn std::any::Any + Send + Sync> {
        Arc::clone(&self.0.ring) as _
    }

    /// Whether the ring holds `index` complete, or flagged invalid.
    #[doc(hidden)]
    pub fn is_finished(&self, index: u64) -> bool {
        let slot = self.0.ring.slot(self.layout().slot_of(index));
        let seen = slot.state().snapshot();
        seen.index == index
            && (seen.is_invalid() || seen.valid_slices >= self.layout().total_slices)
    }

    /// Drops a slot's grain and gives the slot to `index`, for a fabric to fill and [`land`](Self::land).
    #[doc(hidden)]
    pub fn retire_slot(&self, slot: u32, index: u64) {
        self.0.ring.slot(slot).state().retire(index);
    }

    /// Accepts what an MXL peer wrote into `slot`, header and all, and gives the grain's index.
    /// The next open of that index keeps the slices and flags.
    #[doc(hidden)]
    pub fn land(&self, slot: u32, flags: u32, valid_slices: u16) -> Result<u64> {
        self.0.land(slot, flags, valid_slices)
    }

    /// Copies the header of the slot that `index` maps to, as the C API shows it.
    ///
    /// # Safety
    /// `out` must be valid for writing 4096 bytes.
    #[doc(hidden)]
    pub unsafe fn copy_slot_header(&self, index: u64, out: *mut u8) {
        let slot = self.0.ring.slot(self.layout().slot_of(index));
        // SAFETY: the caller vouches for `out`.
        unsafe { slot.copy_info(&slot.state().snapshot(), self.layout(), out) }
    }
}

impl Drop for GrainWriter {
    fn drop(&mut self) {
        // A program that ends now would otherwise leave its flow behind. Failures were logged.
        let _ = self.flush(STREAM_PATIENCE);
    }
}
