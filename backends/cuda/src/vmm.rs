//! `cuMemCreate` memory, shared through file descriptors.

use std::ffi::c_void;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd, RawFd};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUmemAccess_flags as Access};
use grainline_backend::{DmaBuf, Failure, Result, Status};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::context::Current;
use crate::driver::{self, cuda, get};

const DESCRIPTOR: sys::CUmemAllocationHandleType =
    sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// Physical memory and its mapping. The address is 0 until a range has been reserved.
pub(crate) struct Vmm {
    device: u32,
    handle: sys::CUmemGenericAllocationHandle,
    mapped: bool,
    pub(crate) address: u64,
    pub(crate) len: u64,
}

impl Vmm {
    pub(crate) fn allocate(device: u32, len: u64) -> Result<Self> {
        let _current = Current::device(device)?;
        // SAFETY: zero is a value of every member.
        let mut properties: sys::CUmemAllocationProp = unsafe { std::mem::zeroed() };
        properties.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.requestedHandleTypes = DESCRIPTOR;
        properties.location = location(device);
        let rdma = Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED;
        properties.allocFlags.gpuDirectRDMACapable = (driver::attribute(device, rdma) != 0).into();
        let minimum = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: the properties are complete.
        let granularity = unsafe { get!(cuMemGetAllocationGranularity(&properties, minimum)) }?;
        let len = len.next_multiple_of(granularity as u64);
        // SAFETY: as above.
        let handle = unsafe { get!(cuMemCreate(len as usize, &properties, 0)) }?;
        Self::map(device, handle, len, true)
    }

    pub(crate) fn import(device: u32, fd: RawFd, len: u64, writable: bool) -> Result<Self> {
        let _current = Current::device(device)?;
        let fd = fd as usize as *mut c_void;
        // SAFETY: the driver takes the descriptor in place of a pointer, and checks it.
        let handle = unsafe { get!(cuMemImportFromShareableHandle(fd, DESCRIPTOR)) }?;
        Self::map(device, handle, len, writable)
    }

    fn map(device: u32, handle: u64, len: u64, writable: bool) -> Result<Self> {
        let mut memory = Self {
            device,
            handle,
            mapped: false,
            address: 0,
            len,
        };
        let access = sys::CUmemAccessDesc {
            location: location(device),
            flags: match writable {
                true => Access::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
                false => Access::CU_MEM_ACCESS_FLAGS_PROT_READ,
            },
        };
        // SAFETY: the range is freshly reserved, and the driver checks `len` against the handle.
        unsafe {
            memory.address = get!(cuMemAddressReserve(len as usize, 0, 0, 0))?;
            cuda!(cuMemMap(memory.address, len as usize, 0, handle, 0))?;
            memory.mapped = true;
            cuda!(cuMemSetAccess(memory.address, len as usize, &access, 1))?;
        }
        Ok(memory)
    }

    pub(crate) fn export(&self) -> Result<RawFd> {
        let _current = Current::device(self.device)?;
        let mut fd: RawFd = -1;
        // SAFETY: for this handle type the driver writes one new descriptor.
        unsafe {
            cuda!(cuMemExportToShareableHandle(
                (&raw mut fd).cast(),
                self.handle,
                DESCRIPTOR,
                0
            ))?;
            close_on_exec(OwnedFd::from_raw_fd(fd))
        }
    }
}

impl Drop for Vmm {
    fn drop(&mut self) {
        let Ok(_current) = Current::device(self.device) else {
            return;
        };
        // SAFETY: each step undoes one that succeeded, after queued work has finished. Failures
        // mean that the context or the driver has gone.
        unsafe {
            if self.mapped {
                let _ = cuda!(cuCtxSynchronize());
                let _ = cuda!(cuMemUnmap(self.address, self.len as usize));
            }
            if self.address != 0 {
                let _ = cuda!(cuMemAddressFree(self.address, self.len as usize));
            }
            let _ = cuda!(cuMemRelease(self.handle));
        }
    }
}

/// Exports the pages that hold a range of either kind of memory.
pub(crate) fn dma_buf(device: u32, address: u64, len: u64) -> Result<DmaBuf> {
    let _current = Current::device(device)?;
    let page = rustix::param::page_size() as u64;
    let offset = address % page;
    let (start, len) = (
        address - offset,
        (offset + len).next_multiple_of(page) as usize,
    );
    let kind = sys::CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
    let mut fd: RawFd = -1;
    // SAFETY: the driver checks the range, and for this handle type writes one new descriptor.
    let fd = unsafe {
        cuda!(cuMemGetHandleForAddressRange(
            (&raw mut fd).cast(),
            start,
            len,
            kind,
            0
        ))
        .map_err(|failure| Failure::new(Status::UNSUPPORTED, failure.message))?;
        OwnedFd::from_raw_fd(fd)
    };
    Ok(DmaBuf {
        offset,
        fd: close_on_exec(fd)?,
    })
}

fn close_on_exec(fd: OwnedFd) -> Result<RawFd> {
    fcntl_setfd(&fd, FdFlags::CLOEXEC)
        .map_err(|error| Failure::new(Status::FAILED, format!("fcntl failed: {error}")))?;
    Ok(fd.into_raw_fd())
}

fn location(device: u32) -> sys::CUmemLocation {
    sys::CUmemLocation {
        type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
        __bindgen_anon_1: sys::CUmemLocation_st__bindgen_ty_1 { id: device as i32 },
    }
}
