//! A stream out of a pipeline, cut to the frames or samples of a steady rate.
//!
//! Times are seconds of the pipeline's running time.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::Result;
use gst::prelude::*;

use crate::pipeline;

const POLL: gst::ClockTime = gst::ClockTime::from_mseconds(10);

/// Says whether to go on waiting for a track, given when it last gave media.
pub type Wait<'a> = &'a mut dyn FnMut(Instant) -> Result<bool>;

/// A buffer, and the times that it covers.
struct Timed {
    sample: gst::Sample,
    start: f64,
    end: f64,
}

pub struct Track {
    sink: gst_app::AppSink,
    /// A timestamp this near to the last buffer's end means that it follows on.
    tolerance: f64,
    /// The rate of audio's samples, and the bytes of one in every channel.
    audio: Option<(f64, usize)>,
    queue: VecDeque<Timed>,
    arrival: Instant,
    /// Where the last buffer that has arrived ends.
    pub end: Option<f64>,
    pub arrived: u64,
    /// Times are timestamps, not running time.
    pub ignores_segments: bool,
}

impl Track {
    /// It holds up its pipeline once `buffers` are waiting.
    pub fn video(buffers: u32) -> Result<Self> {
        let sink = pipeline::element("appsink sync=false async=false enable-last-sample=false")?;
        sink.set_property("max-buffers", buffers);
        Ok(Self {
            sink: sink.downcast().expect("an appsink is one"),
            tolerance: 0.0,
            audio: None,
            queue: VecDeque::new(),
            arrival: Instant::now(),
            end: None,
            arrived: 0,
            ignores_segments: false,
        })
    }

    /// It takes only `caps`.
    pub fn audio(buffers: u32, caps: &gst::Caps, tolerance: f64) -> Result<Self> {
        let info = gst_audio::AudioInfo::from_caps(caps)?;
        let track = Self {
            tolerance,
            audio: Some((info.rate().into(), info.bpf() as usize)),
            ..Self::video(buffers)?
        };
        track.sink.set_caps(Some(caps));
        Ok(track)
    }

    pub fn element(&self) -> gst::Element {
        self.sink.clone().upcast()
    }

    /// Whether the stream has ended, and all of it has arrived.
    pub fn has_ended(&self) -> bool {
        self.sink.is_eos()
    }

    fn pull(&mut self, wait: Wait) -> Result<bool> {
        let mut timeout = gst::ClockTime::ZERO;
        let sample = loop {
            match self
                .sink
                .try_pull_sample(std::mem::replace(&mut timeout, POLL))
            {
                Some(sample) => break sample,
                None if self.has_ended() || !wait(self.arrival)? => return Ok(false),
                None => {}
            }
        };
        let buffer = sample.buffer().expect("the sink takes no lists");
        let segment = sample
            .segment()
            .and_then(|segment| segment.downcast_ref::<gst::ClockTime>());
        let stamp = segment.and_then(|segment| segment.to_running_time_full(buffer.pts()));
        let stamp = if self.ignores_segments {
            buffer.pts().map(gst::Signed::Positive)
        } else {
            stamp
        };
        let stamp = stamp.map(|time| time.abs().seconds_f64() * f64::from(time.signum()));
        let start = match (stamp, self.end) {
            (Some(stamp), Some(end)) if (stamp - end).abs() <= self.tolerance => end,
            _ => stamp.or(self.end).unwrap_or(0.0),
        };
        let duration = match self.audio {
            Some((rate, size)) => (buffer.size() / size) as f64 / rate,
            None => buffer.duration().map_or(0.0, gst::ClockTime::seconds_f64),
        };
        let end = start + duration;
        (self.end, self.arrival, self.arrived) = (Some(end), Instant::now(), self.arrived + 1);
        self.queue.push_back(Timed { sample, start, end });
        Ok(true)
    }

    /// When the next buffer starts.
    pub fn next_start(&mut self, wait: Wait) -> Result<Option<f64>> {
        if self.queue.is_empty() {
            self.pull(wait)?;
        }
        Ok(self.queue.front().map(|next| next.start))
    }

    /// Whether there is media up to `time`.
    pub fn reaches(&mut self, time: f64, wait: Wait) -> Result<bool> {
        while self.end.is_none_or(|end| end < time) {
            if !self.pull(wait)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The newest frame that is due in the `period` from `time`, and its own time, unless it has
    /// been given before.
    pub fn frame(
        &mut self,
        time: f64,
        period: f64,
        wait: Wait,
    ) -> Result<Option<(gst::Sample, f64)>> {
        let mut newest = None;
        while self.next_start(wait)?.is_some() {
            // Half a frame of the faster stream, so that rounded timestamps find their own frame.
            let due = |next: &Timed| match next.end - next.start {
                duration if duration > 0.0 => time + duration.min(period) / 2.0,
                _ => time + period / 2.0,
            };
            let Some(next) = self.queue.pop_front_if(|next| next.start < due(next)) else {
                break;
            };
            let is_last = next.end >= due(&next);
            newest = Some((next.sample, next.start));
            if is_last {
                break;
            }
        }
        Ok(newest)
    }

    /// The `count` samples that lie `skipped` samples after `origin`, and how many of them were
    /// missing, and so are silent.
    pub fn samples(
        &mut self,
        origin: f64,
        skipped: u64,
        count: u64,
        wait: Wait,
    ) -> Result<(Vec<u8>, u64)> {
        let (rate, size) = self.audio.expect("an audio track");
        let position = |time: f64| ((time - origin) * rate).round() as i64 - skipped as i64;
        self.reaches(origin + ((skipped + count) as f64 - 0.5) / rate, wait)?;
        let (mut samples, mut missing) = (vec![0; count as usize * size], count);
        for timed in &self.queue {
            let buffer = timed.sample.buffer().expect("the sink takes no lists");
            let first = position(timed.start);
            let (from, to) = (
                first.max(0),
                (first + (buffer.size() / size) as i64).min(count as i64),
            );
            if from < to && !buffer.flags().contains(gst::BufferFlags::GAP) {
                let wanted = &mut samples[from as usize * size..to as usize * size];
                wanted.copy_from_slice(
                    &buffer.map_readable()?[(from - first) as usize * size..][..wanted.len()],
                );
                missing = missing.saturating_sub((to - from) as u64);
            }
        }
        self.queue
            .retain(|timed| position(timed.end) > count as i64);
        Ok((samples, missing))
    }
}
