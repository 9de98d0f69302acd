//! The sink's open flow, of whichever kind.

use std::time::{Duration, Instant};

use grainline::{Definition, GrainWriter, Layout, Media, Writer};
use grainline_media::ancillary::st2038;

use super::audio::AudioOutput;
use super::settings::Settings;
use super::stats::{Outcome, Stats};
use super::timing::FrameCadence;
use super::video::VideoOutput;
use crate::element::{bad_format, failure};
use crate::picture::Picture;

pub(super) struct Output {
    pub(super) definition: Definition,
    /// The media that readers can reach back over.
    pub(super) history: Duration,
    pub(super) kind: Kind,
    looked_for: Instant,
}

pub(super) enum Kind {
    Video(Box<VideoOutput>),
    Audio(AudioOutput),
    Ancillary(AncillaryOutput),
}

impl Output {
    pub(super) fn open(
        settings: &Settings,
        definition: Definition,
    ) -> Result<Self, gst::ErrorMessage> {
        let writer = settings
            .domain
            .writer(&definition, &settings.options)
            .map_err(failure)?;
        let info = *writer.info();
        let depth = match info.layout {
            Layout::Grains(layout) => layout.slots.into(),
            Layout::Samples(layout) => layout.max_window() as u64,
        };
        let kind = match (writer, *definition.media()) {
            (Writer::Samples(writer), _) => Kind::Audio(AudioOutput::new(writer)),
            (Writer::Grains(writer), Media::Video { frame_rate, .. }) => {
                let picture = Picture::new(&definition, writer.layout()).map_err(bad_format)?;
                // Another writer could publish a slot that upstream is still drawing in.
                let lend = settings.zero_copy && settings.exclusive;
                Kind::Video(Box::new(
                    VideoOutput::new(writer, picture, frame_rate, lend).map_err(failure)?,
                ))
            }
            (Writer::Grains(writer), _) => Kind::Ancillary(AncillaryOutput {
                writer,
                cadence: FrameCadence::new(info.rate, depth),
                grain: Vec::new(),
            }),
        };
        Ok(Self {
            definition,
            history: Duration::from_nanos(info.rate.time_of(depth)),
            kind,
            looked_for: Instant::now(),
        })
    }

    /// Whether someone has removed the flow. It looks at most once a second.
    pub(super) fn is_gone(&mut self) -> bool {
        if self.looked_for.elapsed() < Duration::from_secs(1) {
            return false;
        }
        self.looked_for = Instant::now();
        match &self.kind {
            Kind::Video(video) => video.writer.is_gone(),
            Kind::Audio(audio) => audio.writer.is_gone(),
            Kind::Ancillary(ancillary) => ancillary.writer.is_gone(),
        }
    }

    /// Writes `buffer` at the index of the TAI `time`, moved by `offset` frames or samples.
    pub(super) fn write(
        &mut self,
        buffer: &gst::BufferRef,
        time: u64,
        offset: i64,
    ) -> grainline::Result<Outcome> {
        match &mut self.kind {
            Kind::Video(video) => video.write(buffer, time, offset),
            Kind::Audio(audio) => audio.write(buffer, time, offset),
            Kind::Ancillary(ancillary) => ancillary.write(buffer, time, offset),
        }
    }
}

pub(super) struct AncillaryOutput {
    writer: GrainWriter,
    cadence: FrameCadence,
    grain: Vec<u8>,
}

impl AncillaryOutput {
    fn write(
        &mut self,
        buffer: &gst::BufferRef,
        time: u64,
        offset: i64,
    ) -> grainline::Result<Outcome> {
        let Ok(packets) = buffer.map_readable() else {
            return Ok(Outcome::discarded(
                "dropped ancillary data whose memory cannot be mapped".into(),
            ));
        };
        let Some(index) = self
            .cadence
            .place(time)
            .map(|index| index.saturating_add_signed(offset))
        else {
            return Ok(Outcome::discarded(
                "dropped ancillary data whose timestamp falls on an index already written".into(),
            ));
        };
        let converted = st2038::to_grain(&packets, &mut self.grain);
        self.writer.write(index, &self.grain)?;
        let stats = Stats {
            copied: 1,
            index,
            ..Stats::default()
        };
        Ok(match converted {
            Ok(()) => Outcome::Handled(stats),
            Err(fault) => Outcome::Flawed(stats, format!("dropped ancillary packets: {fault}")),
        })
    }
}
