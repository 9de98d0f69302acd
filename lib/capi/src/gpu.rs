//! Readers on devices, and commits and checks that follow a stream or a kernel.

use std::ffi::{c_char, c_void};
use std::time::Duration;

use grainline::ReaderOptions;
use grainline::payload::{
    Backend, KernelReader as mxlKernelReader, KernelWriter as mxlKernelWriter, Stream,
};

use crate::error::{Failure, Outcome, guard};
use crate::instance::{self, mxlInstance};
use crate::layout::mxlGrainInfo;
use crate::pointer::{self, Out};
use crate::reader::{self, mxlFlowReader};
use crate::status::*;
use crate::write_grains;
use crate::writer::{self, mxlFlowWriter};

#[repr(C)]
pub struct mxlStream {
    backend: *const c_char,
    deviceIndex: u32,
    handle: *mut c_void,
}

const MXL_DEVICE_READER_COPY_WITHOUT_PEER_ACCESS: u32 = 1;

/// # Safety
/// The crate's contract on pointer arguments, and the stream is alive during the call.
pub unsafe fn borrow(stream: *const mxlStream) -> Outcome<Stream> {
    // SAFETY: passed on to the caller.
    unsafe {
        let stream = pointer::input(stream, "stream")?;
        let family = pointer::optional_text(stream.backend, "backend")?.unwrap_or("cuda");
        let device = Backend::load(family)?.device(stream.deviceIndex)?;
        Ok(device.borrow_stream(stream.handle.addr())?)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlCreateFlowReaderOnDevice(
    instance: mxlInstance,
    id: *const c_char,
    device: u32,
    flags: u32,
    reader: *mut mxlFlowReader,
) -> mxlStatus {
    guard("mxlCreateFlowReaderOnDevice", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (id, reader) = unsafe { (instance::flow_id(id)?, Out::new(reader, "reader")?) };
        if flags & !MXL_DEVICE_READER_COPY_WITHOUT_PEER_ACCESS != 0 {
            return Err(Failure::argument("`flags` has an unknown bit"));
        }
        let options = ReaderOptions::new()
            .device(device)
            .copy_without_peer_access(flags != 0);
        reader.write(instance::lookup(instance)?.create_private_reader(id, &options)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowWriterCommitGrainOnStream(
    writer: mxlFlowWriter,
    info: *const mxlGrainInfo,
    stream: *const mxlStream,
) -> mxlStatus {
    guard("mxlFlowWriterCommitGrainOnStream", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (info, stream) = unsafe { (pointer::input(info, "grain")?, borrow(stream)?) };
        write_grains::commit(writer, info, Some(&stream))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFlowWriterFlush(writer: mxlFlowWriter, timeout_ns: u64) -> mxlStatus {
    guard("mxlFlowWriterFlush", || {
        Ok(writer::lookup(writer)?
            .grains()?
            .flush(Duration::from_nanos(timeout_ns))?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderCheckGrainAfterStream(
    reader: mxlFlowReader,
    index: u64,
    stamp: u64,
    stream: *const mxlStream,
    timeout_ns: u64,
) -> mxlStatus {
    guard("mxlFlowReaderCheckGrainAfterStream", || {
        // SAFETY: the crate's contract on pointer arguments.
        let stream = unsafe { borrow(stream) }?;
        let grain = reader::of_grains(&*reader::lookup(reader)?)?.stamped(index, stamp);
        Ok(grain
            .check_after(&stream)?
            .wait(Duration::from_nanos(timeout_ns))?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowWriterGetKernelWriter(
    writer: mxlFlowWriter,
    bands: u32,
    parts: u32,
    stream: *const mxlStream,
    handle: *mut mxlKernelWriter,
) -> mxlStatus {
    guard("mxlFlowWriterGetKernelWriter", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (stream, handle) = unsafe { (borrow(stream)?, Out::new(handle, "handle")?) };
        let opened = writer::lookup(writer)?;
        let mut open = opened.open_grain.lock();
        let loan = (open.as_mut()).ok_or(Failure::argument("no grain is open"))?;
        handle.write(loan.kernel_writer(stream.device(), bands, parts)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetKernelReader(
    reader: mxlFlowReader,
    index: u64,
    stamp: u64,
    stream: *const mxlStream,
    handle: *mut mxlKernelReader,
) -> mxlStatus {
    guard("mxlFlowReaderGetKernelReader", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (stream, handle) = unsafe { (borrow(stream)?, Out::new(handle, "handle")?) };
        let grain = reader::of_grains(&*reader::lookup(reader)?)?.stamped(index, stamp);
        handle.write(grain.kernel_reader(stream.device())?);
        Ok(())
    })
}
