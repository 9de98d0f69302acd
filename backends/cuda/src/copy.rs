//! Copies on a stream.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUmemorytype, CUstream};
use grainline_backend::{Place, Result, Stream, Transfer};

use crate::context::{self, Current};
use crate::driver::cuda;

fn memory_type(place: Place) -> CUmemorytype {
    match place.device {
        ..0 => CUmemorytype::CU_MEMORYTYPE_HOST,
        _ => CUmemorytype::CU_MEMORYTYPE_DEVICE,
    }
}

/// Copies what the stream's own device can reach.
///
/// # Safety
/// The stream is alive and the addresses are valid.
pub(crate) unsafe fn local(stream: Stream, transfer: &Transfer) -> Result<()> {
    let Transfer { to, from, .. } = *transfer;
    let (len, handle) = (transfer.row_len as usize, stream.handle as CUstream);
    // SAFETY: the caller's promise.
    unsafe {
        let _current = Current::stream(stream)?;
        if transfer.rows == 1 {
            return cuda!(cuMemcpyAsync(to.address, from.address, len, handle));
        }
        let rectangle = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: memory_type(from),
            srcHost: from.address as *const c_void,
            srcDevice: from.address,
            srcArray: null_mut(),
            srcPitch: from.stride as usize,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: memory_type(to),
            dstHost: to.address as *mut c_void,
            dstDevice: to.address,
            dstArray: null_mut(),
            dstPitch: to.stride as usize,
            WidthInBytes: len,
            Height: transfer.rows as usize,
        };
        cuda!(cuMemcpy2DAsync_v2(&rectangle, handle))
    }
}

/// Names each end's context. `cuMemCreate` memory belongs to none, so the plain calls cannot
/// reach it from a device that it is not mapped for.
///
/// # Safety
/// The stream is alive and the addresses are valid.
pub(crate) unsafe fn peer(stream: Stream, transfer: &Transfer) -> Result<()> {
    let Transfer { to, from, .. } = *transfer;
    let (len, rows) = (transfer.row_len as usize, transfer.rows as usize);
    let context = |place: Place| context::primary(place.device.try_into().unwrap_or(stream.device));
    let (target, source, handle) = (context(to)?, context(from)?, stream.handle as CUstream);
    // SAFETY: the caller's promise.
    unsafe {
        let _current = Current::stream(stream)?;
        if rows == 1 && to.device >= 0 && from.device >= 0 {
            return cuda!(cuMemcpyPeerAsync(
                to.address,
                target,
                from.address,
                source,
                len,
                handle
            ));
        }
        let block = sys::CUDA_MEMCPY3D_PEER {
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcMemoryType: memory_type(from),
            srcHost: from.address as *const c_void,
            srcDevice: from.address,
            srcArray: null_mut(),
            srcContext: source,
            srcPitch: from.stride as usize,
            srcHeight: rows,
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstMemoryType: memory_type(to),
            dstHost: to.address as *mut c_void,
            dstDevice: to.address,
            dstArray: null_mut(),
            dstContext: target,
            dstPitch: to.stride as usize,
            dstHeight: rows,
            WidthInBytes: len,
            Height: rows,
            Depth: 1,
        };
        cuda!(cuMemcpy3DPeerAsync(&block, handle))
    }
}
