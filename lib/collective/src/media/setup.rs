//! Starting a rank of a media exchange: it finds its inputs and the root, and makes its output.

use std::time::Duration;

use grainline::{DefinitionBuilder, FlowId};

use super::connector::Connector;
use super::format::Format;
use super::grid::Grid;
use super::input::Input;
use super::input_table::{InputTable, Rows};
use super::output::Output;
use super::{Buffers, MediaExchange, MediaSpec};
use crate::error::{Error, Result};
use crate::group::{Group, GroupBuilder};
use crate::live::{LiveExchange, Missing};
use crate::peers::Settings;
use crate::spec::Operation;

/// Sources are often started together with the exchange. Waiting for them spares the output a
/// change of size, should one differ from the others.
const INPUT_GRACE: Duration = Duration::from_secs(1);
/// A connecting thread's timeout comes first, because it knows the reason.
const TIMEOUT_MARGIN: Duration = Duration::from_millis(200);

impl GroupBuilder {
    /// Starts this rank of an exchange between ordinary flows, or starts it again.
    ///
    /// At first, every rank and at least one input must be there within the timeout. After that
    /// they may come and go, the root too.
    pub fn media(self, spec: &MediaSpec) -> Result<MediaExchange> {
        MediaExchange::new(self.settings()?, spec)?.start()
    }
}

impl Group {
    /// As [`GroupBuilder::media`], but only among ranks that have joined this group. Collective.
    pub fn media(&self, spec: &MediaSpec) -> Result<MediaExchange> {
        let exchange = (self.side_settings()).and_then(|own| MediaExchange::new(own, spec));
        self.all_or_none(exchange)?.start()
    }
}

impl MediaExchange {
    fn new(settings: Settings, spec: &MediaSpec) -> Result<Self> {
        spec.validate(settings.rank, settings.size)?;
        let table = InputTable::new(settings.size, settings.rank, spec.inputs.len());
        let mut exchange = Self {
            buffers: None,
            connector: Connector::new(table.merged(&table, |_| false, spec)?),
            inputs: spec.inputs.iter().copied().map(Input::new).collect(),
            spare: Vec::new(),
            next_step: None,
            spec: spec.clone(),
            settings,
        };
        let grace = INPUT_GRACE.min(exchange.settings.timeout / 2);
        let grace = exchange.settings.deadline_after(grace);
        while exchange.find_inputs()?.is_some() && grace.pause(Vec::new()).is_ok() {}
        Ok(exchange)
    }

    /// Enters an input in the table, if it exists.
    pub(super) fn find_input(&mut self, input: usize) -> Result<bool> {
        let Settings { rank, size, .. } = self.settings;
        if !self.inputs[input].is_known {
            let definition = match self.settings.domain.definition(self.inputs[input].id) {
                Err(grainline::Error::NotFound { flow, .. }) => {
                    self.settings.domain.request(flow);
                    return Ok(false);
                }
                // Its writer may be saving the definition just now.
                Err(error) => {
                    self.inputs[input].leave_out(error);
                    return Ok(false);
                }
                Ok(definition) => definition,
            };
            let own = InputTable::new(size, rank, self.inputs.len());
            let own = own.with_input(input, &definition)?;
            (self.connector.shared.lock()).learn(&own, |_| true, &self.spec)?;
            self.inputs[input].is_known = true;
        }
        Ok(true)
    }

    /// Returns an input that is still absent.
    fn find_inputs(&mut self) -> Result<Option<FlowId>> {
        let mut absent = None;
        for input in 0..self.inputs.len() {
            if !self.find_input(input)? {
                absent = Some(self.inputs[input].id);
            }
        }
        Ok(absent)
    }

    fn start(mut self) -> Result<Self> {
        self.connector.start(&self.settings, &self.spec)?;
        let timeout = self.settings.timeout.saturating_add(TIMEOUT_MARGIN);
        let deadline = self.settings.deadline_after(timeout);
        loop {
            let absent = self.find_inputs()?;
            let mut shared = self.connector.shared.lock();
            shared.failure.take().map_or(Ok(()), Err)?;
            let is_connected = self.settings.size == 1 || !shared.opened.is_empty();
            shared.started = shared.rows.is_some() && shared.handshakes == 0 && is_connected;
            let (started, late) = (shared.started, shared.table.unknown_ranks());
            drop(shared);
            if started {
                return self.take_changes().map(|()| self);
            }
            deadline.pause(late).map_err(|error| match error {
                Error::TimedOut { ranks } if ranks.is_empty() => {
                    let named = absent.and_then(|id| self.settings.domain.definition(id).err());
                    named.map_or(Error::Invalid("no rank's input exists".into()), Error::from)
                }
                other => other,
            })?;
        }
    }

    /// Takes new channels into use. If the inputs' sizes have changed, the output is made anew.
    pub(super) fn take_changes(&mut self) -> Result<()> {
        let mut shared = self.connector.shared.lock();
        let changed = shared.rows.as_ref() != self.buffers.as_ref().map(|buffers| &buffers.rows);
        let table = changed.then(|| shared.table.clone());
        let opened = std::mem::take(&mut shared.opened);
        drop(shared);
        if let Some(table) = table
            && let Some((format, rows)) = table.format.clone().zip(table.rows())
        {
            if self.buffers.take().is_some() {
                tracing::warn!("an input has come with another size, so the result has one too");
            }
            self.buffers = Some(self.resize(format, rows, &table)?);
        }
        for (rank, rows, channel) in opened {
            if let Some(buffers) = self.buffers.as_mut().filter(|buffers| buffers.rows == rows) {
                buffers.live.channels[rank] = Some(channel);
            }
        }
        Ok(())
    }

    fn resize(&mut self, format: Format, rows: Rows, table: &InputTable) -> Result<Buffers> {
        let (spec, rank) = (&self.spec, self.settings.rank);
        let (blank, stride) = (
            Missing::Fill(format.blank()),
            format.stride(spec.window_of(&format)),
        );
        let blank_bytes = |len: usize| {
            let mut bytes = vec![0; len];
            blank.cover(&mut bytes);
            bytes
        };
        for (input, &rows) in self.inputs.iter_mut().zip(&rows[rank]) {
            input.resize(rows, blank_bytes(rows * stride));
        }
        let missing = if spec.repeat {
            Missing::Last
        } else {
            blank.clone()
        };
        let live = LiveExchange::new(spec.live(&format, &rows)?, missing, rank, rows.len());
        let output = spec.output.map(|id| {
            let (all, first) = (live.output_len() / stride, rows.concat()[0]);
            let tiled = (spec.columns > 1).then(|| Grid::new(&format, spec.columns, first, all));
            let (grid, wall) = tiled.flatten().unzip();
            let keeps_channels = spec.operation.folds() || spec.operation == Operation::Broadcast;
            let speakers = table.speakers().filter(|_| keeps_channels).into_iter();
            let flow = wall.unwrap_or_else(|| format.define(all, None));
            let flow = speakers
                .fold(flow, DefinitionBuilder::channel_layout)
                .id(id);
            let usual = || format!("{} {}, rank {rank}", self.settings.name, spec.operation);
            let label = spec.label.clone().unwrap_or_else(usual);
            Output::create(&self.settings.domain, flow.label(label), grid)
        });
        Ok(Buffers {
            output: output.transpose()?,
            block: blank_bytes(live.input_len()),
            result: blank_bytes(live.output_len()),
            live,
            format,
            rows,
        })
    }
}
