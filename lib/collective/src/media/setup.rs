//! Making a media exchange: ranks find their inputs, agree on a format, and make their outputs.

use serde::{Deserialize, Serialize};

use super::format::Format;
use super::input::Input;
use super::output::Output;
use super::{MediaExchange, MediaSpec};
use crate::deadline::Deadline;
use crate::error::{Error, Result, printable, require};
use crate::group::Group;
use crate::live::Missing;

/// What a rank tells the others about its inputs.
#[derive(Serialize, Deserialize)]
struct Supply {
    format: Option<Format>,
    rows: Vec<usize>,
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
