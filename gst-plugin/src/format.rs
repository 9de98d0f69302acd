//! The caps that flows can have, and those of one flow.

use std::time::Duration;

use grainline::{
    ChannelLayout, Colorimetry, Definition, FlowInfo, Interlace, Layout, Matrix, Media,
    PixelFormat, Rate,
};
use gst_video::{VideoColorimetry, VideoFormat};

pub(crate) const VIDEO: &str = "video/x-raw";
pub(crate) const AUDIO: &str = "audio/x-raw";
pub(crate) const ANCILLARY: &str = "meta/x-st-2038";
pub(crate) const CUDA_MEMORY: &str = "memory:CUDAMemory";

/// A v210a flow appears as its fill alone, or with its key as alpha.
pub(crate) const PIXEL_FORMATS: [(PixelFormat, VideoFormat); 6] = [
    (PixelFormat::V210, VideoFormat::V210),
    (PixelFormat::V210a, VideoFormat::V210),
    (PixelFormat::V210a, VideoFormat::A42210le),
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
        "video/x-raw, format={ NV12, P010_10LE, RGBA, A422_10LE }; \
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
    gst::Caps::from_iter([stock_caps(), further_caps(), cuda_caps()])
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
pub fn caps_of(definition: &Definition) -> Result<gst::Caps, String> {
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
            let order = match interlace {
                Interlace::TopFieldFirst => Some("top-field-first"),
                Interlace::BottomFieldFirst => Some("bottom-field-first"),
                _ => None,
            };
            let scan = order.map_or("progressive", |_| "interleaved");
            let colorimetry = definition.colorimetry().map(colorimetry_name);
            let (across, down) = definition.pixel_aspect();
            let aspect = (across != down).then(|| gst::Fraction::new(across as i32, down as i32));
            let framerate = fraction(frame_rate)?;
            let formats = PIXEL_FORMATS
                .iter()
                .filter(|(ours, _)| *ours == pixel_format);
            let structure = |&(_, format): &(_, VideoFormat)| {
                gst::Structure::builder(VIDEO)
                    .field("format", format.to_str())
                    .field("width", width as i32)
                    .field("height", height as i32)
                    .field("framerate", framerate)
                    .field("interlace-mode", scan)
                    .field_if_some("field-order", order)
                    .field_if_some("pixel-aspect-ratio", aspect)
                    .field_if_some("colorimetry", colorimetry.as_ref())
                    .build()
            };
            Ok(formats.map(structure).collect())
        }
        Media::Audio {
            channels,
            bit_depth,
            ..
        } => {
            // Caps have whole rates only; timestamps keep the exact one.
            let rate = rate.index_at(1_000_000_000).clamp(1, i32::MAX as u64) as i32;
            let count = i32::try_from(channels).map_err(|_| "it has too many channels")?;
            let any_mask = gst::Structure::builder(AUDIO)
                .field("format", if bit_depth == 64 { "F64LE" } else { "F32LE" })
                .field("layout", "interleaved")
                .field("rate", rate)
                .field("channels", count)
                .build();
            // One channel with a mask would be one loudspeaker of several.
            if channels == 1 {
                return Ok(any_mask.into());
            }
            // Converters cannot mix channels that have no positions, so those get the lowest.
            let lowest = ChannelLayout::from_mask((1 << channels.min(63)) - 1);
            let layout = definition.channel_layout();
            let layout = layout.filter(|&layout| layout != ChannelLayout::NONE);
            let mask = layout.or(lowest).map_or(0, ChannelLayout::mask);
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

/// As caps spell it: a name such as `bt709` if it has one.
pub fn colorimetry_name(colorimetry: Colorimetry) -> String {
    let numbers = colorimetry.to_string();
    (numbers.parse::<VideoColorimetry>()).map_or(numbers, |known| known.to_string())
}

/// The colorimetry of video caps. What they leave out is GStreamer's default for the size.
pub fn colorimetry_of(caps: &gst::StructureRef) -> Colorimetry {
    let name = caps.get::<&str>("colorimetry").unwrap_or_default();
    let matrix = match caps.get("height") {
        Ok(..=576i32) if !is_rgb(caps) => Matrix::Bt601,
        _ => Matrix::Bt709,
    };
    // Decoders often know the range or the transfer function, and no matrix.
    let with_matrix = |_| {
        name.replacen(":0:", &format!(":{}:", matrix as u8), 1)
            .parse()
    };
    name.parse().or_else(with_matrix).unwrap_or(matrix.into())
}

pub(crate) fn is_rgb(caps: &gst::StructureRef) -> bool {
    let format = caps.get("format").map(VideoFormat::from_string);
    format.is_ok_and(|format| gst_video::VideoFormatInfo::from_format(format).is_rgb())
}

/// Whether video caps have a v210a flow's key as well as its fill.
pub(crate) fn has_key(caps: &gst::StructureRef) -> bool {
    caps.get("format") == Ok(VideoFormat::A42210le.to_str().as_str())
}

/// The indices that readers of a flow can reach back over.
pub(crate) fn depth(info: &FlowInfo) -> u64 {
    match info.layout {
        Layout::Grains(layout) => layout.slots.into(),
        Layout::Samples(layout) => layout.max_window() as u64,
    }
}

/// The same as a time.
pub(crate) fn history(info: &FlowInfo) -> Duration {
    Duration::from_nanos(info.rate.time_of(depth(info)))
}

/// Each structure of `caps` by itself. Those with a key come first, since the others lose it.
pub(crate) fn with_key_first(caps: &gst::Caps) -> Vec<gst::Caps> {
    let each = caps.iter_with_features();
    let each = each.map(|(structure, features)| (structure.to_owned(), features.to_owned()).into());
    let mut each: Vec<gst::Caps> = each.collect();
    each.sort_by_key(|caps| !caps.iter().any(has_key));
    each
}
