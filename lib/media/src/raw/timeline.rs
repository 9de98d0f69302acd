//! Keeps raw output in step with the flow's indices. Raw media has no timestamps, so whatever is
//! missing is counted, explained, and by default replaced by as much black or silence.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use governor::DefaultDirectRateLimiter;
use grainline::{Definition, FlowInfo, Interrupt, Layout, Media, SkipCause, time};
use hdrhistogram::Histogram;

use super::{Capture, Latency, Output, warning_limit};
use crate::framing::{Framing, grains_per_frame, unit_of};
use crate::history;
use crate::units::counted;

/// Silence for this long past the ring's history is an outage. Until then the writer may only be
/// late, or about to leave.
const OUTAGE_AFTER: Duration = Duration::from_millis(800);
/// A writer that leaves this long past the history after its last media did not end its programme:
/// it hung, or it is a puller that has given up on its source.
const BROKEN_OFF_AFTER: Duration = Duration::from_secs(5);
/// How often the output is filled during an outage.
const FILL_INTERVAL: Duration = Duration::from_millis(20);
/// A gap that is this much longer than the wait for it is a step of the writer's clock.
const CLOCK_STEP: Duration = Duration::from_secs(2);
/// Media older than this, in nanoseconds, follows no clock. It allows for an unset TAI offset.
const LATEST_LIVE: u64 = 60_000_000_000;
/// Samples of silence that are written at a time.
const SILENCE: usize = 1024;

/// What to do about media that is lost, invalid or never written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LossPolicy {
    /// Put black, silence or empty ancillary grains in its place. Opaque grains are left out.
    Blank,
    /// Repeat the last frame or opaque grain. Sound and ancillary packets are never repeated.
    Last,
    /// Leave it out.
    Skip,
    /// End with an error.
    Fail,
}

/// What a capture did.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Captured {
    /// `frame`, `sample` or `grain`: what the counts count.
    pub unit: String,
    /// How many the output holds, with those that were filled in.
    pub read: u64,
    /// How many of the flow's are missing.
    pub lost: u64,
    /// How many of those were filled in.
    pub filled: u64,
    /// The output's length.
    pub bytes: u64,
    /// The flow's index of the first that was written.
    pub first_index: Option<u64>,
    /// How long media took to arrive.
    pub latency: Option<Latency>,
}

impl Captured {
    pub(super) fn new(unit: &str) -> Self {
        Self {
            unit: unit.to_owned(),
            ..Self::default()
        }
    }
}

pub(super) struct Timeline {
    pub output: Output,
    pub definition: Definition,
    info: FlowInfo,
    limit: u64,
    missing: LossPolicy,
    interrupt: Interrupt,
    captured: Captured,
    latency: Histogram<u64>,
    warnings: DefaultDirectRateLimiter,
    /// From the end of the last real media to the end of what has been filled in since.
    gap: Range<u64>,
    /// How far the gap is known to reach, and why it began.
    missed: Option<(u64, SkipCause)>,
    /// When the last real media arrived.
    arrived: Instant,
    /// How long after its timestamp that was, if the flow is live.
    lateness: Option<u64>,
    /// Media came after its place had been filled, so this writer's silence proves nothing.
    came_late: bool,
    /// The writer has left in good order, so what follows is no loss unless another comes.
    ended: bool,
    /// What is repeated in a gap: one frame or grain, or many samples.
    filler: Vec<u8>,
}

impl Timeline {
    pub fn new(
        capture: &Capture,
        definition: Definition,
        info: FlowInfo,
        output: Output,
        interrupt: &Interrupt,
    ) -> Result<Self> {
        Ok(Self {
            output,
            captured: Captured::new(unit_of(definition.media())),
            definition,
            info,
            limit: capture.count.unwrap_or(u64::MAX),
            missing: capture.missing,
            interrupt: interrupt.clone(),
            latency: Histogram::new_with_max(i64::MAX.cast_unsigned(), 2)?,
            warnings: warning_limit(),
            gap: 0..0,
            missed: None,
            arrived: Instant::now(),
            lateness: None,
            came_late: false,
            ended: false,
            filler: Vec::new(),
        })
    }

    /// Goes on in the flow's successor, which must hold the same media unless nothing is written.
    pub fn attach(&mut self, definition: Definition, info: FlowInfo) {
        self.captured.unit = unit_of(definition.media()).to_owned();
        (self.definition, self.info) = (definition, info);
    }

    pub fn has_shape_of(&self, other: &FlowInfo) -> bool {
        (self.info.rate, self.info.layout) == (other.rate, other.layout)
    }

    pub fn has_started(&self) -> bool {
        self.captured.first_index.is_some()
    }

