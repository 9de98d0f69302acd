//! Paces raw media or a test signal into a flow.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use governor::DefaultDirectRateLimiter;
use grainline::{
    Definition, Domain, Error, GrainLoan, GrainWriter, Interrupt, Media, SampleWriter, Writer,
    WriterOptions,
};

use super::pacer::Pacer;
use super::{CHUNK, Input, warning_limit};
use crate::framing::{Framing, grains_per_frame, unit_of};
use crate::history;
use crate::test_signal::{self, Signal};
use crate::units::counted;

/// 60 dB above full scale. Integers that are read as floats are often this loud, and sound never.
const LOUDEST: f32 = 1000.0;

/// What a [`Playout`] did, in frames, samples or grains.
#[derive(Debug, Clone, Copy, Default, serde::Serialize)]
pub struct Written {
    /// How many were committed.
    pub written: u64,
    /// How many indices were passed over: the input or the machine fell behind the clock, or
    /// another writer had them.
    pub skipped: u64,
}

/// A flow with the media to play into it. Dropping it releases the flow.
#[derive(Debug)]
pub struct Playout {
    domain: Domain,
    options: WriterOptions,
    /// `None` only if a flow that was removed could not be made again.
    writer: Option<Writer>,
    history: Duration,
    definition: Definition,
    input: Option<Input>,
}

impl Playout {
    /// Checks the input, then creates or joins the flow. Without input it plays a test signal.
    pub fn create(
        domain: &Domain,
        definition: &Definition,
        options: WriterOptions,
        mut input: Option<Input>,
    ) -> Result<Self> {
        if let Some(input) = &mut input {
            // Opaque grains may hold anything.
            if !matches!(definition.media(), Media::Opaque { .. }) {
                input.expect_raw()?;
            }
            input.expect_whole(unit_of(definition.media()), smallest_input(definition))?;
        }
        let writer = domain.writer(definition, &options)?;
        Ok(Self {
            domain: domain.clone(),
            options,
            history: history(writer.info()),
            writer: Some(writer),
            definition: definition.clone(),
            input,
        })
    }

    /// Plays until the input ends, `limit` is reached, or `interrupt` is raised.
    pub fn run(&mut self, limit: Option<u64>, interrupt: &Interrupt) -> Result<Written> {
        let (definition, id) = (&self.definition, self.definition.id());
        let grains = grains_per_frame(definition.media()) as u64;
        let mut player = Player {
            definition,
            input: self.input.as_mut(),
            limit: limit.unwrap_or(u64::MAX),
            interrupt,
            pacer: Pacer::new(definition.rate(), grains, self.history),
            played: Written::default(),
            consumed: 0,
            warnings: warning_limit(),
        };
        let result = loop {
            let writer = self.writer.as_ref().context("the flow is gone")?;
            let result = match writer {
                Writer::Grains(writer) => player.grains(writer),
                Writer::Samples(writer) => player.samples(writer),
            };
            match result.as_ref().err().and_then(anyhow::Error::downcast_ref) {
                Some(Error::Gone { .. } | Error::Damaged { .. }) => {}
                // A commit finds that out only after a while, so the player looks before each.
                _ if result.is_ok() && writer.is_gone() => {}
                _ => break result,
            }
            player.warn("its files were removed or damaged, so it is made again");
            self.writer = None;
            match self.domain.writer(definition, &self.options) {
                Ok(writer) => self.writer = Some(writer),
                Err(error) => break Err(error).context(format!("cannot make flow {id} again")),
            }
        };
        match result {
            Err(error) if !matches!(error.downcast_ref(), Some(Error::Interrupted)) => {
                // Input that is bad from its start neither leaves a new flow nor takes an old one.
                if let (Some(writer), 0) = (&self.writer, player.played.written) {
                    writer.set_keep_on_release(!writer.created());
                }
                Err(error)
            }
            _ => Ok(player.played),
        }
    }

    /// Releases the flow, after giving readers and replicas time for the last commits.
    pub fn linger(self, interrupt: &Interrupt) {
        const LONGEST: Duration = Duration::from_millis(500);
        let _ = interrupt.sleep(self.history.min(LONGEST));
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

/// What lasts through one [`Playout::run`], even if the flow is made again.
struct Player<'a> {
    definition: &'a Definition,
    input: Option<&'a mut Input>,
    limit: u64,
    interrupt: &'a Interrupt,
    pacer: Pacer,
    played: Written,
    /// Bytes of input so far.
    consumed: u64,
    warnings: DefaultDirectRateLimiter,
}

impl Player<'_> {
    fn grains(&mut self, writer: &GrainWriter) -> Result<()> {
        let framing = Framing::new(self.definition, writer.layout())?;
        let mut signal = Signal::new(self.definition, &framing)?;
        let (grains, size) = (framing.grains as u64, framing.grain_size);
        let mut buffer = vec![0; if grains > 1 { size } else { size.min(CHUNK) }];
        let mut frame = vec![0; if grains > 1 { framing.frame_size() } else { 0 }];

        while self.played.written < self.limit {
            // The index is picked only once there is input, since a pipe may take any time.
            self.wait_for_input()?;
            if writer.is_gone() {
                break;
            }
            let first = self.next_index(grains)?;
            // Both fields are claimed first, so that no frame is half another writer's.
            let claimed = writer.open(first).and_then(|loan| {
                let second = (grains > 1).then(|| writer.open(first + 1)).transpose()?;
                Ok((loan, second))
            });
            let Some((mut loan, mut second)) = self.unless_taken(claimed, 1)? else {
                self.pacer.wait_for(first, self.interrupt)?;
                continue;
            };
            signal.start_frame(first / grains);
            let length = match second {
                Some(_) => self.fetch(&signal, 0, &mut frame)?,
                None => self.load(&signal, writer, &mut loan, &mut buffer)?,
            };
            if self.ends_after(length)? {
                break;
            }
            if let Some(second) = &mut second {
                for (nth, field) in [&mut loan, second].into_iter().enumerate() {
                    framing.split(&frame, nth, &mut buffer);
                    field.write_at(0, &buffer)?;
                }
            } else if length < size {
                loan.set_len(length)?;
            }
            for (loan, index) in [Some(loan), second].into_iter().flatten().zip(first..) {
                self.pacer.wait_for(index, self.interrupt)?;
                loan.commit()?;
            }
            self.played.written += 1;
        }
        Ok(())
    }

