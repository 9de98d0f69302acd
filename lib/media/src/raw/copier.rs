//! Copies grains and windows out of the ring. Nothing counts as output that was not verified.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use grainline::{
    Definition, Error, Grain, Interrupt, Layout, Media, Reader, SkipCause, Window, time,
};

use super::timeline::Timeline;
use super::{CHUNK, Capture, Output};
use crate::framing::Framing;
use crate::{explain_damage, shorthand};

pub(super) struct Copier {
    pub timeline: Timeline,
    reader: Option<Reader>,
    framing: Option<Framing>,
    /// The head on attaching. What was waiting in the ring then says nothing of the latency.
    backlog: Option<u64>,
    /// Grains that are given up, in order to get back to the head.
    given_up: Range<u64>,
    /// The index of the first field that `frame` holds.
    first_field: Option<u64>,
    frame: Vec<u8>,
    bytes: Vec<u8>,
    samples: Vec<f32>,
}

impl Copier {
    pub fn new(
        capture: &Capture,
        reader: &Reader,
        output: Output,
        interrupt: &Interrupt,
    ) -> Result<Self> {
        let definition = definition_of(reader)?;
        let mut copier = Self {
            timeline: Timeline::new(
                capture,
                definition.clone(),
                *reader.info(),
                output,
                interrupt,
            )?,
            reader: None,
            framing: None,
            backlog: None,
            given_up: 0..0,
            first_field: None,
            frame: Vec::new(),
            bytes: Vec::new(),
            samples: Vec::new(),
        };
        copier.begin(reader, definition)?;
        Ok(copier)
    }

    /// Goes on in the flow's successor.
    pub fn attach(&mut self, reader: &Reader) -> Result<()> {
        let new = match definition_of(reader) {
            // It is gone again already. What it holds can still be read if it has the same shape.
            Err(_) if reader.is_gone() && self.timeline.has_shape_of(reader.info()) => {
                self.timeline.definition.clone()
            }
            definition => definition?,
        };
        let old = &self.timeline.definition;
        if let Some(difference) = new.difference(old).filter(|_| self.timeline.has_started()) {
            let (from, to) = (shorthand::describe(old), shorthand::describe(&new));
            let change = match from == to {
                true => format!("its meaning ({difference})"),
                false => format!("from {from} to {to}"),
            };
            bail!(
                "flow {} changed {change}, which raw output cannot express",
                new.id()
            );
        }
        self.begin(reader, new)
    }

    fn begin(&mut self, reader: &Reader, definition: Definition) -> Result<()> {
        // Opaque grains may hold anything, a transport stream included.
        if !matches!(definition.media(), Media::Opaque { .. }) {
            self.timeline.output.expect_raw()?;
        }
        self.framing = match &reader.info().layout {
            Layout::Grains(layout) => Some(Framing::new(&definition, layout)?),
            Layout::Samples(_) => None,
        };
        (self.first_field, self.backlog) = (None, reader.head());
        (self.reader, self.given_up) = (Some(reader.clone()), 0..0);
        self.timeline.attach(definition, *reader.info());
        Ok(())
    }

    pub fn is_damaged(&self) -> bool {
        self.reader.as_ref().is_some_and(Reader::is_damaged)
    }

    /// Lets go of a flow that has gone, whose ring would otherwise stay in memory.
    pub fn detach(&mut self) {
        self.reader = None;
    }

    pub fn grain(&mut self, grain: &Grain) -> Result<()> {
        let (index, age) = (grain.index(), self.age(grain.index()));
        if self.given_up.contains(&index) {
            return Ok(());
        }
        self.given_up = 0..0;
        let framing = self
            .framing
            .as_ref()
            .context("an audio flow gave a grain")?;
        if framing.grains == 1 && self.timeline.takes_parts_of(index) {
            self.bytes.resize(grain.len().min(CHUNK), 0);
            for offset in (0..grain.len()).step_by(CHUNK) {
                let part = &mut self.bytes[..CHUNK.min(grain.len() - offset)];
                if !intact(grain.read_at(offset, part))? {
                    self.overtaken(index);
                    return Ok(self.timeline.output.retract()?);
                }
                self.timeline.output.write(part)?;
            }
            self.timeline.record(index..index + 1, age);
            return Ok(());
        }

        // The writer waits for nobody, so the whole grain must be ours before anything else is
        // written: a pipe cannot take bytes back, and filling a gap takes time.
        self.bytes.resize(grain.len(), 0);
        if !intact(grain.read_at(0, &mut self.bytes))? {
            self.overtaken(index);
            return Ok(());
        }
        if framing.grains == 1 {
            return self.timeline.append(index..index + 1, &self.bytes, age);
        }
        self.frame.resize(framing.frame_size(), 0);
        framing.weave(&self.bytes, index as usize % 2, &mut self.frame);
        match self.first_field.replace(index) {
            Some(first) if index % 2 == 1 && first == index - 1 => {
                self.timeline.append(first..index + 1, &self.frame, age)
            }
            _ => Ok(()),
        }
    }

