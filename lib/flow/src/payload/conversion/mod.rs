//! Pictures as the RGB tensors that models take, and back.

mod host;

use grainline_backend::{self as abi, Pixels};

use super::device::{Element, Region, Stream, if_supported};
use crate::definition::{Definition, Matrix, Range};
use crate::device_error::{DeviceError, Result};
use crate::media::{Media, PixelFormat};

/// A device filters a line in windows, each of which must hold one result's sources.
const MOST_SHRINKING: u32 = 256;

/// How a flow's grains correspond to tensors of R, G and B.
///
/// Unless set, the tensor is `f32` of 3 × lines × width, where black is 0 and white is 1 by the
/// flow's own matrix and range. Values beyond them are kept, and no transfer function is applied.
/// Unpacking gives pixels the chroma that they share, and packing takes their mean and in narrow
/// range avoids the reserved codes, so a legal picture survives a round trip in `f32` exactly.
/// Alpha is left out: packing makes RGBA opaque, and leaves the key of v210a alone.
///
/// The host and every device give the same bits.
///
/// ```
/// use grainline::payload::{Conversion, Element};
/// use grainline::{Definition, Rate};
///
/// let video = Definition::video(1920, 1080, Rate::hz(50)).build()?;
/// let for_model = Conversion::new(&video)?
///     .element(Element::F16)?
///     .resize(224, 224)?
///     .normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])?;
/// let (grain, mut tensor) = (vec![0; for_model.picture_len()], vec![0; 3 * 224 * 224 * 2]);
/// for_model.unpack(&mut tensor, &grain)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Conversion {
    /// All but the arithmetic, which depends on the direction.
    layout: abi::Conversion,
    matrix: Matrix,
    range: Range,
    mean: [f32; 3],
    deviation: [f32; 3],
}

impl Conversion {
    /// For the grains of a video flow.
    pub fn new(definition: &Definition) -> Result<Self> {
        let (
            Media::Video {
                width,
                height,
                interlace,
                pixel_format,
                ..
            },
            Some(colorimetry),
        ) = (*definition.media(), definition.colorimetry())
        else {
            let flow = definition.id();
            return Err(DeviceError::Invalid(format!("flow {flow} is not video")));
        };
        let size = [width, height / interlace.grains_per_frame()];
        let (matrix, range) = (colorimetry.matrix(), colorimetry.range());
        Ok(Self::of(pixel_format, size, matrix, range))
    }

    pub(super) fn of(format: PixelFormat, size: [u32; 2], matrix: Matrix, range: Range) -> Self {
        let [width, height] = size;
        let layout = abi::Conversion {
            pixels: match format {
                PixelFormat::V210 | PixelFormat::V210a => Pixels::V210,
                PixelFormat::Nv12 => Pixels::NV12,
                PixelFormat::P010 => Pixels::P010,
                PixelFormat::Rgba => Pixels::RGBA,
            },
            width,
            height,
            tensor_width: width,
            tensor_height: height,
            ..Default::default()
        };
        Self {
            layout,
            matrix,
            range,
            mean: [0.0; 3],
            deviation: [1.0; 3],
        }
    }

    /// Sets the tensor's type: `F32`, `F16` or `Bf16`.
    pub fn element(mut self, element: Element) -> Result<Self> {
        ensure!(
            matches!(element, Element::F32 | Element::F16 | Element::Bf16),
            "a picture's tensor holds f32, f16 or bf16, not {element}"
        );
        self.layout.element = abi::Element(element as u32);
        Ok(self)
    }

    /// Makes the tensor lines × width × 3.
    #[must_use]
    pub fn channels_last(mut self) -> Self {
        self.layout.flags |= abi::Conversion::CHANNELS_LAST;
        self
    }

    /// Unpacks to another size, with an antialiased bilinear filter. A side is at most 65,535, and
    /// shrinks by at most 256 times.
    pub fn resize(mut self, width: u32, height: u32) -> Result<Self> {
        for (from, to) in [(self.layout.width, width), (self.layout.height, height)] {
            let least = from.div_ceil(MOST_SHRINKING);
            ensure!(
                (least..=u16::MAX.into()).contains(&to),
                "a side of {from} pixels can be resized to between {least} and 65535, not {to}"
            );
        }
        (self.layout.tensor_width, self.layout.tensor_height) = (width, height);
        Ok(self)
    }

    /// Makes each channel of the tensor `(value - mean) / deviation`. Packing undoes it.
    pub fn normalize(self, mean: [f32; 3], deviation: [f32; 3]) -> Result<Self> {
        ensure!(
            mean.iter().all(|mean| mean.abs() <= 1e9)
                && deviation.iter().all(|it| (1e-9..=1e9).contains(&it.abs())),
            "cannot normalize by a mean of {mean:?} and a deviation of {deviation:?}"
        );
        Ok(Self {
            mean,
            deviation,
            ..self
        })
    }

    /// For a graph, whose grain changes from launch to launch: a stream takes, in place of the
    /// picture, a word of device memory that holds its address when the kernel runs. While that is
    /// 0, the kernel does nothing. [`GraphFilter`](crate::GraphFilter) has such words.
    #[must_use]
    pub fn indirect(mut self) -> Self {
        self.layout.flags |= abi::Conversion::INDIRECT;
        self
    }

    /// Bytes of the picture, which is at the start of a grain.
    pub fn picture_len(&self) -> usize {
        self.layout.picture_len()
    }

    /// Bytes of the tensor.
    pub fn tensor_len(&self) -> usize {
        self.layout.tensor_len()
    }

