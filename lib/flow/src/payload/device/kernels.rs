//! The work that a device's processors do: fills, folds and v210 conversions.
//!
//! A bad address in a kernel ruins every context user's work, so all that can be is checked here.

use std::fmt;
use std::str::FromStr;

use grainline_backend::{self as abi, DeviceInfo, MAX_FOLD_INPUTS};

use super::region::Region;
use super::stream::Stream;
use crate::definition::{Definition, Matrix, Range};
use crate::device_error::{DeviceError, Result};
use crate::media::{Media, PixelFormat};

/// The type of the elements of a fold.
// This and `Operator` are in the order of the table's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    Bf16,
    /// `i32`.
    I32,
    /// `u32`.
    U32,
    /// `i64`.
    I64,
    /// `u8`.
    U8,
}

impl Element {
    /// Bytes in one element.
    pub const fn size(self) -> usize {
        abi::Element(self as u32)
            .size()
            .expect("the table knows every element")
    }
}

/// How a fold combines two elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    /// Addition. Integers wrap.
    Sum,
    /// Multiplication. Integers wrap.
    Product,
    /// The lesser. A NaN wins, and -0 is below +0.
    Min,
    /// The greater. A NaN wins, and -0 is below +0.
    Max,
}

/// Lists an enumeration's values, and prints and parses their names.
macro_rules! names {
    ($type:ident, $($value:ident = $name:literal),*) => {
        impl $type {
            /// Every value.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$value),*];
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$value => $name),* })
            }
        }

        impl FromStr for $type {
            type Err = DeviceError;

            fn from_str(name: &str) -> Result<Self> {
                match name {
                    $($name => Ok(Self::$value),)*
                    _ => Err(DeviceError::Invalid(format!("{name:?} is none of {}", [$($name),*].join(", ")))),
                }
            }
        }
    };
}

names! { Element, F32 = "f32", F64 = "f64", F16 = "f16", Bf16 = "bf16", I32 = "i32", U32 = "u32", I64 = "i64", U8 = "u8" }
names! { Operator, Sum = "sum", Product = "product", Min = "min", Max = "max" }

/// The layout of an unpacked picture. Planes follow each other, and rows have no padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Samples {
    /// Y, Cb and Cr planes of `u16` from 0 to 1023, with chroma at half the width: FFmpeg's
    /// `yuv422p10le` and GStreamer's `I422_10LE`. Packing saturates larger values.
    Planar16,
    /// R, G and B planes of `f32`, a 3 × height × width tensor. Black is 0 and white is 1; values
    /// beyond them are kept, and no transfer function is applied. Unpacking gives both pixels of a
    /// pair its chroma, and packing takes their mean and in narrow range keeps to codes 4 to
    /// 1019, so a legal picture survives the round trip exactly.
    RgbF32(Matrix),
}

/// The size of a v210 picture, and the layout that it is unpacked to or packed from.
#[derive(Clone, Copy, Debug)]
pub struct Picture(abi::Picture);

impl Picture {
    /// Describes a narrow-range picture. Each side has 1 to 65,535 pixels.
    pub fn new(width: u32, height: u32, samples: Samples) -> Result<Self> {
        let sides = 1..=u32::from(u16::MAX);
        ensure!(
            sides.contains(&width) && sides.contains(&height),
            "a picture's sides are 1 to 65535, not {width}x{height}"
        );
        let (samples, (kr, kb)) = match samples {
            Samples::Planar16 => (abi::Samples::PLANAR_16, (0.0, 0.0)),
            Samples::RgbF32(matrix) => (abi::Samples::RGB_F32, matrix.weights()),
        };
        Ok(Self(abi::Picture {
            width,
            height,
            samples,
            kr,
            kb,
        }))
    }

    /// A grain of a v210 or v210a flow as [`Samples::RgbF32`], by the flow's own matrix and range.
    pub fn rgb(definition: &Definition) -> Result<Self> {
        let (
            Media::Video {
                width,
                height,
                interlace,
                pixel_format: PixelFormat::V210 | PixelFormat::V210a,
                ..
            },
            Some(colorimetry),
        ) = (*definition.media(), definition.colorimetry())
        else {
            return Err(DeviceError::Invalid(format!(
                "flow {} is not v210",
                definition.id()
            )));
        };
        let lines = height / interlace.grains_per_frame();
        let picture = Self::new(width, lines, Samples::RgbF32(colorimetry.matrix()))?;
        Ok(picture.with_range(colorimetry.range()))
    }

    /// The same picture as [`Samples::Planar16`].
    #[must_use]
    pub fn planar(mut self) -> Self {
        self.0.samples = abi::Samples::PLANAR_16;
        self
    }

    /// Sets the range of the v210 codes, which matters only for RGB.
    #[must_use]
    pub fn with_range(mut self, range: Range) -> Self {
        self.0.samples = match (self.0.samples, range) {
            (abi::Samples::PLANAR_16, _) => abi::Samples::PLANAR_16,
            (_, Range::Narrow) => abi::Samples::RGB_F32,
            (_, Range::Full) => abi::Samples::RGB_F32_FULL_RANGE,
        };
        self
    }

