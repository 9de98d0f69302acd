//! The work that a device's processors do: fills, folds and v210 conversions.
//!
//! A bad address in a kernel ruins every context user's work, so all that can be is checked here.

use std::fmt;
use std::str::FromStr;

use grainline_backend::{self as abi, MAX_FOLD_INPUTS};

use super::region::Region;
use super::stream::{Stream, writable};
use crate::definition::Matrix;
use crate::device_error::{DeviceError, Result};

/// The type of the elements of a fold.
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
        self.code().size().expect("the table knows every element")
    }

    const fn code(self) -> abi::Element {
        match self {
            Self::F32 => abi::Element::F32,
            Self::F64 => abi::Element::F64,
            Self::F16 => abi::Element::F16,
            Self::Bf16 => abi::Element::BF16,
            Self::I32 => abi::Element::I32,
            Self::U32 => abi::Element::U32,
            Self::I64 => abi::Element::I64,
            Self::U8 => abi::Element::U8,
        }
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
    /// pair its chroma, and packing takes their mean and keeps to codes 4 to 1019, so a legal
    /// picture survives the round trip exactly.
    RgbF32(Matrix),
}

/// The size of a v210 picture, and the layout that it is unpacked to or packed from.
#[derive(Clone, Copy, Debug)]
pub struct Picture(abi::Picture);

impl Picture {
    const LONGEST_SIDE: u32 = 65_535;

    /// Describes a picture. Each side has 1 to 65,535 pixels.
    pub fn new(width: u32, height: u32, samples: Samples) -> Result<Self> {
        if [width, height]
            .iter()
            .any(|side| !(1..=Self::LONGEST_SIDE).contains(side))
        {
            let message = format!(
                "a picture's sides are 1 to {}, not {width}x{height}",
                Self::LONGEST_SIDE
            );
            return Err(DeviceError::Invalid(message));
        }
        let (samples, kr, kb) = match samples {
            Samples::Planar16 => (abi::Samples::PLANAR_16, 0.0, 0.0),
            Samples::RgbF32(matrix) => (
                abi::Samples::RGB_F32,
                matrix.weights().0,
                matrix.weights().1,
            ),
        };
        Ok(Self(abi::Picture {
            width,
            height,
            samples,
            kr,
            kb,
        }))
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
        let Some(device) = region.location() else {
            return Err(DeviceError::Invalid(
                "kernels work on device memory only".into(),
            ));
        };
        self.same_backend(device)?;
        if device != self.device() {
            return Err(DeviceError::Invalid(format!(
                "a kernel on {:?} cannot use memory of {device:?}; import or copy it first",
                self.device()
            )));
        }
        let address = region.try_slice(0, len)?.address();
        match address.is_multiple_of(alignment as u64) {
            true => Ok(address),
            false => Err(DeviceError::Invalid(format!(
                "{address:#x} is not a multiple of {alignment}"
            ))),
        }
    }

    /// Queues a fill of device memory.
    ///
    /// # Safety
    /// See [`Stream`].
    pub unsafe fn fill(&self, to: Region, byte: u8) -> Result<()> {
        let address = self.operand(writable(to)?, to.len(), 1)?;
        if to.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        self.call(|table, stream| unsafe { (table.fill)(stream, address, to.len() as u64, byte) })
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
        let (len, size) = (output.len(), element.size());
        if !(1..=MAX_FOLD_INPUTS).contains(&inputs.len()) {
            let message = format!(
                "a fold has 1 to {MAX_FOLD_INPUTS} inputs, not {}",
                inputs.len()
            );
            return Err(DeviceError::Invalid(message));
        }
        if len % size != 0 || inputs.iter().any(|input| input.len() != len) {
            let message = "the arrays of a fold must hold the same whole number of elements";
            return Err(DeviceError::Invalid(message.into()));
        }
        if len == 0 {
            return Ok(());
        }
        let mut fold = abi::Fold {
            element: element.code(),
            operator: match operator {
                Operator::Sum => abi::Operator::SUM,
                Operator::Product => abi::Operator::PRODUCT,
                Operator::Min => abi::Operator::MIN,
                Operator::Max => abi::Operator::MAX,
            },
            count: (len / size) as u64,
            output: self.operand(writable(output)?, len, size)?,
            input_count: inputs.len() as u64,
            inputs: [0; MAX_FOLD_INPUTS],
        };
        for (address, input) in fold.inputs.iter_mut().zip(inputs) {
            *address = self.operand(*input, len, size)?;
            if (1..len as u64).contains(&address.abs_diff(fold.output)) {
                return Err(DeviceError::Invalid(
                    "a fold's output overlaps part of an input".into(),
                ));
            }
        }
        // SAFETY: the caller's promise.
        self.call(|table, stream| unsafe { (table.fold)(stream, &fold) })
    }

    /// Queues the unpacking of a v210 picture, which starts at a multiple of 16. The regions may be
    /// longer than the picture, as a v210a grain is.
    ///
    /// # Safety
    /// See [`Stream`].
    pub unsafe fn unpack_v210(&self, picture: &Picture, to: Region, from: Region) -> Result<()> {
        let (from, to) = self.picture_operands(picture, from, writable(to)?)?;
        // SAFETY: the caller's promise.
        self.call(|table, stream| unsafe { (table.unpack_v210)(stream, &picture.0, to, from) })
    }

    /// Queues the reverse of [`Self::unpack_v210`]. The padding of each line becomes zeros.
    ///
    /// # Safety
    /// See [`Stream`].
    pub unsafe fn pack_v210(&self, picture: &Picture, to: Region, from: Region) -> Result<()> {
        let (to, from) = self.picture_operands(picture, writable(to)?, from)?;
        // SAFETY: the caller's promise.
        self.call(|table, stream| unsafe { (table.pack_v210)(stream, &picture.0, to, from) })
    }

    fn picture_operands(
        &self,
        picture: &Picture,
        packed: Region,
        planes: Region,
    ) -> Result<(u64, u64)> {
        let sample = if picture.0.samples == abi::Samples::PLANAR_16 {
            2
        } else {
            4
        };
        let packed = self.operand(packed, picture.packed_len(), 16)?;
        let planes = self.operand(planes, picture.unpacked_len(), sample)?;
        if packed.saturating_sub(planes) < picture.unpacked_len() as u64
            && planes.saturating_sub(packed) < picture.packed_len() as u64
        {
            return Err(DeviceError::Invalid(
                "the packed and unpacked pictures overlap".into(),
            ));
        }
        Ok((packed, planes))
    }
}
