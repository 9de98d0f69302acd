//! The flows that a file calls for, and the elements that fit any file to them.

use anyhow::{Result, anyhow};
use grainline::{
    ChannelLayout, Colorimetry, Definition, DefinitionBuilder, Interlace, Media, PixelFormat,
    Range, Rate,
};
use grainline_media::shorthand;
use gst::prelude::*;
use gst_audio::{AudioChannelPosition, AudioInfo};

use crate::colour;
use crate::decoding::Video;
use crate::pipeline::{element, filter};

/// A flow's own caps. Those of v210a have its key if `with_key`.
pub fn caps_of(definition: &Definition, with_key: bool) -> Result<gst::Caps> {
    let caps = gstmxl::caps_of(definition).map_err(|reason| anyhow!(reason))?;
    let nth = if with_key { caps.size() - 1 } else { 0 };
    let chosen = caps.structure(nth).expect("a flow has caps");
    Ok(chosen.to_owned().into())
}

/// A whole black frame in a video flow's own caps.
pub fn black(definition: &Definition) -> Result<gst::Buffer> {
    let caps = caps_of(definition, false)?;
    let info = gst_video::VideoInfo::from_caps(&caps)?;
    let grain = definition.black_grain();
    let chroma = match info.n_planes() {
        1 => &grain[..],
        _ => &grain[grain.len() / 3 * 2..],
    };
    // Fields and padding make a frame's planes longer than a grain's, but the pattern is the same.
    let starts = info.offset().iter().copied();
    let ends = starts.clone().skip(1).chain([info.size()]);
    let planes = starts.zip(ends).zip([&grain[..], chroma]);
    let bytes =
        planes.flat_map(|((start, end), pattern)| pattern.iter().take(8).cycle().take(end - start));
    Ok(gst::Buffer::from_mut_slice(
        bytes.copied().collect::<Vec<u8>>(),
    ))
}

/// A video flow in another colour.
pub fn recoloured(flow: &Definition, colour: Colorimetry) -> Result<Definition> {
    let caps = caps_of(flow, false)?;
    let caps = caps.structure(0).expect("a flow has caps");
    let interlace = gstmxl::interlace_of(caps, None).unwrap_or_default();
    let (builder, _) = gstmxl::describe(caps, interlace).map_err(|reason| anyhow!(reason))?;
    Ok(builder.id(flow.id()).colorimetry(colour).build()?)
}

/// Frames, not fields, or samples.
pub fn rate_of(definition: &Definition) -> Rate {
    match *definition.media() {
        Media::Video { frame_rate, .. } => frame_rate,
        _ => definition.rate(),
    }
}

/// The rate that a file claims, or a usual one if that is the average of a variable rate.
fn steady_rate(claimed: gst::Fraction) -> Rate {
    let (numerator, denominator) = (claimed.numer() as u32, claimed.denom() as u32);
    let claimed = Rate::new(numerator, denominator).ok();
    let per_second = claimed.map_or(25.0, Rate::per_second);
    if let Some(exact) =
        claimed.filter(|_| matches!(denominator, 1 | 2 | 1001) && per_second <= 240.0)
    {
        return exact;
    }
    let usual = ["23.976", "24", "25", "29.97", "30", "50", "59.94", "60"];
    let mut usual = usual.iter().filter_map(|rate| rate.parse().ok());
    let is_enough = |&rate: &Rate| rate.per_second() >= per_second * 0.9995;
    usual.find(is_enough).unwrap_or(Rate::hz(60))
}

/// The flow for `video`, upright and in narrow range, or in the `format` that was asked for.
pub fn video_flow(video: &Video, format: Option<&str>) -> Result<DefinitionBuilder> {
    let builder = match format {
        Some(format) => shorthand::video(format)?,
        None => {
            let (width, height, aspect) = video.shape();
            let whole = Definition::video(width, height, steady_rate(video.info.fps()))
                .pixel_aspect(aspect.numer() as u32, aspect.denom() as u32);
            let fields = whole.clone().interlace(video.interlace);
            // Flows have fields at two rates only.
            if video.orientation.is_none() && fields.clone().build().is_ok() {
                fields
            } else {
                whole
            }
        }
    };
    let Media::Video { height, .. } = *builder.clone().build()?.media() else {
        unreachable!("both definitions are of video");
    };
    let colorimetry = colour::of_flow(video.colorimetry, height);
    let format = if video.has_alpha {
        PixelFormat::V210a
    } else {
        PixelFormat::V210
    };
    Ok(builder.colorimetry(colorimetry).pixel_format(format))
}

