//! Registering host or device memory with a domain.

use std::os::fd::AsFd;

use grainline::payload::{self, Interface};
use grainline_ofi::{DmaBuf, Domain, Memory, MemoryKind, Region, Version, sys};

use crate::Provider;

/// Registers `region`, by dma-buf where libfabric takes one. Success is the only proof that
/// `FI_HMEM` works. The error says why not, and what to do.
///
/// # Safety
/// As for [`Domain::register`].
pub(crate) unsafe fn register(
    domain: &Domain,
    region: payload::Region,
    access: u64,
    key: u64,
) -> Result<Region, String> {
    let register_as = |kind: MemoryKind<'_>| {
        let memory = Memory {
            address: region.address(),
            len: region.len(),
            kind,
        };
        // SAFETY: the caller's promise.
        unsafe { domain.register(&memory, access, key) }.map_err(|error| explain(&error, &memory))
    };
    let Some(device) = region
        .location()
        .filter(|device| device.interface() != Interface::System)
    else {
        return register_as(MemoryKind::Host);
    };
    let provider = domain.info().provider();
    if device.interface() != Interface::Cuda {
        return Err(format!(
            "no network can reach the memory of {}",
            device.name()
        ));
    }
    if !domain.info().has_hmem() {
        return Err(format!(
            "libfabric's {provider} provider has no FI_HMEM here; GPUDirect needs a libfabric built \
             with CUDA, and the nvidia-peermem module or dma-buf"
        ));
    }

    let _context = device.enter().map_err(|error| error.to_string())?;
    let cuda = |dma_buf| MemoryKind::Cuda {
        device: device.ordinal(),
        dma_buf,
    };
    // `shm` shares memory by IPC handle, and has no use for a dma-buf.
    let takes_dma_buf = provider != Provider::Shm.as_str()
        && grainline_ofi::version().is_ok_and(|version| version >= Version::DMA_BUF);
    // The kernel takes its own hold on the dma-buf, so ours can be closed at once.
    let exported = takes_dma_buf.then(|| region.dma_buf().ok()).flatten();
    if let Some(exported) = &exported
        && let Ok(registered) = register_as(cuda(Some(DmaBuf {
            fd: exported.fd.as_fd(),
            offset: exported.offset,
        })))
    {
        return Ok(registered);
    }
    register_as(cuda(None))
}

fn explain(error: &grainline_ofi::Error, memory: &Memory<'_>) -> String {
    let remedy = match (error.code(), memory.kind) {
        (Some(sys::FI_ENOMEM), MemoryKind::Host) => "; raise the locked-memory limit (ulimit -l)",
        (_, MemoryKind::Host) => "",
        (Some(sys::FI_ENOSYS), _) => "; this libfabric may have been built without CUDA",
        _ => "; load the nvidia-peermem module, or use a driver and libfabric that have dma-buf",
    };
    format!("cannot register {} bytes: {error}{remedy}", memory.len)
}
