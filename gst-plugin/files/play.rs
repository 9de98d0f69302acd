//! `grainline play`: files, one after another, into one unbroken video and audio flow.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use grainline::{Definition, DefinitionBuilder, Domain, FlowId, Interrupt, Media, Rate};
use grainline_media::shorthand;
use grainline_media::units::counted;
use grainline_program::arguments::PlayArgs;

use gst::ClockTime;
use gst::prelude::*;

use crate::clip::{Clip, PADDING};
use crate::conversion;
use crate::decoding::Contents;
use crate::feed::Feed;
use crate::pipeline::{self, Pipeline};
use crate::progress::{Progress, clock, note, result};
use crate::track::Wait;

/// From the flows' creation to their first media, so that waiting readers and links get all of it.
const LEAD_IN: Duration = Duration::from_millis(500);
/// How far decoding runs ahead, and how long the flows stay after their last media.
const BUFFERED: Duration = Duration::from_millis(200);
/// How long to wait for one stream while the file gives only others.
const STREAM_TIMEOUT: Duration = Duration::from_secs(2);
/// Seconds by which a file may fall short of the length that it claims, without a warning.
const SHORTFALL: f64 = 0.5;
/// Seconds that a still picture lasts in a list.
const STILL: f64 = 5.0;
/// Audio is written in at least this many buffers a second.
const AUDIO_BUFFERS: u32 = 50;

/// A flow that is being written.
struct Flow {
    builder: DefinitionBuilder,
    definition: Definition,
    feed: Feed,
}

struct Player<'a> {
    args: &'a PlayArgs,
    interrupt: &'a Interrupt,
    pipeline: Pipeline,
    video: Option<Flow>,
    audio: Option<Flow>,
    /// The TAI time of the first frame, once the flows exist.
    start: Option<u64>,
    /// Seconds so far.
    played: f64,
    progress: Progress,
    failures: usize,
}

pub fn run(args: &PlayArgs, interrupt: &Interrupt) -> Result<()> {
    let domain = args.domain.open()?;
    let mut files = Vec::new();
    for path in &args.files {
        let file =
            Contents::of(path, interrupt).with_context(|| format!("cannot play {path:?}"))?;
        let tracks = file.audio.len();
        if conversion::played(&file.audio).len() < tracks {
            note(format_args!(
                "{path:?} has {tracks} audio tracks; playing the first"
            ));
        }
        files.push(file);
    }
    require_one_transfer(&files)?;
    let mut player = Player::new(args, interrupt, &domain, &files)?;
    let rounds = if args.repeat { usize::MAX } else { files.len() };
    let mut list = files.iter().cycle().take(rounds);
    let mut next = list.next().map(|file| player.open(file)).transpose()?;
    while let Some(clip) = next.filter(|_| !player.is_done()) {
        // Its first frames are decoded while this one plays.
        let following = list.next().map(|file| player.open(file)).transpose();
        player.play(clip)?;
        next = following?;
    }
    player.finish()
}

/// A flow has one transfer function, and GStreamer cannot map tones from another.
fn require_one_transfer(files: &[Contents]) -> Result<()> {
    let mut videos = files
        .iter()
        .filter_map(|file| Some((&file.path, file.video.as_ref()?.colorimetry.transfer())));
    if let Some((first, wanted)) = videos.next()
        && let Some((other, found)) = videos.find(|&(_, found)| found != wanted)
    {
        bail!(
            "{first:?} is {wanted} and {other:?} is {found}, which one flow cannot mix; play them as two groups, or convert one first, as FFmpeg's zscale and tonemap filters do"
        );
    }
    Ok(())
}

