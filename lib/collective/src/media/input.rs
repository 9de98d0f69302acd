//! An ordinary flow as the input of a live exchange. Its writer may stop, die and come back.

use std::time::Duration;

use grainline::{Domain, FlowId, Interrupt, Reader, ReaderOptions};

use super::format::Format;
use crate::deadline::Deadline;
use crate::error::{Error, Result};

pub(super) struct Input {
    pub id: FlowId,
    pub format: Format,
    pub rows: usize,
    /// Whether the last index was read.
    pub present: bool,
    reader: Option<Reader>,
    /// Whether it has been said that the flow came back in another format.
    warned: bool,
}

impl Input {
    /// Waits until the deadline for the flow to exist, and learns its format.
    pub fn find(domain: &Domain, id: FlowId, deadline: &Deadline) -> Result<Self> {
        let definition = loop {
            match domain.definition(id) {
                Err(absent @ grainline::Error::NotFound { .. }) => match deadline.pause(Vec::new())
                {
                    Err(Error::TimedOut { .. }) => return Err(absent.into()),
                    other => other?,
                },
                other => break other?,
            }
        };
        let (format, rows) = Format::of(&definition)?;
        Ok(Self {
            id,
            format,
            rows,
            present: true,
            reader: None,
            warned: false,
        })
    }

    fn attach(&mut self, domain: &Domain, interrupt: &Interrupt) -> Option<Reader> {
        let reader = domain
            .reader_with(self.id, &ReaderOptions::new().interrupt(interrupt.clone()))
            .ok()?;
        let found = Format::of(&reader.definition().ok()?).ok();
        let same = found.is_some_and(|(format, rows)| format == self.format && rows == self.rows);
        if !same && !self.warned {
            tracing::warn!(
                "flow {} has come back in another format, and is left out",
                self.id
            );
        }
        self.warned = !same;
        same.then_some(reader)
    }

    /// Copies the grain at `start`, or `window` samples from there, if they come within `timeout`.
    /// If not, `output` may have been written to.
    pub fn read(
        &mut self,
        domain: &Domain,
        interrupt: &Interrupt,
        (start, window): (u64, usize),
        output: &mut [u8],
        timeout: Duration,
    ) -> Result<()> {
        // Nobody waits for a writer that is dead, so the output keeps its usual latency.
        let timeout = if self.present || domain.is_active(self.id).unwrap_or(false) {
            timeout
        } else {
            Duration::ZERO
        };
        if !self.present && self.reader.as_ref().is_some_and(Reader::is_gone) {
            self.reader = None;
        }
        self.reader = self
            .reader
            .take()
            .or_else(|| self.attach(domain, interrupt));
        let copied = match &self.reader {
            Some(Reader::Grains(reader)) => Some(
                reader
                    .get(start, timeout)
                    .and_then(|grain| grain.copy_to(output).map(drop)),
            ),
            Some(Reader::Samples(reader)) => Some(
                reader
                    .get(start + window as u64, window, timeout)
                    .and_then(|samples| samples.copy_planar_bytes(output)),
            ),
            None => None,
        };
        self.present = matches!(copied, Some(Ok(())));
        match copied {
            Some(Err(grainline::Error::Interrupted)) => Err(Error::Interrupted),
            Some(Err(error @ grainline::Error::InvalidArgument { .. })) => Err(error.into()),
            _ => Ok(()),
        }
    }
}
