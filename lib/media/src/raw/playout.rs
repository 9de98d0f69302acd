//! Paces raw media or a test signal into a flow.

use std::time::{Duration, Instant};

use anyhow::Result;
use grainline::{
    Definition, Domain, GrainLoan, GrainWriter, Interrupt, Media, SampleWriter, Writer,
    WriterOptions,
};

use super::input::Input;
use super::pacer::Pacer;
use crate::framing::{Framing, grains_per_frame, unit_of};
use crate::test_signal::{self, Signal};
use crate::units::counted;

/// Bytes that pass through this process's own memory at a time.
const CHUNK: usize = 1 << 20;

/// What a [`Playout`] did, in frames, samples or grains.
#[derive(Debug, Clone, Copy, Default, serde::Serialize)]
pub struct Played {
    /// How many were committed.
    pub written: u64,
    /// How many were left as a gap because the input or the machine fell behind the clock. No
    /// input is dropped for them.
    pub skipped: u64,
}

/// A flow with the media to play into it. Dropping it releases the flow.
#[derive(Debug)]
pub struct Playout {
    writer: Writer,
    definition: Definition,
    input: Option<Input>,
}

impl Playout {
    /// Checks the input's length, then creates or joins the flow. Without input it plays a test
    /// signal.
    pub fn create(
        domain: &Domain,
        definition: &Definition,
        options: &WriterOptions,
        input: Option<Input>,
    ) -> Result<Self> {
        if let Some(input) = &input {
            input.expect_whole(unit_of(definition.media()), smallest_input(definition))?;
        }
        let writer = domain.writer(definition, options)?;
        Ok(Self {
            writer,
            definition: definition.clone(),
            input,
        })
    }

    /// Plays until the input ends, `limit` is reached, or `interrupt` is raised.
    pub fn run(&mut self, limit: Option<u64>, interrupt: &Interrupt) -> Result<Played> {
        let mut run = Run {
            definition: &self.definition,
            input: self.input.as_mut(),
            limit: limit.unwrap_or(u64::MAX),
            interrupt,
            played: Played::default(),
            warned: None,
        };
        let result = match &self.writer {
            Writer::Grains(writer) => run.grains(writer),
            Writer::Samples(writer) => run.samples(writer),
        };
        match result {
            Err(error) if !matches!(error.downcast_ref(), Some(grainline::Error::Interrupted)) => {
                // Input that is bad from its start neither leaves a new flow nor takes an old one.
                if run.played.written == 0 {
                    self.writer.set_keep_on_release(!self.writer.created());
                }
                Err(error)
            }
            _ => Ok(run.played),
        }
    }

    /// Releases the flow, after giving readers and replicas time for the last commits.
    pub fn linger(self, interrupt: &Interrupt) {
        const LONGEST: Duration = Duration::from_millis(500);
        let readable = match &self.writer {
            Writer::Grains(writer) => writer.layout().slots.into(),
            Writer::Samples(writer) => writer.layout().max_window() as u64,
        };
        let history = Duration::from_nanos(self.definition.rate().time_of(readable));
        let _ = interrupt.sleep(history.min(LONGEST));
    }
}

/// The bytes that the input must be a multiple of.
fn smallest_input(definition: &Definition) -> usize {
    match definition.media() {
        Media::Audio { channels, .. } => *channels as usize * size_of::<f32>(),
        Media::Opaque { .. } => 1,
        media => definition.grain_size().unwrap_or(1) * grains_per_frame(media),
    }
}

struct Run<'a> {
    definition: &'a Definition,
    input: Option<&'a mut Input>,
    limit: u64,
    interrupt: &'a Interrupt,
    played: Played,
    warned: Option<Instant>,
}

