//! What a flow carries, and how many bytes that takes.

use std::fmt;
use std::str::FromStr;

use crate::enum_names::{self, enum_names};
use crate::error::{Error, Result};
use crate::rate::Rate;

/// MXL's three kinds of flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Pictures, one a grain.
    Video = 1,
    /// Samples.
    Audio = 2,
    /// Ancillary or opaque data, in grains.
    Data = 3,
}

impl Format {
    pub(crate) fn urn(self) -> String {
        format!("urn:x-nmos:format:{self}")
    }
}

enum_names! { pub(crate) ALL, Format: Video = "video", Audio = "audio", Data = "data" }

/// How a picture lies in a grain. Planes follow each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PixelFormat {
    /// 10-bit 4:2:2, each line padded to 128 bytes.
    #[default]
    V210,
    /// A v210 plane, then a plane of 10-bit alpha, three samples to a 32-bit word.
    V210a,
    /// 8-bit 4:2:0: luma, then interleaved chroma. Lines have no padding. Unknown to stock MXL.
    Nv12,
    /// As [`Nv12`](Self::Nv12) with 10 bits at the top of 16-bit words. Unknown to stock MXL.
    P010,
    /// 8-bit red, green, blue and alpha. Lines have no padding. Unknown to stock MXL.
    Rgba,
}

impl PixelFormat {
    /// The definition's `media_type`.
    pub fn media_type(self) -> &'static str {
        match self {
            Self::V210 => "video/v210",
            Self::V210a => "video/v210a",
            Self::Nv12 => "video/x-nv12",
            Self::P010 => "video/x-p010",
            Self::Rgba => "video/x-rgba",
        }
    }

    /// Picture lines in a slice: two where they share a line of chroma, otherwise one.
    pub fn lines_per_slice(self) -> u32 {
        match self {
            Self::Nv12 | Self::P010 => 2,
            Self::V210 | Self::V210a | Self::Rgba => 1,
        }
    }

    fn slice_sizes(self, width: u32) -> [u32; 4] {
        let v210_line = width.div_ceil(48) * 128;
        match self {
            Self::V210 => [v210_line, 0, 0, 0],
            Self::V210a => [v210_line, width.div_ceil(3) * 4, 0, 0],
            Self::Nv12 => [2 * width, width, 0, 0],
            Self::P010 => [4 * width, 2 * width, 0, 0],
            Self::Rgba => [4 * width, 0, 0, 0],
        }
    }
}

enum_names! {
    pub(crate) ALL, PixelFormat:
    V210 = "v210", V210a = "v210a", Nv12 = "nv12", P010 = "p010", Rgba = "rgba"
}

impl FromStr for PixelFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        enum_names::parse(&text.to_lowercase(), &Self::ALL, "a pixel format")
            .map_err(Error::argument)
    }
}

/// Whether a grain is a frame or a field. Prints as the definition's `interlace_mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interlace {
    /// A grain is a frame.
    #[default]
    Progressive,
    /// A grain is a field, and a frame starts with its top one.
    TopFieldFirst,
    /// A grain is a field, and a frame starts with its bottom one.
    BottomFieldFirst,
}

impl Interlace {
    pub(crate) fn grains_per_frame(self) -> u32 {
        if self == Self::Progressive { 1 } else { 2 }
    }
}

enum_names! {
    ALL, Interlace:
    Progressive = "progressive", TopFieldFirst = "interlaced_tff", BottomFieldFirst = "interlaced_bff"
}

impl FromStr for Interlace {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        enum_names::parse(text, &Self::ALL, "an interlace mode").map_err(Error::argument)
    }
}

/// The media that a [`Definition`](crate::Definition) describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Media {
    /// Uncompressed pictures.
    #[non_exhaustive]
    Video {
        /// Pixels in a line.
        width: u32,
        /// Lines in a frame, also when a grain is a field.
        height: u32,
        /// How the pixels are stored.
        pixel_format: PixelFormat,
        /// Whether a grain is a frame or a field.
        interlace: Interlace,
        /// Frames a second; an interlaced flow has twice as many grains.
        frame_rate: Rate,
    },
    /// Planar floating-point samples.
    #[non_exhaustive]
    Audio {
        /// How many channels.
        channels: u32,
        /// 32 or 64.
        bit_depth: u32,
    },
    /// SMPTE ST 291 ancillary packets in RFC 8331 form.
    Ancillary,
    /// Any bytes, of a length that each grain states. Unknown to stock MXL.
    #[non_exhaustive]
    Opaque {
        /// The longest grain.
        max_size: u32,
    },
}

const ANCILLARY_GRAIN_SIZE: u16 = 4096;

impl Media {
    /// The kind of flow that carries this.
    pub fn format(&self) -> Format {
        match self {
            Self::Video { .. } => Format::Video,
            Self::Audio { .. } => Format::Audio,
            Self::Ancillary | Self::Opaque { .. } => Format::Data,
        }
    }

    /// The definition's `media_type`.
    pub fn media_type(&self) -> &'static str {
        match self {
            Self::Video { pixel_format, .. } => pixel_format.media_type(),
            Self::Audio { bit_depth: 64, .. } => "audio/float64",
            Self::Audio { .. } => "audio/float32",
            Self::Ancillary => "video/smpte291",
            Self::Opaque { .. } => "application/octet-stream",
        }
    }

    /// Bytes of a slice in each plane, and slices in a grain. Audio has neither.
    pub(crate) fn slicing(&self) -> ([u32; 4], u16) {
        match *self {
            Self::Video {
                width,
                height,
                pixel_format,
                interlace,
                ..
            } => {
                let slices = height / interlace.grains_per_frame() / pixel_format.lines_per_slice();
                (pixel_format.slice_sizes(width), slices as u16)
            }
            Self::Audio { .. } => ([0; 4], 0),
            Self::Ancillary => ([1, 0, 0, 0], ANCILLARY_GRAIN_SIZE),
            Self::Opaque { max_size } => ([max_size, 0, 0, 0], 1),
        }
    }
}

impl fmt::Display for Media {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Video {
                width,
                height,
                pixel_format,
                interlace,
                ..
            } => {
                write!(f, "{width}x{height} {interlace} {pixel_format}")
            }
            Self::Audio {
                channels,
                bit_depth,
            } => write!(f, "{channels}-channel {bit_depth}-bit audio"),
            Self::Ancillary => f.write_str("ancillary data"),
            Self::Opaque { max_size } => write!(f, "opaque grains of up to {max_size} bytes"),
        }
    }
}
