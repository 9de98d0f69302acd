//! The CUDA payload backend. It has no Rust API: Grainline loads it as `libmxl-payload-cuda.so`.
//!
//! It needs only the NVIDIA driver, which it opens at run time. All its objects live in each
//! device's primary context, and work on a caller's stream runs in that stream's context.

mod context;
mod copy;
mod driver;
mod kernels;
mod linear;
mod pinned;
mod vmm;

use std::ffi::c_void;
use std::sync::Arc;

use cudarc::driver::sys::{
    self, CUdevice_attribute, CUevent, CUpointer_attribute, CUresult, CUstream,
};
use grainline_backend::{
    Access, Backend, Conversion, DeviceInfo, DmaBuf, Driver, Export, Failure, Fold, HANDLE_LEN,
    Memory, Picture, Result, Sharing, Status, Stream, Text, Transfer,
};

use context::Current;
use driver::{cuda, get};
use kernels::{Direction, planar};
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
    fn into_memory(self) -> Memory {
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

/// A 32-bit attribute of an address, which is 0 if the driver does not know the address.
fn pointer_attribute(mut attribute: CUpointer_attribute, address: u64) -> Result<u32> {
    let mut value = 0u32;
    let mut result = (&raw mut value).cast::<c_void>();
    // SAFETY: callers ask for attributes of 32 bits, which go to a local.
    unsafe {
        cuda!(cuPointerGetAttributes(
            1,
            &mut attribute,
            &mut result,
            address
        ))
    }?;
    Ok(value)
}

fn is_ready(query: &str, result: CUresult) -> Result<bool> {
    match result {
        CUresult::CUDA_ERROR_NOT_READY => Ok(false),
        result => driver::check(query, result).map(|()| true),
    }
}

/// Makes an event in the current context.
fn new_event() -> Result<CUevent> {
    // SAFETY: the call has no preconditions.
    unsafe {
        get!(cuEventCreate(
            sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32
        ))
    }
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
        let (device, peer) = (driver::handle(device)?, driver::handle(peer)?);
        // SAFETY: both are devices.
        Ok(unsafe { get!(cuDeviceCanAccessPeer(device, peer)) }? != 0)
    }

    unsafe fn device_of(address: u64) -> Result<u32> {
        let kind = pointer_attribute(
            CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            address,
        )?;
        if kind != sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 {
            let message = format!("{address:#x} is not device memory");
            return Err(Failure::new(Status::INVALID, message));
        }
        pointer_attribute(
            CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            address,
        )
    }

    unsafe fn context(device: u32) -> Result<u64> {
        Ok(context::primary(device)? as u64)
    }

    unsafe fn enter(device: u32) -> Result<()> {
        // SAFETY: the context is retained for ever.
        unsafe { cuda!(cuCtxPushCurrent_v2(context::primary(device)?)) }
    }

    unsafe fn leave() -> Result<()> {
        // SAFETY: the call has no preconditions.
        unsafe { get!(cuCtxPopCurrent_v2()) }.map(drop)
    }

    unsafe fn allocate(device: u32, sharing: Sharing, len: u64) -> Result<Memory> {
        match sharing {
            Sharing::HANDLE => Ok(Resource::Linear(Linear::allocate(device, len)?).into_memory()),
            Sharing::DESCRIPTOR => Ok(Resource::Vmm(Vmm::allocate(device, len)?).into_memory()),
            _ => Err(Failure::new(Status::UNSUPPORTED, "unknown kind of sharing")),
        }
    }

    unsafe fn release(id: u64) -> Result<()> {
        // SAFETY: the id came from `into_memory`, and is released once.
        drop(unsafe { Box::from_raw(id as *mut Resource) });
        Ok(())
    }

    unsafe fn export_handle(device: u32, address: u64, len: u64) -> Result<Export> {
        let (memory, handle) = Linear::export(device, address, len)?;
        Ok(Export {
            memory: Resource::Linear(memory).into_memory(),
            handle,
        })
    }

    unsafe fn import_handle(device: u32, handle: &[u8; HANDLE_LEN]) -> Result<Memory> {
        Ok(Resource::Linear(Linear::import(device, handle)?).into_memory())
    }

    unsafe fn export_descriptor(id: u64) -> Result<i32> {
        // SAFETY: the id came from `into_memory`, and has not been released.
        match unsafe { &*(id as *const Resource) } {
            Resource::Vmm(memory) => memory.export(),
            _ => Err(Failure::new(
                Status::INVALID,
                "only cuMemCreate memory has a descriptor",
            )),
        }
    }

    unsafe fn import_descriptor(device: u32, fd: i32, len: u64, writable: bool) -> Result<Memory> {
        Ok(Resource::Vmm(Vmm::import(device, fd, len, writable)?).into_memory())
    }

    unsafe fn dma_buf(device: u32, address: u64, len: u64) -> Result<DmaBuf> {
        vmm::dma_buf(device, address, len)
    }

    unsafe fn pin(device: u32, address: u64, len: u64, writable: bool) -> Result<u64> {
        let _registration = Pinned::new(device, address, len, writable)?;
        Ok(Resource::Pinned { _registration }.into_memory().id)
    }

    unsafe fn create_stream(device: u32) -> Result<u64> {
        let _current = Current::device(device)?;
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the call has no preconditions.
        Ok(unsafe { get!(cuStreamCreate(flags)) }? as u64)
    }

    unsafe fn destroy_stream(stream: Stream) -> Result<()> {
        on_stream!(stream, cuStreamDestroy_v2(stream))
    }

    unsafe fn synchronize(stream: Stream) -> Result<()> {
        on_stream!(stream, cuStreamSynchronize(stream))
    }

    unsafe fn create_event(device: u32) -> Result<u64> {
        let _current = Current::device(device)?;
        Ok(new_event()? as u64)
    }

    unsafe fn destroy_event(device: u32, event: u64) -> Result<()> {
        let _current = Current::device(device)?;
        // SAFETY: the event is alive, and is destroyed once.
        unsafe { cuda!(cuEventDestroy_v2(event as CUevent)) }
    }

    unsafe fn record_event(stream: Stream, event: u64) -> Result<()> {
        // SAFETY: the table's caller vouches for the stream and the event.
        unsafe {
            let (current, device) = (Current::stream(stream)?, stream.device);
            if current.context == context::primary(device)? {
                return cuda!(cuEventRecord(event as CUevent, stream.handle as CUstream));
            }
            // An event is recorded only in its own context, but can be waited for in any. The
            // driver keeps both helpers until the work that needs them is done.
            let handle = Self::create_stream(device)?;
            let relay = Stream { handle, device };
            let relayed = new_event().and_then(|passed| {
                let waiting = cuda!(cuEventRecord(passed, stream.handle as CUstream))
                    .and_then(|()| Self::wait_event(relay, passed as u64));
                cuda!(cuEventDestroy_v2(passed)).and(waiting)
            });
            (relayed.and_then(|()| Self::record_event(relay, event)))
                .and(Self::destroy_stream(relay))
        }
    }

    unsafe fn query_event(device: u32, event: u64) -> Result<bool> {
        let _current = Current::device(device)?;
        // SAFETY: the event is alive.
        is_ready("cuEventQuery", unsafe {
            sys::cuEventQuery(event as CUevent)
        })
    }

    unsafe fn wait_event(stream: Stream, event: u64) -> Result<()> {
        on_stream!(stream, cuStreamWaitEvent(stream, event as CUevent, 0))
    }

    unsafe fn signal(stream: Stream, address: u64, value: u64) -> Result<()> {
        // SAFETY: the caller vouches for the stream and the address. With no flags, the store
        // follows a fence over the stream's earlier writes.
        unsafe {
            let _current = Current::stream(stream)?;
            let mapped = get!(cuMemHostGetDevicePointer_v2(address as *mut c_void, 0))?;
            cuda!(cuStreamWriteValue64_v2(
                stream.handle as CUstream,
                mapped,
                value,
                0
            ))
        }
    }

    unsafe fn copy(stream: Stream, transfer: &Transfer) -> Result<()> {
        // SAFETY: the table's caller vouches for the stream and the addresses.
        unsafe { copy::local(stream, transfer) }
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
        unsafe { kernels::convert(stream, Direction::Unpack, &planar(picture)?, from, to) }
    }

    unsafe fn pack_v210(stream: Stream, picture: &Picture, to: u64, from: u64) -> Result<()> {
        // SAFETY: the table's caller vouches for the stream and the addresses.
        unsafe { kernels::convert(stream, Direction::Pack, &planar(picture)?, to, from) }
    }

    unsafe fn access(device: u32, address: u64) -> Result<Access> {
        let _current = Current::device(device)?;
        Ok(
            match pointer_attribute(
                CUpointer_attribute::CU_POINTER_ATTRIBUTE_ACCESS_FLAGS,
                address,
            )? {
                0 => Access::NONE,
                1 => Access::READ,
                _ => Access::READ_WRITE,
            },
        )
    }

    unsafe fn copy_peer(stream: Stream, transfer: &Transfer) -> Result<()> {
        // SAFETY: the table's caller vouches for the stream and the addresses.
        unsafe { copy::peer(stream, transfer) }
    }

    unsafe fn is_capturing(stream: Stream) -> Result<bool> {
        let idle = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut status = idle;
        // SAFETY: the stream is alive, and the result goes to a local.
        let result = unsafe {
            let _current = Current::stream(stream)?;
            sys::cuStreamIsCapturing(stream.handle as CUstream, &mut status)
        };
        match result {
            // The default stream cannot be used while a stream that waits for it is captured.
            CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT => Ok(true),
            result => driver::check("cuStreamIsCapturing", result).map(|()| status != idle),
        }
    }

    unsafe fn flush_remote_writes(device: u32) -> Result<()> {
        use CUdevice_attribute::*;
        let scope =
            sys::CUflushGPUDirectRDMAWritesScope::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES;
        let target = sys::CUflushGPUDirectRDMAWritesTarget::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX;
        let by_host =
            sys::CUflushGPUDirectRDMAWritesOptions::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
        let ordering =
            driver::attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
        let options = driver::attribute(
            device,
            CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS,
        );
        // Without the option, CUDA orders such writes before work that is launched after them.
        if ordering >= scope as i32 || options & by_host as i32 == 0 {
            return Ok(());
        }
        let _current = Current::device(device)?;
        // SAFETY: the call has no preconditions.
        unsafe { cuda!(cuFlushGPUDirectRDMAWrites(target, scope)) }
    }

    unsafe fn pci_address(device: u32) -> Result<Text> {
        let (mut text, handle) = (Text::new(""), driver::handle(device)?);
        // SAFETY: the text's length is given.
        unsafe {
            cuda!(cuDeviceGetPCIBusId(
                text.0.as_mut_ptr().cast(),
                text.0.len() as i32,
                handle
            ))
        }?;
        Ok(text)
    }

    unsafe fn map_host(device: u32, address: u64) -> Result<u64> {
        let _current = Current::device(device)?;
        // SAFETY: the driver checks the address.
        unsafe { get!(cuMemHostGetDevicePointer_v2(address as *mut c_void, 0)) }
    }

    unsafe fn is_idle(stream: Stream) -> Result<bool> {
        // SAFETY: the stream is alive.
        unsafe {
            let _current = Current::stream(stream)?;
            is_ready(
                "cuStreamQuery",
                sys::cuStreamQuery(stream.handle as CUstream),
            )
        }
    }

    unsafe fn store(stream: Stream, address: u64, value: u64) -> Result<()> {
        on_stream!(stream, cuStreamWriteValue64_v2(stream, address, value, 0))
    }

    unsafe fn unpack(stream: Stream, conversion: &Conversion, to: u64, from: u64) -> Result<()> {
        // SAFETY: the table's caller vouches for the stream and the addresses.
        unsafe { kernels::convert(stream, Direction::Unpack, conversion, from, to) }
    }

    unsafe fn pack(stream: Stream, conversion: &Conversion, to: u64, from: u64) -> Result<()> {
        // SAFETY: the table's caller vouches for the stream and the addresses.
        unsafe { kernels::convert(stream, Direction::Pack, conversion, to, from) }
    }
}