/// The elements that fit `video` to `flow`, and the caps of their frames for its sink.
pub fn video_chain(
    video: &Video,
    flow: &DefinitionBuilder,
) -> Result<(Vec<gst::Element>, gst::Caps)> {
    let (source, wanted) = (video.colorimetry, flow.clone().build()?);
    let Media::Video {
        width,
        height,
        pixel_format,
        interlace,
        frame_rate,
        ..
    } = *wanted.media()
    else {
        unreachable!("the definition is of video");
    };
    let ((own_width, own_height, aspect), (across, down)) = (video.shape(), wanted.pixel_aspect());
    let ratio = |across: u32, down: u32| gst::Fraction::new(across as i32, down as i32);
    let has_bars =
        ratio(own_width, own_height) * aspect != ratio(width, height) * ratio(across, down);
    let mut chain = Vec::new();
    if !video.info.is_rgb()
        && video.info.colorimetry().to_string() != gstmxl::colorimetry_name(source)
    {
        // Converters replace a colorimetry that is partly unknown by their default, range and all.
        let caps = gst::Caps::builder("video/x-raw")
            .field("colorimetry", gstmxl::colorimetry_name(source));
        chain.push(relabel(caps.build())?);
    }
    let keeps_fields = (
        video.interlace,
        video.info.height(),
        steady_rate(video.info.fps()),
    ) == (interlace, height, frame_rate);
    if video.interlace != Interlace::Progressive && !(keeps_fields && video.orientation.is_none()) {
        chain.extend([
            element("videoconvert dither=none")?,
            element("deinterlace method=yadif")?,
        ]);
    }
    if video.orientation.is_some() {
        chain.extend([
            element("videoconvert dither=none")?,
            element("videoflip video-direction=auto")?,
        ]);
    }
    // The sink changes the range, unless there are bars, which the converter always draws in narrow range.
    let mut range = source.range();
    if range == Range::Full && has_bars {
        chain.extend(colour::through_rgb()?);
        range = Range::Narrow;
    }
    let converter = element("videoconvertscale dither=none method=catrom")?;
    if wanted.colorimetry().map(colour::gamut) != Some(colour::gamut(source)) {
        converter.set_property_from_str("gamma-mode", "remap");
        converter.set_property_from_str("primaries-mode", "fast");
    }
    if height.max(video.info.height()) > 1080 || height != video.info.height() {
        converter.set_property("n-threads", 0u32);
    }
    let mut caps = caps_of(&flow.clone().range(range).build()?, true)?;
    // The commonest frames need only repacking. The player does that straight into the ring, which saves a copy.
    if video.info.format() == gst_video::VideoFormat::I420
        && (own_width, own_height, has_bars) == (width, height, false)
        && (pixel_format, interlace) == (PixelFormat::V210, Interlace::Progressive)
        && wanted.colorimetry() == Some(source)
    {
        caps.make_mut().set("format", "I420");
    }
    chain.extend([converter, filter(picture_only(&caps))?]);
    colour::refuse_changes(&chain[0]);
    Ok((chain, caps))
}

fn relabel(caps: gst::Caps) -> Result<gst::Element> {
    let setter = element("capssetter")?;
    setter.set_property("caps", caps);
    Ok(setter)
}

/// Video caps short of their rate and scan, which a track sees to.
pub fn picture_only(caps: &gst::Caps) -> gst::Structure {
    let mut picture = caps.structure(0).expect("a flow has caps").to_owned();
    picture.remove_fields(["framerate", "interlace-mode", "field-order"]);
    if !picture.has_field("pixel-aspect-ratio") {
        picture.set("pixel-aspect-ratio", gst::Fraction::from(1));
    }
    picture
}

/// The streams of a file that are played: all if each is one channel, as in broadcast MXF, or else the first.
pub fn played(audio: &[AudioInfo]) -> &[AudioInfo] {
    match audio.iter().all(|stream| stream.channels() == 1) {
        true => audio,
        false => &audio[..1],
    }
}

/// The `channel-mask`. GStreamer reads none from PCM in MOV, where six channels are 5.1.
fn mask(stream: &AudioInfo) -> u64 {
    let positions = stream.positions().filter(|_| stream.channels() > 1);
    match positions.map(|positions| AudioChannelPosition::positions_to_mask(positions, false)) {
        Some(Ok(mask @ 1..)) => mask,
        _ if [2, 6].contains(&stream.channels()) => {
            AudioChannelPosition::fallback_mask(stream.channels())
        }
        _ => 0,
    }
}

/// The 48 kHz flow for a file's `audio`, or the `format` that was asked for.
pub fn audio_flow(audio: &[AudioInfo], format: Option<&str>) -> Result<DefinitionBuilder> {
    if let Some(format) = format {
        return shorthand::audio(format);
    }
    let channels = played(audio).iter().map(AudioInfo::channels).sum();
    let builder = Definition::audio(channels, Rate::hz(48_000));
    Ok(
        match ChannelLayout::from_mask(mask(&audio[0])).filter(|_| channels > 2) {
            Some(layout) => builder.channel_layout(layout),
            None => builder,
        },
    )
}

/// The elements that fit one of a file's `count` played streams to `flow`, and the caps that they give.
pub fn audio_chain(
    stream: &AudioInfo,
    count: usize,
    flow: &Definition,
) -> Result<(Vec<gst::Element>, gst::Caps)> {
    let mut caps = caps_of(flow, false)?;
    let wanted = caps.make_mut().structure_mut(0).expect("a flow has caps");
    let (mut chain, mixer) = (Vec::new(), element("audioconvert")?);
    if count > 1 {
        wanted.set("channels", 1);
        wanted.remove_field("channel-mask");
    } else if stream.channels() > 1
        && (mask(stream) == 0 || wanted.get("channel-mask") == Ok(gst::Bitmask::new(0)))
    {
        // Channels that are no loudspeakers cannot be mixed, and pass in order.
        let row = |output| {
            gst::Array::new((0..stream.channels() as i32).map(|input| f32::from(input == output)))
        };
        mixer.set_property(
            "mix-matrix",
            gst::Array::new((0..wanted.get("channels")?).map(row)),
        );
    } else if stream.is_unpositioned() && stream.channels() > 1 {
        let caps = gst::Caps::builder("audio/x-raw")
            .field("channel-mask", gst::Bitmask::new(mask(stream)));
        chain.push(relabel(caps.build())?);
    }
    chain.extend([mixer, element("audioresample quality=8")?]);
    Ok((chain, caps))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_average_rate_becomes_a_usual_one() {
        gst::init().unwrap();
        for (claimed, steady) in [
            ((30_000, 1001), "29.97"),
            ((2997, 100), "29.97"),
            ((25, 2), "12.50"),
            ((185, 7), "29.97"),
            ((9001, 300), "30"),
            ((0, 1), "25"),
            ((90_000, 1), "60"),
        ] {
            assert_eq!(steady_rate(claimed.into()), steady.parse().unwrap());
        }
    }
}
