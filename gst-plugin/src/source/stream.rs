//! What an attached flow looks like as a stream.

use std::time::Duration;

use grainline::payload::Device;
use grainline::{Definition, Media, Rate, Reader};
use gst::prelude::*;

use super::settings::Settings;
use crate::messages::{bad_format, failure};
use crate::picture_layout::Picture;
use crate::{format, gst_cuda};

/// The reference's buffer size, which pipelines that count buffers rely on.
const USUAL_SAMPLES: u32 = 48;
/// Silence comes in longer buffers, so that a reader that is behind gets through it quickly.
const SILENCE_NS: u64 = 20_000_000;

pub(super) struct Stream {
    /// The preferred first.
    pub(super) caps: gst::Caps,
    /// Of the flow's indices.
    pub(super) rate: Rate,
    /// The indices in one buffer.
    pub(super) step: u64,
    /// From a buffer's timestamp until a punctual writer has committed all of it.
    pub(super) latency: gst::ClockTime,
    /// The media that readers can reach back over.
    pub(super) history: Duration,
    pub(super) content: Content,
}

pub(super) enum Content {
    /// With the device that holds it, if one does.
    Video(Picture, Option<Device>),
    Audio {
        /// The bytes of one sample of every channel.
        frame_size: usize,
        /// The most samples in a buffer of silence.
        silence: u64,
    },
    Ancillary,
}

impl Stream {
    pub(super) fn new(
        reader: &Reader,
        definition: &Definition,
        settings: &Settings,
    ) -> Result<Self, gst::ErrorMessage> {
        let info = reader.info();
        let refuse =
            |reason: &str| bad_format(format_args!("cannot read flow {}: {reason}", info.id));
        if let Some(wanted) = settings.kind.filter(|&wanted| wanted != info.format) {
            let holds = info.format;
            return Err(refuse(&format!(
                "it holds {holds}, not {wanted}; name it with {holds}-flow-id or flow-id"
            )));
        }
        let mut caps = format::caps_of(definition).map_err(|reason| refuse(&reason))?;
        let (content, step, batch) = match (reader, *definition.media()) {
            (Reader::Grains(reader), Media::Video { .. }) => {
                let picture =
                    Picture::new(definition, reader.layout()).map_err(|reason| refuse(&reason))?;
                let device = reader.device_ring().map(|ring| ring.device());
                let device = device.transpose().map_err(failure)?;
                if device.is_some_and(|device| device.backend().name().starts_with("cuda"))
                    && gst_cuda::library().is_some()
                {
                    caps = [format::in_cuda_memory(&caps), caps].into_iter().collect();
                }
                let fields = picture.fields() as u32;
                (Content::Video(picture, device), fields, fields)
            }
            (Reader::Grains(_), Media::Ancillary) => (Content::Ancillary, 1, 1),
            (
                Reader::Samples(reader),
                Media::Audio {
                    channels,
                    bit_depth,
                    ..
                },
            ) if (reader.layout().channels, reader.layout().sample_size)
                == (channels, bit_depth / 8) =>
            {
                // A follower's largest batch.
                let most = (reader.layout().max_window() / 2).max(1) as u32;
                let step = match settings.samples_per_buffer {
                    0 => USUAL_SAMPLES.min(info.commit_batch),
                    asked => asked,
                };
                let step = step.clamp(1, most);
                let content = Content::Audio {
                    frame_size: channels as usize * bit_depth as usize / 8,
                    silence: match settings.samples_per_buffer {
                        0 => info.rate.index_at(SILENCE_NS).max(1),
                        _ => step.into(),
                    },
                };
                (content, step, info.commit_batch.clamp(step, most))
            }
            _ => return Err(refuse("its ring does not match its definition")),
        };
        Ok(Self {
            caps,
            rate: info.rate,
            step: step.into(),
            latency: duration(info.rate, batch.into()),
            history: format::history(info),
            content,
        })
    }

    /// The first of the stream's caps that downstream takes, with what they leave open settled.
    pub(super) fn agreeable_caps(&self, pad: &gst::Pad) -> Option<gst::Caps> {
        // An element that takes anything, as filesink does, expects neither CUDA's padded rows nor a key.
        let taken = pad.peer_query_caps(None);
        let mut offers = format::with_key_first(&self.caps);
        offers.retain(|offer| !format::is_cuda(offer) || format::names_cuda(&taken));
        offers.retain(|offer| !offer.iter().any(format::has_key) || !taken.is_any());
        let agreed = |offer: &gst::Caps| {
            let common = pad.peer_query_caps(Some(offer));
            offer.intersect_with_mode(&common, gst::CapsIntersectMode::First)
        };
        let mut caps = offers.iter().map(agreed).find(|caps| !caps.is_empty())?;
        caps.truncate();
        let structure = caps.make_mut().structure_mut(0)?;
        if structure.has_field("pixel-aspect-ratio") {
            structure.fixate_field_nearest_fraction("pixel-aspect-ratio", (1, 1));
        }
        caps.fixate();
        Some(caps)
    }

    /// Two for interlaced video, and otherwise one.
    pub(super) fn indices_in_frame(&self) -> u64 {
        match self.content {
            Content::Audio { .. } => 1,
            _ => self.step,
        }
    }

    pub(super) fn buffer_duration(&self) -> gst::ClockTime {
        duration(self.rate, self.step)
    }
}

/// Rounded down, as the reference does.
fn duration(rate: Rate, indices: u64) -> gst::ClockTime {
    let nanos = u128::from(indices) * 1_000_000_000 * u128::from(rate.denominator())
        / u128::from(rate.numerator());
    gst::ClockTime::from_nseconds(nanos.min(i64::MAX as u128) as u64)
}
