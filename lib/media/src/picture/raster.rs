//! A video flow's frames, line by line, in the flow's own range and matrix.

use anyhow::{Result, bail, ensure};
use grainline::{Colorimetry, Definition, Media, PixelFormat};

use super::packing::{self, Codes};
use crate::framing::{Framing, Plane};

/// R', G', B' and alpha, each from 0 to 1.
type Colour = [f32; 4];

/// Converts between colours and the lines of a frame.
#[derive(Debug)]
pub(crate) struct Raster {
    pub width: usize,
    pub height: usize,
    pub planes: Vec<Plane>,
    format: PixelFormat,
    bits: u32,
    colorimetry: Colorimetry,
    pixels: Vec<Codes>,
}

impl Raster {
    pub fn new(definition: &Definition, framing: &Framing) -> Result<Self> {
        let (id, media) = (definition.id(), definition.media());
        let (
            &Media::Video {
                width,
                height,
                pixel_format,
                ..
            },
            Some(colorimetry),
        ) = (media, definition.colorimetry())
        else {
            bail!("flow {id} holds {media}, which has no picture");
        };
        let bits = match pixel_format {
            PixelFormat::V210 | PixelFormat::V210a | PixelFormat::P010 => 10,
            PixelFormat::Nv12 | PixelFormat::Rgba => 8,
            other => bail!("flow {id}: {other} pixels cannot be converted"),
        };
        let (width, height) = (width as usize, height as usize);
        ensure!(
            framing.planes[0].lines == height,
            "flow {id} is damaged: its definition says {media}, but its grains have other lines"
        );
        Ok(Self {
            width,
            height,
            planes: framing.planes.clone(),
            format: pixel_format,
            bits,
            colorimetry,
            pixels: vec![[0; 4]; width],
        })
    }

    pub fn has_alpha(&self) -> bool {
        matches!(self.format, PixelFormat::V210a | PixelFormat::Rgba)
    }

    /// One line for each plane, to [`encode`](Self::encode) into.
    pub fn lines(&self) -> Vec<Vec<u8>> {
        let line = |plane: &Plane| vec![0; plane.line_size];
        self.planes.iter().map(line).collect()
    }

    /// Draws one opaque line of the picture.
    pub fn encode(&mut self, colour_at: impl Fn(usize) -> [f32; 3], lines: &mut [Vec<u8>]) {
        let scales = self.scales();
        for (x, codes) in self.pixels.iter_mut().enumerate() {
            let [r, g, b] = colour_at(x);
            let colour = [r, g, b, 1.0];
            *codes = std::array::from_fn(|c| (scales[c].0 + scales[c].1 * colour[c] + 0.5) as u16);
            if self.format != PixelFormat::Rgba {
                codes[..3].copy_from_slice(&self.colorimetry.encode([r, g, b], self.bits));
            }
        }
        packing::pack(self.format, &self.pixels, lines);
    }

    /// Line `y` of a frame. Nothing is clipped, and alpha means nothing unless the frame has some.
    pub fn decode<'a>(&'a self, frame: &'a [u8], y: usize) -> impl Iterator<Item = Colour> + 'a {
        let line = |plane: usize| match self.planes.get(plane) {
            Some(plane) => &frame[plane.line(y * plane.lines / self.height)],
            None => &[][..],
        };
        let (first, second, scales) = (line(0), line(1), self.scales());
        (0..self.width).map(move |x| {
            let codes @ [y, cb, cr, _] = packing::unpack(self.format, first, second, x);
            let mut colour: Colour =
                std::array::from_fn(|c| (f32::from(codes[c]) - scales[c].0) / scales[c].1);
            if self.format != PixelFormat::Rgba {
                colour[..3].copy_from_slice(&self.colorimetry.decode([y, cb, cr], self.bits));
            }
            colour
        })
    }

    /// Each component's code of 0, and its span up to 1. A key has the range of luma, as on SDI,
    /// but the alpha of RGBA always uses every code.
    fn scales(&self) -> [(f32, f32); 4] {
        let range = self.colorimetry.range();
        let (black, white) = (range.black(self.bits), range.white(self.bits));
        let mut scales = [(black.into(), (white - black).into()); 4];
        if self.format == PixelFormat::Rgba {
            scales[3] = (0.0, u8::MAX.into());
        }
        scales
    }
}
