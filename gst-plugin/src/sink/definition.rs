//! The flow definition that a stream's caps call for.

use grainline::{ChannelLayout, Definition, DefinitionBuilder, Interlace, Rate};

use crate::format::{self, AUDIO, PIXEL_FORMATS, VIDEO};

/// How the frames of `caps` are scanned. Where the caps leave it open, `first` frame tells.
pub fn interlace_of(caps: &gst::StructureRef, first: Option<&gst::BufferRef>) -> Option<Interlace> {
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

/// A definition for a stream short of its id and names, and a label for it.
pub fn describe(
    caps: &gst::StructureRef,
    interlace: Interlace,
) -> Result<(DefinitionBuilder, String), String> {
    match caps.name().as_str() {
        VIDEO => {
            let name = caps.get("format").unwrap_or("v210");
            let found = (PIXEL_FORMATS.iter()).find(|(_, format)| format.to_str() == name);
            let &(pixel_format, _) = found.ok_or_else(|| format!("a flow cannot hold {name}"))?;
            let (width, height) = (number(caps, "width", 1920)?, number(caps, "height", 1080)?);
            let rate = frame_rate(caps)?;
            let aspect = caps.get::<gst::Fraction>("pixel-aspect-ratio").ok();
            let aspect = aspect
                .filter(|aspect| aspect.numer() > 0)
                .unwrap_or(1.into());
            let builder = Definition::video(width, height, rate)
                .pixel_format(pixel_format)
                .interlace(interlace)
                .colorimetry(format::colorimetry_of(caps))
                .pixel_aspect(aspect.numer() as u32, aspect.denom() as u32);
            let scan = match interlace {
                Interlace::Progressive => 'p',
                _ => 'i',
            };
            let label = format!("MXL Video Flow, {height}{scan}{}", short_rate(rate));
            Ok((builder, label))
        }
        AUDIO => {
            let (channels, rate) = (number(caps, "channels", 2)?, number(caps, "rate", 48_000)?);
            let is_wide = caps.get("format") == Ok("F64LE");
            let bit_depth = if is_wide { 64 } else { 32 };
            let mut builder = Definition::audio(channels, Rate::hz(rate)).bit_depth(bit_depth);
            let mask = caps.get::<gst::Bitmask>("channel-mask").ok();
            let mask =
                mask.filter(|mask| channels > 1 && [0, channels].contains(&mask.count_ones()));
            if let Some(layout) = mask.and_then(|mask| ChannelLayout::from_mask(*mask)) {
                builder = builder.channel_layout(layout);
            }
            let kilohertz = short_ratio(rate, 1000, 1);
            let label = format!("MXL Audio Flow, {channels} ch, {kilohertz} kHz");
            Ok((builder, label))
        }
        _ => {
            let rate = frame_rate(caps)?;
            let label = format!("MXL Data Flow, {} Hz", short_rate(rate));
            Ok((Definition::ancillary(rate), label))
        }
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
    let ratio = f64::from(numerator) / f64::from(denominator);
    let decimals = if ratio.fract() == 0.0 { 0 } else { decimals };
    format!("{ratio:.decimals$}")
}
