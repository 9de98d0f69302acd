//! A ring's payloads as the network sees them, by the same choice of paths as a link makes.

use std::ops::Range;

use grainline::payload::{ContextGuard, Device, Interface, Region};
use grainline::{FlowInfo, GrainLayout};
use grainline_ofi::{Segment, random_key, sys};

use super::error::{Error, Result};
use super::plan::HEADER;
use super::port::Port;
use super::target_info::Remote;
use crate::registration::register;
use crate::staging::{Registered, Registrar, Ring, Role};
use crate::{Hmem, Path, Transport};

pub(super) struct Payloads {
    ring: Ring,
    layout: GrainLayout,
    role: Role,
    /// The device whose memory the provider itself copies, in the calling thread's context.
    copied_by_provider: Option<Device>,
}

impl Payloads {
    /// `region` gives a slot's payload. The flow's handle must outlive the result.
    pub fn new(
        flow: &FlowInfo,
        layout: &GrainLayout,
        region: impl Fn(u32) -> grainline::Result<Region>,
        role: Role,
        port: &Port,
    ) -> Result<Self> {
        let slots = (0..layout.slots)
            .map(region)
            .collect::<grainline::Result<_>>()?;
        let ring =
            Ring::slot_for_slot(flow.id, slots, HEADER, role, port).map_err(
                |error| match error {
                    crate::Error::HmemUnavailable { .. } => Error::Incapable(error.to_string()),
                    error => Error::Memory(error.to_string()),
                },
            )?;
        tracing::debug!("flow {} takes the {} path", flow.id, ring.path());
        let device = ring.exposed(0).0.location();
        let copied_by_provider =
            device.filter(|device| device.interface() == Interface::Cuda && port.events.is_none());
        Ok(Self {
            ring,
            layout: *layout,
            role,
            copied_by_provider,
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

    /// Hold the result while making progress.
    pub fn enter(&self) -> Option<ContextGuard> {
        self.copied_by_provider?.enter().ok()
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

impl Registrar for Port {
    fn transport(&self) -> Transport {
        self.provider.into()
    }

    fn hmem(&self) -> Hmem {
        self.hmem
    }

    fn lanes(&self) -> usize {
        1
    }

    fn max_write(&self) -> usize {
        self.info().max_message_size()
    }

    unsafe fn register(
        &self,
        region: Region,
        role: Role,
    ) -> std::result::Result<Registered, String> {
        let access = if role == Role::Source {
            sys::FI_WRITE
        } else {
            sys::FI_REMOTE_WRITE
        };
        // SAFETY: passed on to the caller.
        Ok(Registered::new(vec![unsafe {
            register(&self.domain, region, access, random_key())
        }?]))
    }
}
