//! Caps to and from flow definitions.

use grainline::{Definition, DefinitionBuilder, Interlace, Media, PixelFormat, Rate};
use gst_video::{VideoColorimetry, VideoFormat, VideoInfo};
use serde_json::Value;

use crate::colorimetry;

pub(crate) const VIDEO: &str = "video/x-raw";
pub(crate) const AUDIO: &str = "audio/x-raw";
pub(crate) const ANCILLARY: &str = "meta/x-st-2038";
pub(crate) const CUDA_MEMORY: &str = "memory:CUDAMemory";

const TRANSFER_KEY: &str = "transfer_characteristic";
/// GStreamer's colorimetry in full, where the NMOS names lose some of it, such as full range.
const COLORIMETRY_KEY: &str = "urn:x-grainline:gstreamer:colorimetry/v1.0";
/// GStreamer names this many speaker positions.
const POSITIONED_CHANNELS: u32 = 28;

/// A v210a flow appears as its fill.
const PIXEL_FORMATS: [(PixelFormat, VideoFormat); 5] = [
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

/// How the frames of `caps` are scanned. Where the caps leave it open, `first` frame tells.
pub(crate) fn interlace_of(
    caps: &gst::StructureRef,
    first: Option<&gst::BufferRef>,
) -> Option<Interlace> {
    use gst_video::{VideoBufferFlags, prelude::VideoBufferExt};
    let flagged = |flag| first.map(|frame| frame.video_flags().contains(flag));
    let interlaced = match caps.get("interlace-mode") {
        Ok("interleaved") => true,
        Ok("mixed") => flagged(VideoBufferFlags::INTERLACED)?,
        _ => false,
    };
    let top_first = match caps.get("field-order") {
        _ if !interlaced => return Some(Interlace::Progressive),
        Ok("top-field-first") => true,
        Ok("bottom-field-first") => false,
        _ => flagged(VideoBufferFlags::TFF)?,
    };
    Some(if top_first {
        Interlace::TopFieldFirst
    } else {
        Interlace::BottomFieldFirst
    })
}

/// A definition for a stream, short of its id and names.
pub(crate) struct Draft {
    builder: DefinitionBuilder,
    /// The label that the stream gets unless it is given one.
    pub(crate) label: String,
    /// Its role in a group hint.
    pub(crate) role: &'static str,
    extra_keys: Vec<(&'static str, String)>,
}

impl Draft {
    pub(crate) fn new(caps: &gst::StructureRef, interlace: Interlace) -> Result<Self, String> {
        match caps.name().as_str() {
            VIDEO => Self::video(caps, interlace),
            AUDIO => {
                let (channels, rate) =
                    (number(caps, "channels", 2)?, number(caps, "rate", 48_000)?);
                let bit_depth = if caps.get("format") == Ok("F64LE") {
                    64
                } else {
                    32
                };
                Ok(Self {
                    builder: Definition::audio(channels, Rate::hz(rate)).bit_depth(bit_depth),
                    label: format!(
                        "MXL Audio Flow, {channels} ch, {} kHz",
                        short_ratio(rate, 1000, 1)
                    ),
                    role: "Audio",
                    extra_keys: Vec::new(),
                })
            }
            _ => {
                let rate = frame_rate(caps)?;
                Ok(Self {
                    builder: Definition::ancillary(rate),
                    label: format!("MXL Data Flow, {} Hz", short_rate(rate)),
                    role: "Data",
                    extra_keys: Vec::new(),
                })
            }
        }
    }

    fn video(caps: &gst::StructureRef, interlace: Interlace) -> Result<Self, String> {
        let name = caps.get("format").unwrap_or("v210");
        let found = PIXEL_FORMATS
            .iter()
            .find(|(_, format)| format.to_str() == name);
        let &(pixel_format, format) = found.ok_or_else(|| format!("a flow cannot hold {name}"))?;
        let (width, height) = (number(caps, "width", 1920)?, number(caps, "height", 1080)?);
        let rate = frame_rate(caps)?;

        // Upstream has drawn in GStreamer's default for the size if the caps name nothing.
        let default = || {
            Some(
                VideoInfo::builder(format, width, height)
                    .build()
                    .ok()?
                    .colorimetry(),
            )
        };
        let given = caps
            .get::<&str>("colorimetry")
            .ok()
            .and_then(|name| name.parse().ok())
            .or_else(default);
        let (colorspace, transfer) = given
            .as_ref()
            .map_or(("BT709", "SDR"), colorimetry::to_nmos);
        let mut extra_keys = vec![(TRANSFER_KEY, transfer.to_owned())];
        if given != colorimetry::from_nmos(colorspace, Some(transfer), format == VideoFormat::Rgba)
        {
            extra_keys.extend(given.map(|given| (COLORIMETRY_KEY, given.to_string())));
        }
        let scan = if interlace == Interlace::Progressive {
            'p'
        } else {
            'i'
        };
        Ok(Self {
            builder: Definition::video(width, height, rate)
                .pixel_format(pixel_format)
                .interlace(interlace)
                .colorspace(colorspace),
            label: format!("MXL Video Flow, {height}{scan}{}", short_rate(rate)),
            role: "Video",
            extra_keys,
        })
    }

    pub(crate) fn finish(
        &self,
        name: impl FnOnce(DefinitionBuilder) -> DefinitionBuilder,
    ) -> grainline::Result<Definition> {
        let definition = name(self.builder.clone()).build()?;
        let mut object: Value =
            serde_json::from_str(definition.json()).expect("a built definition is JSON");
        for (key, value) in &self.extra_keys {
            object[key] = value.as_str().into();
        }
        Definition::parse(object.to_string())
    }
}

fn number(caps: &gst::StructureRef, field: &str, default: u32) -> Result<u32, String> {
    match caps.get::<i32>(field) {
        Ok(number @ 1..) => Ok(number as u32),
        Ok(number) => Err(format!("{field}={number} is impossible")),
        Err(_) => Ok(default),
    }
}

fn frame_rate(caps: &gst::StructureRef) -> Result<Rate, String> {
    let rate = caps
        .get("framerate")
        .unwrap_or(gst::Fraction::new(30_000, 1001));
    Rate::new(rate.numer().max(0) as u32, rate.denom().max(0) as u32)
        .map_err(|_| format!("a flow needs a fixed frame rate, not {rate}; videorate makes one"))
}

fn short_rate(rate: Rate) -> String {
    short_ratio(rate.numerator(), rate.denominator(), 2)
}

fn short_ratio(numerator: u32, denominator: u32, decimals: usize) -> String {
    let decimals = if numerator.is_multiple_of(denominator) {
        0
    } else {
        decimals
    };
    format!(
        "{:.decimals$}",
        f64::from(numerator) / f64::from(denominator)
    )
}
