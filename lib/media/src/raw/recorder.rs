//! Turns grains and windows into raw output. Nothing is written that was not verified, and every
//! gap is counted.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use grainline::{Definition, Error, FlowId, Grain, Layout, Media, Reader, SkipCause, Window, time};

use super::latency::{Histogram, Latency};
use super::output::Output;
use crate::framing::{Framing, grains_per_frame, unit_of};
use crate::units::counted;
use crate::{explain_damage, shorthand};

/// Bytes that pass through this process's own memory at a time, where the output allows it.
const CHUNK: usize = 1 << 20;

/// What a capture did.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Captured {
    /// `frame`, `sample` or `grain`: what the counts count.
    pub unit: String,
    /// How many were written to the output.
    pub read: u64,
    /// How many are missing between the first and the last.
    pub lost: u64,
    /// The output's length.
    pub bytes: u64,
    /// The flow's index of the first that was written.
    pub first_index: Option<u64>,
    /// How long media took to arrive.
    pub latency: Option<Latency>,
}

pub(crate) struct Recorder {
    flow: FlowId,
    limit: u64,
    strict: bool,
    output: Output,
    captured: Captured,
    latency: Histogram,
    /// The head on attaching. What was waiting in the ring then says nothing of the latency.
    backlog: Option<u64>,
    definition: Option<Definition>,
    framing: Option<Framing>,
    reader: Option<Reader>,
    /// Grains that are given up, in order to get back to the head.
    given_up: Range<u64>,
    /// The index that continues the output without a gap.
    expected: Option<u64>,
    /// Why there may be a gap before the next output.
    pub cause: SkipCause,
    warned: Option<Instant>,
    /// The index of the first field that `frame` holds.
    first_field: Option<u64>,
    frame: Vec<u8>,
    bytes: Vec<u8>,
    samples: Vec<f32>,
}

impl Recorder {
    pub fn new(flow: FlowId, output: Output, limit: Option<u64>, strict: bool) -> Self {
        Self {
            flow,
            limit: limit.unwrap_or(u64::MAX),
            strict,
            output,
            captured: Captured {
                unit: "frame".to_owned(),
                ..Captured::default()
            },
            latency: Histogram::new(),
            backlog: None,
            definition: None,
            framing: None,
            reader: None,
            given_up: 0..0,
            expected: None,
            cause: SkipCause::Overrun,
            warned: None,
            first_field: None,
            frame: Vec::new(),
            bytes: Vec::new(),
            samples: Vec::new(),
        }
    }

    pub fn remaining(&self) -> u64 {
        self.limit - self.captured.read
    }

    pub fn attach(&mut self, reader: &Reader) -> Result<()> {
        let definition = match reader.definition() {
            // It is gone again already, and the follower is about to say so.
            Err(_) if reader.is_gone() && self.definition.is_some() => return Ok(()),
            definition => definition.map_err(|error| explain_damage(reader.id(), error))?,
        };
        if let Some(old) = self.definition.as_ref().filter(|_| self.captured.read > 0) {
            ensure!(
                (old.media(), old.rate()) == (definition.media(), definition.rate()),
                "flow {} changed from {} to {}, which raw output cannot express",
                self.flow,
                shorthand::describe(old),
                shorthand::describe(&definition),
            );
        }
        let media = definition.media();
        if let Layout::Grains(layout) = &reader.info().layout {
            let framing = Framing::new(media, layout);
            let interlaced = framing.grains > 1;
            // A pipe cannot take bytes back and the writer waits for nobody, so the whole frame must
            // be ours before its first byte leaves.
            let in_parts = self.output.can_retract() && !interlaced;
            let size = if in_parts {
                layout.grain_size.min(CHUNK)
            } else {
                layout.grain_size
            };
            self.bytes = vec![0; size];
            self.frame = vec![0; if interlaced { framing.frame_size() } else { 0 }];
            self.framing = Some(framing);
        }
        self.captured.unit = unit_of(media).to_owned();
        self.cause = SkipCause::Restart;
        (self.first_field, self.backlog) = (None, reader.head());
        (self.reader, self.given_up) = (Some(reader.clone()), 0..0);
        self.definition = Some(definition);
        Ok(())
    }

    pub fn grain(&mut self, grain: &Grain) -> Result<()> {
        let (index, arrival) = (grain.index(), time::now());
        if self.given_up.contains(&index) {
            return Ok(());
        }
        self.given_up = 0..0;
        let framing = self
            .framing
            .as_ref()
            .context("a grain came before its flow")?;
        if framing.grains == 1 {
            self.check_gap(index)?;
            for offset in (0..grain.len()).step_by(self.bytes.len()) {
                let length = self.bytes.len().min(grain.len() - offset);
                if !intact(grain.read_at(offset, &mut self.bytes[..length]))? {
                    self.overtaken(index);
                    return Ok(self.output.retract()?);
                }
                self.output.write(&self.bytes[..length])?;
            }
            self.record(index..index + 1, index, arrival);
            return Ok(());
        }

        let first_field = self.first_field.take();
        let second = index % 2 == 1;
        if second && first_field != Some(index - 1) {
            return Ok(());
        }
        if !intact(grain.copy_to(&mut self.bytes))? {
            self.overtaken(index);
            return Ok(());
        }
        framing.weave(&self.bytes, second.into(), &mut self.frame);
        if second {
            self.check_gap(index - 1)?;
            self.output.write(&self.frame)?;
            self.record(index - 1..index + 1, index, arrival);
        } else {
            self.first_field = Some(index);
        }
        Ok(())
    }

    /// The next grain is about to be overwritten too. An output that is slower than the flow
    /// would never finish a frame if it stayed at this end of the ring.
    fn overtaken(&mut self, index: u64) {
        self.cause = SkipCause::Overrun;
        self.given_up = index..self.reader.as_ref().and_then(Reader::head).unwrap_or(index);
    }

