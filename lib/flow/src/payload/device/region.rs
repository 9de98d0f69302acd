//! Address ranges in host or device memory.

use std::os::fd::{FromRawFd, OwnedFd};

use grainline_backend::Access;

use super::backend::{Device, if_supported};
use crate::device_error::{DeviceError, Result};

/// Where a region's memory came from, which decides how it can reach a network adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Host memory.
    Host,
    /// An ordinary device allocation of this process.
    Linear,
    /// Device memory opened from a handle. Adapters cannot register it.
    Imported,
    /// Device memory that is shared by descriptor, in its creator or in an importer.
    Vmm,
}

/// A range of host or device addresses. It owns nothing, and does not keep its memory alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    address: u64,
    len: usize,
    device: Option<Device>,
    kind: MemoryKind,
    read_only: bool,
}

/// A region as a Linux dma-buf.
#[derive(Debug)]
#[non_exhaustive]
pub struct DmaBuf {
    /// The dma-buf.
    pub fd: OwnedFd,
    /// Where the region starts in it.
    pub offset: u64,
}

impl Region {
    /// A range of host memory.
    pub fn host(start: *const u8, len: usize) -> Self {
        Self {
            address: start as u64,
            len,
            device: None,
            kind: MemoryKind::Host,
            read_only: false,
        }
    }

    /// A range of the caller's own memory, which is mapped for this device. Where that is not
    /// known, [`Device::region_at`] finds out.
    pub fn device(device: Device, address: u64, len: usize) -> Self {
        Self {
            device: Some(device),
            kind: MemoryKind::Linear,
            ..Self::host(address as *const u8, len)
        }
    }

    pub(crate) fn of_kind(self, kind: MemoryKind) -> Self {
        Self { kind, ..self }
    }

    /// Makes streams refuse to write here: on a GPU, such a write would ruin the whole context.
    pub(crate) fn read_only(self) -> Self {
        Self {
            read_only: true,
            ..self
        }
    }

    /// Whether streams refuse to write to it, as they do for a reader's grains.
    pub(crate) fn is_read_only(&self) -> bool {
        self.read_only
    }

    pub(crate) fn writable(self) -> Result<Self> {
        ensure!(
            !self.read_only,
            "the destination is read-only, as a reader's grains are"
        );
        Ok(self)
    }

    pub(super) fn kernel_device(self) -> Result<Device> {
        (self.device)
            .ok_or_else(|| DeviceError::Invalid("kernels work on device memory only".into()))
    }

    /// Where its memory came from.
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// The device that its addresses belong to, or `None` for the host.
    pub fn location(&self) -> Option<Device> {
        self.device
    }

    /// The address of its first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A part of it.
    ///
    /// # Panics
    /// If the part does not lie inside.
    #[inline]
    #[track_caller]
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        self.try_slice(offset, len)
            .unwrap_or_else(|error| panic!("{error}"))
    }

    #[inline]
    pub(crate) fn try_slice(&self, offset: usize, len: usize) -> Result<Self> {
        let room = self.len;
        ensure!(
            offset <= room && len <= room - offset,
            "{len} bytes at offset {offset} do not fit in {room} bytes"
        );
        Ok(Self {
            address: self.address.wrapping_add(offset as u64),
            len,
            ..*self
        })
    }

    /// Describes it as a dma-buf, for registering with a network adapter.
    pub fn dma_buf(&self) -> Result<DmaBuf> {
        let device = self
            .device
            .filter(|device| device.supports_dma_buf() && self.kind != MemoryKind::Imported);
        let device =
            device.ok_or_else(|| DeviceError::Unsupported("this memory has no dma-buf".into()))?;
        // SAFETY: the backend checks the range, and returns a descriptor that is ours to close.
        unsafe {
            let (table, len) = (device.table(), self.len as u64);
            let exported = table.dma_buf(device.ordinal(), self.address, len)?;
            Ok(DmaBuf {
                fd: OwnedFd::from_raw_fd(exported.fd),
                offset: exported.offset,
            })
        }
    }
}

impl Device {
    /// The region at a device address that came from elsewhere. It belongs to this device if
    /// kernels here can reach it, and otherwise to the device that holds it, so that streams copy
    /// it in the right way and refuse a kernel that would fault.
    pub fn region_at(self, address: u64, len: usize) -> Result<Region> {
        let holder = self.backend().device_of(address)?;
        let last = address.saturating_add(len.saturating_sub(1) as u64);
        for device in [self, holder] {
            // SAFETY: the backend checks the address.
            let access = |at| if_supported(unsafe { self.table().access(device.ordinal(), at) });
            let region = Region::device(device, address, len);
            match (access(address)?, access(last)?) {
                (Some(Access::NONE), _) => {}
                (_, Some(Access::NONE)) => break,
                (Some(Access::READ), _) => return Ok(region.read_only()),
                (None, _) if !device.can_access(holder)? => {}
                _ => return Ok(region),
            }
        }
        Err(DeviceError::Invalid(format!(
            "the {len} bytes at {address:#x} are not all mapped for {self:?}, nor for their holder"
        )))
    }
}
