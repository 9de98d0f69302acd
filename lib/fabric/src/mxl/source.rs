//! The flow that an initiator sends from.

use std::ops::Range;
use std::slice;

use grainline::raw::SlotStamp;
use grainline::{GrainLayout, GrainReader, Reader, SampleLayout, SampleReader};
use grainline_ofi::{Region, Segment, sys};

use super::error::Result;
use super::plan::HEADER;
use super::port::{Buffer, Port, register_host};
use crate::Hmem;

pub(super) enum Source {
    Grains(Grains),
    Samples(Samples),
}

impl Source {
    pub fn new(reader: Reader, port: &Port, hmem: Hmem) -> Result<Self> {
        Ok(match reader {
            Reader::Grains(reader) => Self::Grains(Grains::new(reader, port, hmem)?),
            Reader::Samples(reader) => Self::Samples(Samples {
                layout: *reader.layout(),
                reader,
            }),
        })
    }

    pub fn enter(&self) -> Result<Option<Region>> {
        Ok(None)
    }
}

/// Where the provider reads payloads.
enum Payloads {
    /// In the ring: a registration for each slot.
    Direct(Vec<Region>),
    /// In a copy of the ring. Older kernels refuse to register a read-only mapping.
    HostBounce(Buffer),
}

pub(super) struct Grains {
    pub layout: GrainLayout,
    // Before the reader, whose mappings they register.
    payloads: Payloads,
    reader: GrainReader,
}

impl Grains {
    fn new(reader: GrainReader, port: &Port, _hmem: Hmem) -> Result<Self> {
        let layout = *reader.layout();
        let register = |slot| {
            let (file, len) = reader.slot_region(slot);
            // SAFETY: the reader outlives the registration.
            unsafe { register_host(&port.domain, file, len, sys::FI_WRITE) }
        };
        let payloads = match (0..layout.slots).map(register).collect() {
            Ok(regions) => Payloads::Direct(regions),
            Err(error) => {
                tracing::info!(
                    "flow {} is sent through a copy, since its ring cannot be registered: {error}",
                    reader.id()
                );
                let bytes = layout.slots as usize * layout.grain_size;
                Payloads::HostBounce(Buffer::new(&port.domain, bytes, sys::FI_WRITE)?)
            }
        };
        Ok(Self {
            layout,
            payloads,
            reader,
        })
    }

    pub fn in_host_memory(&self) -> bool {
        self.reader.device_ring().is_none()
    }

    pub fn sends_from_device(&self) -> bool {
        false
    }

    pub fn stamp(&self, slot: u32) -> SlotStamp {
        self.reader.slot_stamp(slot)
    }

    pub fn holds(&self, slot: u32, stamp: &SlotStamp) -> bool {
        self.reader.slot_holds(slot, stamp)
    }

    /// Copies a range of a slot's file to `at` in `buffer`. Only a host flow's file has the payload.
    pub fn copy(&self, slot: u32, bytes: Range<usize>, buffer: &Buffer, at: usize) {
        let (file, len) = self.reader.slot_region(slot);
        assert!(bytes.end <= len);
        // SAFETY: both ranges are checked. The caller finds out from `holds` whether a writer interfered.
        unsafe {
            buffer
                .pointer(at, bytes.len())
                .copy_from_nonoverlapping(file.add(bytes.start), bytes.len())
        }
    }

    /// Brings slices to where [`payload`](Self::payload) points, if that is not the ring.
    pub fn stage(&self, slot: u32, slices: Range<u16>) -> Result<()> {
        if let Payloads::HostBounce(buffer) = &self.payloads {
            for bytes in self.layout.byte_ranges(slices) {
                let at = slot as usize * self.layout.grain_size + bytes.start;
                self.copy(slot, HEADER + bytes.start..HEADER + bytes.end, buffer, at);
            }
        }
        Ok(())
    }

    pub fn payload(&self, slot: u32, bytes: Range<usize>) -> Segment {
        match &self.payloads {
            Payloads::Direct(regions) => Segment {
                address: self.reader.slot_region(slot).0 as u64 + (HEADER + bytes.start) as u64,
                len: bytes.len(),
                descriptor: regions[slot as usize].descriptor(),
            },
            Payloads::HostBounce(buffer) => buffer.segment(
                slot as usize * self.layout.grain_size + bytes.start,
                bytes.len(),
            ),
        }
    }
}

pub(super) struct Samples {
    pub layout: SampleLayout,
    reader: SampleReader,
}

impl Samples {
    pub fn bytes(&self, count: usize) -> usize {
        count * self.layout.channels as usize * self.layout.sample_size as usize
    }

    /// Packs the `count` samples before `end` at `at` in `buffer`. If they have been overwritten it
    /// packs silence, and says `false`.
    pub fn copy(&self, end: u64, count: usize, buffer: &Buffer, at: usize) -> bool {
        let len = self.bytes(count);
        // SAFETY: `pointer` checks the range, and no write reads this entry of the buffer yet.
        let packed = unsafe { slice::from_raw_parts_mut(buffer.pointer(at, len), len) };
        let intact = self
            .reader
            .copy_as_found(end, count, packed)
            .unwrap_or(false);
        if !intact {
            packed.fill(0);
        }
        intact
    }
}