    /// Bytes of v210.
    pub fn packed_len(&self) -> usize {
        self.0.packed_len()
    }

    /// Bytes once unpacked.
    pub fn unpacked_len(&self) -> usize {
        self.0.unpacked_len()
    }
}

impl Stream {
    /// The address of `len` bytes at the start of a region that a kernel is to use.
    fn operand(&self, region: Region, len: usize, alignment: usize) -> Result<u64> {
        let ours = self.device();
        ensure!(
            region.location().is_some(),
            "kernels work on device memory only"
        );
        if let Some(device) = region.location() {
            ensure!(
                device == ours,
                "a kernel on {ours:?} cannot use memory of {device:?}; import or copy it first"
            );
        }
        let address = region.try_slice(0, len)?.address();
        ensure!(
            address.is_multiple_of(alignment as u64),
            "{address:#x} is not a multiple of {alignment}"
        );
        Ok(address)
    }

    /// Queues a fill of device memory.
    ///
    /// # Safety
    /// See [`Stream`].
    pub unsafe fn fill(&self, to: Region, byte: u8) -> Result<()> {
        let (address, len) = (self.operand(to.writable()?, to.len(), 1)?, to.len() as u64);
        if len > 0 {
            // SAFETY: the caller's promise.
            unsafe { self.device().table().fill(self.abi(), address, len, byte) }?;
        }
        Ok(())
    }

    /// Queues an element-wise left fold of 1 to 128 inputs, each as long as `output`, which may be
    /// one of them.
    ///
    /// Every backend gives the same bits: each step is one IEEE operation, 16-bit floats are
    /// accumulated in `f32` and rounded once, and every NaN is stored as the positive quiet one.
    ///
    /// # Safety
    /// See [`Stream`].
    pub unsafe fn fold(
        &self,
        element: Element,
        operator: Operator,
        output: Region,
        inputs: &[Region],
    ) -> Result<()> {
        let (len, size, input_count) = (output.len(), element.size(), inputs.len());
        ensure!(
            (1..=MAX_FOLD_INPUTS).contains(&input_count),
            "a fold has 1 to {MAX_FOLD_INPUTS} inputs, not {input_count}"
        );
        ensure!(
            len % size == 0 && inputs.iter().all(|input| input.len() == len),
            "the arrays of a fold must hold the same whole number of elements"
        );
        if len == 0 {
            return Ok(());
        }
        let mut fold = abi::Fold {
            element: abi::Element(element as u32),
            operator: abi::Operator(operator as u32),
            count: (len / size) as u64,
            output: self.operand(output.writable()?, len, size)?,
            input_count: input_count as u64,
            inputs: [0; MAX_FOLD_INPUTS],
        };
        for (address, input) in fold.inputs.iter_mut().zip(inputs) {
            *address = self.operand(*input, len, size)?;
            let overlaps = (1..len as u64).contains(&address.abs_diff(fold.output));
            ensure!(!overlaps, "a fold's output overlaps part of an input");
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { self.device().table().fold(self.abi(), &fold) }?)
    }

    /// Queues the unpacking of a v210 picture, which starts at a multiple of 16. The regions may be
    /// longer than the picture, as a v210a grain is.
    ///
    /// # Safety
    /// See [`Stream`].
    pub unsafe fn unpack_v210(&self, picture: &Picture, to: Region, from: Region) -> Result<()> {
        let (from, to) = self.picture_operands(picture, from, to.writable()?)?;
        // SAFETY: the caller's promise.
        Ok(unsafe {
            self.device()
                .table()
                .unpack_v210(self.abi(), &picture.0, to, from)
        }?)
    }

    /// Queues the reverse of [`Self::unpack_v210`]. The padding of each line becomes zeros.
    ///
    /// # Safety
    /// See [`Stream`].
    pub unsafe fn pack_v210(&self, picture: &Picture, to: Region, from: Region) -> Result<()> {
        let (to, from) = self.picture_operands(picture, to.writable()?, from)?;
        // SAFETY: the caller's promise.
        Ok(unsafe {
            self.device()
                .table()
                .pack_v210(self.abi(), &picture.0, to, from)
        }?)
    }

    fn picture_operands(
        &self,
        picture: &Picture,
        packed: Region,
        planes: Region,
    ) -> Result<(u64, u64)> {
        let (device, samples) = (self.device(), picture.0.samples);
        if samples == abi::Samples::RGB_F32_FULL_RANGE
            && !device.has(DeviceInfo::CONVERTS_FULL_RANGE)
        {
            let cause = format!("the backend of {device:?} converts only narrow-range v210");
            return Err(DeviceError::Unsupported(cause));
        }
        let sample_size = match samples {
            abi::Samples::PLANAR_16 => size_of::<u16>(),
            _ => size_of::<f32>(),
        };
        let packed = self.operand(packed, picture.packed_len(), 16)?;
        let planes = self.operand(planes, picture.unpacked_len(), sample_size)?;
        ensure!(
            packed.saturating_sub(planes) >= picture.unpacked_len() as u64
                || planes.saturating_sub(packed) >= picture.packed_len() as u64,
            "the packed and unpacked pictures overlap"
        );
        Ok((packed, planes))
    }
}
