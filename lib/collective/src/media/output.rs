//! An ordinary flow as the output of a live exchange.

use grainline::{Definition, DefinitionBuilder, Domain, Error, Writer, WriterOptions};

use super::grid::Grid;
use crate::error::Result;

pub(super) struct Output {
    domain: Domain,
    definition: Definition,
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
        Ok(Self {
            writer: writer_of(domain, &definition)?,
            domain: domain.clone(),
            definition,
            grid,
        })
    }

    /// Commits the grain at `start`, or `window` samples from there.
    pub fn write(&mut self, span: (u64, usize), rows: &[u8]) -> Result<()> {
        let rows = self.grid.as_mut().map_or(rows, |grid| grid.arrange(rows));
        match commit(&self.writer, span, rows) {
            Err(Error::Gone { flow, .. }) => {
                tracing::warn!("flow {flow} was removed from the domain, and is made again");
                self.writer = writer_of(&self.domain, &self.definition)?;
                Ok(commit(&self.writer, span, rows)?)
            }
            other => Ok(other?),
        }
    }
}

fn writer_of(domain: &Domain, definition: &Definition) -> Result<Writer, Error> {
    domain.writer(definition, &WriterOptions::new().exclusive(true))
}

fn commit(writer: &Writer, (start, window): (u64, usize), rows: &[u8]) -> Result<(), Error> {
    match writer {
        Writer::Grains(writer) => writer.write(start, rows),
        Writer::Samples(writer) => {
            let mut samples = writer.open(start + window as u64, window)?;
            samples.write_planar_bytes(rows)?;
            samples.commit()
        }
    }
}