impl<'a> Player<'a> {
    fn new(
        args: &'a PlayArgs,
        interrupt: &'a Interrupt,
        domain: &Domain,
        files: &[Contents],
    ) -> Result<Self> {
        let stem = files[0].path.file_stem().unwrap_or_default();
        let group = args
            .group
            .clone()
            .unwrap_or_else(|| stem.to_string_lossy().replace(':', "-"));
        let pipeline = Pipeline::new();
        let flow = |builder: DefinitionBuilder, role: &str, id: Option<FlowId>| -> Result<Flow> {
            let builder = builder
                .id(id.unwrap_or_else(|| FlowId::from_name(&format!("{group}:{role}"))))
                .label(format!("{group} {}", role.to_lowercase()))
                .group(&group, role);
            let definition = builder.clone().build()?;
            let feed = Feed::new(&definition)?;
            let sink = pipeline::mxl_element("mxlsink enable-last-sample=false", domain)?;
            sink.set_property("flow-def", definition.json());
            let mut chain = vec![feed.source.clone().upcast(), sink.clone()];
            if role == "Video" {
                chain.insert(1, pipeline::element("videoconvert dither=none")?);
                sink.set_property("payload", args.payload.choice()?.to_string());
                sink.set_property("device-index", args.payload.device.unwrap_or(0));
            }
            pipeline.chain(&chain)?;
            Ok(Flow {
                builder,
                definition,
                feed,
            })
        };
        let video = files.iter().find_map(|file| file.video.as_ref());
        let video = video.map(|video| {
            let builder = conversion::video_flow(video, args.video.as_deref());
            let builder = builder.context("cannot make a video flow; --video converts")?;
            flow(builder, "Video", args.video_id)
        });
        let audio = files.iter().find(|file| !file.audio.is_empty());
        let audio = audio.map(|file| {
            let builder = conversion::audio_flow(&file.audio, args.audio.as_deref())?;
            flow(builder, "Audio", args.audio_id)
        });
        Ok(Self {
            args,
            interrupt,
            video: video.transpose()?,
            audio: audio.transpose()?,
            pipeline,
            start: None,
            played: 0.0,
            progress: Progress::default(),
            failures: 0,
        })
    }

