//! Owned device memory, and host memory that is registered with a device.

use std::ops::Range;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicU64;

use grainline_backend::{self as abi, HANDLE_LEN, Sharing};
use memmap2::{MmapMut, MmapRaw};
use parking_lot::Mutex;

use super::backend::{Backend, Device, Usage};
use super::region::{MemoryKind, Region};
use crate::device_error::{DeviceError, Result};

/// What a device may do with some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only read it.
    Read,
    /// Read and write it.
    ReadWrite,
}

/// A backend's id for something, released on drop.
#[derive(Debug)]
pub(super) struct Reference(pub(super) Device, pub(super) u64);

impl Drop for Reference {
    fn drop(&mut self) {
        // SAFETY: the id came from this backend, and is released once.
        if let Err(failure) = unsafe { self.0.table().release(self.1) } {
            tracing::warn!("could not release device memory: {}", failure.message);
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
            reference: Reference(device, memory.id),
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
        let Reference(device, id) = self.reference;
        // SAFETY: the id is alive, and the backend returns a descriptor that is ours to close.
        Ok(unsafe { OwnedFd::from_raw_fd(device.table().export_descriptor(id)?) })
    }
}

/// The host ranges that are registered now, so that copies know when they need no staging.
static REGISTERED: Mutex<Vec<(Backend, Range<u64>)>> = Mutex::new(Vec::new());

pub(super) fn is_registered(backend: Backend, region: Region) -> bool {
    let (start, end) = (region.address(), region.address() + region.len() as u64);
    REGISTERED
        .lock()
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
        let ours = (self.reference.0.backend(), self.range.clone());
        REGISTERED
            .lock()
            .extract_if(.., |entry| *entry == ours)
            .next();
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
        // SAFETY: the ordinal is in range.
        match unsafe { self.table().allocate(self.ordinal(), sharing, size) }
            .map_err(DeviceError::from)
        {
            Err(DeviceError::OutOfMemory(_)) if let Ok(Usage { free, .. }) = self.usage() => {
                let cause = format!("{len} bytes are needed on {self:?}, and {free} are free");
                Err(DeviceError::OutOfMemory(cause))
            }
            outcome => Ok(Buffer::new(self, outcome?, kind)),
        }
    }

    pub(crate) fn import_handle(self, handle: &[u8; HANDLE_LEN]) -> Result<Buffer> {
        // SAFETY: the backend checks the handle.
        let memory = unsafe { self.table().import_handle(self.ordinal(), handle) }?;
        // A reader in the writer's own process gets the allocation itself, which adapters can register.
        let kind = match self.has_exported(handle) {
            true => MemoryKind::Linear,
            false => MemoryKind::Imported,
        };
        Ok(Buffer::new(self, memory, kind))
    }

    pub(crate) fn import_descriptor(self, fd: RawFd, len: u64, access: Access) -> Result<Buffer> {
        let (table, writable) = (self.table(), access == Access::ReadWrite);
        // SAFETY: the backend checks the descriptor and the length.
        let memory = unsafe { table.import_descriptor(self.ordinal(), fd, len, writable) }?;
        Ok(Buffer::new(self, memory, MemoryKind::Vmm))
    }

    /// Allocates registered host memory.
    pub fn alloc_host(self, len: usize) -> Result<HostBuffer> {
        let map = MmapMut::map_anon(len.max(1)).map_err(|error| {
            DeviceError::Failed(format!(
                "cannot allocate {len} bytes of host memory: {error}"
            ))
        })?;
        // Huge pages make copies and registration cheaper, and small ones still work.
        let _ = map.advise(memmap2::Advice::HugePage);
        let whole = Region::host(map.as_ptr(), map.len());
        // SAFETY: the buffer drops the registration before the mapping.
        let _registration = unsafe { self.register_host(whole, Access::ReadWrite) }?;
        Ok(HostBuffer {
            _registration,
            map: map.into(),
            len,
        })
    }

    /// Allocates at least `count` registered words, which start as zeros and are never freed.
    pub(super) fn leak_words(self, count: usize) -> Result<(Region, &'static [AtomicU64])> {
        const A_PAGE: usize = 512;
        let count = count.next_multiple_of(A_PAGE);
        let buffer = Box::leak(Box::new(self.alloc_host(count * size_of::<u64>())?));
        // SAFETY: the buffer is aligned, zeroed and leaked, and is only used atomically.
        let words = unsafe { std::slice::from_raw_parts(buffer.as_ptr().cast(), count) };
        Ok((buffer.region(), words))
    }

    /// Registered host memory, as kernels on this device reach it over the bus.
    pub fn map_host(self, region: Region) -> Result<Region> {
        // SAFETY: the backend checks the address.
        let address = unsafe { self.table().map_host(self.ordinal(), region.address()) }?;
        let mapped = Region::device(self, address, region.len()).of_kind(MemoryKind::Host);
        Ok(if region.is_read_only() {
            mapped.read_only()
        } else {
            mapped
        })
    }

    /// Registers host memory, so that copies between it and any device of the backend are direct
    /// and asynchronous. A read-only mapping needs [`Access::Read`].
    ///
    /// # Safety
    /// The memory stays mapped until the registration is dropped.
    pub unsafe fn register_host(self, region: Region, access: Access) -> Result<Registration> {
        let (address, len) = (region.address(), region.len() as u64);
        let (end, writable) = (address.wrapping_add(len), access == Access::ReadWrite);
        ensure!(
            region.location().is_none() && address < end,
            "only a non-empty host range can be registered"
        );
        // SAFETY: the caller keeps the range mapped.
        let id = unsafe { self.table().pin(self.ordinal(), address, len, writable) }?;
        REGISTERED.lock().push((self.backend(), address..end));
        Ok(Registration {
            range: address..end,
            reference: Reference(self, id),
        })
    }
}
