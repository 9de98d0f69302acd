//! The flow definition that a stream's caps call for.

use grainline::{Definition, DefinitionBuilder, Interlace, Rate};
use gst_video::{VideoFormat, VideoInfo};
use serde_json::Value;

use crate::colorimetry;
use crate::format::{AUDIO, COLORIMETRY_KEY, PIXEL_FORMATS, TRANSFER_KEY, VIDEO};

/// How the frames of `caps` are scanned. Where the caps leave it open, `first` frame tells.
pub(super) fn interlace_of(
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
pub(super) struct Draft {
    builder: DefinitionBuilder,
    /// The label that the stream gets unless it is given one.
    pub(super) label: String,
    /// Its role in a group hint.
    pub(super) role: &'static str,
    extra_keys: Vec<(&'static str, String)>,
}

impl Draft {
    pub(super) fn new(caps: &gst::StructureRef, interlace: Interlace) -> Result<Self, String> {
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

    pub(super) fn finish(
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
