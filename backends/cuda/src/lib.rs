//! The CUDA payload backend. It has no Rust API: Grainline loads it as `libmxl-payload-cuda.so`.
//!
//! It needs only the NVIDIA driver, which it opens at run time. All its objects live in each
//! device's primary context, which every call enters and leaves again.

mod driver;
mod kernels;
mod linear;
mod pinned;
mod vmm;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUevent, CUresult, CUstream};
use grainline_backend::{
    Backend, DeviceInfo, DmaBuf, Driver, Export, Failure, Fold, HANDLE_LEN, Memory, Picture,
    Result, Sharing, Status, Stream, Transfer,
};

use driver::{Current, cuda};
use kernels::Direction;
use linear::Linear;
use pinned::Pinned;
use vmm::Vmm;

grainline_backend::export_backend!(Cuda);

struct Cuda;

/// What an id in the table points to.
enum Resource {
    Linear(Arc<Linear>),
    Vmm(Vmm),
    Pinned { _registration: Pinned },
}

impl Resource {
    fn hand_over(self) -> Memory {
        let (address, len) = match &self {
            Self::Linear(memory) => (memory.address, memory.len),
            Self::Vmm(memory) => (memory.address, memory.len),
            Self::Pinned { .. } => (0, 0),
        };
        Memory {
            id: Box::into_raw(Box::new(self)) as u64,
            address,
            len,
        }
    }
}

/// Runs a driver function in a stream's context.
macro_rules! on_stream {
    ($stream:ident, $($call:tt)*) => {
        // SAFETY: the table's caller vouches for the stream, the events and the addresses.
        unsafe {
            let _current = Current::stream($stream)?;
            let $stream = $stream.handle as CUstream;
            cuda!($($call)*)
        }
    };
}

impl Backend for Cuda {
    unsafe fn open() -> Result<Driver> {
        driver::open()
    }

    unsafe fn describe(device: u32) -> Result<DeviceInfo> {
        driver::describe(device)
    }

