//! The calls of `mxl/grainline-gpu.h`.

use std::ffi::{c_char, c_uint, c_void};
use std::time::Duration;

use grainline::ReaderOptions;
use grainline::payload::{Backend, DeviceError, Matrix, Picture, Region, Samples, Stream};

use crate::call::{Failure, Outcome, guard};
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

pub type mxlSampleLayout = c_uint;
const MXL_SAMPLE_LAYOUT_PLANAR_16: mxlSampleLayout = 0;
const MXL_SAMPLE_LAYOUT_RGB_F32_BT601: mxlSampleLayout = 1;
const MXL_SAMPLE_LAYOUT_RGB_F32_BT709: mxlSampleLayout = 2;
const MXL_SAMPLE_LAYOUT_RGB_F32_BT2020: mxlSampleLayout = 3;

fn failure(error: DeviceError) -> Failure {
    grainline::Error::from(error).into()
}

/// # Safety
/// The crate's contract on pointer arguments, and the stream is alive during the call.
pub unsafe fn borrow(stream: *const mxlStream) -> Outcome<Stream> {
    // SAFETY: passed on to the caller.
    unsafe {
        let stream = pointer::input(stream, "stream")?;
        let family = pointer::optional_text(stream.backend, "backend")?.unwrap_or("cuda");
        let device = Backend::load(family).and_then(|backend| backend.device(stream.deviceIndex));
        device
            .map_err(failure)?
            .borrow_stream(stream.handle.addr())
            .map_err(failure)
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
            return Err(Failure::fixed(
                MXL_ERR_INVALID_ARG,
                "`flags` has an unknown bit",
            ));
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
        write_grains::commit_on(writer, info, &stream)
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

/// A picture, and the regions of its packed and unpacked forms.
fn operands(
    stream: &Stream,
    [v210, planes]: [u64; 2],
    [width, height]: [u32; 2],
    layout: mxlSampleLayout,
) -> Outcome<(Picture, Region, Region)> {
    let samples = match layout {
        MXL_SAMPLE_LAYOUT_PLANAR_16 => Samples::Planar16,
        MXL_SAMPLE_LAYOUT_RGB_F32_BT601 => Samples::RgbF32(Matrix::Bt601),
        MXL_SAMPLE_LAYOUT_RGB_F32_BT709 => Samples::RgbF32(Matrix::Bt709),
        MXL_SAMPLE_LAYOUT_RGB_F32_BT2020 => Samples::RgbF32(Matrix::Bt2020),
        _ => {
            return Err(Failure::fixed(
                MXL_ERR_INVALID_ARG,
                "`layout` is not a sample layout",
            ));
        }
    };
    let picture = Picture::new(width, height, samples).map_err(failure)?;
    // A kernel with a bad address would end all use of the device in this process.
    let region = |address, len| stream.device().region_at(address, len).map_err(failure);
    Ok((
        picture,
        region(v210, picture.packed_len())?,
        region(planes, picture.unpacked_len())?,
    ))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlUnpackV210(
    planes: u64,
    v210: u64,
    width: u32,
    height: u32,
    layout: mxlSampleLayout,
    stream: *const mxlStream,
) -> mxlStatus {
    // SAFETY: the crate's contract on pointer arguments, which covers the device addresses.
    guard("mxlUnpackV210", || unsafe {
        let stream = borrow(stream)?;
        let (picture, v210, planes) = operands(&stream, [v210, planes], [width, height], layout)?;
        stream.unpack_v210(&picture, planes, v210).map_err(failure)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlPackV210(
    v210: u64,
    planes: u64,
    width: u32,
    height: u32,
    layout: mxlSampleLayout,
    stream: *const mxlStream,
) -> mxlStatus {
    // SAFETY: the crate's contract on pointer arguments, which covers the device addresses.
    guard("mxlPackV210", || unsafe {
        let stream = borrow(stream)?;
        let (picture, v210, planes) = operands(&stream, [v210, planes], [width, height], layout)?;
        stream.pack_v210(&picture, v210, planes).map_err(failure)
    })
}