    /// Lets go of a flow that has gone, whose ring would otherwise stay in memory.
    pub fn detach(&mut self) {
        self.reader = None;
    }

    pub fn window(&mut self, window: &Window) -> Result<()> {
        let arrival = time::now();
        let channels = window.layout().channels as usize;
        self.samples.resize(window.len() * channels, 0.0);
        if !intact(window.copy_interleaved(&mut self.samples))? {
            self.cause = SkipCause::Overrun;
            return Ok(());
        }
        let count = self.remaining().min(window.len() as u64);
        let samples = &self.samples[..count as usize * channels];
        self.bytes.clear();
        self.bytes
            .extend(samples.iter().flat_map(|sample| sample.to_le_bytes()));
        self.check_gap(window.start())?;
        self.output.write(&self.bytes)?;
        self.record(
            window.start()..window.start() + count,
            window.end(),
            arrival,
        );
        Ok(())
    }

    fn units(&self, indices: u64) -> u64 {
        let media = self.definition.as_ref().map(Definition::media);
        indices / grains_per_frame(media.unwrap_or(&Media::Ancillary)) as u64
    }

    /// Accounts for what lies between the output so far and `index`.
    fn check_gap(&mut self, index: u64) -> Result<()> {
        const QUIET: Duration = Duration::from_secs(5);
        let Some(expected) = self.expected.filter(|&expected| expected != index) else {
            return Ok(());
        };
        self.expected = Some(index);
        let lost = self.units(index.saturating_sub(expected));
        self.captured.lost += lost;
        let (flow, unit) = (self.flow, &self.captured.unit);
        let problem = match lost {
            0 => format!("flow {flow}: the writer went back from index {expected} to {index}"),
            _ => format!(
                "flow {flow}: lost {} at index {expected}: {}",
                counted(lost, unit),
                self.cause
            ),
        };
        ensure!(!self.strict, problem);
        if self.warned.is_none_or(|at| at.elapsed() > QUIET) {
            self.warned = Some(Instant::now());
            tracing::warn!("{problem}");
        }
        Ok(())
    }

    fn record(&mut self, indices: Range<u64>, due: u64, arrival: u64) {
        if let Some(definition) = &self.definition
            && Some(due) > self.backlog
        {
            self.latency
                .record(arrival.saturating_sub(definition.rate().time_of(due)));
        }
        self.captured.bytes = self.output.keep();
        self.captured.read += self.units(indices.end - indices.start);
        self.captured.first_index.get_or_insert(indices.start);
        self.expected = Some(indices.end);
    }

    pub fn finish(self) -> Captured {
        Captured {
            latency: self.latency.latency(),
            ..self.captured
        }
    }
}

/// Whether a copy held. Being overtaken by the writer is a loss, not a failure.
fn intact<T>(copied: grainline::Result<T>) -> Result<bool> {
    match copied {
        Ok(_) => Ok(true),
        Err(Error::Overwritten { .. } | Error::Gone { .. }) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::AsRawFd;

    use super::*;
    use grainline::{Domain, Rate, WriterOptions};

    #[test]
    fn once_overtaken_it_goes_on_at_the_head_and_counts_the_gap() -> Result<()> {
        let directory = tempfile::tempdir()?;
        let (domain, path) = (Domain::open(&directory)?, directory.path().join("out"));
        let definition = Definition::opaque(1, Rate::hz(50)).build()?;
        let writer = domain.grain_writer(&definition, &WriterOptions::new().slots(4))?;
        let reader = domain.grain_reader(definition.id())?;
        let mut recorder = Recorder::new(definition.id(), Output::open(&path)?, None, false);
        recorder.attach(&reader.clone().into())?;

        (1..=2).try_for_each(|index| writer.write(index, &[index as u8]))?;
        recorder.grain(&reader.try_get(1)?)?;
        let held = reader.try_get(2)?;
        (3..=6).try_for_each(|index| writer.write(index, &[index as u8]))?;
        recorder.grain(&held)?;
        for index in 3..=6 {
            recorder.grain(&reader.try_get(index)?)?;
        }
        assert_eq!(recorder.finish().lost, 4);
        assert_eq!(std::fs::read(path)?, [1, 6]);
        Ok(())
    }

    #[test]
    fn a_pipe_gets_a_whole_frame_even_if_the_writer_laps_it_meanwhile() -> Result<()> {
        const SIZE: usize = 4 * CHUNK;
        let directory = tempfile::tempdir()?;
        let domain = Domain::open(&directory)?;
        let definition = Definition::opaque(SIZE, Rate::hz(50)).build()?;
        let writer = domain.grain_writer(&definition, &WriterOptions::new().slots(2))?;
        let reader = domain.grain_reader(definition.id())?;
        let (mut consumer, pipe) = std::io::pipe()?;
        let output = Output::open(format!("/proc/self/fd/{}", pipe.as_raw_fd()).as_ref())?;
        drop(pipe);
        let mut recorder = Recorder::new(definition.id(), output, None, false);
        recorder.attach(&reader.clone().into())?;

        writer.write(1, &vec![1; SIZE])?;
        let recording = std::thread::spawn(move || {
            recorder.grain(&reader.try_get(1)?)?;
            anyhow::Ok(recorder.finish())
        });
        let mut received = vec![0];
        consumer.read_exact(&mut received)?;
        writer.write(3, &vec![3; SIZE])?;
        consumer.read_to_end(&mut received)?;
        assert!(received == vec![1; SIZE]);
        assert_eq!(recording.join().unwrap()?.read, 1);
        Ok(())
    }
}