impl Run<'_> {
    fn grains(&mut self, writer: &GrainWriter) -> Result<()> {
        let (info, layout) = (writer.info(), writer.layout());
        let framing = Framing::new(self.definition.media(), layout);
        let grains = framing.grains as u64;
        let mut signal = Signal::new(self.definition, &framing)?;
        let mut pacer = Pacer::new(info.rate, grains, layout.slots.into());
        let interlaced = grains > 1;
        let size = framing.grain_size;
        let mut buffer = vec![0; if interlaced { size } else { size.min(CHUNK) }];
        let mut frame = vec![0; if interlaced { framing.frame_size() } else { 0 }];

        while self.played.written < self.limit {
            let (first, skipped) = self.next(&mut pacer, grains)?;
            signal.start_frame(first / grains);
            if interlaced {
                let length = self.fetch(&signal, 0, &mut frame)?;
                if self.ends_after(length)? {
                    break;
                }
                for (nth, index) in (first..first + grains).enumerate() {
                    framing.split(&frame, nth, &mut buffer);
                    let mut loan = writer.open(index)?;
                    loan.write_at(0, &buffer)?;
                    pacer.wait_for(index, self.interrupt)?;
                    loan.commit()?;
                }
            } else {
                let mut loan = writer.open(first)?;
                let on_host = info.device_index.is_none();
                let length = self.load(&signal, &mut loan, size, on_host, &mut buffer)?;
                if self.ends_after(length)? {
                    break;
                }
                if length < size {
                    loan.set_len(length)?;
                }
                pacer.wait_for(first, self.interrupt)?;
                loan.commit()?;
            }
            self.count(1, skipped / grains);
        }
        Ok(())
    }

    /// Fills a grain and returns its length, which is short only at the end of the input.
    fn load(
        &mut self,
        signal: &Signal,
        loan: &mut GrainLoan,
        size: usize,
        on_host: bool,
        chunk: &mut [u8],
    ) -> Result<usize> {
        if let (Some(input), true) = (&mut self.input, on_host) {
            let read = |file: &std::fs::File, done| loan.read_from(file, done..size);
            return input.transfer(size, self.interrupt, read);
        }
        let mut done = 0;
        while done < size {
            let wanted = chunk.len().min(size - done);
            let length = self.fetch(signal, done, &mut chunk[..wanted])?;
            loan.write_at(done, &chunk[..length])?;
            done += length;
            if length < wanted {
                break;
            }
        }
        Ok(done)
    }

    fn fetch(&mut self, signal: &Signal, offset: usize, out: &mut [u8]) -> Result<usize> {
        match &mut self.input {
            Some(input) => input.fill(out, self.interrupt),
            None => {
                signal.copy(offset, out);
                Ok(out.len())
            }
        }
    }

    fn samples(&mut self, writer: &SampleWriter) -> Result<()> {
        let (info, layout) = (writer.info(), writer.layout());
        let channels = layout.channels as usize;
        // A batch is also kept under a second, which is how far ahead the pacer will wait.
        let second = info.rate.index_at(1_000_000_000) as usize;
        let most = (layout.max_window() / 2).min(second).max(1);
        let batch = (info.commit_batch as usize).clamp(1, most);
        let mut pacer = Pacer::new(info.rate, 1, layout.max_window() as u64);
        let mut samples = vec![0.0; batch * channels];
        let mut bytes = vec![[0; size_of::<f32>()]; batch * channels];

        while self.played.written < self.limit {
            let mut count = (self.limit - self.played.written).min(batch as u64) as usize;
            if let Some(input) = &mut self.input {
                let wanted = bytes[..count * channels].as_flattened_mut();
                let length = input.fill(wanted, self.interrupt)?;
                if self.ends_after(length)? {
                    break;
                }
                count = length / size_of::<f32>() / channels;
            }
            let (first, skipped) = pacer.take(count as u64, self.interrupt)?;
            let samples = &mut samples[..count * channels];
            if self.input.is_some() {
                for (sample, bytes) in samples.iter_mut().zip(&bytes) {
                    *sample = f32::from_le_bytes(*bytes);
                }
            } else {
                test_signal::tone(info.rate, first, channels, samples);
            }
            let end = first + count as u64;
            pacer.wait_for(end, self.interrupt)?;
            writer.write_interleaved(end, samples)?;
            self.count(count as u64, skipped);
        }
        Ok(())
    }

    /// Picks the index only once there is input, since a pipe may take any time to deliver.
    fn next(&self, pacer: &mut Pacer, count: u64) -> Result<(u64, u64)> {
        if let Some(input) = &self.input {
            input.wait(self.interrupt)?;
        }
        Ok(pacer.take(count, self.interrupt)?)
    }

    /// Whether a read of `length` bytes found the input's end. It is an error to end in mid-frame.
    fn ends_after(&self, length: usize) -> Result<bool> {
        let size = smallest_input(self.definition);
        let whole = self.played.written + (length / size) as u64;
        match &self.input {
            Some(input) if whole == 0 || !length.is_multiple_of(size) => {
                Err(input.cut_short(unit_of(self.definition.media()), size, whole, length % size))
            }
            _ => Ok(length == 0),
        }
    }

    fn count(&mut self, written: u64, skipped: u64) {
        const QUIET: Duration = Duration::from_secs(5);
        self.played.written += written;
        self.played.skipped += skipped;
        if skipped > 0 && self.warned.is_none_or(|at| at.elapsed() > QUIET) {
            self.warned = Some(Instant::now());
            tracing::warn!(
                "flow {}: the input or the machine fell behind the clock, leaving gaps of {} so far",
                self.definition.id(),
                counted(self.played.skipped, unit_of(self.definition.media())),
            );
        }
    }
}
