//! A video flow's frames, line by line.

use anyhow::{Result, bail, ensure};
use grainline::{Definition, Media, PixelFormat};

use super::colour::{self, Matrix, Pixel};
use super::packing::{self, Depth};
use crate::framing::{Framing, Plane};

#[derive(Debug, Clone, Copy)]
enum Packing {
    V210,
    V210AndKey,
    SemiPlanar(Depth),
    Rgba,
}

/// Converts between R'G'B'A and the lines of a frame.
#[derive(Debug)]
pub(crate) struct Raster {
    pub width: usize,
    pub height: usize,
    pub planes: Vec<Plane>,
    packing: Packing,
    matrix: Matrix,
    pixels: Vec<Pixel>,
}

impl Raster {
    pub fn new(definition: &Definition, framing: &Framing) -> Result<Self> {
        let (id, media) = (definition.id(), definition.media());
        let Media::Video {
            width,
            height,
            pixel_format,
            ..
        } = *media
        else {
            bail!("flow {id} holds {media}, which has no picture");
        };
        let packing = match pixel_format {
            PixelFormat::V210 => Packing::V210,
            PixelFormat::V210a => Packing::V210AndKey,
            PixelFormat::Nv12 => Packing::SemiPlanar(Depth::Eight),
            PixelFormat::P010 => Packing::SemiPlanar(Depth::Ten),
            PixelFormat::Rgba => Packing::Rgba,
            other => bail!("flow {id}: {other} pixels cannot be converted"),
        };
        let (width, height) = (width as usize, height as usize);
        ensure!(
            definition.grain_size() == Some(framing.grain_size)
                && framing.planes[0].lines == height,
            "flow {id} is damaged: its definition says {media}, but its grains have another size"
        );
        let matrix = Matrix::named(definition.colorspace().unwrap_or_default());
        Ok(Self {
            width,
            height,
            planes: framing.planes.clone(),
            packing,
            matrix,
            pixels: vec![matrix.pixel([0.0; 3]); width],
        })
    }

    pub fn has_alpha(&self) -> bool {
        matches!(self.packing, Packing::V210AndKey | Packing::Rgba)
    }

    /// Draws a line of opaque colours into `lines`, which holds one line for each plane.
    pub fn encode(&mut self, colour_at: impl Fn(usize) -> [f32; 3], lines: &mut [Vec<u8>]) {
        for (x, pixel) in self.pixels.iter_mut().enumerate() {
            *pixel = self.matrix.pixel(colour_at(x));
        }
        match self.packing {
            Packing::V210 => packing::pack_v210(&self.pixels, &mut lines[0]),
            Packing::V210AndKey => {
                packing::pack_v210(&self.pixels, &mut lines[0]);
                packing::pack_key(&self.pixels, &mut lines[1]);
            }
            Packing::SemiPlanar(depth) => {
                depth.pack_luma(&self.pixels, &mut lines[0]);
                depth.pack_chroma(&self.pixels, &mut lines[1]);
            }
            Packing::Rgba => {
                for (x, pixel) in lines[0].as_chunks_mut().0.iter_mut().enumerate() {
                    let [r, g, b] = colour_at(x).map(colour::byte);
                    *pixel = [r, g, b, u8::MAX];
                }
            }
        }
    }

    /// Reads line `y` of a frame.
    pub fn decode(&mut self, frame: &[u8], y: usize, rgba: &mut [[u8; 4]]) {
        let line = |plane: usize| {
            let plane = &self.planes[plane];
            &frame[plane.line(y * plane.lines / self.height)]
        };
        match self.packing {
            Packing::V210 => packing::unpack_v210(line(0), &mut self.pixels),
            Packing::V210AndKey => {
                packing::unpack_v210(line(0), &mut self.pixels);
                packing::unpack_key(line(1), &mut self.pixels);
            }
            Packing::SemiPlanar(depth) => depth.unpack(line(0), line(1), &mut self.pixels),
            Packing::Rgba => return rgba.as_flattened_mut().copy_from_slice(line(0)),
        }
        for (out, &pixel) in rgba.iter_mut().zip(&self.pixels) {
            *out = self.matrix.rgba(pixel);
        }
    }
}
