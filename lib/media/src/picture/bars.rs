//! The test picture: 75% colour bars over a grey ramp, and a block that moves with the index.

use super::raster::Raster;

const BARS: [[f32; 3]; 8] = [
    [1.0, 1.0, 1.0],
    [0.75, 0.75, 0.0],
    [0.0, 0.75, 0.75],
    [0.0, 0.75, 0.0],
    [0.75, 0.0, 0.75],
    [0.75, 0.0, 0.0],
    [0.0, 0.0, 0.75],
    [0.0, 0.0, 0.0],
];

/// Frames that the block takes to cross the picture.
const SWEEP: u64 = 100;

/// One line for each plane.
type Lines = Vec<Vec<u8>>;

/// Holds three lines instead of a frame, so that it costs no memory at any size.
#[derive(Debug)]
pub(crate) struct Bars {
    raster: Raster,
    bars: Lines,
    ramp: Lines,
    block: Lines,
}

impl Bars {
    pub fn new(mut raster: Raster) -> Self {
        let width = raster.width;
        let block = raster.lines();
        let (mut bars, mut ramp) = (block.clone(), block.clone());
        raster.encode(|x| BARS[x * BARS.len() / width], &mut bars);
        raster.encode(|x| [x as f32 / (width - 1) as f32; 3], &mut ramp);
        Self {
            raster,
            bars,
            ramp,
            block,
        }
    }

    pub fn start_frame(&mut self, number: u64) {
        let width = self.raster.width;
        let left = (number % SWEEP) as usize * width / SWEEP as usize;
        let lit = |x: usize| (x + width - left) % width < width.div_ceil(16);
        self.raster
            .encode(|x| [if lit(x) { 1.0 } else { 0.1 }; 3], &mut self.block);
    }

    /// Copies the frame's bytes from `offset` on.
    pub fn copy(&self, mut offset: usize, mut out: &mut [u8]) {
        for (number, plane) in self.raster.planes.iter().enumerate() {
            while !out.is_empty() && offset < plane.offset + plane.lines * plane.line_size {
                let within = offset - plane.offset;
                let band = match within / plane.line_size * 8 / plane.lines {
                    0..6 => &self.bars,
                    6 => &self.ramp,
                    _ => &self.block,
                };
                let line = &band[number][within % plane.line_size..];
                let length = line.len().min(out.len());
                let (now, later) = out.split_at_mut(length);
                now.copy_from_slice(&line[..length]);
                (offset, out) = (offset + length, later);
            }
        }
    }
}