    /// Fills a grain and returns its length, which is short only at the end of the input.
    fn load(
        &mut self,
        signal: &Signal,
        writer: &GrainWriter,
        loan: &mut GrainLoan,
        chunk: &mut [u8],
    ) -> Result<usize> {
        let size = writer.layout().grain_size;
        if let Some(input) = self.input.as_mut().filter(|input| !input.is_unchecked())
            && writer.info().device_index.is_none()
        {
            let read = |file: &std::fs::File, done| loan.read_from(file, done..size);
            return input.transfer(size, self.interrupt, read);
        }
        // Whatever becomes of the grain, all its input is taken, or every later one would shift.
        let (mut done, mut stored) = (0, Ok(()));
        while done < size {
            let wanted = chunk.len().min(size - done);
            let length = self.fetch(signal, done, &mut chunk[..wanted])?;
            stored = stored.and_then(|()| loan.write_at(done, &chunk[..length]));
            done += length;
            if length < wanted {
                break;
            }
        }
        Ok(stored.map(|()| done)?)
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
        let mut samples = vec![0.0; batch * channels];
        let mut bytes = vec![[0; size_of::<f32>()]; batch * channels];

        while self.played.written < self.limit {
            self.wait_for_input()?;
            if writer.is_gone() {
                break;
            }
            let mut count = (self.limit - self.played.written).min(batch as u64) as usize;
            if let Some(input) = &mut self.input {
                let wanted = bytes[..count * channels].as_flattened_mut();
                let length = input.fill(wanted, self.interrupt)?;
                if self.ends_after(length)? {
                    break;
                }
                count = length / size_of::<f32>() / channels;
                self.decode(&bytes[..count * channels], &mut samples)?;
            }
            let first = self.next_index(count as u64)?;
            let samples = &mut samples[..count * channels];
            if self.input.is_none() {
                test_signal::tone(info.rate, first, channels, samples);
            }
            let end = first + count as u64;
            self.pacer.wait_for(end, self.interrupt)?;
            let written = writer.write_interleaved(end, samples);
            if self.unless_taken(written, count as u64)?.is_some() {
                self.played.written += count as u64;
            }
        }
        Ok(())
    }

    /// Silences a stray sample that would wreck a mix. Many of them are no floats at all.
    fn decode(&self, bytes: &[[u8; 4]], samples: &mut [f32]) -> Result<()> {
        let mut impossible = 0;
        for (sample, bytes) in samples.iter_mut().zip(bytes) {
            *sample = f32::from_le_bytes(*bytes);
            if !(-LOUDEST..=LOUDEST).contains(sample) {
                (*sample, impossible) = (0.0, impossible + 1);
            }
        }
        ensure!(
            impossible <= bytes.len().div_ceil(20),
            "the input is not little-endian 32-bit floats: after {}, {impossible} of the next {} \
             values are NaN or 60 dB above full scale. Convert it, as with `ffmpeg … -f f32le`",
            counted(self.played.written, "sample"),
            bytes.len()
        );
        if impossible > 0 {
            self.warn("silenced input that is NaN or 60 dB above full scale");
        }
        Ok(())
    }

    fn wait_for_input(&self) -> Result<()> {
        self.input
            .iter()
            .try_for_each(|input| input.wait(self.interrupt))
    }

    /// The first of the next `count` indices.
    fn next_index(&mut self, count: u64) -> Result<u64> {
        let (first, jumped) = self.pacer.take(count, self.interrupt)?;
        let frames = jumped / grains_per_frame(self.definition.media()) as u64;
        self.skip(frames, "the input or the machine fell behind the clock");
        Ok(first)
    }

    /// `None` if a writer that shares the flow has these `count` frames or samples.
    fn unless_taken<T>(&mut self, result: grainline::Result<T>, count: u64) -> Result<Option<T>> {
        if let Err(Error::Conflict { .. }) = result {
            self.skip(count, "another writer came first");
            return Ok(None);
        }
        Ok(Some(result?))
    }

    /// Whether a read of `length` bytes found the input's end. It is an error to end in mid-frame.
    fn ends_after(&mut self, length: usize) -> Result<bool> {
        self.consumed += length as u64;
        let (unit, size) = (
            unit_of(self.definition.media()),
            smallest_input(self.definition),
        );
        if let Some(input) = &self.input {
            input.check_length(unit, size, self.consumed)?;
        }
        Ok(length == 0)
    }

    fn skip(&mut self, count: u64, cause: &str) {
        if count > 0 {
            self.played.skipped += count;
            let skipped = counted(self.played.skipped, unit_of(self.definition.media()));
            self.warn(&format!("{cause}; skipped {skipped} so far"));
        }
    }

    fn warn(&self, problem: &str) {
        if self.warnings.check().is_ok() {
            tracing::warn!("flow {}: {problem}", self.definition.id());
        }
    }
}
