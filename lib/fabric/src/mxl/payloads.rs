//! A ring's payloads as the network sees them, by the same choice of paths as a link makes.

use std::ops::Range;

use grainline::payload::Region;
use grainline::{FlowInfo, GrainLayout};
use grainline_ofi::Segment;

use super::error::{Error, Result};
use super::fabric::Fabric;
use super::target_info::Remote;
use super::wire::HEADER;
use crate::Path;
use crate::staging::{Ring, Role};

pub(super) struct Payloads {
    ring: Ring,
    layout: GrainLayout,
    role: Role,
}

impl Payloads {
    /// `region` gives a slot's payload. The flow's handle must outlive the result.
    pub fn new(
        flow: &FlowInfo,
        layout: &GrainLayout,
        region: impl Fn(u32) -> grainline::Result<Region>,
        role: Role,
        fabric: &Fabric,
    ) -> Result<Self> {
        let slots = (0..layout.slots)
            .map(region)
            .collect::<grainline::Result<_>>()?;
        let ring = Ring::slot_for_slot(flow.id, slots, HEADER, role, &*fabric.network)?;
        Ok(Self {
            ring,
            layout: *layout,
            role,
        })
    }

    pub fn path(&self) -> Path {
        self.ring.path()
    }

    /// Whether the network uses host buffers, each of which has room for a header before its payload.
    pub fn has_host_buffers(&self) -> bool {
        matches!(self.path(), Path::HostBounce | Path::PinnedStaging)
    }

    pub fn on_device(&self) -> bool {
        matches!(self.path(), Path::DeviceDirect | Path::DeviceBounce)
    }

    pub fn segment(&self, slot: u32, bytes: Range<usize>) -> Segment {
        let (region, registered, _) = self.ring.exposed(slot);
        let address = region.slice(bytes.start, bytes.len()).address();
        Segment {
            address,
            len: bytes.len(),
            descriptor: registered.descriptor,
        }
    }

    pub fn remote(&self, slot: u32) -> Remote {
        let (region, registered, offset) = self.ring.exposed(slot);
        Remote {
            address: registered.remote_address + offset as u64,
            len: region.len() as u64,
            key: registered.key,
        }
    }

    /// Copies slices out of the ring at a source, and into it at a target, unless the network uses the ring itself.
    pub fn exchange(&mut self, slot: u32, slices: Range<u16>) -> Result<()> {
        let copied = self
            .ring
            .exchange(slot, self.layout.byte_ranges(slices), self.role);
        copied.map_err(|reason| Error::Memory(reason.to_string()))
    }
}
