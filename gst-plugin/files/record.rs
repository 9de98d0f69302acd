//! `grainline record`: flows, from one instant on, into a file or a series of them.

use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use grainline::{Colorimetry, Definition, Domain, Format, Interrupt, Rate};
use grainline_media::units::{counted, size};
use grainline_program::arguments::RecordArgs;

use gst::prelude::*;

use crate::colour;
use crate::container::Container;
use crate::conversion;
use crate::flow_selection::{find, fits, members};
use crate::pipeline::{self, Pipeline, element, filter};
use crate::progress::{Progress, clock, note, result};
use crate::recording::Recording;
use crate::track::{Track, Wait};

/// Media that is this late, and later than the history allows for, is missing.
const MISSING_AFTER: Duration = Duration::from_secs(1);
/// Seconds of each flow that may wait for another flow, or for the encoder.
const QUEUED: f64 = 2.0;
/// How long media that has arrived is still written after a signal.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);
/// Without video, media is taken in this many steps a second.
const AUDIO_STEPS: Rate = Rate::hz(100);

/// A flow that is being read.
struct Input {
    track: Track,
    /// Of frames or samples.
    rate: Rate,
    /// Video's stand-in for a missing frame.
    black: Option<gst::Buffer>,
    taken: u64,
    missing: u64,
}

/// Frames or samples of one flow.
struct Taken {
    buffer: gst::Buffer,
    count: u64,
    missing: u64,
    /// That of a frame that is not missing.
    colour: Option<Colorimetry>,
}

struct Recorder<'a> {
    args: &'a RecordArgs,
    interrupt: &'a Interrupt,
    container: Container,
    flows: Vec<Definition>,
    sources: Pipeline,
    inputs: Vec<Input>,
    /// The last is being written, and those before it finished.
    recordings: Vec<Recording>,
    files: u32,
    patience: Duration,
    warned: Option<Instant>,
}

pub fn run(args: &RecordArgs, interrupt: &Interrupt) -> Result<()> {
    let length = [args.duration, args.segment].into_iter().flatten().min();
    let container = Container::new(&args.output, args.codec, length)?;
    let first = file_name(args, 1);
    ensure!(
        args.overwrite || !first.exists(),
        "{first:?} exists; choose another name, or pass --overwrite"
    );
    let (domain, ids) =
        args.flows(|domain, name| Ok(grainline_node::names::find(domain, name)?))?;
    let flows = find(
        &domain,
        &ids,
        args.group.as_deref(),
        container.holds_video(),
        interrupt,
    )?;
    // What the file cannot hold is refused before any media is waited for.
    Recording::prepare(&container, &flows)?;
    let sources = Pipeline::new();
    let inputs = flows
        .iter()
        .map(|flow| Input::new(&sources, &domain, flow))
        .collect::<Result<_>>()?;
    sources.start(gst::State::Playing)?;
    let mut recorder = Recorder {
        args,
        interrupt,
        container,
        flows,
        sources,
        inputs,
        recordings: Vec::new(),
        files: 0,
        warned: None,
        patience: domain.history().max(MISSING_AFTER),
    };
    let known: Vec<_> = recorder.flows.iter().map(Definition::id).collect();
    let holds_video = recorder.container.holds_video();
    let recorded = recorder.record();
    let members = args
        .group
        .iter()
        .flat_map(|group| members(&domain, group).unwrap_or_default());
    for flow in members.filter(|flow| fits(flow, holds_video) && !known.contains(&flow.id())) {
        note(format_args!(
            "warning: flow {} joined the group after the start, and was not recorded",
            flow.id()
        ));
    }
    recorded.and(recorder.finish())
}

/// With `--segment`, `show.mp4` becomes `show-0001.mp4` and so on.
fn file_name(args: &RecordArgs, number: u32) -> PathBuf {
    let mut name = args.output.file_stem().unwrap_or_default().to_owned();
    name.push(match (args.segment, number) {
        (None, 1) => ".".into(),
        _ => format!("-{number:04}."),
    });
    name.push(args.output.extension().unwrap_or_default());
    args.output.with_file_name(name)
}

impl Input {
    fn new(sources: &Pipeline, domain: &Domain, flow: &Definition) -> Result<Self> {
        let (caps, rate) = (conversion::caps_of(flow, false)?, conversion::rate_of(flow));
        let source = pipeline::mxl_element("mxlsrc", domain)?;
        source.set_property("flow-id", flow.id().to_string());
        // The converters do nothing unless a writer comes back with another format.
        let (track, black) = if flow.media().format() == Format::Video {
            let track = Track::video((QUEUED * rate.per_second()).ceil() as u32)?;
            let fill = element("capsfilter caps=video/x-raw,format={v210,NV12,P010_10LE,RGBA}")?;
            let converter = element("videoconvertscale dither=none")?;
            // Its colour passes as it is, since the converter would only relabel most of it.
            let mut picture = conversion::picture_only(&caps);
            picture.remove_field("colorimetry");
            sources.chain(&[source, fill, converter, filter(picture)?, track.element()])?;
            (track, Some(conversion::black(flow)?))
        } else {
            let track = Track::audio((QUEUED * 1000.0) as u32, &caps, 0.0)?;
            let (mixer, resampler) = (element("audioconvert")?, element("audioresample")?);
            sources.chain(&[source, mixer, resampler, track.element()])?;
            (track, None)
        };
        Ok(Self {
            track,
            rate,
            black,
            taken: 0,
            missing: 0,
        })
    }

