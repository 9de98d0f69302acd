//! An ordinary flow as the input of a live exchange. Its writer may start late, stop and come back.

use std::time::Duration;

use grainline::{FlowId, Reader, ReaderOptions};

use super::format::Format;
use crate::error::{Error, Result};
use crate::peers::Settings;

pub(super) struct Input {
    pub id: FlowId,
    /// Whether the table of inputs has its size.
    pub is_known: bool,
    /// The last grain or window that was read whole, and whether that is the present one.
    pub last: Vec<u8>,
    pub present: bool,
    /// Whether its writer lost some of the present window, which is silent there.
    pub has_gap: bool,
    /// The rows that it has in the exchange.
    rows: usize,
    reader: Option<Reader>,
    warned: bool,
}

impl Input {
    pub fn new(id: FlowId) -> Self {
        Self {
            id,
            is_known: false,
            last: Vec::new(),
            present: true,
            has_gap: false,
            rows: 0,
            reader: None,
            warned: false,
        }
    }

    /// Gives it `rows`, which start as `blank`.
    pub fn resize(&mut self, rows: usize, blank: Vec<u8>) {
        (self.rows, self.last, self.reader) = (rows, blank, None);
    }

    /// Says why the flow is not used, once.
    pub fn leave_out(&mut self, why: impl std::fmt::Display) {
        if !std::mem::replace(&mut self.warned, true) {
            tracing::warn!("flow {} is left out: {why}", self.id);
        }
    }

    fn attach(&mut self, settings: &Settings, format: &Format) -> Option<Reader> {
        // A step cannot wait for the node to fetch it.
        if !settings.domain.flow_path(self.id).exists() {
            settings.domain.request(self.id);
            return None;
        }
        let options = ReaderOptions::new().interrupt(settings.interrupt.clone());
        let reader = settings.domain.reader_with(self.id, &options).ok()?;
        let found = Format::of(&reader.definition().ok()?);
        if !found
            .is_ok_and(|(it, rows)| it.difference(format).is_none() && rows as usize == self.rows)
        {
            self.leave_out("it has come back in another format");
            return None;
        }
        self.warned = false;
        Some(reader)
    }

    /// Takes the grain at `start`, or `window` samples from there, if they come within `timeout`.
    pub fn read(
        &mut self,
        (settings, format): (&Settings, &Format),
        (start, window): (u64, usize),
        spare: &mut Vec<u8>,
        timeout: Duration,
    ) -> Result<()> {
        // Nobody waits for a writer that is dead, so the output keeps its usual latency.
        let is_awaited = self.present || settings.domain.is_active(self.id).unwrap_or(false);
        let timeout = if is_awaited { timeout } else { Duration::ZERO };
        self.reader
            .take_if(|reader| !self.present && reader.is_gone());
        if self.is_known && self.reader.is_none() {
            self.reader = self.attach(settings, format);
        }
        spare.resize(self.last.len(), 0);
        let copied = self.reader.as_ref().map(|reader| match reader {
            Reader::Grains(reader) => reader.get(start, timeout)?.copy_to(spare).map(drop),
            Reader::Samples(reader) => {
                (reader.get(start + window as u64, window, timeout)?).copy_planar_bytes(spare)
            }
        });
        self.present = matches!(copied, Some(Ok(())));
        self.has_gap = matches!(&self.reader, Some(Reader::Samples(reader))
            if reader.next_gap(start).is_some_and(|gap| gap.start < start + window as u64));
        match copied {
            Some(Ok(())) => std::mem::swap(&mut self.last, spare),
            Some(Err(grainline::Error::Interrupted)) => return Err(Error::Interrupted),
            Some(Err(error @ grainline::Error::InvalidArgument { .. })) => return Err(error.into()),
            _ => {}
        }
        Ok(())
    }
}
