//! Pictures to and from tensors and planes.

use std::ffi::{c_char, c_uint};

use grainline::Definition;
use grainline::payload::{Conversion, Element, Matrix, Picture, Region, Samples, Stream};

use crate::error::{Failure, Outcome, guard};
use crate::gpu::{borrow, mxlStream};
use crate::pointer;
use crate::status::*;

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

impl mxlConversion {
    /// # Safety
    /// The crate's contract on pointer arguments.
    unsafe fn read(&self) -> Outcome<Conversion> {
        // SAFETY: passed on to the caller.
        let definition = Definition::parse(unsafe { pointer::text(self.flowDef, "flowDef") }?)?;
        let element = (Element::ALL.get(self.element as usize))
            .filter(|_| self.flags & !(MXL_CONVERSION_CHANNELS_LAST | MXL_CONVERSION_INDIRECT) == 0)
            .ok_or(Failure::argument(
                "`element` or a bit of `flags` is unknown",
            ))?;
        let deviation = self.deviation.map(|it| if it == 0.0 { 1.0 } else { it });
        let mut conversion = Conversion::new(&definition)?
            .element(*element)?
            .normalize(self.mean, deviation)?;
        if (self.width, self.height) != (0, 0) {
            conversion = conversion.resize(self.width, self.height)?;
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
                    return Err(Failure::argument("an address is 0"));
                }
                true => conversion.pack(&mut *picture, &*tensor),
                false => conversion.unpack(&mut *tensor, &*picture),
            }
            .map_err(Failure::from);
        }
        let (stream, is_direct) = (borrow(stream)?, given.flags & MXL_CONVERSION_INDIRECT == 0);
        let region = |address, len| stream.device().region_at(address, len);
        let picture = region(picture, if is_direct { picture_len } else { 8 })?;
        match packs {
            true => stream.pack(&conversion, picture, region(tensor, tensor_len)?),
            false => stream.unpack(&conversion, region(tensor, tensor_len)?, picture),
        }
        .map_err(Failure::from)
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
            return Err(Failure::argument("`layout` is not a sample layout"));
        }
    };
    let picture = Picture::new(width, height, samples)?;
    // A kernel with a bad address would end all use of the device in this process.
    let region = |address, len| stream.device().region_at(address, len);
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
        Ok(stream.unpack_v210(&picture, planes, v210)?)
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
        Ok(stream.pack_v210(&picture, v210, planes)?)
    })
}