    pub fn remaining(&self) -> u64 {
        self.limit - self.captured.read
    }

    /// Whether the grain at `index` may go straight to the output, followed by [`Self::record`].
    pub fn takes_parts_of(&self, index: u64) -> bool {
        let follows = !self.has_started() || self.gap == (index..index);
        follows && self.output.can_retract() && !self.repeats()
    }

    /// Writes the media of `indices`, after dealing with whatever is missing before it.
    pub fn append(&mut self, indices: Range<u64>, media: &[u8], age: Option<u64>) -> Result<()> {
        let arrived = Instant::now();
        if self.has_started() {
            self.close_gap(indices.start)?;
        }
        // A pipe has already had filler for whatever comes before the gap's end.
        let first = indices.start.max(self.gap.end);
        let count = self.units(first..indices.end).min(self.remaining());
        if count > 0 && !self.interrupt.is_raised() {
            let size = media.len() / self.units(indices.clone()) as usize;
            let late = self.units(indices.start..first) as usize;
            self.output
                .write(&media[late * size..][..count as usize * size])?;
            if self.repeats() {
                media.clone_into(&mut self.filler);
            }
            self.record(first..first + count * self.step(), age);
            self.arrived = arrived;
        } else if self.remaining() == 0 {
            // The gap has been reported, and filled the output.
            self.gap.start = self.gap.end;
        }
        Ok(())
    }

    /// Accounts for media that was written. `age` is its latency, unless it was waiting in the ring.
    pub fn record(&mut self, indices: Range<u64>, age: Option<u64>) {
        age.inspect(|&age| self.latency.saturating_record(age));
        // Media that waited in the ring is live too, if it is no older than the ring.
        let waited = time::now().checked_sub(self.info.rate.time_of(indices.start));
        let is_recent = |&age: &u64| Duration::from_nanos(age) < history(&self.info);
        self.lateness = match age {
            Some(age) => (age < LATEST_LIVE).then_some(age),
            None => self.lateness.or(waited.filter(is_recent)),
        };
        self.arrived = Instant::now();
        self.captured.bytes = self.output.keep();
        self.captured.read += self.units(indices.clone());
        self.captured.first_index.get_or_insert(indices.start);
        (self.gap, self.missed, self.ended) = (indices.end..indices.end, None, false);
    }

    /// Notes that nothing will come before `end`.
    pub fn missed(&mut self, end: u64, cause: SkipCause) {
        self.missed = Some((end, self.missed.map_or(cause, |(_, first)| first)));
    }

    /// How long to wait for media before calling [`Self::keep_time`].
    pub fn until_outage(&self) -> Duration {
        let left = self.outage_after().saturating_sub(self.arrived.elapsed());
        left.max(FILL_INTERVAL)
    }

    /// During an outage, fills in all that is too old for the ring to bring. Waiting for its end
    /// instead would starve a pipe, and then lose more while the whole gap is written.
    pub fn keep_time(&mut self) -> Result<()> {
        if self.arrived.elapsed() < self.outage_after() {
            return Ok(());
        }
        // A stock MXL writer records no gap, so its return would look like an overrun.
        self.missed.get_or_insert((self.gap.end, SkipCause::Outage));
        if !self.fills() {
            return Ok(());
        }
        if self.gap.is_empty() {
            self.warn("its writer has stopped or left; filling in until media comes again");
        }
        let behind = self.lateness.unwrap_or(0) + history(&self.info).as_nanos() as u64;
        self.fill_to(self.index_before(behind))
    }

    /// Notes that the writer has left and all is read.
    pub fn writer_left(&mut self) {
        let broken_off = self.arrived.elapsed() > history(&self.info) + BROKEN_OFF_AFTER;
        match self.lateness.filter(|_| broken_off) {
            Some(lateness) => self.missed(self.index_before(lateness), SkipCause::Outage),
            None => self.ended = true,
        }
    }

    pub fn finish(mut self) -> Result<Captured> {
        if self.ended && self.remaining() > 0 {
            self.unfill_to(self.gap.start)?;
        }
        if self.has_started() && (self.remaining() > 0 || !self.gap.is_empty()) {
            let known = self.missed.map_or(0, |(end, _)| end);
            self.close_gap(known.max(self.gap.end))?;
        }
        self.captured.latency = Latency::of(&self.latency);
        Ok(self.captured)
    }

    /// The index of this many nanoseconds ago.
    fn index_before(&self, nanoseconds: u64) -> u64 {
        let then = time::now().saturating_sub(nanoseconds);
        self.info.rate.index_at(then)
    }

    fn outage_after(&self) -> Duration {
        match self.lateness.is_some() && !self.came_late {
            true => history(&self.info) + OUTAGE_AFTER,
            false => Duration::MAX,
        }
    }

