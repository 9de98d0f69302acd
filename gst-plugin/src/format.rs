//! The caps that flows can have, and those of one flow.

use grainline::{Definition, Interlace, Media, PixelFormat, Rate};
use gst_video::{VideoColorimetry, VideoFormat};
use serde_json::Value;

use crate::colorimetry;

pub(crate) const VIDEO: &str = "video/x-raw";
pub(crate) const AUDIO: &str = "audio/x-raw";
pub(crate) const ANCILLARY: &str = "meta/x-st-2038";
pub(crate) const CUDA_MEMORY: &str = "memory:CUDAMemory";

pub(crate) const TRANSFER_KEY: &str = "transfer_characteristic";
/// GStreamer's colorimetry in full, where the NMOS names lose some of it, such as full range.
pub(crate) const COLORIMETRY_KEY: &str = "urn:x-grainline:gstreamer:colorimetry/v1.0";
/// GStreamer names this many speaker positions.
const POSITIONED_CHANNELS: u32 = 28;

/// A v210a flow appears as its fill.
pub(crate) const PIXEL_FORMATS: [(PixelFormat, VideoFormat); 5] = [
    (PixelFormat::V210, VideoFormat::V210),
    (PixelFormat::V210a, VideoFormat::V210),
    (PixelFormat::Nv12, VideoFormat::Nv12),
    (PixelFormat::P010, VideoFormat::P01010le),
    (PixelFormat::Rgba, VideoFormat::Rgba),
];

fn caps(text: &str) -> gst::Caps {
    text.parse().expect("these caps are constants")
}

/// What stock MXL readers understand.
pub(crate) fn stock_caps() -> gst::Caps {
    caps(
        "video/x-raw, format=v210; \
         audio/x-raw, format=F32LE, layout=interleaved, rate=[1, 2147483647], channels=[1, 2147483647]; \
         meta/x-st-2038, alignment=frame",
    )
}

/// Grainline's further formats, in system memory.
pub(crate) fn further_caps() -> gst::Caps {
    caps(
        "video/x-raw, format={ NV12, P010_10LE, RGBA }; \
         audio/x-raw, format=F64LE, layout=interleaved, rate=[1, 2147483647], channels=[1, 2147483647]",
    )
}

/// GStreamer's CUDA memory has no v210.
pub(crate) fn cuda_caps() -> gst::Caps {
    caps("video/x-raw(memory:CUDAMemory), format={ NV12, P010_10LE, RGBA }")
}

/// The one pad of either element.
pub(crate) fn pad_template(name: &str, direction: gst::PadDirection) -> gst::PadTemplate {
    gst::PadTemplate::new(name, direction, gst::PadPresence::Always, &template_caps())
        .expect("a valid template")
}

pub(crate) fn template_caps() -> gst::Caps {
    [stock_caps(), further_caps(), cuda_caps()]
        .into_iter()
        .collect()
}

pub(crate) fn is_cuda(caps: &gst::CapsRef) -> bool {
    caps.features(0)
        .is_some_and(|features| features.contains(CUDA_MEMORY))
}

/// Whether `caps` ask for CUDA memory by name, as opposed to taking any memory.
pub(crate) fn names_cuda(caps: &gst::CapsRef) -> bool {
    caps.iter_with_features()
        .any(|(_, features)| !features.is_any() && features.contains(CUDA_MEMORY))
}

/// `caps` in CUDA memory, which is empty if their format cannot be there.
pub(crate) fn in_cuda_memory(caps: &gst::Caps) -> gst::Caps {
    let mut caps = caps.copy();
    caps.make_mut()
        .set_features_simple(Some(gst::CapsFeatures::new([CUDA_MEMORY])));
    caps.intersect(&cuda_caps())
}

/// The caps that describe a flow, the preferred first.
pub(crate) fn caps_of(definition: &Definition) -> Result<gst::Caps, String> {
    let rate = definition.rate();
    match *definition.media() {
        Media::Video {
            width,
            height,
            pixel_format,
            interlace,
            frame_rate,
            ..
        } => {
            let format = PIXEL_FORMATS.iter().find(|(ours, _)| *ours == pixel_format);
            let &(_, format) =
                format.ok_or_else(|| format!("GStreamer has no {pixel_format} format"))?;
            let order = match interlace {
                Interlace::TopFieldFirst => Some("top-field-first"),
                Interlace::BottomFieldFirst => Some("bottom-field-first"),
                _ => None,
            };
            let colorimetry = colorimetry_of(definition, format == VideoFormat::Rgba);
            Ok(gst::Caps::builder(VIDEO)
                .field("format", format.to_str())
                .field("width", width as i32)
                .field("height", height as i32)
                .field("framerate", fraction(frame_rate)?)
                .field(
                    "interlace-mode",
                    order.map_or("progressive", |_| "interleaved"),
                )
                .field_if_some("field-order", order)
                .field_if_some(
                    "colorimetry",
                    colorimetry.map(|colorimetry| colorimetry.to_string()),
                )
                .build())
        }
        Media::Audio {
            channels,
            bit_depth,
            ..
        } => {
            let any_mask = gst::Structure::builder(AUDIO)
                .field("format", if bit_depth == 64 { "F64LE" } else { "F32LE" })
                .field("layout", "interleaved")
                // Caps have whole rates only; timestamps keep the exact one.
                .field(
                    "rate",
                    rate.index_at(1_000_000_000).clamp(1, i32::MAX as u64) as i32,
                )
                .field(
                    "channels",
                    i32::try_from(channels).map_err(|_| "it has too many channels")?,
                )
                .build();
            let mask = if channels <= POSITIONED_CHANNELS {
                (1 << channels) - 1
            } else {
                0
            };
            let mut usual = any_mask.clone();
            usual.set("channel-mask", gst::Bitmask::new(mask));
            Ok([usual, any_mask].into_iter().collect())
        }
        Media::Ancillary => Ok(gst::Caps::builder(ANCILLARY)
            .field("framerate", fraction(rate)?)
            .field("alignment", "frame")
            .build()),
        other => Err(format!("GStreamer has no caps for {other}")),
    }
}

fn fraction(rate: Rate) -> Result<gst::Fraction, String> {
    match (rate.numerator().try_into(), rate.denominator().try_into()) {
        (Ok(numerator), Ok(denominator)) => Ok(gst::Fraction::new(numerator, denominator)),
        _ => Err(format!("caps cannot express the rate {rate}")),
    }
}

fn colorimetry_of(definition: &Definition, rgb: bool) -> Option<VideoColorimetry> {
    let object: Value =
        serde_json::from_str(definition.json().trim_start_matches('\u{feff}')).ok()?;
    let name = object[COLORIMETRY_KEY]
        .as_str()
        .or(definition.colorspace())?;
    colorimetry::from_nmos(name, object[TRANSFER_KEY].as_str(), rgb)
}
