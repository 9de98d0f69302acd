//! Reading a definition's keys, and the rules that they must keep.

use serde_json::Value;

use super::{ChannelLayout, Colorimetry, Matrix};
use crate::error::quoted;
use crate::json::{Object, describe, optional, required, within};
use crate::media::{Format, Interlace, Media, PixelFormat};
use crate::rate::Rate;

pub(super) const GROUP_HINT_TAG: &str = "urn:x-nmos:tag:grouphint/v1.0";
pub(super) const MAX_SIZE_KEY: &str = "urn:x-grainline:max_grain_size/v1.0";
/// The whole colorimetry, where the NMOS keys lose some of it.
pub(super) const COLORIMETRY_KEY: &str = "urn:x-grainline:gstreamer:colorimetry/v1.0";
pub(super) const PIXEL_ASPECT_KEY: &str = "urn:x-grainline:pixel_aspect_ratio/v1.0";
pub(super) const CHANNEL_LAYOUT_KEY: &str = "urn:x-grainline:channel_layout/v1.0";

const SLOWEST_RATE: f64 = 1.0 / 3600.0;
const FASTEST_GRAIN_RATE: f64 = 10_000.0;
const FASTEST_SAMPLE_RATE: f64 = 10_000_000.0;
/// Leaves room for the header within the 32-bit offsets of MXL's wire.
const LARGEST_OPAQUE_GRAIN: u64 = (1 << 32) - (1 << 16);

pub(super) fn group_hints(object: &Object) -> Result<Vec<String>, String> {
    let tags = required(object, "tags", "an object", Value::as_object)?;
    let hints = optional(
        tags,
        GROUP_HINT_TAG,
        "an array with an entry such as \"Studio A:Video\"",
        |value| value.as_array().filter(|hints| !hints.is_empty()),
    )?;
    hints.into_iter().flatten().map(group_hint).collect()
}

fn group_hint(value: &Value) -> Result<String, String> {
    let hint = value.as_str().unwrap_or_default();
    match hint.split(':').collect::<Vec<_>>()[..] {
        [group, role] | [group, role, "device" | "node"]
            if !group.is_empty() && !role.is_empty() =>
        {
            Ok(hint.into())
        }
        _ => Err(format!(
            "a group hint must be `group:role`, optionally followed by `:device` or `:node`, not {}",
            describe(value)
        )),
    }
}

/// The media, and the rate at which its ring runs.
pub(super) fn media(object: &Object) -> Result<(Media, Rate), String> {
    let format = required(
        object,
        "format",
        "urn:x-nmos:format:video, :audio or :data",
        |value| {
            Format::ALL
                .into_iter()
                .find(|format| value.as_str() == Some(&format.urn()))
        },
    )?;
    match format {
        Format::Video => video(object),
        Format::Audio => Ok((
            audio(object)?,
            rate(object, "sample_rate", FASTEST_SAMPLE_RATE)?,
        )),
        Format::Data => Ok((
            data(object)?,
            rate(object, "grain_rate", FASTEST_GRAIN_RATE)?,
        )),
    }
}

fn rate(object: &Object, key: &str, fastest: f64) -> Result<Rate, String> {
    let terms = required(
        object,
        key,
        "an object with a `numerator`",
        Value::as_object,
    )?;
    let in_rate = |reason| format!("in `{key}`, {reason}");
    let term = within(1, 1 << 53);
    let numerator = required(terms, "numerator", "a number from 1 up", &term).map_err(in_rate)?;
    let denominator = optional(terms, "denominator", "a number from 1 up", &term)
        .map_err(in_rate)?
        .unwrap_or(1);
    Rate::reduce(numerator, denominator)
        .filter(|rate| (SLOWEST_RATE..=fastest).contains(&rate.per_second()))
        .ok_or_else(|| {
            format!("`{key}` is {numerator}/{denominator}; it must lie between one an hour and {fastest} a second, in 32-bit terms")
        })
}

fn video(object: &Object) -> Result<(Media, Rate), String> {
    let known = PixelFormat::ALL.map(PixelFormat::media_type).join(", ");
    let pixel_format = required(object, "media_type", &format!("one of {known}"), |value| {
        PixelFormat::ALL
            .into_iter()
            .find(|format| value.as_str() == Some(format.media_type()))
    })?;
    let frame_rate = rate(object, "grain_rate", FASTEST_GRAIN_RATE)?;
    let width = required(
        object,
        "frame_width",
        "a number from 2 to 7680",
        within(2, 7680),
    )? as u32;
    let height = required(
        object,
        "frame_height",
        "a number from 1 to 4320",
        within(1, 4320),
    )? as u32;
    let interlace = optional(
        object,
        "interlace_mode",
        "progressive, interlaced_tff or interlaced_bff",
        |value| value.as_str()?.parse::<Interlace>().ok(),
    )?
    .unwrap_or_default();

    let terms = (frame_rate.numerator(), frame_rate.denominator());
    if interlace != Interlace::Progressive && !matches!(terms, (25, 1) | (30_000, 1001)) {
        return Err(format!(
            "interlaced video must have a `grain_rate` of 25/1 or 30000/1001 frames, not {frame_rate}"
        ));
    }
    let line_step = interlace.grains_per_frame() * pixel_format.lines_per_slice();
    if !height.is_multiple_of(line_step) {
        return Err(format!(
            "`frame_height` must be a multiple of {line_step} for {interlace} {pixel_format}, not {height}"
        ));
    }
    if matches!(pixel_format, PixelFormat::Nv12 | PixelFormat::P010) && !width.is_multiple_of(2) {
        return Err(format!(
            "`frame_width` must be even for {pixel_format}, not {width}"
        ));
    }
    let grain_rate = Rate::new(terms.0 * interlace.grains_per_frame(), terms.1)
        .map_err(|error| error.to_string())?;
    Ok((
        Media::Video {
            width,
            height,
            pixel_format,
            interlace,
            frame_rate,
        },
        grain_rate,
    ))
}