    /// Brings the output to `index`, or past it where a pipe has had too much filler.
    fn close_gap(&mut self, index: u64) -> Result<()> {
        let first = self.gap.start;
        if index < first {
            self.unfill_to(first)?;
            self.gap = index..index;
            return self.report(format!(
                "the writer went back from index {first} to {index}"
            ));
        }
        // A writer that was frozen commits one late grain and then jumps, so it is trusted again.
        if index != self.gap.end {
            self.came_late = index < self.gap.end;
        }
        self.unfill_to(index)?;
        let lost = self.units(first..index.max(self.gap.end));
        if lost == 0 {
            return Ok(());
        }
        let length = Duration::from_nanos(self.info.rate.time_of(index - first));
        let stepped = length > self.arrived.elapsed() + history(&self.info) + CLOCK_STEP;
        let is_recent = self.info.rate.time_of(index).abs_diff(time::now()) < LATEST_LIVE;
        let cause = match self.missed.map_or(SkipCause::Outage, |(_, cause)| cause) {
            cause if stepped && self.lateness.is_none() && is_recent => {
                format!("{cause}. That began before this read, so they are not filled in")
            }
            _ if stepped => "the writer ran ahead of the clock, so they are not filled in".into(),
            SkipCause::Overrun => format!(
                "{}; use a faster output, or give the writer more --history",
                SkipCause::Overrun
            ),
            cause => cause.to_string(),
        };
        let lost = counted(lost, &self.captured.unit);
        self.report(format!("lost {lost} at index {first}: {cause}"))?;
        if self.fills() && !stepped {
            return self.fill_to(index);
        }
        self.captured.lost += self.units(self.gap.end..index);
        self.gap = index..index;
        Ok(())
    }

    fn fill_to(&mut self, index: u64) -> Result<()> {
        if self.filler.is_empty() && !self.repeats() {
            self.filler = match self.info.layout {
                Layout::Grains(layout) => {
                    let black = self.definition.black_grain();
                    Framing::new(&self.definition, &layout)?.frame_of(&black)
                }
                Layout::Samples(layout) => {
                    vec![0; SILENCE * layout.channels as usize * size_of::<f32>()]
                }
            };
        }
        loop {
            let count = self.units(self.gap.end..index).min(self.remaining());
            let count = count.min(self.filler_units());
            if count == 0 || self.interrupt.is_raised() {
                return Ok(());
            }
            self.output
                .write(&self.filler[..self.filler_bytes(count)])?;
            self.gap.end += count * self.step();
            self.count_filler(count.cast_signed());
        }
    }

    /// Takes back the filler from `index` on, if the output is a file.
    fn unfill_to(&mut self, index: u64) -> Result<()> {
        let count = self.units(index..self.gap.end);
        if count > 0 && self.output.can_retract() {
            self.output.retract_kept(self.filler_bytes(count) as u64)?;
            self.gap.end = index;
            self.count_filler(-count.cast_signed());
        }
        Ok(())
    }

    fn count_filler(&mut self, change: i64) {
        let captured = &mut self.captured;
        for count in [&mut captured.read, &mut captured.lost, &mut captured.filled] {
            *count = count.saturating_add_signed(change);
        }
        captured.bytes = self.output.keep();
    }

    fn filler_units(&self) -> u64 {
        match self.info.layout {
            Layout::Grains(_) => 1,
            Layout::Samples(_) => SILENCE as u64,
        }
    }

    fn filler_bytes(&self, count: u64) -> usize {
        self.filler.len() / self.filler_units() as usize * count as usize
    }

    fn fills(&self) -> bool {
        match self.missing {
            LossPolicy::Blank => !matches!(self.definition.media(), Media::Opaque { .. }),
            LossPolicy::Last => true,
            LossPolicy::Skip | LossPolicy::Fail => false,
        }
    }

    fn repeats(&self) -> bool {
        let media = self.definition.media();
        self.missing == LossPolicy::Last
            && matches!(media, Media::Video { .. } | Media::Opaque { .. })
    }

    /// Indices in one frame, sample or grain of the output.
    fn step(&self) -> u64 {
        grains_per_frame(self.definition.media()) as u64
    }

    fn units(&self, indices: Range<u64>) -> u64 {
        indices.end.saturating_sub(indices.start) / self.step()
    }

    fn report(&self, problem: String) -> Result<()> {
        ensure!(
            self.missing != LossPolicy::Fail,
            "flow {}: {problem}",
            self.info.id
        );
        self.warn(&problem);
        Ok(())
    }

    fn warn(&self, problem: &str) {
        if self.warnings.check().is_ok() {
            tracing::warn!("flow {}: {problem}", self.info.id);
        }
    }
}
