//! The sink's open flow, of whichever kind.

use std::time::Duration;

use grainline::{Definition, GrainWriter, Media, Writer};
use grainline_media::ancillary::st2038;

use super::audio::AudioOutput;
use super::indexing::FrameIndexer;
use super::settings::Settings;
use super::stats::Report;
use super::video::VideoOutput;
use crate::element::{bad_format, failure};
use crate::format;
use crate::picture::Picture;
use crate::timeline::Due;

pub(super) struct Output {
    pub(super) definition: Definition,
    /// The media that readers can reach back over.
    pub(super) history: Duration,
    pub(super) kind: Kind,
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
        let depth = format::depth(&info);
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
                indexer: FrameIndexer::new(info.rate, depth),
                grain: Vec::new(),
            }),
        };
        Ok(Self {
            definition,
            history: format::history(&info),
            kind,
        })
    }

    /// Takes buffers of `caps` from now on.
    pub(super) fn set_input(&mut self, caps: &gst::CapsRef) {
        if let (Kind::Video(video), Some(caps)) = (&mut self.kind, caps.structure(0)) {
            video.set_input(caps);
        }
    }

    /// Writes `buffer` at the index that is `due`, moved by `offset` frames or samples.
    pub(super) fn write(
        &mut self,
        buffer: &gst::BufferRef,
        due: Due,
        offset: i64,
        report: &mut Report,
    ) -> grainline::Result<()> {
        match &mut self.kind {
            Kind::Video(video) => video.write(buffer, due.tai, offset, report),
            Kind::Audio(audio) => audio.write(buffer, due, offset, report),
            Kind::Ancillary(ancillary) => ancillary.write(buffer, due.tai, offset, report),
        }
    }
}

pub(super) struct AncillaryOutput {
    writer: GrainWriter,
    indexer: FrameIndexer,
    grain: Vec<u8>,
}

impl AncillaryOutput {
    fn write(
        &mut self,
        buffer: &gst::BufferRef,
        time: u64,
        offset: i64,
        report: &mut Report,
    ) -> grainline::Result<()> {
        let Ok(packets) = buffer.map_readable() else {
            report.discard(1, "dropped ancillary data whose memory cannot be mapped");
            return Ok(());
        };
        let Some(indices) = self.indexer.place(time) else {
            report.discard(
                1,
                "dropped ancillary data whose timestamp falls on an index already written",
            );
            return Ok(());
        };
        // Packets are messages, so where a frame is repeated they are not.
        for (index, packets) in indices.zip([&packets[..], &[]]) {
            let index = index.saturating_add_signed(offset);
            if let Err(fault) = st2038::to_grain(packets, &mut self.grain) {
                report.warning = Some(format!("dropped ancillary packets: {fault}"));
            }
            self.writer.write(index, &self.grain)?;
            report.copy(1, index);
        }
        Ok(())
    }
}