    /// The media up to `until` seconds after `start`.
    fn take(&mut self, start: f64, until: f64, wait: Wait) -> Result<Vec<Taken>> {
        let rate = self.rate.per_second();
        let end = (until * rate).round() as u64;
        let Some(black) = &self.black else {
            let count = end - self.taken;
            let (samples, missing) = self.track.samples(start, self.taken, count, wait)?;
            return Ok(vec![Taken {
                buffer: gst::Buffer::from_mut_slice(samples),
                count,
                missing,
                colour: None,
            }]);
        };
        let frame = |number| {
            let time = start + number as f64 / rate;
            let frame = self.track.frame(time, 1.0 / rate, wait)?;
            let frame = frame.filter(|(_, own)| time - own < 0.99 / rate);
            let frame = frame.as_ref().map(|(frame, _)| frame);
            Ok(Taken {
                missing: frame.is_none().into(),
                buffer: frame
                    .and_then(|frame| frame.buffer_owned())
                    .unwrap_or_else(|| black.clone()),
                colour: frame
                    .and_then(|frame| frame.caps()?.structure(0))
                    .map(gstmxl::colorimetry_of),
                count: 1,
            })
        };
        (self.taken..end).map(frame).collect()
    }

    fn describe(&self, count: u64) -> String {
        counted(count, self.black.as_ref().map_or("sample", |_| "frame"))
    }
}

