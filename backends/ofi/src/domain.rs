//! Fabrics, domains and memory registration.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::{io, ptr};

use crate::error::failure;
use crate::handle::{Handle, dispatch};
use crate::registration_cache::without_cache;
use crate::{Info, Result, Version, sys};

/// An open network.
#[derive(Clone)]
pub struct Fabric(pub(crate) Arc<Handle<sys::fid_fabric>>);

impl Fabric {
    /// Opens the network that `info` is on.
    pub fn open(info: &Info) -> Result<Self> {
        let open = info.library().fabric;
        // SAFETY: the attributes come from `fi_getinfo`.
        let handle = unsafe {
            Handle::open("fi_fabric", |out| {
                open(info.raw().fabric_attr, out, ptr::null_mut())
            })
        }?;
        Ok(Self(Arc::new(handle)))
    }
}

/// An open interface: the scope of queues, endpoints and registrations.
#[derive(Clone)]
pub struct Domain(pub(crate) Arc<OpenDomain>);

pub(crate) struct OpenDomain {
    pub handle: Handle<sys::fid_domain>,
    info: Info,
    fabric: Fabric,
}

/// A range of addresses to register.
#[derive(Clone, Copy, Debug)]
pub struct Memory<'a> {
    /// The first byte.
    pub address: u64,
    /// The length in bytes.
    pub len: usize,
    /// Where it lives.
    pub kind: MemoryKind<'a>,
}

/// Where memory lives.
#[derive(Clone, Copy, Debug)]
pub enum MemoryKind<'a> {
    /// System memory.
    Host,
    /// CUDA device memory. The domain must have `FI_HMEM`.
    Cuda {
        /// The device's ordinal.
        device: u32,
        /// The same memory as a dma-buf; see [`Version::DMA_BUF`].
        dma_buf: Option<DmaBuf<'a>>,
    },
}

/// Device memory named by a descriptor.
#[derive(Clone, Copy, Debug)]
pub struct DmaBuf<'a> {
    /// The dma-buf.
    pub fd: BorrowedFd<'a>,
    /// Where in it the memory starts.
    pub offset: u64,
}

impl Domain {
    /// Opens the interface that `info` describes.
    pub fn open(fabric: &Fabric, info: &Info) -> Result<Self> {
        let raw = fabric.0.get();
        // SAFETY: the fabric is open, and `info` comes from libfabric.
        let open = || unsafe {
            Handle::open("fi_domain", |out| {
                dispatch!(raw, ops.domain(raw, info.as_ptr(), out, ptr::null_mut()))
            })
        };
        // `efa` keeps no cache for those who register their own memory.
        let handle = match info.provider() {
            "verbs" => without_cache(info.library(), open),
            _ => open(),
        }?;
        Ok(Self(Arc::new(OpenDomain {
            handle,
            info: info.clone(),
            fabric: fabric.clone(),
        })))
    }

    /// What the domain was opened with.
    pub fn info(&self) -> &Info {
        &self.0.info
    }

    /// The fabric that the domain is on.
    pub fn fabric(&self) -> &Fabric {
        &self.0.fabric
    }

    /// Registers memory for the `FI_*` operations in `access`. A provider that chooses its own
    /// keys ignores `requested_key`.
    ///
    /// # Safety
    /// The memory stays mapped while the region lives. With `FI_REMOTE_WRITE`, a peer may change
    /// it at any time, and a write that has begun may go on until its endpoint is closed.
    pub unsafe fn register(
        &self,
        memory: &Memory<'_>,
        access: u64,
        requested_key: u64,
    ) -> Result<Region> {
        let range = sys::iovec {
            iov_base: memory.address as *mut c_void,
            iov_len: memory.len,
        };
        let key_bits = 8 * self.info().key_size().clamp(1, 8);
        // SAFETY: all zeros is a valid value, which names system memory.
        let mut extended: sys::Extended<sys::fi_mr_attr> = unsafe { std::mem::zeroed() };
        let attributes = &mut extended.0;
        (attributes.mr_iov, attributes.iov_count) = (&range, 1);
        attributes.access = access;
        attributes.requested_key = requested_key & (u64::MAX >> (64 - key_bits));
        let mut flags = 0;
        let by_descriptor;
        if let MemoryKind::Cuda { device, dma_buf } = memory.kind {
            // Without FI_HMEM a provider ignores the interface, and takes it for host memory.
            let is_too_old = self.info().library().version < Version::DMA_BUF;
            if !self.info().has_hmem() || (dma_buf.is_some() && is_too_old) {
                return Err(failure("fi_mr_regattr", sys::FI_ENOSYS));
            }
            attributes.iface = sys::FI_HMEM_CUDA;
            attributes.device = device.into();
            flags |= sys::FI_HMEM_DEVICE_ONLY;
            if let Some(DmaBuf { fd, offset }) = dma_buf {
                by_descriptor = sys::fi_mr_dmabuf {
                    fd: fd.as_raw_fd(),
                    offset,
                    len: memory.len,
                    base_addr: memory.address.wrapping_sub(offset) as *mut c_void,
                };
                attributes.mr_iov = (&raw const by_descriptor).cast();
                flags |= sys::FI_MR_DMABUF;
            }
        }

        let domain = &self.0.handle;
        // SAFETY: the attributes outlive the call, and the caller vouches for the memory.
        let handle: Handle<sys::fid_mr> = unsafe {
            Handle::open("fi_mr_regattr", |out| {
                dispatch!(
                    domain.get(),
                    mr.regattr(domain.fid(), (&raw const extended).cast(), flags, out)
                )
            })
        }?;
        let virtual_addresses = self.info().mr_mode() & sys::FI_MR_VIRT_ADDR != 0;
        Ok(Region {
            handle,
            remote_address: if virtual_addresses { memory.address } else { 0 },
            _domain: self.clone(),
        })
    }
}

/// Registered memory. Dropping it revokes its key.
pub struct Region {
    handle: Handle<sys::fid_mr>,
    remote_address: u64,
    _domain: Domain,
}

impl Region {
    /// The key that lets a peer reach the memory. It is a secret.
    pub fn key(&self) -> u64 {
        // SAFETY: the region is open.
        unsafe { (*self.handle.get()).key }
    }

    /// The descriptor for local operations on the memory.
    pub fn descriptor(&self) -> u64 {
        // SAFETY: the region is open.
        unsafe { (*self.handle.get()).mem_desc as u64 }
    }

    /// What a peer calls the first byte: its virtual address or 0, as the provider prefers.
    pub fn remote_address(&self) -> u64 {
        self.remote_address
    }
}

/// 64 bits from the kernel's random number generator.
pub fn random_key() -> u64 {
    let mut key = [0; 8];
    // SAFETY: the buffer is as long as we say.
    while unsafe { libc::getrandom(key.as_mut_ptr().cast(), key.len(), 0) } != 8 {
        let error = io::Error::last_os_error();
        assert!(
            error.kind() == io::ErrorKind::Interrupted,
            "getrandom: {error}"
        );
    }
    u64::from_ne_bytes(key)
}
