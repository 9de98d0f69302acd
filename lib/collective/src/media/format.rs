//! Video and audio as rows of bytes: a picture's lines, or a window's channels.

use grainline::{Definition, DefinitionBuilder, Interlace, Media, PixelFormat, Rate};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, require};

/// Six black pixels of v210, and one of RGBA.
const V210_BLACK: [u32; 4] = [0x2001_0200, 0x0408_0040, 0x2001_0200, 0x0408_0040];
const RGBA_BLACK: [u32; 1] = [0xff00_0000];

/// What all of an exchange's flows have in common. Only their numbers of rows may differ.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Format {
    Video {
        width: u32,
        rgba: bool,
        top_field_first: Option<bool>,
        frame_rate: (u32, u32),
        colorspace: Option<String>,
    },
    Audio {
        bit_depth: u32,
        rate: (u32, u32),
    },
}

impl Format {
    /// A flow's format, and the rows in each of its grains or windows.
    pub fn of(definition: &Definition) -> Result<(Self, usize)> {
        let fraction = |rate: Rate| (rate.numerator(), rate.denominator());
        match *definition.media() {
            Media::Video {
                width,
                height,
                pixel_format: pixels @ (PixelFormat::V210 | PixelFormat::Rgba),
                interlace,
                frame_rate,
                ..
            } => {
                let top_field_first = (interlace != Interlace::Progressive)
                    .then_some(interlace == Interlace::TopFieldFirst);
                let colorspace = definition
                    .colorspace()
                    .map(|name| name.chars().take(32).collect());
                let rgba = pixels == PixelFormat::Rgba;
                let format = Self::Video {
                    width,
                    rgba,
                    top_field_first,
                    frame_rate: fraction(frame_rate),
                    colorspace,
                };
                let lines = height as usize / format.grains_per_frame();
                Ok((format, lines))
            }
            Media::Audio {
                channels,
                bit_depth,
                ..
            } => Ok((
                Self::Audio {
                    bit_depth,
                    rate: fraction(definition.rate()),
                },
                channels as usize,
            )),
            ref other => Err(Error::Invalid(format!(
                "flow {} is {}; an exchange takes v210, RGBA or audio",
                definition.id(),
                other.media_type()
            ))),
        }
    }

    fn grains_per_frame(&self) -> usize {
        if matches!(
            self,
            Self::Video {
                top_field_first: Some(_),
                ..
            }
        ) {
            2
        } else {
            1
        }
    }

    /// Grains or samples a second.
    pub fn rate(&self) -> Result<Rate> {
        let (Self::Video {
            frame_rate: (numerator, denominator),
            ..
        }
        | Self::Audio {
            rate: (numerator, denominator),
            ..
        }) = *self;
        Ok(Rate::new(
            numerator.saturating_mul(self.grains_per_frame() as u32),
            denominator,
        )?)
    }

    /// The bytes of a row, with its padding, in a step of `window` samples.
    pub fn stride(&self, window: usize) -> usize {
        match *self {
            Self::Video {
                width, rgba: true, ..
            } => width as usize * 4,
            Self::Video { width, .. } => width.div_ceil(48) as usize * 128,
            Self::Audio { bit_depth, .. } => window * bit_depth as usize / 8,
        }
    }

    /// The format of `columns` pictures side by side, and the bytes that each has of a line.
    pub fn widened(&self, columns: usize) -> Result<(Self, usize)> {
        let mut wide = self.clone();
        let Self::Video { width, rgba, .. } = &mut wide else {
            return Err(Error::Invalid(
                "only video can be laid out in columns".into(),
            ));
        };
        require!(
            *rgba || width.is_multiple_of(6),
            "v210 goes side by side only if 6 divides its width, which is {width}"
        );
        let bytes = if *rgba {
            *width as usize * 4
        } else {
            *width as usize / 6 * 16
        };
        *width = width.saturating_mul(u32::try_from(columns).unwrap_or(u32::MAX));
        Ok((wide, bytes))
    }

    /// The bytes that, repeated, are black or silence.
    pub fn blank(&self) -> Vec<u8> {
        let words: &[u32] = match self {
            Self::Video { rgba: true, .. } => &RGBA_BLACK,
            Self::Video { .. } => &V210_BLACK,
            Self::Audio { .. } => &[0],
        };
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    /// The definition of a flow of this format with this many rows.
    pub fn define(&self, rows: usize) -> Result<DefinitionBuilder> {
        let rows = u32::try_from(rows * self.grains_per_frame()).unwrap_or(u32::MAX);
        Ok(match self {
            Self::Audio { bit_depth, .. } => {
                Definition::audio(rows, self.rate()?).bit_depth(*bit_depth)
            }
            Self::Video {
                width,
                rgba,
                top_field_first,
                frame_rate,
                colorspace,
            } => {
                let video = Definition::video(*width, rows, Rate::new(frame_rate.0, frame_rate.1)?)
                    .pixel_format(if *rgba {
                        PixelFormat::Rgba
                    } else {
                        PixelFormat::V210
                    })
                    .interlace(match top_field_first {
                        None => Interlace::Progressive,
                        Some(true) => Interlace::TopFieldFirst,
                        Some(false) => Interlace::BottomFieldFirst,
                    });
                colorspace.iter().fold(video, DefinitionBuilder::colorspace)
            }
        })
    }
}

impl std::fmt::Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Audio {
                bit_depth,
                rate: (n, d),
            } => write!(f, "{bit_depth}-bit audio at {n}/{d} Hz"),
            Self::Video {
                width,
                rgba,
                top_field_first,
                frame_rate: (n, d),
                colorspace,
            } => {
                let scan = top_field_first.map_or("progressive", |top| {
                    if top { "top-first" } else { "bottom-first" }
                });
                let (pixels, colours) = (
                    if *rgba { "RGBA" } else { "v210" },
                    colorspace.as_deref().unwrap_or("plain"),
                );
                write!(
                    f,
                    "{scan} {} {pixels}, {width} wide, at {n}/{d} Hz",
                    colours.escape_debug()
                )
            }
        }
    }
}
