//! An ordinary flow as the output of a live exchange.

use grainline::{DefinitionBuilder, Domain, Writer, WriterOptions};

use super::grid::Grid;
use crate::error::Result;

pub(super) struct Output {
    writer: Writer,
    grid: Option<Grid>,
}

impl Output {
    pub fn create(
        domain: &Domain,
        flow: DefinitionBuilder,
        mut grid: Option<Grid>,
    ) -> Result<Self> {
        let definition = flow.build()?;
        (grid.iter_mut()).for_each(|grid| grid.picture = definition.black_grain());
        let writer = domain.writer(&definition, &WriterOptions::new().exclusive(true))?;
        Ok(Self { writer, grid })
    }

    /// Commits the grain at `start`, or `window` samples from there.
    pub fn write(&mut self, (start, window): (u64, usize), rows: &[u8]) -> Result<()> {
        let rows = self.grid.as_mut().map_or(rows, |grid| grid.arrange(rows));
        match &self.writer {
            Writer::Grains(writer) => writer.write(start, rows)?,
            Writer::Samples(writer) => {
                let mut samples = writer.open(start + window as u64, window)?;
                samples.write_planar_bytes(rows)?;
                samples.commit()?;
            }
        }
        Ok(())
    }
}
