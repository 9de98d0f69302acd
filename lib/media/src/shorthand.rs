//! Media in one word, such as `1920x1080p50` and `2x48000`.

use anyhow::{Context, Result, bail, ensure};
use grainline::{Definition, DefinitionBuilder, Interlace, Media, Rate};

/// More than this on a command line is a slip, such as swapped terms.
const MOST_CHANNELS: u32 = 1024;

/// Reads `WIDTHxHEIGHTpRATE`, or the same with `i` for interlaced. The width may be left out of
/// the usual sizes, as in `1080p50`.
pub fn video(text: &str) -> Result<DefinitionBuilder> {
    video_with_aspect(text, None)
}

/// As [`video`], with the whole picture's aspect, such as `4:3`. Without one, standard definition
/// is 16:9 and every other size has square pixels.
pub fn video_with_aspect(text: &str, aspect: Option<&str>) -> Result<DefinitionBuilder> {
    let malformed = || format!("{text:?} is not a video format such as 1920x1080p50 or 1080i25");
    let lower = text.to_ascii_lowercase();
    let (size, rate) = lower.split_once(['p', 'i']).with_context(malformed)?;
    let (width, height) = match (size.split_once(['x', '×']), size) {
        (Some(size), _) => size,
        (None, "480" | "486" | "576") => ("720", size),
        (None, "720") => ("1280", size),
        (None, "1080") => ("1920", size),
        (None, "2160") => ("3840", size),
        (None, "4320") => ("7680", size),
        _ => bail!(malformed()),
    };
    let (width, height) = number(width).zip(number(height)).with_context(malformed)?;
    let rate: Rate = rate.parse()?;
    let (rate, interlace) = if lower[size.len()..].starts_with('p') {
        (rate, Interlace::Progressive)
    } else {
        // Interlaced video has only two frame rates, so naming its field rate is not ambiguous.
        let frames = match (rate.numerator(), rate.denominator()) {
            (50, 1) | (60_000, 1001) => Rate::new(rate.numerator() / 2, rate.denominator())?,
            _ => rate,
        };
        (frames, Interlace::TopFieldFirst)
    };
    let (across, down) = match (aspect, width, height) {
        (Some(text), ..) => ratio(text)?,
        // Standard definition never has square pixels.
        (None, 720, 480 | 486 | 576) => (16, 9),
        _ => (width, height),
    };
    let builder = Definition::video(width, height, rate).interlace(interlace);
    let pixel = (across.saturating_mul(height), down.saturating_mul(width));
    Ok(match pixel.0 == pixel.1 {
        true => builder,
        false => builder.pixel_aspect(pixel.0, pixel.1),
    })
}

fn ratio(text: &str) -> Result<(u32, u32)> {
    let term = |digits| number(digits).filter(|term| (1..=10_000).contains(term));
    let terms = text.split_once([':', '/']);
    let terms = terms.and_then(|(across, down)| term(across).zip(term(down)));
    terms.with_context(|| format!("{text:?} is not a picture's aspect such as 16:9 or 4:3"))
}

/// Reads `CHANNELSxRATE`.
pub fn audio(text: &str) -> Result<DefinitionBuilder> {
    let (channels, rate) = pair(text, "an audio format such as 2x48000")?;
    ensure!(
        (1..=MOST_CHANNELS).contains(&channels),
        "{text:?} asks for {channels} channels; write CHANNELSxRATE with 1 to {MOST_CHANNELS} channels"
    );
    Ok(Definition::audio(channels, rate))
}

/// Reads `BYTESxRATE`.
pub fn opaque(text: &str) -> Result<DefinitionBuilder> {
    let (size, rate) = pair(text, "a grain size and rate such as 65536x50")?;
    Ok(Definition::opaque(size as usize, rate))
}

fn pair(text: &str, expected: &str) -> Result<(u32, Rate)> {
    let malformed = || format!("{text:?} is not {expected}");
    let (count, rate) = text.split_once(['x', 'X', '×']).with_context(malformed)?;
    Ok((number(count).with_context(malformed)?, rate.parse()?))
}

/// Saturates, so that a huge size is refused with its limit instead of as bad syntax.
fn number(digits: &str) -> Option<u32> {
    let plain = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    plain.then(|| digits.parse().unwrap_or(u32::MAX))
}

/// The media of a definition in these terms, such as `1920x1080p50 v210`.
pub fn describe(definition: &Definition) -> String {
    let ring_rate = rate(definition.rate());
    match *definition.media() {
        Media::Video {
            width,
            height,
            pixel_format,
            interlace,
            frame_rate,
            ..
        } => {
            let scan = if interlace == Interlace::Progressive {
                'p'
            } else {
                'i'
            };
            format!("{width}x{height}{scan}{} {pixel_format}", rate(frame_rate))
        }
        Media::Audio {
            channels,
            bit_depth,
            ..
        } => format!("{channels}x{ring_rate} f{bit_depth}"),
        Media::Ancillary => format!("{ring_rate} Hz smpte291"),
        Media::Opaque { max_size, .. } => format!("{max_size}x{ring_rate} opaque"),
        other => other.to_string(),
    }
}

/// A rate as people say it: `50`, `59.94`, or the fraction if that would lose something.
fn rate(rate: Rate) -> String {
    let decimal = format!(
        "{:.2}",
        f64::from(rate.numerator()) / f64::from(rate.denominator())
    );
    match rate.denominator() {
        1 => rate.numerator().to_string(),
        _ if decimal.parse::<Rate>().is_ok_and(|read| read == rate) => decimal,
        _ => rate.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_video() {
        for (text, meaning) in [
            ("1920x1080p50", "1920x1080p50 v210"),
            ("720P60000/1001", "1280x720p59.94 v210"),
            ("1920×1080i50", "1920x1080i25 v210"),
            ("1080i59.94", "1920x1080i29.97 v210"),
            ("2x1p1/3", "2x1p1/3 v210"),
        ] {
            assert_eq!(describe(&video(text).unwrap().build().unwrap()), meaning);
        }
        for text in [
            "",
            "p",
            "1920x1080",
            "900p50",
            "x1080p50",
            "-2x4p50",
            "2x2p",
        ] {
            assert!(video(text).is_err(), "{text}");
        }
    }
}
