//! Access to a slot's payload, wherever it lives.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::id::FlowId;
use crate::shm::slot::{PAYLOAD_OFFSET, Slot};
use crate::store::open::GrainRing;

/// Bytes that cross host memory at a time, when a device payload is copied or filled.
const BOUNCE_LEN: usize = 64 << 10;

impl GrainRing {
    #[inline]
    pub(super) fn slot(&self, slot: u32) -> &Slot {
        &self.slots[slot as usize]
    }

    #[inline]
    pub(super) fn host_pointer(&self, flow: FlowId, slot: u32) -> Result<*mut u8> {
        match self.device {
            None => Ok(self
                .slot(slot)
                .mapping()
                .pointer(PAYLOAD_OFFSET, self.layout.grain_size)),
            Some(_) => Err(Error::NotHostMemory { flow }),
        }
    }

    pub(super) fn device_address(&self, flow: FlowId, slot: u32) -> Result<u64> {
        match &self.device {
            Some(device) => device.address(slot),
            None => Err(Error::argument(format!(
                "flow {flow} is in host memory and has no device address"
            ))),
        }
    }

    /// The header and any host payload, as a fabric registers them.
    pub(super) fn host_region(&self, slot: u32) -> (*mut u8, usize) {
        let len = PAYLOAD_OFFSET
            + if self.device.is_some() {
                0
            } else {
                self.layout.grain_size
            };
        (self.slot(slot).mapping().pointer(0, len), len)
    }

    pub(super) fn read(&self, slot: u32, offset: usize, out: &mut [u8]) -> Result<()> {
        match &self.device {
            Some(device) => device.download(slot, offset, out)?,
            None => self.slot(slot).mapping().read(PAYLOAD_OFFSET + offset, out),
        }
        Ok(())
    }

    pub(super) fn write(&self, slot: u32, offset: usize, bytes: &[u8]) -> Result<()> {
        match &self.device {
            Some(device) => device.upload(slot, offset, bytes)?,
            None => self
                .slot(slot)
                .mapping()
                .write(PAYLOAD_OFFSET + offset, bytes),
        }
        Ok(())
    }

    pub(super) fn fill(&self, slot: u32, byte: u8) -> Result<()> {
        let size = self.layout.grain_size;
        if self.device.is_none() {
            self.slot(slot).mapping().fill(PAYLOAD_OFFSET, size, byte);
            return Ok(());
        }
        let bounce = [byte; BOUNCE_LEN];
        (0..size)
            .step_by(BOUNCE_LEN)
            .try_for_each(|at| self.write(slot, at, &bounce[..BOUNCE_LEN.min(size - at)]))
    }

    /// Copies the same `bytes` of a slot of `source` into `slot`.
    pub(super) fn copy_from(
        &self,
        slot: u32,
        source: &GrainRing,
        source_slot: u32,
        bytes: Range<usize>,
    ) -> Result<()> {
        if self.device.is_none() && source.device.is_none() {
            let at = PAYLOAD_OFFSET + bytes.start;
            self.slot(slot).mapping().copy_from(
                at,
                source.slot(source_slot).mapping(),
                at,
                bytes.len(),
            );
            return Ok(());
        }
        let mut bounce = [0; BOUNCE_LEN];
        bytes.clone().step_by(BOUNCE_LEN).try_for_each(|at| {
            let piece = &mut bounce[..BOUNCE_LEN.min(bytes.end - at)];
            source.read(source_slot, at, piece)?;
            self.write(slot, at, piece)
        })
    }
}
