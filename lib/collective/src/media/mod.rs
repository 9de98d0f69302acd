//! A live exchange whose inputs and output are ordinary flows, in step with the TAI clock.

mod format;
mod input;
mod output;
mod setup;
mod spec;

use std::time::Duration;

use grainline::{FlowId, Rate, time};

pub use spec::MediaSpec;

use crate::error::{Error, Result};
use crate::fold::fold_slices;
use crate::group::Group;
use crate::live::{LiveExchange, LiveReport, Missing};
use input::Input;
use output::Output;

/// A rank that has fallen this far behind its last deadline goes on from the present.
const HOPELESS: Duration = Duration::from_millis(500);

/// One rank of an exchange between ordinary flows; see [`Group::media`].
pub struct MediaExchange {
    spec: MediaSpec,
    live: LiveExchange,
    missing: Missing,
    /// Each input, with the last of it that was read whole.
    inputs: Vec<(Input, Vec<u8>)>,
    output: Option<Output>,
    /// Where an input is read to, this rank's block, and its result.
    reading: Vec<u8>,
    block: Vec<u8>,
    result: Vec<u8>,
    rate: Rate,
    /// Grains or samples in a step.
    window: usize,
    next_step: u64,
    group: Group,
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
}

impl MediaExchange {
    /// Waits for the next grain or window, exchanges it, and writes the result.
    ///
    /// Inputs are awaited until the latency has passed, other ranks for half as long again, and
    /// the root's result for twice the latency.
    pub fn step(&mut self) -> Result<MediaReport> {
        let (window, rate, latency) = (self.window as u64, self.rate, self.spec.latency);
        let until = |step: u64, delay: Duration| {
            let due = rate
                .time_of(step * window)
                .saturating_add(delay.as_nanos() as u64);
            Duration::from_nanos(due.saturating_sub(time::now()))
        };
        let behind = until(self.next_step + 1, 2 * latency + HOPELESS).is_zero();
        let step = if behind {
            rate.current_index() / window
        } else {
            self.next_step
        };
        let skipped = step - std::mem::replace(&mut self.next_step, step + 1);
        self.group
            .interrupt()
            .sleep(until(step, Duration::ZERO))
            .map_err(|_| Error::Interrupted)?;

        let span = (step * window, self.window);
        for (input, last) in &mut self.inputs {
            self.reading.resize(last.len(), 0);
            input.read(
                self.group.domain(),
                self.group.interrupt(),
                span,
                &mut self.reading,
                until(step + 1, latency),
            )?;
            if input.present {
                std::mem::swap(last, &mut self.reading);
            }
        }
        self.combine_inputs();
        let block = match &self.inputs[..] {
            inputs if inputs.iter().all(|(input, _)| !input.present) => None,
            [(_, only)] => Some(&only[..]),
            _ => Some(&self.block[..]),
        };
        let patience = if self.group.rank() == self.spec.root {
            latency * 3 / 2
        } else {
            latency * 2
        };
        let report = self
            .live
            .step(step, block, &mut self.result, until(step + 1, patience))?;
        if let Some(output) = &mut self.output {
            output.write(span, &self.result)?;
        }
        Ok(MediaReport {
            index: span.0,
            report,
            skipped,
        })
    }

    /// Makes one block of several inputs.
    fn combine_inputs(&mut self) {
        if self.inputs.len() < 2 {
            return;
        }
        if !self.spec.operation.folds() {
            let mut rest = &mut self.block[..];
            for (input, last) in &self.inputs {
                let (place, after) = rest.split_at_mut(last.len());
                self.missing.put(place, input.present.then_some(last));
                rest = after;
            }
            return;
        }
        let present = self.inputs.iter().filter(|(input, _)| input.present);
        fold_slices(
            self.live.spec().element,
            self.spec.operator,
            &mut self.block,
            present.map(|(_, last)| &last[..]),
        );
    }

    /// This rank's inputs that did not come in time for the last step.
    pub fn missing_inputs(&self) -> impl Iterator<Item = FlowId> {
        self.inputs
            .iter()
            .filter(|(input, _)| !input.present)
            .map(|(input, _)| input.id)
    }
}
