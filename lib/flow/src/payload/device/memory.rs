//! Owned device memory, and host memory that is registered with a device.

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Mutex;

use grainline_backend::{self as abi, HANDLE_LEN, Sharing};
use memmap2::{MmapOptions, MmapRaw};

use super::backend::{Backend, Device};
use super::region::{MemoryKind, Region};
use crate::device_error::{DeviceError, Result};
use crate::thread::lock;

/// What a device may do with some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only read it.
    Read,
    /// Read and write it.
    ReadWrite,
}

/// A backend's reference to something, released on drop.
#[derive(Debug)]
pub(super) struct Reference {
    backend: Backend,
    id: u64,
}

impl Reference {
    pub(super) fn new(backend: Backend, id: u64) -> Self {
        Self { backend, id }
    }
}

impl Drop for Reference {
    fn drop(&mut self) {
        if let Err(error) = self
            .backend
            // SAFETY: the id came from this backend, and is released once.
            .call(|table| unsafe { (table.release)(self.id) })
        {
            tracing::warn!(%error, "could not release device memory");
        }
    }
}

/// Device memory, allocated or imported. Dropping it waits for the work queued on the device.
#[derive(Debug)]
pub struct Buffer {
    region: Region,
    reference: Reference,
}

impl Buffer {
    fn new(device: Device, memory: abi::Memory, kind: MemoryKind) -> Self {
        device.count_allocation();
        Self {
            region: Region::device(device, memory.address, memory.len as usize).of_kind(kind),
            reference: Reference::new(device.backend(), memory.id),
        }
    }

    /// Its addresses.
    pub fn region(&self) -> Region {
        self.region
    }

    pub(crate) fn narrow(mut self, offset: usize, len: usize) -> Result<Self> {
        self.region = self.region.try_slice(offset, len)?;
        Ok(self)
    }

    /// A descriptor for memory from [`Device::alloc_vmm`].
    pub(crate) fn export_descriptor(&self) -> Result<OwnedFd> {
        let Reference { backend, id } = self.reference;
        // SAFETY: the id is alive, and the backend returns a descriptor that is ours to close.
        unsafe {
            let fd = backend.fetch(|table, out| (table.export_descriptor)(id, out))?;
            Ok(OwnedFd::from_raw_fd(fd))
        }
    }
}

/// The host ranges that are registered now, so that copies know when they need no staging.
static REGISTERED: Mutex<Vec<(Backend, Range<u64>)>> = Mutex::new(Vec::new());

pub(super) fn is_registered(backend: Backend, region: Region) -> bool {
    let (start, end) = (region.address(), region.address() + region.len() as u64);
    lock(&REGISTERED)
        .iter()
        .any(|(by, range)| *by == backend && range.start <= start && end <= range.end)
}

/// Keeps host memory registered with a device; see [`Device::register_host`]. Dropping it waits
/// for the work queued on the device.
#[derive(Debug)]
pub struct Registration {
    range: Range<u64>,
    reference: Reference,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut registered = lock(&REGISTERED);
        let entry = (self.reference.backend, self.range.clone());
        if let Some(position) = registered.iter().position(|other| *other == entry) {
            registered.swap_remove(position);
        }
    }
}

/// Page-aligned host memory that devices copy to and from at full speed. It starts as zeros.
#[derive(Debug)]
pub struct HostBuffer {
    // Declared first: the registration must end before the mapping does.
    _registration: Registration,
    map: MmapRaw,
    len: usize,
}

impl HostBuffer {
    /// Its addresses.
    pub fn region(&self) -> Region {
        Region::host(self.as_ptr(), self.len)
    }

    /// Its first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        self.map.as_mut_ptr()
    }

    /// Its contents.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the memory is private to this process. Whoever lets a stream write to it
        // promises, in an unsafe call, to keep away from it meanwhile.
        unsafe { std::slice::from_raw_parts(self.as_ptr(), self.len) }
    }

    /// Its contents, to change.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.len) }
    }
}

impl Device {
    /// Allocates device memory, with any contents.
    pub fn alloc(self, len: usize) -> Result<Buffer> {
        self.allocate(Sharing::HANDLE, MemoryKind::Linear, len)?
            .narrow(0, len)
    }