/// A name that says nothing of a matrix, such as `UNSPECIFIED`, counts as none.
pub(super) fn colorimetry(
    object: &Object,
    height: u32,
    format: PixelFormat,
) -> Result<Colorimetry, String> {
    let text = |key| object.get(key).and_then(Value::as_str);
    let mut colorimetry = [COLORIMETRY_KEY, "colorspace"]
        .into_iter()
        .find_map(|key| text(key)?.parse().ok())
        .unwrap_or(Colorimetry::from(Matrix::for_height(height)))
        .for_pixels(format == PixelFormat::Rgba);
    if let Some(transfer) = text("transfer_characteristic").and_then(|name| name.parse().ok()) {
        colorimetry = colorimetry.with_transfer(transfer);
    }
    let range = optional(object, "component_range", "NARROW or FULL", |value| {
        value.as_str()?.parse().ok()
    })?;
    Ok(colorimetry.with_range(range.unwrap_or(colorimetry.range())))
}

pub(super) fn pixel_aspect(object: &Object) -> Result<(u32, u32), String> {
    let expected = "an object with a `numerator` and a `denominator` from 1 up";
    let ratio = optional(object, PIXEL_ASPECT_KEY, expected, |value| {
        let term = |key| within(1, i32::MAX as u64)(&value[key]);
        Rate::reduce(term("numerator")?, term("denominator")?)
    })?;
    Ok(ratio.map_or((1, 1), |ratio| (ratio.numerator(), ratio.denominator())))
}

pub(super) fn channel_layout(
    object: &Object,
    channels: u32,
) -> Result<Option<ChannelLayout>, String> {
    let expected = format!("`none`, or {channels} positions in the form and order of `FL+FR+FC`");
    optional(object, CHANNEL_LAYOUT_KEY, &expected, |value| {
        let layout: ChannelLayout = value.as_str()?.parse().ok()?;
        layout.fits(channels).then_some(layout)
    })
}

/// `audio/L32`, `audio/AM824`, `audio/S32LE` and the like. MXL's own tools spell floats in
/// several ways and never read the key, so any other name is taken for floats.
fn names_integer_samples(media_type: &str) -> bool {
    let upper = media_type.to_ascii_uppercase();
    matches!(
        upper.trim_start_matches("AUDIO/").as_bytes(),
        [b'L' | b'S' | b'U', b'0'..=b'9', ..] | b"AM824"
    )
}

fn audio(object: &Object) -> Result<Media, String> {
    if let Some(media_type) = object.get("media_type").and_then(Value::as_str)
        && names_integer_samples(media_type)
    {
        return Err(format!(
            "`media_type` is {}, but flows hold floats; convert the samples and say audio/float32",
            quoted(media_type)
        ));
    }
    let bit_depth = required(object, "bit_depth", "32 or 64", |value| {
        value.as_f64().filter(|&bits| bits == 32.0 || bits == 64.0)
    })?;
    let channels = optional(
        object,
        "channel_count",
        "a whole number from 1 up",
        |value| {
            within(1, u32::MAX.into())(value).filter(|&count| value.as_f64() == Some(count as f64))
        },
    )?;
    Ok(Media::Audio {
        channels: channels.unwrap_or(1) as u32,
        bit_depth: bit_depth as u32,
    })
}

fn data(object: &Object) -> Result<Media, String> {
    let known = "video/smpte291 or application/octet-stream";
    match required(object, "media_type", known, Value::as_str)? {
        "video/smpte291" => Ok(Media::Ancillary),
        "application/octet-stream" => {
            let expected = format!("a number of bytes from 1 to {LARGEST_OPAQUE_GRAIN}");
            let max_size = required(
                object,
                MAX_SIZE_KEY,
                &expected,
                within(1, LARGEST_OPAQUE_GRAIN),
            )?;
            Ok(Media::Opaque {
                max_size: max_size as u32,
            })
        }
        other => Err(format!(
            "`media_type` of a data flow must be {known}, not {}",
            quoted(other)
        )),
    }
}
