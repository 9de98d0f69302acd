//! The device memory of a ring: making it, and opening what another writer made.

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use grainline_backend::HANDLE_LEN;

use super::descriptor_socket::{RingDescriptor, Server};
use super::device::{Access, Buffer, Device, DeviceError, Export, Region};
use super::manifest::{self, FOLDER, Scheme};
use crate::info::GrainLayout;

type Result<T> = std::result::Result<T, DeviceError>;

/// Fields drop in order, so the ways in close before the memory goes.
#[derive(Debug)]
pub(super) struct SlotMemory {
    _server: Option<Server>,
    _exports: Vec<Export>,
    _buffers: Vec<Buffer>,
    pub device: Device,
    pub regions: Vec<Region>,
}

impl SlotMemory {
    /// Allocates zeroed slots, and shares them from `staging`, which will become `published`.
    pub(super) fn create(
        device: Device,
        scheme: Scheme,
        layout: &GrainLayout,
        staging: &Path,
        published: &Path,
    ) -> Result<Self> {
        std::fs::create_dir(staging.join(FOLDER)).map_err(sharing_failure)?;
        let needed = u64::from(layout.slots) * layout.grain_size as u64;
        let buffers = match scheme {
            Scheme::Vmm => device
                .alloc_vmm(layout.slots as usize * manifest::slot_stride(layout))
                .map(|ring| vec![ring]),
            _ => (0..layout.slots)
                .map(|_| device.alloc(layout.grain_size))
                .collect(),
        };
        let buffers = buffers.map_err(|error| match (error, device.usage()) {
            (DeviceError::OutOfMemory(_), Ok(usage)) => DeviceError::OutOfMemory(format!(
                "the ring needs {needed} bytes, and {device:?} has {} free; keep less history",
                usage.free
            )),
            (error, _) => error,
        })?;
        // Fresh memory may hold what this process had there before, and readers can see all of it.
        for buffer in &buffers {
            // SAFETY: the buffer is alive.
            unsafe { buffer.region().fill(0) }?;
        }

        if let (Scheme::Vmm, [ring]) = (scheme, &buffers[..]) {
            let descriptor = RingDescriptor {
                fd: ring.export_descriptor()?,
                len: ring.region().len() as u64,
            };
            return Self::of_ring(device, buffers, layout)?.serving(descriptor, staging, published);
        }
        let mut slots = Self::of_buffers(device, buffers);
        for (slot, region) in (0..).zip(&slots.regions) {
            // SAFETY: the export is dropped first, and the backend keeps its own memory for importers.
            let export = unsafe { device.export(*region) }?;
            std::fs::write(staging.join(manifest::handle_file(slot)), export.handle())
                .map_err(sharing_failure)?;
            slots._exports.push(export);
        }
        Ok(slots)
    }

    pub(super) fn from_handles(
        device: Device,
        handles: &[[u8; HANDLE_LEN]],
        layout: &GrainLayout,
    ) -> Result<Self> {
        let import = |handle| device.import_handle(handle)?.narrow(0, layout.grain_size);
        Ok(Self::of_buffers(
            device,
            handles.iter().map(import).collect::<Result<_>>()?,
        ))
    }

    pub(super) fn from_descriptor(
        device: Device,
        descriptor: &RingDescriptor,
        layout: &GrainLayout,
        access: Access,
    ) -> Result<Self> {
        Self::of_ring(
            device,
            vec![device.import_descriptor(descriptor.fd.as_raw_fd(), descriptor.len, access)?],
            layout,
        )
    }

    /// Also hands the ring out, so that readers can attach for as long as any writer is left.
    pub(super) fn serving(
        mut self,
        descriptor: RingDescriptor,
        directory: &Path,
        published: &Path,
    ) -> Result<Self> {
        self._server =
            Some(Server::start(descriptor, directory, published).map_err(sharing_failure)?);
        Ok(self)
    }

    fn of_buffers(device: Device, buffers: Vec<Buffer>) -> Self {
        let regions = buffers.iter().map(Buffer::region).collect();
        Self {
            _server: None,
            _exports: Vec::new(),
            _buffers: buffers,
            device,
            regions,
        }
    }

    fn of_ring(device: Device, ring: Vec<Buffer>, layout: &GrainLayout) -> Result<Self> {
        let (whole, stride) = (ring[0].region(), manifest::slot_stride(layout));
        let regions = (0..layout.slots as usize)
            .map(|slot| whole.try_slice(slot * stride, layout.grain_size));
        Ok(Self {
            regions: regions.collect::<Result<_>>()?,
            ..Self::of_buffers(device, ring)
        })
    }
}

pub(super) fn sharing_failure(error: io::Error) -> DeviceError {
    DeviceError::Failed(format!("cannot share its device memory: {error}"))
}