    unsafe fn free_memory(device: u32) -> Result<u64> {
        let _current = Current::device(device)?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the results go to locals.
        unsafe { cuda!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(free as u64)
    }

    unsafe fn can_access(device: u32, peer: u32) -> Result<bool> {
        driver::can_access(device, peer)
    }

    unsafe fn device_of(address: u64) -> Result<u32> {
        use sys::CUpointer_attribute as Attribute;
        let (mut kind, mut ordinal) = (0u32, -1i32);
        let mut attributes = [
            Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        ];
        let mut results: [*mut c_void; 2] = [(&raw mut kind).cast(), (&raw mut ordinal).cast()];
        // SAFETY: both attributes are 32 bits wide, and go to locals.
        unsafe {
            cuda!(cuPointerGetAttributes(
                2,
                attributes.as_mut_ptr(),
                results.as_mut_ptr(),
                address
            ))
        }?;
        u32::try_from(ordinal)
            .ok()
            .filter(|_| kind == sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32)
            .ok_or_else(|| {
                Failure::new(
                    Status::INVALID,
                    format!("{address:#x} is not device memory"),
                )
            })
    }

    unsafe fn context(device: u32) -> Result<u64> {
        Ok(driver::primary_context(device)? as u64)
    }

    unsafe fn enter(device: u32) -> Result<()> {
        Current::device(device).map(std::mem::forget)
    }

    unsafe fn leave() -> Result<()> {
        driver::leave()
    }

    unsafe fn allocate(device: u32, sharing: Sharing, len: u64) -> Result<Memory> {
        match sharing {
            Sharing::HANDLE => Ok(Resource::Linear(Linear::allocate(device, len)?).hand_over()),
            Sharing::DESCRIPTOR => Ok(Resource::Vmm(Vmm::allocate(device, len)?).hand_over()),
            _ => Err(Failure::new(Status::UNSUPPORTED, "unknown kind of sharing")),
        }
    }

    unsafe fn release(id: u64) -> Result<()> {
        // SAFETY: the id came from `hand_over`, and is released once.
        drop(unsafe { Box::from_raw(id as *mut Resource) });
        Ok(())
    }

    unsafe fn export_handle(device: u32, address: u64, len: u64) -> Result<Export> {
        let (memory, handle) = Linear::export(device, address, len)?;
        Ok(Export {
            memory: Resource::Linear(memory).hand_over(),
            handle,
        })
    }

    unsafe fn import_handle(device: u32, handle: &[u8; HANDLE_LEN]) -> Result<Memory> {
        Ok(Resource::Linear(Linear::import(device, handle)?).hand_over())
    }

    unsafe fn export_descriptor(id: u64) -> Result<i32> {
        // SAFETY: the id came from `hand_over`, and has not been released.
        match unsafe { &*(id as *const Resource) } {
            Resource::Vmm(memory) => memory.export(),
            _ => Err(Failure::new(
                Status::INVALID,
                "only cuMemCreate memory has a descriptor",
            )),
        }
    }

    unsafe fn import_descriptor(device: u32, fd: i32, len: u64, writable: bool) -> Result<Memory> {
        Ok(Resource::Vmm(Vmm::import(device, fd, len, writable)?).hand_over())
    }

    unsafe fn dma_buf(device: u32, address: u64, len: u64) -> Result<DmaBuf> {
        vmm::dma_buf(device, address, len)
    }

    unsafe fn pin(device: u32, address: u64, len: u64, writable: bool) -> Result<u64> {
        let _registration = Pinned::new(device, address, len, writable)?;
        Ok(Resource::Pinned { _registration }.hand_over().id)
    }

    unsafe fn create_stream(device: u32) -> Result<u64> {
        let _current = Current::device(device)?;
        let mut stream = null_mut();
        // SAFETY: the result goes to a local.
        unsafe {
            cuda!(cuStreamCreate(
                &mut stream,
                sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32
            ))
        }?;
        Ok(stream as u64)
    }

    unsafe fn destroy_stream(stream: Stream) -> Result<()> {
        on_stream!(stream, cuStreamDestroy_v2(stream))
    }

    unsafe fn synchronize(stream: Stream) -> Result<()> {
        on_stream!(stream, cuStreamSynchronize(stream))
    }

    unsafe fn create_event(device: u32) -> Result<u64> {
        let _current = Current::device(device)?;
        let mut event = null_mut();
        // SAFETY: the result goes to a local.
        unsafe {
            cuda!(cuEventCreate(
                &mut event,
                sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32
            ))
        }?;
        Ok(event as u64)
    }

    unsafe fn destroy_event(device: u32, event: u64) -> Result<()> {
        let _current = Current::device(device)?;
        // SAFETY: the event is alive, and is destroyed once.
        unsafe { cuda!(cuEventDestroy_v2(event as CUevent)) }
    }

    unsafe fn record_event(stream: Stream, event: u64) -> Result<()> {
        on_stream!(stream, cuEventRecord(event as CUevent, stream))
    }

    unsafe fn query_event(device: u32, event: u64) -> Result<bool> {
        let _current = Current::device(device)?;
        // SAFETY: the event is alive.
        match unsafe { sys::cuEventQuery(event as CUevent) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            result => driver::check("cuEventQuery", result).map(|()| true),
        }
    }

    unsafe fn wait_event(stream: Stream, event: u64) -> Result<()> {
        on_stream!(stream, cuStreamWaitEvent(stream, event as CUevent, 0))
    }

    unsafe fn signal(stream: Stream, address: u64, value: u64) -> Result<()> {
        // SAFETY: the caller vouches for the stream and the address. With no flags, the store
        // follows a fence over the stream's earlier writes.
        unsafe {
            let _current = Current::stream(stream)?;
            let mut mapped = 0;
            cuda!(cuMemHostGetDevicePointer_v2(
                &mut mapped,
                address as *mut c_void,
                0
            ))?;
            cuda!(cuStreamWriteValue64_v2(
                stream.handle as CUstream,
                mapped,
                value,
                0
            ))
        }
    }

    unsafe fn copy(stream: Stream, transfer: &Transfer) -> Result<()> {
        let Transfer {
            to,
            from,
            row_len,
            rows,
        } = *transfer;
        // With unified addressing the driver tells the direction from the addresses, and goes
        // through the host between devices that cannot reach each other.
        if rows == 1 {
            return on_stream!(
                stream,
                cuMemcpyAsync(to.address, from.address, row_len as usize, stream)
            );
        }
        let rectangle = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: memory_type(from.device),
            srcHost: from.address as *const c_void,
            srcDevice: from.address,
            srcArray: null_mut(),
            srcPitch: from.stride as usize,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: memory_type(to.device),
            dstHost: to.address as *mut c_void,
            dstDevice: to.address,
            dstArray: null_mut(),
            dstPitch: to.stride as usize,
            WidthInBytes: row_len as usize,
            Height: rows as usize,
        };
        on_stream!(stream, cuMemcpy2DAsync_v2(&rectangle, stream))
    }

    unsafe fn fill(stream: Stream, address: u64, len: u64, byte: u8) -> Result<()> {
        on_stream!(stream, cuMemsetD8Async(address, byte, len as usize, stream))
    }

    unsafe fn fold(stream: Stream, fold: &Fold) -> Result<()> {
        // SAFETY: the table's caller vouches for the stream and the addresses.
        unsafe { kernels::fold(stream, fold) }
    }

    unsafe fn unpack_v210(stream: Stream, picture: &Picture, to: u64, from: u64) -> Result<()> {
        // SAFETY: the table's caller vouches for the stream and the addresses.
        unsafe { kernels::convert(stream, Direction::Unpack, picture, from, to) }
    }

    unsafe fn pack_v210(stream: Stream, picture: &Picture, to: u64, from: u64) -> Result<()> {
        // SAFETY: the table's caller vouches for the stream and the addresses.
        unsafe { kernels::convert(stream, Direction::Pack, picture, to, from) }
    }
}

fn memory_type(device: i32) -> sys::CUmemorytype {
    match device {
        ..0 => sys::CUmemorytype::CU_MEMORYTYPE_HOST,
        _ => sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
    }
}
