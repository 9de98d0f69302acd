//! The handle that lends a ring's slots.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::ledger::Sink;
use super::loan::{GrainLoan, STREAM_PATIENCE};
use super::publisher;
use super::view::has_opaque_grains;
use crate::accessors::writer_accessors;
use crate::error::{Error, Result};
use crate::info::GrainLayout;
use crate::payload::{Device, DeviceRing, Region, lock};
use crate::store::claim::Claim;
use crate::store::open::GrainRing;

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

    /// Another handle on this same writer, which shares its loans and keeps the flow alive.
    #[doc(hidden)]
    pub fn share(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    /// The ring's geometry.
    pub fn layout(&self) -> &GrainLayout {
        &self.0.ring.layout
    }

    /// The payloads of a device flow.
    pub fn device_ring(&self) -> Option<&DeviceRing> {
        self.0.ring.device.as_deref()
    }

    /// A slot's payload, in host or device memory.
    pub fn payload_region(&self, slot: u32) -> Result<Region> {
        self.0.ring.region(slot)
    }

    /// Registers a host flow's payloads with a device's backend for as long as they are mapped, so
    /// that streams copy them asynchronously and at full speed. A device flow needs nothing.
    pub fn register_with(&self, device: Device) -> Result<()> {
        self.0
            .ring
            .register_with(device)
            .map_err(|error| Error::payload(self.id(), error))
    }

    /// Lends the slot for grain `index`, which retires the grain that it held.
    ///
    /// Several slots can be on loan at once, but each only once ([`Error::Busy`]). If the slot
    /// is only waiting for a [commit on a stream](GrainLoan::commit_on), this waits too, for up to
    /// a second.
    #[inline]
    pub fn open(&self, index: u64) -> Result<GrainLoan> {
        match GrainLoan::new(&self.0, index) {
            Err(Error::Busy { .. }) if self.0.has_streamed.load(Relaxed) => {
                // If this times out, the second try says that the slot is busy.
                let _ =
                    publisher::wait(&self.0, Some(self.layout().slot_of(index)), STREAM_PATIENCE);
                GrainLoan::new(&self.0, index)
            }
            loan => loan,
        }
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

    /// A slot's header and any host payload, for registration with a fabric.
    #[doc(hidden)]
    pub fn slot_region(&self, slot: u32) -> (*mut u8, usize) {
        self.0.ring.host_region(slot)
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
