//! Pictures of one size, side by side and row under row.

use grainline::{DefinitionBuilder, PixelFormat};

use super::format::Format;

/// A word of v210 holds three samples of 10 bits, in the order Cb Y Cr Y.
const SAMPLE_BITS: usize = 10;
const WORD_MASK: u32 = (1 << 30) - 1;

pub(super) struct Grid {
    columns: usize,
    tile_lines: usize,
    tile_width: usize,
    tile_stride: usize,
    is_v210: bool,
    lines: usize,
    /// Black wherever no tile goes.
    pub picture: Vec<u8>,
}

impl Grid {
    /// The grid for `rows` lines in all, and what its flow is. `None` for audio.
    pub fn new(
        format: &Format,
        columns: usize,
        tile_lines: usize,
        rows: usize,
    ) -> Option<(Self, DefinitionBuilder)> {
        let (width, pixels) = format.pixels()?;
        let grid = Self {
            columns,
            tile_lines,
            tile_width: width as usize,
            tile_stride: format.stride(1),
            is_v210: pixels == PixelFormat::V210,
            lines: (rows / tile_lines).div_ceil(columns) * tile_lines,
            picture: Vec::new(),
        };
        let width = u32::try_from(grid.pitch().saturating_mul(columns)).unwrap_or(u32::MAX);
        let definition = format.define(grid.lines, Some(width));
        Some((grid, definition))
    }

    /// Two pixels of v210 share their chroma, so a tile starts at an even one.
    fn pitch(&self) -> usize {
        (self.tile_width).next_multiple_of(if self.is_v210 { 2 } else { 1 })
    }

    /// Lays out tiles that come one under the other.
    pub fn arrange(&mut self, stacked: &[u8]) -> &[u8] {
        let (stride, pitch, width) = (
            self.picture.len() / self.lines,
            self.pitch(),
            self.tile_width,
        );
        for (row, line) in stacked.chunks(self.tile_stride).enumerate() {
            let (tile, y) = (row / self.tile_lines, row % self.tile_lines);
            let (x, y) = (
                tile % self.columns * pitch,
                tile / self.columns * self.tile_lines + y,
            );
            let to = &mut self.picture[y * stride..][..stride];
            match self.is_v210 {
                true => copy_samples(to, 2 * x, line, width + pitch),
                false => to[4 * x..][..4 * width].copy_from_slice(line),
            }
        }
        &self.picture
    }
}

/// Copies the first `count` samples of a line of v210 to sample `at` of another.
fn copy_samples(to: &mut [u8], at: usize, from: &[u8], count: usize) {
    let (shift, end) = (at % 3 * SAMPLE_BITS, at + count);
    let to = &mut to.as_chunks_mut::<4>().0[at / 3..end.div_ceil(3)];
    let (first, last) = (
        u32::from_le_bytes(to[0]),
        u32::from_le_bytes(to[to.len() - 1]),
    );
    let from = from.as_chunks::<4>().0.iter().chain([&[0; 4]]);
    let mut carried = first & ((1 << shift) - 1);
    for (to, from) in to.iter_mut().zip(from) {
        let word = u32::from_le_bytes(*from) & WORD_MASK;
        *to = (word << shift & WORD_MASK | carried).to_le_bytes();
        carried = word >> (3 * SAMPLE_BITS - shift);
    }
    let kept = WORD_MASK << (((end - 1) % 3 + 1) * SAMPLE_BITS) & WORD_MASK;
    let tail = &mut to[to.len() - 1];
    *tail = (u32::from_le_bytes(*tail) & !kept | last & kept).to_le_bytes();
}

#[cfg(test)]
mod tests {
    use grainline::{Definition, Rate};

    use super::*;

    fn samples(line: &[u8]) -> Vec<u32> {
        let words = line
            .as_chunks()
            .0
            .iter()
            .map(|word| u32::from_le_bytes(*word));
        words
            .flat_map(|word| [0, 10, 20].map(|shift| word >> shift & 0x3ff))
            .collect()
    }

    #[test]
    fn v210_of_any_width_goes_side_by_side() {
        for width in (2..=14).chain([48, 1280, 1281]) {
            let tile = Definition::video(width, 1, Rate::hz(25)).build().unwrap();
            let format = Format::of(&tile).unwrap().0;
            // Five columns, of which the last stays black. Even the tiles' padding has bits set.
            let (mut grid, wall) = Grid::new(&format, 5, 1, 4).unwrap();
            grid.picture = wall.build().unwrap().black_grain();
            let mut expected = samples(&grid.picture);
            let bytes = (0..4 * format.stride(1)).map(|at| (at * at / 7 + 13 * at) as u8);
            let stacked: Vec<_> = bytes.collect();
            let pitch = width.next_multiple_of(2) as usize;
            for (column, line) in stacked.chunks(format.stride(1)).enumerate() {
                let count = width as usize + pitch;
                expected[2 * column * pitch..][..count].copy_from_slice(&samples(line)[..count]);
            }
            assert!(samples(grid.arrange(&stacked)) == expected, "{width} wide");
        }
    }
}