    /// Allocates at least `len` bytes that can be shared by descriptor.
    pub(crate) fn alloc_vmm(self, len: usize) -> Result<Buffer> {
        self.allocate(Sharing::DESCRIPTOR, MemoryKind::Vmm, len)
    }

    fn allocate(self, sharing: Sharing, kind: MemoryKind, len: usize) -> Result<Buffer> {
        let size = len.clamp(1, isize::MAX as usize) as u64;
        // SAFETY: the ordinal is in range, and the backend writes its result.
        match unsafe {
            self.backend()
                .fetch(|table, out| (table.allocate)(self.ordinal(), sharing, size, out))
        } {
            Ok(memory) => Ok(Buffer::new(self, memory, kind)),
            Err(DeviceError::OutOfMemory(_)) if let Ok(usage) = self.usage() => {
                Err(DeviceError::OutOfMemory(format!(
                    "{len} bytes are needed on {self:?}, and {} are free",
                    usage.free
                )))
            }
            Err(error) => Err(error),
        }
    }

    pub(crate) fn import_handle(self, handle: &[u8; HANDLE_LEN]) -> Result<Buffer> {
        // SAFETY: the backend checks the handle, and writes its result.
        let memory = unsafe {
            self.backend()
                .fetch(|table, out| (table.import_handle)(self.ordinal(), handle, out))
        }?;
        // A reader in the writer's own process gets the allocation itself, which adapters can register.
        let kind = if self.has_exported(handle) {
            MemoryKind::Linear
        } else {
            MemoryKind::Imported
        };
        Ok(Buffer::new(self, memory, kind))
    }

    pub(crate) fn import_descriptor(
        self,
        fd: BorrowedFd,
        len: u64,
        access: Access,
    ) -> Result<Buffer> {
        let writable = access == Access::ReadWrite;
        // SAFETY: the backend checks the descriptor and the length, and writes its result.
        let memory = unsafe {
            self.backend().fetch(|table, out| {
                (table.import_descriptor)(self.ordinal(), fd.as_raw_fd(), len, writable, out)
            })
        }?;
        Ok(Buffer::new(self, memory, MemoryKind::Vmm))
    }

    /// Allocates registered host memory.
    pub fn alloc_host(self, len: usize) -> Result<HostBuffer> {
        let map = MmapOptions::new()
            .len(len.max(1))
            .map_anon()
            .map_err(|error| {
                DeviceError::Failed(format!(
                    "cannot allocate {len} bytes of host memory: {error}"
                ))
            })?;
        // Huge pages make copies and registration cheaper, and small ones still work.
        let _ = map.advise(memmap2::Advice::HugePage);
        let map = MmapRaw::from(map);
        // SAFETY: the buffer drops the registration before the mapping.
        let _registration = unsafe {
            self.register_host(Region::host(map.as_ptr(), map.len()), Access::ReadWrite)
        }?;
        Ok(HostBuffer {
            _registration,
            map,
            len,
        })
    }

    /// Registers host memory, so that copies between it and any device of the backend are direct
    /// and asynchronous. A read-only mapping needs [`Access::Read`].
    ///
    /// # Safety
    /// The memory stays mapped until the registration is dropped.
    pub unsafe fn register_host(self, region: Region, access: Access) -> Result<Registration> {
        let (address, len) = (region.address(), region.len() as u64);
        let end = address
            .checked_add(len)
            .filter(|_| region.location().is_none() && len > 0);
        let end = end.ok_or_else(|| {
            DeviceError::Invalid("only a non-empty host range can be registered".into())
        })?;
        let writable = access == Access::ReadWrite;
        // SAFETY: the caller keeps the range mapped, and the backend writes its result.
        let id = unsafe {
            self.backend()
                .fetch(|table, out| (table.pin)(self.ordinal(), address, len, writable, out))
        }?;
        lock(&REGISTERED).push((self.backend(), address..end));
        Ok(Registration {
            range: address..end,
            reference: Reference::new(self.backend(), id),
        })
    }
}
