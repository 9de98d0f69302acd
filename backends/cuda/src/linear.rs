//! `cuMemAlloc` memory, shared through IPC handles.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::{Arc, Weak};

use cudarc::driver::sys::{self, CUresult};
use grainline_backend::{Failure, HANDLE_LEN, Result, Status};
use parking_lot::Mutex;

use crate::context::{self, Current};
use crate::driver::{self, cuda, get};

/// Allocations by address, so that exporting one of ours keeps it alive.
static ALLOCATIONS: Mutex<BTreeMap<u64, Weak<Linear>>> = Mutex::new(BTreeMap::new());

/// What this process has exported. CUDA refuses to open a handle in the process that made it, so
/// importers here borrow the allocation instead.
static EXPORTS: Mutex<BTreeMap<[u8; HANDLE_LEN], Weak<Linear>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Backend,
    HostProgram,
    OtherProcess,
}

pub(crate) struct Linear {
    device: u32,
    owner: Owner,
    pub(crate) address: u64,
    pub(crate) len: u64,
}

impl Linear {
    pub(crate) fn allocate(device: u32, len: u64) -> Result<Arc<Self>> {
        // Whole pages, because a dma-buf covers nothing less.
        let len = len.next_multiple_of(rustix::param::page_size() as u64);
        let _current = Current::device(device)?;
        // SAFETY: the call has no preconditions.
        let address = unsafe { get!(cuMemAlloc_v2(len as usize)) }?;
        let memory = Arc::new(Self {
            device,
            owner: Owner::Backend,
            address,
            len,
        });
        // GPUDirect RDMA needs blocking copies to have ended when they return, and so does
        // libfabric's shm provider, which reports completion as soon as its copy returns.
        let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
        let on = std::ptr::from_ref(&1u32).cast();
        // SAFETY: the attribute is 32 bits wide, and the address is an allocation's.
        unsafe { cuda!(cuPointerSetAttribute(on, attribute, address)) }?;
        ALLOCATIONS.lock().insert(address, Arc::downgrade(&memory));
        Ok(memory)
    }

    /// Exports the whole allocation that holds a range.
    pub(crate) fn export(
        device: u32,
        address: u64,
        len: u64,
    ) -> Result<(Arc<Self>, [u8; HANDLE_LEN])> {
        let _current = Current::device(device)?;
        let (base, size) = extent(address)?;
        if len > base + size - address {
            let message =
                format!("{len} bytes at {address:#x} run past the end of their allocation");
            return Err(Failure::new(Status::INVALID, message));
        }
        let mut handle = sys::CUipcMemHandle {
            reserved: [0; HANDLE_LEN],
        };
        // SAFETY: the driver checks the address, and the result goes to a local.
        unsafe { cuda!(cuIpcGetMemHandle(&mut handle, base)) }.map_err(|failure| {
            let message = format!(
                "{}; only memory that this process got from cudaMalloc has a handle, which \
                 excludes memory pools and PyTorch's expandable segments",
                failure.message
            );
            Failure::new(Status::UNSUPPORTED, message)
        })?;
        let handle = handle.reserved.map(|byte| byte.to_ne_bytes()[0]);

        let ours = ALLOCATIONS.lock().get(&base).and_then(Weak::upgrade);
        let mut exports = EXPORTS.lock();
        let memory = ours
            .or_else(|| exports.get(&handle)?.upgrade())
            .unwrap_or_else(|| {
                Arc::new(Self {
                    device,
                    owner: Owner::HostProgram,
                    address: base,
                    len: size,
                })
            });
        exports.retain(|_, export| export.strong_count() > 0);
        exports.insert(handle, Arc::downgrade(&memory));
        Ok((memory, handle))
    }

    pub(crate) fn import(device: u32, handle: &[u8; HANDLE_LEN]) -> Result<Arc<Self>> {
        let _current = Current::device(device)?;
        let ours = EXPORTS.lock().get(handle).and_then(Weak::upgrade);
        if let Some(memory) = ours {
            if memory.device != device {
                enable_access_to(memory.device)?;
            }
            return Ok(memory);
        }
        let reserved = handle.map(|byte| c_char::from_ne_bytes([byte]));
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: the driver checks the handle.
        let address = unsafe {
            get!(cuIpcOpenMemHandle_v2(
                sys::CUipcMemHandle { reserved },
                flags
            ))
        }
        .map_err(|mut failure| {
            failure.message += "; the exporter has gone, or it is in a container with its own \
                                    PID and IPC namespaces, which only cuda-vmm crosses";
            failure
        })?;
        let mut memory = Self {
            device,
            owner: Owner::OtherProcess,
            address,
            len: 0,
        };
        let (base, size) = extent(address)?;
        memory.len = base + size - address;
        Ok(Arc::new(memory))
    }
}

impl Drop for Linear {
    fn drop(&mut self) {
        let Ok(_current) = Current::device(self.device) else {
            return;
        };
        // Failures mean that the context or the driver has gone, and the memory with it.
        match self.owner {
            Owner::Backend => {
                ALLOCATIONS.lock().remove(&self.address);
                // SAFETY: this is the last reference, and the call waits for queued work.
                let _ = unsafe { cuda!(cuMemFree_v2(self.address)) };
            }
            // SAFETY: this is the last reference, and queued work finishes first.
            Owner::OtherProcess => unsafe {
                let _ = cuda!(cuCtxSynchronize());
                let _ = cuda!(cuIpcCloseMemHandle(self.address));
            },
            Owner::HostProgram => {}
        }
    }
}

/// The base and length of the allocation that holds an address.
fn extent(address: u64) -> Result<(u64, u64)> {
    let (mut base, mut len) = (0, 0);
    // SAFETY: the driver checks the address, and the results go to locals.
    unsafe { cuda!(cuMemGetAddressRange_v2(&mut base, &mut len, address)) }.map_err(|failure| {
        let message = format!("{address:#x} is not device memory ({})", failure.message);
        Failure::new(Status::INVALID, message)
    })?;
    Ok((base, len as u64))
}

/// Lets the current context reach the memory of another device.
fn enable_access_to(peer: u32) -> Result<()> {
    let peer = context::primary(peer)?;
    // SAFETY: the peer's context is retained for ever.
    match unsafe { sys::cuCtxEnablePeerAccess(peer, 0) } {
        CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
        result => driver::check("cuCtxEnablePeerAccess", result),
    }
}
