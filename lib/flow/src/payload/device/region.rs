//! Address ranges in host or device memory.

use std::os::fd::{FromRawFd, OwnedFd};

use super::backend::Device;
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

    /// A range of the caller's own device memory.
    pub fn device(device: Device, address: u64, len: usize) -> Self {
        Self {
            address,
            len,
            device: Some(device),
            kind: MemoryKind::Linear,
            read_only: false,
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
    #[track_caller]
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        self.try_slice(offset, len)
            .unwrap_or_else(|error| panic!("{error}"))
    }

    pub(crate) fn try_slice(&self, offset: usize, len: usize) -> Result<Self> {
        if offset > self.len || len > self.len - offset {
            let message = format!(
                "{len} bytes at offset {offset} do not fit in {} bytes",
                self.len
            );
            return Err(DeviceError::Invalid(message));
        }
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
            let exported = device.backend().fetch(|table, out| {
                (table.dma_buf)(device.ordinal(), self.address, self.len as u64, out)
            })?;
            Ok(DmaBuf {
                fd: OwnedFd::from_raw_fd(exported.fd),
                offset: exported.offset,
            })
        }
    }
}
