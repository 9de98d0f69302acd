//! The sink's open flow, of whichever kind.

use std::time::Duration;

use grainline::{Definition, GrainWriter, Media, Writer};
use grainline_media::ancillary::st2038;

use super::audio::AudioOutput;
use super::indexing::FrameIndexer;
use super::report::Report;
use super::settings::Settings;
use super::video::VideoOutput;
use crate::format;
use crate::messages::{bad_format, failure};
use crate::picture_layout::Picture;
use crate::timeline::Due;

pub(super) struct Output {
    pub(super) definition: Definition,
    /// The media that readers can reach back over.
    pub(super) history: Duration,
    /// Frames or samples that are added to every index.
    offset: i64,
    kind: Kind,
}

enum Kind {
    Video(Box<VideoOutput>, FrameIndexer),
    Audio(AudioOutput),
    /// With room for a grain.
    Ancillary(GrainWriter, FrameIndexer, Vec<u8>),
}

impl Output {
    pub(super) fn open(
        settings: &Settings,
        definition: Definition,
    ) -> Result<Self, gst::ErrorMessage> {
        let writer = settings.domain.writer(&definition, &settings.options);
        let writer = writer.map_err(failure)?;
        let info = *writer.info();
        let depth = format::depth(&info);
        let kind = match (writer, *definition.media()) {
            (Writer::Samples(writer), _) => Kind::Audio(AudioOutput::new(writer)),
            (Writer::Grains(writer), Media::Video { frame_rate, .. }) => {
                let picture = Picture::new(&definition, writer.layout()).map_err(bad_format)?;
                let indexer = FrameIndexer::new(frame_rate, depth / picture.fields() as u64);
                // Another writer could publish a slot that upstream is still drawing in.
                let lend = settings.zero_copy && settings.exclusive;
                let video = VideoOutput::new(writer, picture, lend).map_err(failure)?;
                Kind::Video(Box::new(video), indexer)
            }
            (Writer::Grains(writer), _) => {
                Kind::Ancillary(writer, FrameIndexer::new(info.rate, depth), Vec::new())
            }
        };
        Ok(Self {
            definition,
            history: format::history(&info),
            offset: settings.index_offset,
            kind,
        })
    }

    /// Takes buffers of `caps` from now on.
    pub(super) fn set_input(&mut self, caps: &gst::CapsRef) {
        if let (Kind::Video(video, _), Some(caps)) = (&mut self.kind, caps.structure(0)) {
            video.set_input(caps);
        }
    }

    /// A pool for upstream that saves a copy, and the size of its buffers.
    pub(super) fn pool(&self) -> Option<(gst::BufferPool, usize)> {
        match &self.kind {
            Kind::Video(video, _) => video.pool(),
            _ => None,
        }
    }

    /// Writes `buffer` at the index that is `due`.
    pub(super) fn write(
        &mut self,
        buffer: &gst::BufferRef,
        due: Due,
        report: &mut Report,
    ) -> grainline::Result<()> {
        let mut place = |indexer: &mut FrameIndexer, what: &str| {
            let indices = indexer.place(due.tai).unwrap_or_else(|| {
                report.discard(
                    1,
                    format!("dropped {what} whose timestamp falls on an index already written"),
                );
                0..0
            });
            let offset = self.offset;
            indices.map(move |index| index.saturating_add_signed(offset))
        };
        match &mut self.kind {
            Kind::Audio(audio) => audio.write(buffer, due, self.offset, report),
            Kind::Video(video, indexer) => {
                place(indexer, "a frame").try_for_each(|number| video.write(buffer, number, report))
            }
            Kind::Ancillary(writer, indexer, grain) => {
                let Ok(packets) = buffer.map_readable() else {
                    report.discard(1, "dropped ancillary data whose memory cannot be mapped");
                    return Ok(());
                };
                // Packets are messages, so where a frame is repeated they are not.
                for (index, packets) in place(indexer, "ancillary data").zip([&packets[..], &[]]) {
                    if let Err(fault) = st2038::to_grain(packets, grain) {
                        report.warning = Some(format!("dropped ancillary packets: {fault}"));
                    }
                    writer.write(index, grain)?;
                    report.copy(1, index);
                }
                Ok(())
            }
        }
    }
}
