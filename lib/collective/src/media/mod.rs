//! A live exchange whose inputs and output are ordinary flows, in step with the TAI clock.

mod format;
mod input;
mod output;
mod spec;

use std::time::Duration;

use grainline::{FlowId, Rate, time};
use serde::{Deserialize, Serialize};

pub use spec::MediaSpec;

use crate::deadline::Deadline;
use crate::error::{Error, Result, printable, require};
use crate::fold::Fold;
use crate::group::Group;
use crate::live::{LiveExchange, Missing, Report};
use format::Format;
use input::Input;
use output::Output;

/// A rank that has fallen this far behind its last deadline goes on from the present.
const HOPELESS: Duration = Duration::from_millis(500);

/// What a rank tells the others about its inputs.
#[derive(Serialize, Deserialize)]
struct Supply {
    format: Option<Format>,
    rows: Vec<usize>,
}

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
pub struct Tick {
    /// The index of the grain, or of the first sample.
    pub index: u64,
    /// Who contributed.
    pub report: Report,
    /// How many steps this rank left out before this one, because it had fallen behind.
    pub skipped: u64,
}

impl Group {
    /// Makes this rank part of an exchange between ordinary flows. Collective.
    ///
    /// The inputs give the format, so they must exist within the group's timeout. After that they
    /// may come and go.
    pub fn media(&self, spec: &MediaSpec) -> Result<MediaExchange> {
        self.agree(
            spec.validate(self.rank(), self.size())
                .map(|()| spec.shared_part()),
        )?;
        // Less than the whole timeout, so that the others hear which flow is absent.
        let deadline = Deadline::after(self.timeout() / 10 * 9, self.interrupt());
        let find = |&id| Input::find(self.domain(), id, &deadline);
        let mut inputs = Vec::new();
        let supply = spec
            .inputs
            .iter()
            .map(find)
            .collect::<Result<Vec<_>>>()
            .and_then(|found| {
                inputs = found;
                for Input { id, format, .. } in &inputs {
                    require!(
                        *format == inputs[0].format,
                        "flow {id} is {format}, but flow {} is {}",
                        inputs[0].id,
                        inputs[0].format
                    );
                }
                let format = inputs.first().map(|input| input.format.clone());
                Ok(Supply {
                    format,
                    rows: inputs.iter().map(|input| input.rows).collect(),
                })
            });
        let supplies = self.share(supply)?;
        let format = common_format(&supplies)?;
        let rate = format.rate()?;
        let window = match format {
            Format::Audio { .. } => spec
                .window
                .unwrap_or((rate.numerator() / rate.denominator() / 100).max(1) as usize),
            Format::Video { .. } => 1,
        };
        let rows: Vec<_> = supplies.into_iter().map(|supply| supply.rows).collect();
        let blank = Missing::Fill(format.blank());
        let missing = if spec.repeat {
            Missing::Last
        } else {
            blank.clone()
        };
        let live = self.live(&spec.live(&format, window, &rows)?, missing.clone())?;

        let stride = format.stride(window);
        let label = spec
            .label
            .clone()
            .unwrap_or_else(|| format!("{} {}, rank {}", self.name(), spec.operation, self.rank()));
        let tiles = rows
            .iter()
            .flatten()
            .next()
            .filter(|_| spec.columns > 1)
            .map(|&lines| (spec.columns, lines));
        let mut output = None;
        self.share(spec.output.map_or(Ok(()), |id| {
            output = Some(Output::create(
                self.domain(),
                (id, &label),
                &format,
                live.output_len() / stride,
                tiles,
            )?);
            Ok(())
        }))?;
        let blank_bytes = |len: usize| {
            let mut bytes = vec![0; len];
            blank.cover(&mut bytes);
            bytes
        };
        Ok(MediaExchange {
            inputs: inputs
                .into_iter()
                .map(|input| (blank_bytes(input.rows * stride), input))
                .map(|(last, input)| (input, last))
                .collect(),
            reading: Vec::new(),
            block: blank_bytes(live.input_len()),
            result: blank_bytes(live.output_len()),
            next_step: rate.current_index() / window as u64,
            spec: spec.clone(),
            group: self.clone(),
            live,
            missing,
            output,
            rate,
            window,
        })
    }
}

fn common_format(supplies: &[Supply]) -> Result<Format> {
    let mut formats = supplies
        .iter()
        .enumerate()
        .filter_map(|(rank, supply)| Some((rank, supply.format.as_ref()?)));
    let (first_rank, first) = formats
        .next()
        .ok_or_else(|| Error::Invalid("no rank has an input".into()))?;
    match formats.find(|(_, format)| *format != first) {
        Some((rank, format)) => Err(Error::Mismatch {
            rank,
            detail: printable(&format!(
                "it reads {format}; rank {first_rank} reads {first}"
            )),
        }),
        None => Ok(first.clone()),
    }
}

impl MediaExchange {
    /// Waits for the next grain or window, exchanges it, and writes the result.
    ///
    /// Inputs are awaited until the latency has passed, other ranks for half as long again, and
    /// the root's result for twice the latency.
    pub fn step(&mut self) -> Result<Tick> {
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
        Ok(Tick {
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
        let mut pointers = [std::ptr::null(); spec::MAX_INPUTS];
        let present = self.inputs.iter().filter(|(input, _)| input.present);
        let count = pointers
            .iter_mut()
            .zip(present)
            .map(|(pointer, (_, last))| *pointer = last.as_ptr())
            .count();
        if count > 0 {
            let (element, operator, len) = (
                self.live.spec().element,
                self.spec.operator,
                self.block.len(),
            );
            // SAFETY: there is an input, and all of a reduction's have the length of the block.
            unsafe {
                Fold {
                    element,
                    operator,
                    output: self.block.as_mut_ptr(),
                    inputs: &pointers[..count],
                    len,
                    bypass_cache: false,
                }
                .run()
            };
        }
    }

    /// This rank's inputs that did not come in time for the last step.
    pub fn missing_inputs(&self) -> impl Iterator<Item = FlowId> {
        self.inputs
            .iter()
            .filter(|(input, _)| !input.present)
            .map(|(input, _)| input.id)
    }
}