    /// Unpacks on this thread. The tensor's elements are in native byte order.
    pub fn unpack(&self, tensor: &mut [u8], picture: &[u8]) -> Result<()> {
        self.check_slices(tensor, picture)?;
        host::unpack(&self.unpacking(), tensor, picture);
        Ok(())
    }

    /// Packs on this thread. The padding of each line becomes zeros.
    pub fn pack(&self, picture: &mut [u8], tensor: &[u8]) -> Result<()> {
        self.check_slices(tensor, picture)?;
        host::pack(&self.packing()?, picture, tensor);
        Ok(())
    }

    fn check_slices(&self, tensor: &[u8], picture: &[u8]) -> Result<()> {
        let (found, needed) = (
            [picture.len(), tensor.len()],
            [self.picture_len(), self.tensor_len()],
        );
        ensure!(
            found[0] >= needed[0] && found[1] == needed[1],
            "the picture and the tensor need {needed:?} bytes, and have {found:?}"
        );
        ensure!(
            !self.layout.has(abi::Conversion::INDIRECT),
            "an indirect conversion runs only on a stream"
        );
        Ok(())
    }

    fn bits(&self) -> u32 {
        match self.layout.pixels {
            Pixels::V210 | Pixels::P010 => 10,
            _ => 8,
        }
    }

    /// The codes of black, each component's span of codes, and the matrices to and from RGB.
    fn colours(&self) -> ([f32; 3], [f64; 3], [[[f64; 3]; 3]; 2]) {
        let (range, bits) = (self.range, self.bits());
        let black = f32::from(range.black(bits));
        let luma = f64::from(range.white(bits) - range.black(bits));
        if self.layout.pixels == Pixels::RGBA {
            let identity = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
            return ([black; 3], [luma; 3], [identity; 2]);
        }
        let (grey, chroma) = (range.neutral(bits).into(), range.chroma_span(bits).into());
        let [kr, kb] = <[f32; 2]>::from(self.matrix.weights()).map(f64::from);
        let (kg, red, blue) = (1.0 - kr - kb, 2.0 * (1.0 - kr), 2.0 * (1.0 - kb));
        let to_rgb = [
            [1.0, 0.0, red],
            [1.0, -blue * kb / kg, -red * kr / kg],
            [1.0, blue, 0.0],
        ];
        let from_rgb = [
            [kr, kg, kb],
            [-kr / blue, -kg / blue, 0.5],
            [0.5, -kg / red, -kb / red],
        ];
        (
            [black, grey, grey],
            [luma, chroma, chroma],
            [to_rgb, from_rgb],
        )
    }

    /// What black is in the tensor.
    fn black(&self) -> [f32; 3] {
        std::array::from_fn(|channel| 0.0 - self.mean[channel] / self.deviation[channel])
    }

    fn unpacking(&self) -> abi::Conversion {
        let (before, spans, [to_rgb, _]) = self.colours();
        abi::Conversion {
            before,
            matrix: matrix_of(|channel, code| {
                to_rgb[channel][code] / spans[code] / f64::from(self.deviation[channel])
            }),
            after: self.black(),
            ..self.layout
        }
    }

    fn packing(&self) -> Result<abi::Conversion> {
        ensure!(!self.layout.resizes(), "packing cannot resize");
        let (after, spans, [_, from_rgb]) = self.colours();
        // In narrow range, the outermost codes are reserved for timing in SDI.
        let reserved = self.range.black(self.bits()) / 16;
        Ok(abi::Conversion {
            before: self.black(),
            matrix: matrix_of(|code, channel| {
                from_rgb[code][channel] * spans[code] * f64::from(self.deviation[channel])
            }),
            after,
            limits: [reserved, Range::Full.white(self.bits()) - reserved].map(f32::from),
            ..self.layout
        })
    }
}

fn matrix_of(entry: impl Fn(usize, usize) -> f64) -> [[f32; 3]; 3] {
    [0, 1, 2].map(|row| [0, 1, 2].map(|column| entry(row, column) as f32))
}

impl Stream {
    /// Queues the unpacking of a picture, which starts at a multiple of 16. The regions may be
    /// longer than needed.
    ///
    /// # Safety
    /// See [`Stream`].
    pub unsafe fn unpack(&self, conversion: &Conversion, to: Region, from: Region) -> Result<()> {
        let (from, to) = self.conversion_operands(&conversion.layout, from, to.writable()?)?;
        let table = self.device().table();
        // SAFETY: the caller's promise.
        self.converted(unsafe { table.unpack(self.abi(), &conversion.unpacking(), to, from) })
    }

    /// Queues the reverse of [`Self::unpack`].
    ///
    /// # Safety
    /// See [`Stream`].
    pub unsafe fn pack(&self, conversion: &Conversion, to: Region, from: Region) -> Result<()> {
        let (to, from) = self.conversion_operands(&conversion.layout, to.writable()?, from)?;
        let table = self.device().table();
        // SAFETY: the caller's promise.
        self.converted(unsafe { table.pack(self.abi(), &conversion.packing()?, to, from) })
    }

    fn conversion_operands(
        &self,
        layout: &abi::Conversion,
        picture: Region,
        tensor: Region,
    ) -> Result<(u64, u64)> {
        let picture = match layout.has(abi::Conversion::INDIRECT) {
            true => (picture, 8, 8),
            false => (picture, layout.picture_len(), 16),
        };
        let size = layout.element.size().unwrap_or(1);
        self.separate_operands(picture, (tensor, layout.tensor_len(), size))
    }

    fn converted(&self, outcome: abi::Result<()>) -> Result<()> {
        if_supported(outcome)?.ok_or_else(|| {
            let device = self.device();
            DeviceError::Unsupported(format!("the backend of {device:?} makes no tensors"))
        })
    }
}
