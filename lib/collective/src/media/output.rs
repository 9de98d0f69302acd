//! An ordinary flow as the output of a live exchange.

use grainline::{Domain, FlowId, Writer, WriterOptions};

use super::format::Format;
use crate::error::Result;
use crate::live::Missing;

/// Pictures of one size, side by side and row under row.
struct Grid {
    columns: usize,
    tile_lines: usize,
    /// The bytes of a tile's line without its padding, and with it.
    tile_width: usize,
    tile_stride: usize,
    stride: usize,
    /// Black wherever no tile goes.
    picture: Vec<u8>,
}

pub(super) struct Output {
    writer: Writer,
    grid: Option<Grid>,
}

impl Output {
    /// `rows` counts the whole result. `tiles` is the number of columns and each picture's lines.
    pub fn create(
        domain: &Domain,
        (id, label): (FlowId, &str),
        format: &Format,
        rows: usize,
        tiles: Option<(usize, usize)>,
    ) -> Result<Self> {
        let wide = tiles
            .map(|(columns, _)| format.widened(columns))
            .transpose()?;
        let rows = tiles.map_or(rows, |(columns, lines)| {
            (rows / lines).div_ceil(columns) * lines
        });
        let definition = wide
            .as_ref()
            .map_or(format, |(wide, _)| wide)
            .define(rows)?
            .id(id)
            .label(label)
            .build()?;
        let writer = domain.writer(&definition, &WriterOptions::new().exclusive(true))?;
        let grid = tiles
            .zip(wide)
            .map(|((columns, tile_lines), (wide, tile_width))| {
                let mut picture = vec![0; rows * wide.stride(1)];
                Missing::Fill(format.blank()).cover(&mut picture);
                Grid {
                    columns,
                    tile_lines,
                    tile_width,
                    tile_stride: format.stride(1),
                    stride: wide.stride(1),
                    picture,
                }
            });
        Ok(Self { writer, grid })
    }

    /// Commits the grain at `start`, or `window` samples from there.
    pub fn write(&mut self, (start, window): (u64, usize), rows: &[u8]) -> Result<()> {
        match &self.writer {
            Writer::Grains(writer) => writer.write(
                start,
                self.grid.as_mut().map_or(rows, |grid| grid.arrange(rows)),
            )?,
            Writer::Samples(writer) => {
                let mut samples = writer.open(start + window as u64, window)?;
                samples.write_planar_bytes(rows)?;
                samples.commit()?;
            }
        }
        Ok(())
    }
}

impl Grid {
    /// Lays out tiles that come one under the other.
    fn arrange(&mut self, stacked: &[u8]) -> &[u8] {
        for (row, line) in stacked.chunks(self.tile_stride).enumerate() {
            let (tile, y) = (row / self.tile_lines, row % self.tile_lines);
            let at = (tile / self.columns * self.tile_lines + y) * self.stride
                + tile % self.columns * self.tile_width;
            self.picture[at..][..self.tile_width].copy_from_slice(&line[..self.tile_width]);
        }
        &self.picture
    }
}
