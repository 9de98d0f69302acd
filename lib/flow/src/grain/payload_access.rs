//! Access to a slot's payload, wherever it lives.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::id::FlowId;
use crate::payload::{Device, DeviceError, Region};
use crate::shm::slot::{
    PAYLOAD_OFFSET, Slot, TRAILER_LEN, USER_DATA_OFFSET, host_len, trailer_offset,
};
use crate::store::open::GrainRing;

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

    #[inline]
    pub(super) fn region(&self, slot: u32) -> Result<Region> {
        match &self.device {
            Some(device) => device.region(slot),
            None if slot < self.layout.slots => {
                Ok(self.mapped(slot, PAYLOAD_OFFSET, self.layout.grain_size))
            }
            None => Err(Error::argument(format!("the ring has no slot {slot}"))),
        }
    }

    #[inline]
    fn mapped(&self, slot: u32, offset: usize, len: usize) -> Region {
        let region = Region::host(self.slot(slot).mapping().pointer(offset, len), len);
        if self.writable {
            region
        } else {
            region.read_only()
        }
    }

    /// Registers a host ring for copies to and from devices. A device ring needs nothing.
    pub(super) fn register_with(&self, device: Device) -> Result<(), DeviceError> {
        if self.device.is_some() {
            return Ok(());
        }
        self.pin(device)
    }

    /// Registers what is in host memory: a host ring's whole files, or a device ring's states.
    pub(super) fn pin(&self, device: Device) -> Result<(), DeviceError> {
        let regions = (0..self.layout.slots).flat_map(|slot| match self.device {
            Some(_) => self.state_regions(slot),
            None => [
                Some(self.mapped(slot, 0, self.slot(slot).mapping().len())),
                None,
            ],
        });
        // SAFETY: the pins are dropped before the slots.
        unsafe { self.pins.ensure(device, regions.flatten()) }
    }

    /// A slot's header, and its trailer if it has one.
    pub(super) fn state_regions(&self, slot: u32) -> [Option<Region>; 2] {
        let trailer = self
            .slot(slot)
            .shares_its_trailer()
            .then(|| trailer_offset(&self.layout));
        [
            Some(self.mapped(slot, 0, USER_DATA_OFFSET)),
            trailer.map(|offset| self.mapped(slot, offset, TRAILER_LEN)),
        ]
    }

    /// One of this ring's payloads, for kernels on `device`.
    pub(super) fn reach(&self, device: Device, payload: Region) -> Result<Region, DeviceError> {
        match payload.location() {
            None => self.pin(device).and_then(|()| device.map_host(payload)),
            Some(holder) if holder == device => Ok(payload),
            Some(holder) => Err(DeviceError::Invalid(format!(
                "a kernel on {device:?} cannot use memory of {holder:?}; open the flow for that device"
            ))),
        }
    }

    /// The header and any host payload, as a fabric registers them.
    pub(super) fn host_region(&self, slot: u32) -> (*mut u8, usize) {
        let len = host_len(&self.layout, self.device.is_some());
        (self.slot(slot).mapping().pointer(0, len), len)
    }

    pub(super) fn read(&self, slot: u32, offset: usize, out: &mut [u8]) -> Result<()> {
        match &self.device {
            // SAFETY: the ring keeps its slots' memory.
            Some(device) => unsafe { device.region(slot)?.download(offset, out) }
                .map_err(|error| device.failure(error))?,
            None => self.slot(slot).mapping().read(PAYLOAD_OFFSET + offset, out),
        }
        Ok(())
    }

    pub(super) fn write(&self, slot: u32, offset: usize, bytes: &[u8]) -> Result<()> {
        match &self.device {
            // SAFETY: the ring keeps its slots' memory.
            Some(device) => unsafe { device.region(slot)?.upload(offset, bytes) }
                .map_err(|error| device.failure(error))?,
            None => self
                .slot(slot)
                .mapping()
                .write(PAYLOAD_OFFSET + offset, bytes),
        }
        Ok(())
    }

    pub(super) fn fill(&self, slot: u32, byte: u8) -> Result<()> {
        match &self.device {
            Some(device) => {
                // SAFETY: the ring keeps its slots' memory.
                unsafe { device.region(slot)?.fill(byte) }.map_err(|error| device.failure(error))?
            }
            None => self
                .slot(slot)
                .mapping()
                .fill(PAYLOAD_OFFSET, self.layout.grain_size, byte),
        }
        Ok(())
    }

    /// Copies the same `bytes` of a slot of `source` into `slot`.
    pub(super) fn copy_from(
        &self,
        flow: FlowId,
        slot: u32,
        source: &GrainRing,
        source_slot: u32,
        bytes: Range<usize>,
    ) -> Result<()> {
        if let Some(ring) = self.device.as_ref().or(source.device.as_ref()) {
            let device = ring.device()?;
            // A ring that cannot be registered has been reported, and is still copied, more slowly.
            let _ = (self.register_with(device), source.register_with(device));
        }
        let [to, from] = [self.region(slot)?, source.region(source_slot)?]
            .map(|region| region.slice(bytes.start, bytes.len()));
        // SAFETY: both rings keep their slots' memory, and a reader's mappings are not a writer's.
        unsafe { to.copy_from(from) }.map_err(|error| Error::payload(flow, error))
    }
}
