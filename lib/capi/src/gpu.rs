//! The calls of `mxl/grainline-gpu.h`.

use std::ffi::{c_char, c_uint, c_void};
use std::time::Duration;

use grainline::payload::{
    Backend, Conversion, DeviceError, Element, KernelReader as mxlKernelReader,
    KernelWriter as mxlKernelWriter, Matrix, Picture, Region, Samples, Stream,
};
use grainline::{Definition, ReaderOptions};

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

#[repr(C)]
pub struct mxlConversion {
    flowDef: *const c_char,
    element: c_uint,
    flags: u32,
    width: u32,
    height: u32,
    mean: [f32; 3],
    deviation: [f32; 3],
}

const MXL_CONVERSION_CHANNELS_LAST: u32 = 1;
const MXL_CONVERSION_INDIRECT: u32 = 2;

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
        let loan =
            (open.as_mut()).ok_or(Failure::fixed(MXL_ERR_INVALID_ARG, "no grain is open"))?;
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

impl mxlConversion {
    /// # Safety
    /// The crate's contract on pointer arguments.
    unsafe fn read(&self) -> Outcome<Conversion> {
        // SAFETY: passed on to the caller.
        let definition = Definition::parse(unsafe { pointer::text(self.flowDef, "flowDef") }?)?;
        let element = (Element::ALL.get(self.element as usize))
            .filter(|_| self.flags & !(MXL_CONVERSION_CHANNELS_LAST | MXL_CONVERSION_INDIRECT) == 0)
            .ok_or(Failure::fixed(
                MXL_ERR_INVALID_ARG,
                "`element` or a bit of `flags` is unknown",
            ))?;
        let deviation = self.deviation.map(|it| if it == 0.0 { 1.0 } else { it });
        let mut conversion = (Conversion::new(&definition))
            .and_then(|it| it.element(*element)?.normalize(self.mean, deviation))
            .map_err(failure)?;
        if (self.width, self.height) != (0, 0) {
            conversion = conversion
                .resize(self.width, self.height)
                .map_err(failure)?;
        }
        if self.flags & MXL_CONVERSION_CHANNELS_LAST != 0 {
            conversion = conversion.channels_last();
        }
        if self.flags & MXL_CONVERSION_INDIRECT != 0 {
            conversion = conversion.indirect();
        }
        Ok(conversion)
    }
}

/// # Safety
/// The crate's contract on pointer arguments, which covers both addresses.
unsafe fn convert(
    [picture, tensor]: [u64; 2],
    conversion: *const mxlConversion,
    stream: *const mxlStream,
    packs: bool,
) -> Outcome {
    // SAFETY: passed on to the caller.
    unsafe {
        let given = pointer::input(conversion, "conversion")?;
        let conversion = given.read()?;
        let (picture_len, tensor_len) = (conversion.picture_len(), conversion.tensor_len());
        if stream.is_null() {
            let [picture, tensor] = [(picture, picture_len), (tensor, tensor_len)]
                .map(|(address, len)| std::ptr::slice_from_raw_parts_mut(address as *mut u8, len));
            return match packs {
                _ if picture.is_null() || tensor.is_null() => {
                    return Err(Failure::fixed(MXL_ERR_INVALID_ARG, "an address is 0"));
                }
                true => conversion.pack(&mut *picture, &*tensor),
                false => conversion.unpack(&mut *tensor, &*picture),
            }
            .map_err(failure);
        }
        let (stream, is_direct) = (borrow(stream)?, given.flags & MXL_CONVERSION_INDIRECT == 0);
        let region = |address, len| stream.device().region_at(address, len).map_err(failure);
        let picture = region(picture, if is_direct { picture_len } else { 8 })?;
        match packs {
            true => stream.pack(&conversion, picture, region(tensor, tensor_len)?),
            false => stream.unpack(&conversion, region(tensor, tensor_len)?, picture),
        }
        .map_err(failure)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlUnpack(
    tensor: u64,
    picture: u64,
    conversion: *const mxlConversion,
    stream: *const mxlStream,
) -> mxlStatus {
    // SAFETY: the crate's contract on pointer arguments.
    guard("mxlUnpack", || unsafe {
        convert([picture, tensor], conversion, stream, false)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlPack(
    picture: u64,
    tensor: u64,
    conversion: *const mxlConversion,
    stream: *const mxlStream,
) -> mxlStatus {
    // SAFETY: the crate's contract on pointer arguments.
    guard("mxlPack", || unsafe {
        convert([picture, tensor], conversion, stream, true)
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