    /// The next grain is about to be overwritten too. An output that is slower than the flow
    /// would never finish a frame if it stayed at this end of the ring.
    fn overtaken(&mut self, index: u64) {
        self.timeline.missed(index + 1, SkipCause::Overrun);
        self.given_up = index..self.reader.as_ref().and_then(Reader::head).unwrap_or(index);
    }

    pub fn window(&mut self, window: &Window) -> Result<()> {
        let age = self.age(window.end());
        self.samples
            .resize(window.len() * window.layout().channels as usize, 0.0);
        if !intact(window.copy_interleaved(&mut self.samples))? {
            self.timeline.missed(window.end(), SkipCause::Overrun);
            return Ok(());
        }
        self.bytes.clear();
        self.bytes
            .extend(self.samples.iter().flat_map(|sample| sample.to_le_bytes()));
        self.timeline
            .append(window.start()..window.end(), &self.bytes, age)
    }

    /// Nanoseconds since the timestamp of `index`, unless it was already there on attaching.
    fn age(&self, index: u64) -> Option<u64> {
        let timestamp = self.timeline.definition.rate().time_of(index);
        (Some(index) > self.backlog).then(|| time::now().saturating_sub(timestamp))
    }
}

fn definition_of(reader: &Reader) -> Result<Definition> {
    let definition = reader.definition();
    definition.map_err(|error| explain_damage(reader.id(), error))
}

/// Whether a copy held. Being overtaken by the writer, or by the flow's end, is a loss, not a failure.
fn intact<T>(copied: grainline::Result<T>) -> Result<bool> {
    match copied {
        Ok(_) => Ok(true),
        Err(Error::Overwritten { .. } | Error::Gone { .. } | Error::Damaged { .. }) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::AsRawFd;

    use super::*;
    use crate::raw::LossPolicy;
    use grainline::{Domain, GrainReader, Rate, Start, WaitPolicy, WriterOptions};

    fn copier(reader: &GrainReader, output: Output) -> Result<Copier> {
        let capture = Capture {
            flow: reader.id(),
            start: Start::Head,
            wait: WaitPolicy::Sleep,
            device: None,
            count: None,
            timeout: None,
            once: false,
            missing: LossPolicy::Blank,
        };
        Copier::new(&capture, &reader.clone().into(), output, &Interrupt::new())
    }

    #[test]
    fn once_overtaken_it_goes_on_at_the_head_and_counts_the_gap() -> Result<()> {
        let directory = tempfile::tempdir()?;
        let (domain, path) = (Domain::open(&directory)?, directory.path().join("out"));
        let definition = Definition::opaque(1, Rate::hz(50)).build()?;
        let writer = domain.grain_writer(&definition, &WriterOptions::new().slots(4))?;
        let reader = domain.grain_reader(definition.id())?;
        let mut copier = copier(&reader, Output::open(&path)?)?;

        (1..=2).try_for_each(|index| writer.write(index, &[index as u8]))?;
        copier.grain(&reader.try_get(1)?)?;
        let held = reader.try_get(2)?;
        (3..=6).try_for_each(|index| writer.write(index, &[index as u8]))?;
        copier.grain(&held)?;
        for index in 3..=6 {
            copier.grain(&reader.try_get(index)?)?;
        }
        assert_eq!(copier.timeline.finish()?.lost, 4);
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
        let mut copier = copier(&reader, output)?;

        writer.write(1, &vec![1; SIZE])?;
        let recording = std::thread::spawn(move || {
            copier.grain(&reader.try_get(1)?)?;
            copier.timeline.finish()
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
