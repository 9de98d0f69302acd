//! A live exchange whose inputs and output are ordinary flows, in step with the TAI clock.

mod connector;
mod format;
mod grid;
mod input;
mod input_table;
mod output;
mod setup;
mod spec;

use std::time::Duration;

use grainline::{FlowId, time};

pub use spec::MediaSpec;

use crate::error::{Error, Result};
use crate::fold::fold_slices;
use crate::live::{LiveExchange, LiveReport};
use crate::peers::Settings;
use connector::Connector;
use format::Format;
use input::Input;
use input_table::Rows;
use output::Output;

/// A rank that has fallen this far behind its last deadline goes on from the present.
const HOPELESS: Duration = Duration::from_millis(500);

/// One rank of an exchange between ordinary flows; see
/// [`GroupBuilder::media`](crate::GroupBuilder::media).
///
/// Dropping the root ends the other ranks, unless its last step failed or was interrupted.
pub struct MediaExchange {
    spec: MediaSpec,
    settings: Settings,
    inputs: Vec<Input>,
    /// Where an input is read to.
    spare: Vec<u8>,
    next_step: Option<u64>,
    /// `None` only while starting, and after the output could not be made.
    buffers: Option<Buffers>,
    connector: Connector,
}

/// All that follows from the sizes of the inputs.
struct Buffers {
    format: Format,
    rows: Rows,
    live: LiveExchange,
    /// What this rank gives, if it has several inputs, and what it gets.
    block: Vec<u8>,
    result: Vec<u8>,
    output: Option<Output>,
}

/// What happened in one step of a [`MediaExchange`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MediaReport {
    /// The index of the grain, or of the first sample.
    pub index: u64,
    /// Who contributed.
    pub report: LiveReport,
    /// How many steps this rank left out before this one, because it had fallen behind.
    pub skipped: u64,
    /// Whether all of this rank's inputs came, and its output has every rank that has an input.
    pub is_complete: bool,
}

impl MediaExchange {
    /// Waits for the next grain or window, exchanges it, and writes the result.
    ///
    /// Inputs are awaited until the latency has passed, other ranks for half as long again, and
    /// the root's result for twice the latency.
    pub fn step(&mut self) -> Result<MediaReport> {
        let report = self.try_step();
        if let (Err(_), Some(buffers)) = (&report, &mut self.buffers) {
            buffers.live.channels.fill_with(|| None);
        }
        report
    }

    fn try_step(&mut self) -> Result<MediaReport> {
        for input in 0..self.inputs.len() {
            if let Err(error) = self.find_input(input) {
                self.inputs[input].leave_out(error);
            }
        }
        self.take_changes()?;
        let buffers = self.buffers.as_mut().expect("the sizes are known");
        let (rate, latency) = (buffers.format.rate(), self.spec.latency);
        let window = self.spec.window_of(&buffers.format) as u64;
        let until = |step: u64, delay: Duration| {
            let due = (rate.time_of(step * window)).saturating_add(delay.as_nanos() as u64);
            Duration::from_nanos(due.saturating_sub(time::now()))
        };
        let in_reach = |next: &u64| !until(next + 1, 2 * latency + HOPELESS).is_zero();
        let step = (self.next_step.filter(in_reach)).unwrap_or(rate.current_index() / window);
        let skipped = self.next_step.replace(step + 1).map_or(0, |due| step - due);
        let interrupt = &self.settings.interrupt;
        (interrupt.sleep(until(step, Duration::ZERO))).map_err(|_| Error::Interrupted)?;

        let span = (step * window, window as usize);
        for input in &mut self.inputs {
            let source = (&self.settings, &buffers.format);
            input.read(source, span, &mut self.spare, until(step + 1, latency))?;
        }
        let (live, block) = (&mut buffers.live, &mut buffers.block[..]);
        let block = match &self.inputs[..] {
            inputs if inputs.iter().all(|input| !input.present) => None,
            [only] => Some(&only.last[..]),
            inputs => Some(combine(inputs, live, block)),
        };
        let is_root = self.settings.rank == self.spec.root;
        let limit = if is_root {
            latency * 3 / 2
        } else {
            latency * 2
        };
        let report = live.step(step, block, &mut buffers.result, until(step + 1, limit))?;
        if let Some(output) = &mut buffers.output {
            output.write(span, &buffers.result)?;
        }
        let givers = buffers.rows.iter().filter(|inputs| !inputs.is_empty());
        let has_all = buffers.output.is_none() || report.contributors().count() == givers.count();
        Ok(MediaReport {
            is_complete: has_all && self.missing_inputs().next().is_none(),
            index: span.0,
            report,
            skipped,
        })
    }

    /// This rank's inputs that did not come whole and in time for the last step.
    pub fn missing_inputs(&self) -> impl Iterator<Item = FlowId> {
        (self
            .inputs
            .iter()
            .filter(|input| !input.present || input.has_gap))
        .map(|input| input.id)
    }
}

impl Drop for MediaExchange {
    fn drop(&mut self) {
        let channels = self
            .buffers
            .iter_mut()
            .flat_map(|all| &mut all.live.channels);
        channels
            .flatten()
            .for_each(|channel| channel.aborts = false);
    }
}

/// Makes one block of several inputs.
fn combine<'a>(inputs: &[Input], live: &LiveExchange, block: &'a mut [u8]) -> &'a [u8] {
    let spec = live.spec();
    if spec.operation.folds() {
        let present = inputs.iter().filter(|input| input.present);
        fold_slices(
            spec.element,
            spec.operator,
            block,
            present.map(|input| &input.last[..]),
        );
        return block;
    }
    let mut rest = &mut *block;
    for input in inputs {
        let (place, after) = rest.split_at_mut(input.last.len());
        live.missing
            .put(place, input.present.then_some(&input.last));
        rest = after;
    }
    block
}
