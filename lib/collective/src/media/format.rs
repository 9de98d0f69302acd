//! Video and audio as rows of bytes: a picture's lines, or a window's channels.

use grainline::{Definition, DefinitionBuilder, Interlace, Media, PixelFormat, Rate};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// What all of an exchange's flows have in common: the definition of a flow of one row.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Format(Definition);

impl From<Format> for String {
    fn from(format: Format) -> Self {
        format.0.json().into()
    }
}

impl TryFrom<String> for Format {
    type Error = Error;

    fn try_from(json: String) -> Result<Self> {
        Ok(Self::of(&Definition::parse(json)?)?.0)
    }
}

fn fields(interlace: Interlace) -> u32 {
    1 + u32::from(interlace != Interlace::Progressive)
}

impl Format {
    /// A flow's format, and the rows in each of its grains or windows.
    pub fn of(definition: &Definition) -> Result<(Self, u32)> {
        let rows = match *definition.media() {
            Media::Video {
                height,
                interlace,
                pixel_format: PixelFormat::V210 | PixelFormat::Rgba,
                ..
            } => height / fields(interlace),
            Media::Audio { channels, .. } => channels,
            ref other => {
                let (id, kind) = (definition.id(), other.media_type());
                let text = format!("flow {id} is {kind}; an exchange takes v210, RGBA or audio");
                return Err(Error::Invalid(text));
            }
        };
        Ok((
            Self(Self(definition.clone()).define(1, None).build()?),
            rows,
        ))
    }

    /// A flow of this format with this many rows and, if it is video, maybe another width.
    pub fn define(&self, rows: usize, new_width: Option<u32>) -> DefinitionBuilder {
        let rows = u32::try_from(rows).unwrap_or(u32::MAX);
        let Media::Video {
            width,
            pixel_format,
            interlace,
            frame_rate,
            ..
        } = *self.0.media()
        else {
            return Definition::audio(rows, self.rate()).bit_depth(self.bit_depth().unwrap_or(32));
        };
        let (height, aspect) = (
            rows.saturating_mul(fields(interlace)),
            self.0.pixel_aspect(),
        );
        let video = Definition::video(new_width.unwrap_or(width), height, frame_rate)
            .pixel_format(pixel_format)
            .interlace(interlace)
            .pixel_aspect(aspect.0, aspect.1);
        (self.0.colorimetry().into_iter()).fold(video, DefinitionBuilder::colorimetry)
    }

    pub fn difference(&self, other: &Self) -> Option<String> {
        self.0.difference(&other.0)
    }

    /// Grains or samples a second.
    pub fn rate(&self) -> Rate {
        self.0.rate()
    }

    /// `None` for video.
    pub fn bit_depth(&self) -> Option<u32> {
        match *self.0.media() {
            Media::Audio { bit_depth, .. } => Some(bit_depth),
            _ => None,
        }
    }

    /// `None` for audio.
    pub fn pixels(&self) -> Option<(u32, PixelFormat)> {
        match *self.0.media() {
            Media::Video {
                width,
                pixel_format,
                ..
            } => Some((width, pixel_format)),
            _ => None,
        }
    }

    /// The bytes of a row, with its padding, in a step of `window` samples.
    pub fn stride(&self, window: usize) -> usize {
        let samples = || window * self.bit_depth().unwrap_or(0) as usize / 8;
        self.0.grain_size().unwrap_or_else(samples)
    }

    /// The bytes that, repeated, are black or silence.
    pub fn blank(&self) -> Vec<u8> {
        self.pixels().map_or(vec![0], |_| self.0.black_grain())
    }
}
