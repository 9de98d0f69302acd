//! A small picture of a video grain, for which only some of its lines are read.

use anyhow::{Result, bail, ensure};
use grainline::{Colorimetry, Definition, Grain, Media, PixelFormat};

use super::packing;

/// 8-bit R'G'B' with square pixels. It shows the fill alone, and of interlaced video one field.
#[derive(Debug, Clone)]
pub struct Thumbnail {
    /// Pixels in a line.
    pub width: u16,
    /// Lines.
    pub height: u16,
    /// Four bytes to a pixel, of which the last is unused.
    pub pixels: Vec<u8>,
}

impl Thumbnail {
    /// Scales a complete grain down, never up, to fit within a width and a height.
    pub fn of(grain: &Grain, definition: &Definition, within: (u16, u16)) -> Result<Self> {
        let (media, layout) = (definition.media(), grain.layout());
        let (
            &Media::Video {
                width: source_width,
                height: source_height,
                pixel_format: format,
                ..
            },
            Some(colorimetry),
        ) = (media, definition.colorimetry())
        else {
            bail!("{media} has no picture");
        };
        let slices = usize::from(layout.total_slices);
        ensure!(
            definition.grain_size() == Some(layout.grain_size) && slices <= source_height as usize,
            "it is damaged: its definition says {media}, but its grains have another size"
        );
        let (wide, high) = definition.pixel_aspect();
        let across = f64::from(source_width) * f64::from(wide) / f64::from(high);
        let down = f64::from(source_height);
        let scale = (f64::from(within.0) / across).min(f64::from(within.1) / down);
        let [width, height] = [across, down].map(|side| (side * scale.min(1.0)).round().max(1.0));
        let (width, height) = (width as usize, height as usize);

        let middle = |nth: usize, of: usize, whole: usize| (2 * nth + 1) * whole / (2 * of);
        let columns = Vec::from_iter((0..width).map(|x| middle(x, width, source_width as usize)));
        let [offset, a, b, c] = to_rgb(format, colorimetry);
        // Where two lines share a slice, its second plane is their chroma. Otherwise it is a key.
        let per_slice = format.lines_per_slice() as usize;
        // Each has room for a whole slice, however a damaged header divides that among the planes.
        let mut lines = vec![vec![0; layout.grain_size / slices]; per_slice];
        let mut codes = vec![[0; 4]; width];
        let mut pixels = vec![0; width * height * 4];
        for (y, row) in pixels.chunks_mut(width * 4).enumerate() {
            let number = middle(y, height, slices * per_slice);
            let slice = (number / per_slice) as u16;
            let planes = layout.byte_ranges(slice..slice + 1).zip([per_slice, 1]);
            for ((bytes, count), line) in planes.zip(&mut lines) {
                let size = bytes.len() / count;
                grain.read_at(bytes.start + number % count * size, &mut line[..size])?;
            }
            let chroma = lines.get(1).map_or(&[][..], Vec::as_slice);
            // Two loops, so that the compiler vectorises the second.
            for (codes, &x) in codes.iter_mut().zip(&columns) {
                *codes = packing::unpack(format, &lines[0], chroma, x);
            }
            for (pixel, &[p, q, r, _]) in row.as_chunks_mut().0.iter_mut().zip(&codes) {
                let (p, q, r) = (f32::from(p), f32::from(q), f32::from(r));
                let level = |i: usize| to_byte(offset[i] + a[i] * p + b[i] * q + c[i] * r);
                *pixel = (level(0) | level(1) << 8 | level(2) << 16).to_le_bytes();
            }
        }
        Ok(Self {
            width: width as u16,
            height: height as u16,
            pixels,
        })
    }
}

/// The R'G'B' levels, from 0 to 255, of codes that are all 0, and what each step of each code adds to them.
fn to_rgb(format: PixelFormat, colorimetry: Colorimetry) -> [[f32; 3]; 4] {
    const STEPS: u16 = 256;
    let (black, white) = (colorimetry.range().black(8), colorimetry.range().white(8));
    let decode = |codes: [u16; 3]| match format {
        PixelFormat::Rgba => {
            codes.map(|code| (f32::from(code) - f32::from(black)) / f32::from(white - black))
        }
        PixelFormat::Nv12 => colorimetry.decode(codes, 8),
        _ => colorimetry.decode(codes, 10),
    };
    let zero = decode([0; 3]);
    let [a, b, c] = [[STEPS, 0, 0], [0, STEPS, 0], [0, 0, STEPS]].map(|codes| {
        std::array::from_fn(|i| (decode(codes)[i] - zero[i]) * 255.0 / f32::from(STEPS))
    });
    [zero.map(|level| level * 255.0), a, b, c]
}

/// Clips and rounds. A cast would do, but takes several times as long.
fn to_byte(level: f32) -> u32 {
    // From 2²³ on, the lowest bits of a float count whole numbers.
    (level.clamp(0.0, 255.0) + 8_388_608.0).to_bits() & 0xff
}