    fn open<'f>(&self, contents: &'f Contents) -> Result<Clip<'f>> {
        let video = self.video.as_ref().map(|flow| &flow.builder);
        let audio = self.audio.as_ref().map(|flow| &flow.definition);
        Clip::open(contents, video, audio)
            .with_context(|| format!("cannot play {:?}", contents.path))
    }

    fn is_done(&self) -> bool {
        let is_over = |limit: Duration| self.played > limit.as_secs_f64() - 1e-6;
        self.interrupt.is_raised() || self.args.duration.is_some_and(is_over)
    }

    fn play(&mut self, mut clip: Clip) -> Result<()> {
        let rate = self.video.as_ref().map(|flow| flow.feed.rate);
        let rate = rate.unwrap_or(Rate::hz(AUDIO_BUFFERS));
        let period = 1.0 / rate.per_second();
        let (path, began, played_before) = (&clip.contents.path, Instant::now(), self.played);
        let interrupt = self.interrupt;
        // A demuxer stops when the queue of one stream is full, so another's media may never come.
        let wait: Wait = &mut |arrival: Instant| {
            Ok(!interrupt.is_raised() && arrival.max(began).elapsed() < STREAM_TIMEOUT)
        };

        clip.has_more(interrupt)?;
        let origin = clip.origin(period, wait)?;
        let mut picture = match &self.video {
            Some(flow) if clip.lacks_picture_at(origin, wait)? => {
                let caps = conversion::caps_of(&flow.definition, false)?;
                Some((conversion::black(&flow.definition)?, caps))
            }
            _ => None,
        };
        let first_sample = self.audio.as_ref().map_or(0, |flow| flow.feed.written);
        let still = if self.args.files.len() == 1 {
            f64::INFINITY
        } else {
            STILL
        };
        for tick in 0.. {
            let time = origin + f64::from(tick) * period;
            let has_more = clip.has_more(interrupt)?;
            let (mut shows_picture, mut sound_needed) = (false, time + 1e-5);
            if let Some((track, caps)) = &mut clip.video {
                let fresh = track
                    .frame(time, period, wait)?
                    .and_then(|(frame, _)| frame.buffer_owned());
                let is_still = track.arrived == 1 && clip.audio.is_empty();
                let end = if is_still {
                    origin + still
                } else {
                    track.end.unwrap_or(origin)
                };
                let goes_on = track.next_start(&mut |_| Ok(false))?.is_some()
                    || (has_more && !track.has_ended());
                shows_picture = fresh.is_some() || goes_on || time + period / 2.0 < end;
                // Rounding down leaves no gap in the sound before the next clip.
                sound_needed = (time + period - 1e-5).max(end + PADDING);
                picture = fresh.map(|frame| (frame, caps.clone())).or(picture);
            }
            if self.is_done() || !(shows_picture || clip.sound_reaches(sound_needed, wait)?) {
                break;
            }
            if let Some((flow, (frame, caps))) = self.video.as_mut().zip(picture.as_ref()) {
                flow.feed.caps = caps.clone();
                flow.feed.push(frame.clone(), 1);
                self.played = flow.feed.seconds();
            }
            if let Some(flow) = &mut self.audio {
                let (sample_rate, skipped) = (
                    flow.feed.rate.per_second(),
                    flow.feed.written - first_sample,
                );
                let until = match self.video {
                    Some(_) => (self.played * sample_rate).round() as u64 - first_sample,
                    None if clip.sound_reaches(time + period, wait)? => {
                        (f64::from(tick + 1) * period * sample_rate).round() as u64
                    }
                    None => ((clip.sound_end() - origin) * sample_rate).round() as u64,
                };
                let count = until.saturating_sub(skipped);
                flow.push_sound(&clip.sound(origin, skipped, count, flow.channels(), wait)?);
                self.played = self.video.as_ref().unwrap_or(flow).feed.seconds();
            }
            self.keep_pace(rate)?;
            self.progress.show(|| {
                let name = path.file_name().unwrap_or_default().display();
                match clip.contents.duration.map(clock) {
                    Some(length) => format!("{} of {length}  {name}", clock(time - origin)),
                    None => format!("{}  {name}", clock(time - origin)),
                }
            });
        }

        let played = self.played - played_before;
        if self.is_done() {
            return Ok(());
        }
        let end = clock(played);
        if played == 0.0 {
            let error = clip.failure.unwrap_or_else(|| anyhow!("it has no media"));
            return Err(error.context(format!("cannot play {path:?} beyond {end}")));
        } else if let Some(error) = clip.failure {
            note(format_args!(
                "warning: cannot play {path:?} beyond {end}: {error:#}"
            ));
            self.failures += 1;
        } else if let Some(length) = clip.contents.duration
            && length - played > SHORTFALL
        {
            note(format_args!(
                "warning: {path:?} is cut short: it ends at {end} of {}",
                clock(length)
            ));
        }
        Ok(())
    }

    /// Starts the flows once they have their first media, and waits until they want more.
    fn keep_pace(&mut self, rate: Rate) -> Result<()> {
        let start = match self.start {
            Some(start) => start,
            None => self.start_flows(rate)?,
        };
        self.start = Some(start);
        let wanted = start + (self.played * 1e9) as u64 - BUFFERED.as_nanos() as u64;
        let early = wanted.saturating_sub(grainline::time::now());
        let _ = self.interrupt.sleep(Duration::from_nanos(early));
        self.pipeline.poll(Duration::ZERO).map(drop)
    }

    fn start_flows(&self, rate: Rate) -> Result<u64> {
        self.pipeline.start(gst::State::Paused)?;
        while self.pipeline.current_state() != gst::State::Paused && !self.interrupt.is_raised() {
            self.pipeline.poll(Duration::from_millis(2))?;
        }
        let start = rate.time_of(rate.index_at(grainline::time::now() + LEAD_IN.as_nanos() as u64));
        self.pipeline.set_start_time(ClockTime::NONE);
        self.pipeline.set_base_time(ClockTime::from_nseconds(start));
        self.pipeline.start(gst::State::Playing)?;
        for Flow { definition, .. } in self.video.iter().chain(&self.audio) {
            result(definition.id());
            let (media, hint) = (
                shorthand::describe(definition),
                &definition.group_hints()[0],
            );
            note(format_args!("playing {media} as {hint}"));
        }
        Ok(start)
    }

    fn finish(self) -> Result<()> {
        for flow in self.video.iter().chain(&self.audio) {
            flow.feed.end();
        }
        while !self.interrupt.is_raised()
            && self.start.is_some()
            && !self.pipeline.poll(Duration::from_millis(20))?
        {}
        // Replicas have yet to get the last of it.
        let _ = self.interrupt.sleep(BUFFERED);
        let frames = self
            .video
            .map(|flow| format!(", {}", counted(flow.feed.written, "frame")));
        note(format_args!(
            "played {}{}",
            clock(self.played),
            frames.unwrap_or_default()
        ));
        ensure!(self.failures == 0, "not everything could be decoded");
        Ok(())
    }
}

impl Flow {
    fn channels(&self) -> usize {
        match *self.definition.media() {
            Media::Audio { channels, .. } => channels as usize,
            _ => 0,
        }
    }

    fn push_sound(&mut self, samples: &[u8]) {
        let size = self.channels() * size_of::<f32>();
        let most = (self.feed.rate.per_second() / f64::from(AUDIO_BUFFERS)).ceil() as usize;
        for chunk in samples.chunks(most * size) {
            let buffer = gst::Buffer::from_mut_slice(chunk.to_vec());
            self.feed.push(buffer, (chunk.len() / size) as u64);
        }
    }
}
