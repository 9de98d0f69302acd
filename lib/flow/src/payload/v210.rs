//! v210 pictures of any size, to and from planes on a device.

use grainline_backend as abi;

use super::conversion::Conversion;
use super::device::{Region, Stream};
use crate::definition::{Matrix, Range};
use crate::device_error::{DeviceError, Result};
use crate::media::PixelFormat;

/// The layout of an unpacked picture. Planes follow each other, and rows have no padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Samples {
    /// Y, Cb and Cr planes of `u16` from 0 to 1023, with chroma at half the width: FFmpeg's
    /// `yuv422p10le` and GStreamer's `I422_10LE`. Packing saturates larger values.
    Planar16,
    /// The tensor of a [`Conversion`] for narrow range and this matrix. That type takes both from a
    /// flow's definition.
    RgbF32(Matrix),
}

/// The size of a v210 picture, and the layout that it is unpacked to or packed from.
#[derive(Clone, Copy, Debug)]
pub struct Picture {
    planes: abi::Picture,
    rgb: Option<Conversion>,
}

impl Picture {
    /// Describes a picture. Each side has 1 to 65,535 pixels.
    pub fn new(width: u32, height: u32, samples: Samples) -> Result<Self> {
        let sides = 1..=u32::from(u16::MAX);
        ensure!(
            sides.contains(&width) && sides.contains(&height),
            "a picture's sides are 1 to 65535, not {width}x{height}"
        );
        let (samples, matrix) = match samples {
            Samples::Planar16 => (abi::Samples::PLANAR_16, None),
            Samples::RgbF32(matrix) => (abi::Samples::RGB_F32, Some(matrix)),
        };
        let (kr, kb) = matrix.map_or((0.0, 0.0), Matrix::weights);
        let tensor = |it| Conversion::of(PixelFormat::V210, [width, height], it, Range::Narrow);
        Ok(Self {
            planes: abi::Picture {
                width,
                height,
                samples,
                kr,
                kb,
            },
            rgb: matrix.map(tensor),
        })
    }

    /// Bytes of v210.
    pub fn packed_len(&self) -> usize {
        self.planes.packed_len()
    }

    /// Bytes once unpacked.
    pub fn unpacked_len(&self) -> usize {
        self.planes.unpacked_len()
    }

    fn operands(&self, stream: &Stream, packed: Region, planes: Region) -> Result<(u64, u64)> {
        let planes = (planes, self.unpacked_len(), size_of::<u16>());
        stream.separate_operands((packed, self.packed_len(), 16), planes)
    }
}

impl Stream {
    /// Queues the unpacking of a v210 picture, which starts at a multiple of 16. The regions may be
    /// longer than the picture, as a v210a grain is.
    ///
    /// # Safety
    /// See [`Stream`].
    pub unsafe fn unpack_v210(&self, picture: &Picture, to: Region, from: Region) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match picture.rgb.map(|rgb| self.unpack(&rgb, to, from)) {
                None | Some(Err(DeviceError::Unsupported(_))) => {}
                Some(outcome) => return outcome,
            }
            let (from, to) = picture.operands(self, from, to.writable()?)?;
            Ok((self.device().table()).unpack_v210(self.abi(), &picture.planes, to, from)?)
        }
    }

    /// Queues the reverse of [`Self::unpack_v210`]. The padding of each line becomes zeros.
    ///
    /// # Safety
    /// See [`Stream`].
    pub unsafe fn pack_v210(&self, picture: &Picture, to: Region, from: Region) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match picture.rgb.map(|rgb| self.pack(&rgb, to, from)) {
                None | Some(Err(DeviceError::Unsupported(_))) => {}
                Some(outcome) => return outcome,
            }
            let (to, from) = picture.operands(self, to.writable()?, from)?;
            Ok((self.device().table()).pack_v210(self.abi(), &picture.planes, to, from)?)
        }
    }
}