impl Recorder<'_> {
    /// The index, at the rate of `steps`, from which all flows have media, or all that will soon.
    fn first_step(&mut self, steps: Rate) -> Result<u64> {
        let (mut first_came, mut has_waited, began) = (None, false, Instant::now());
        loop {
            let mut starts = Vec::new();
            for input in &mut self.inputs {
                starts.extend(input.track.next_start(&mut |_| Ok(false))?);
            }
            if let Some(latest) = starts.iter().copied().reduce(f64::max)
                && (starts.len() == self.inputs.len()
                    || first_came.get_or_insert_with(Instant::now).elapsed() > self.patience)
            {
                let latest = self.base_time() + (latest * 1e9) as u64;
                let nearest = steps.index_at(latest);
                // A frame need not start on a sample, but under half of one must be missing.
                return Ok(nearest + u64::from(steps.time_of(nearest) + 10_000 < latest));
            }
            if starts.is_empty()
                && began.elapsed() > 2 * MISSING_AFTER
                && !std::mem::replace(&mut has_waited, true)
            {
                note("waiting for media");
            }
            self.sources.poll(POLL)?;
            ensure!(
                !self.interrupt.is_raised(),
                "no media came, so nothing was recorded"
            );
        }
    }

    fn base_time(&self) -> u64 {
        self.sources.base_time().unwrap_or_default().nseconds()
    }

    fn record(&mut self) -> Result<()> {
        let leader = &self.inputs[0];
        let steps = leader.black.as_ref().map_or(AUDIO_STEPS, |_| leader.rate);
        let first = self.first_step(steps)?;
        let start = (steps.time_of(first) as i64 - self.base_time() as i64) as f64 / 1e9;
        let nanoseconds = |length: Duration| length.as_nanos().min(i64::MAX as u128) as u64;
        let count = |length| steps.index_at(nanoseconds(length)).max(1);
        let (mut progress, mut signalled, mut file_ends) = (Progress::default(), None, 0);
        for step in 0..self.args.duration.map_or(u64::MAX, count) {
            let due = steps.time_of(first + step + 1);
            let until = steps.time_of(step + 1) as f64 / 1e9;
            let lag = || Duration::from_nanos(grainline::time::now().saturating_sub(due));
            let mut is_over = self.interrupt.is_raised()
                && signalled.get_or_insert_with(Instant::now).elapsed() > DRAIN_TIMEOUT;
            let wait: Wait = &mut |arrival: Instant| {
                self.sources.poll(Duration::ZERO)?;
                is_over |= self.interrupt.is_raised();
                Ok(!is_over && arrival.elapsed().min(lag()) < self.patience)
            };
            let taken = self
                .inputs
                .iter_mut()
                .map(|input| input.take(start, until, wait));
            let taken = taken.collect::<Result<Vec<_>>>()?;
            if is_over {
                break;
            }
            if self.follow_colour(&taken)? || step == file_ends {
                file_ends = step.saturating_add(count(self.container.length));
                self.next_file(steps.time_of(first + step))?;
            }
            self.write(taken)?;
            self.wait_for_room(lag)?;
            if let Some(file) = self.recordings.last() {
                progress.show(|| {
                    let name = file.path.file_name().unwrap_or_default().display();
                    let (time, size) = (clock(until), size(file.size()));
                    format!("{time}  {size}  {}  {name}", self.losses())
                });
            }
        }
        Ok(())
    }

    /// Gives each flow the colour of its frames, if the open file cannot hold that. Says whether it has.
    fn follow_colour(&mut self, taken: &[Vec<Taken>]) -> Result<bool> {
        let mut has_changed = false;
        for ((flow, input), taken) in self.flows.iter_mut().zip(&mut self.inputs).zip(taken) {
            if let Some((old, new)) = flow
                .colorimetry()
                .zip(taken.last().and_then(|frame| frame.colour))
                && colour::differs(old, new)
            {
                note(format_args!(
                    "flow {} has another colour now, which needs a new file",
                    flow.id()
                ));
                *flow = conversion::recoloured(flow, new)?;
                (input.black, has_changed) = (Some(conversion::black(flow)?), true);
            }
        }
        Ok(has_changed)
    }

    fn next_file(&mut self, start: u64) -> Result<()> {
        self.recordings.last().inspect(|recording| recording.end());
        let mut recording = Recording::prepare(&self.container, &self.flows)?;
        let (path, file) = loop {
            self.files += 1;
            let path = file_name(self.args, self.files);
            let file = match self.args.overwrite {
                true => File::create(&path),
                false => File::create_new(&path),
            };
            match file {
                // An earlier run's segment must not end this one.
                Err(error) if error.kind() == ErrorKind::AlreadyExists && self.files > 1 => {}
                file => break (path, file),
            }
        };
        let file = file.with_context(|| format!("cannot create {path:?}"))?;
        note(format_args!("recording to {path:?}"));
        recording.start(path, file, start)?;
        self.recordings.push(recording);
        Ok(())
    }

    fn write(&mut self, taken: Vec<Vec<Taken>>) -> Result<()> {
        let feeds = &mut self.recordings.last_mut().context("no file is open")?.feeds;
        for ((input, feed), taken) in self.inputs.iter_mut().zip(feeds).zip(taken) {
            for piece in taken {
                input.taken += piece.count;
                input.missing += piece.missing;
                if let Some(name) = piece.colour.map(gstmxl::colorimetry_name) {
                    feed.caps.make_mut().set("colorimetry", name);
                }
                feed.push(piece.buffer, piece.count);
            }
        }
        if self.args.strict && self.inputs.iter().any(|input| input.missing > 0) {
            bail!("stopped at the first loss, as --strict asks");
        }
        Ok(())
    }

    /// Waits until the open file wants more.
    fn wait_for_room(&mut self, lag: impl Fn() -> Duration) -> Result<()> {
        let began = Instant::now();
        let mut timeout = Duration::ZERO;
        loop {
            self.sources.poll(Duration::ZERO)?;
            self.close_finished(std::mem::replace(&mut timeout, POLL / 2))?;
            let is_stuck = self.interrupt.is_raised() && began.elapsed() > DRAIN_TIMEOUT;
            if is_stuck || !self.recordings.last().is_some_and(Recording::is_full) {
                return Ok(());
            }
            let is_new = self
                .warned
                .is_none_or(|warned| warned.elapsed() > WARNING_INTERVAL);
            if is_new && lag() > self.patience + MISSING_AFTER / 2 {
                self.warned = Some(Instant::now());
                note(format_args!(
                    "warning: the encoder or the disk cannot keep up, and is {:.1} s behind; use another --codec, a faster disk or a smaller picture",
                    lag().as_secs_f64()
                ));
            }
        }
    }

    /// Closes the oldest file if it is finished within `timeout`, or has failed.
    fn close_finished(&mut self, timeout: Duration) -> Result<()> {
        let finished = self.recordings[0].poll(timeout);
        if !matches!(finished, Ok(false)) {
            let recording = self.recordings.remove(0);
            finished?;
            result(recording.path.display());
        }
        Ok(())
    }

    fn losses(&self) -> String {
        let lost = self.inputs.iter().filter(|input| input.missing > 0);
        let lost: Vec<_> = lost.map(|input| input.describe(input.missing)).collect();
        match lost.is_empty() {
            true => "lost nothing".into(),
            false => format!("lost {}", lost.join(" and ")),
        }
    }

    fn finish(mut self) -> Result<()> {
        self.sources.start(gst::State::Null)?;

        self.recordings.iter().for_each(Recording::end);
        // A file that failed has gone from the list, and holds less than was taken.
        let is_whole = !self.recordings.is_empty();
        while !self.recordings.is_empty() {
            self.close_finished(POLL)?;
        }
        if is_whole {
            let taken = self.inputs.iter().map(|input| input.describe(input.taken));
            let taken = taken.collect::<Vec<_>>().join(" and ");
            note(format_args!("recorded {taken}; {}", self.losses()));
        }
        Ok(())
    }
}
