//! What a picture's code values mean: range, matrix, transfer function and primaries.

use std::fmt;
use std::str::FromStr;

use crate::enum_names::{self, enum_names};
use crate::error::{Error, Result, quoted};

/// The weights that relate R'G'B' to Y'CbCr.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Matrix {
    /// ITU-R BT.601, for standard definition.
    Bt601 = 4,
    /// ITU-R BT.709, for high definition.
    Bt709 = 3,
    /// ITU-R BT.2020 and BT.2100, with non-constant luminance.
    Bt2020 = 6,
    /// The FCC's of 1953. NMOS has no name for it, so other readers take BT.601.
    Fcc = 2,
    /// SMPTE 240M. NMOS has no name for it, so other readers take BT.709.
    Smpte240m = 5,
}

impl Matrix {
    const ALL: [Self; 5] = [
        Self::Bt601,
        Self::Bt709,
        Self::Bt2020,
        Self::Fcc,
        Self::Smpte240m,
    ];

    /// The weights of red and blue in luma, Kr and Kb.
    pub fn weights(self) -> (f32, f32) {
        match self {
            Self::Bt601 => (0.299, 0.114),
            Self::Bt709 => (0.2126, 0.0722),
            Self::Bt2020 => (0.2627, 0.0593),
            Self::Fcc => (0.30, 0.11),
            Self::Smpte240m => (0.212, 0.087),
        }
    }

    /// The `colorspace` that gives this matrix to every reader. It is never `BT2100`, which stock
    /// `mxlsrc` passes on as a name that GStreamer does not know and replaces by BT.709.
    pub fn colorspace(self) -> &'static str {
        match self {
            Self::Bt601 | Self::Fcc => "BT601",
            Self::Bt709 | Self::Smpte240m => "BT709",
            Self::Bt2020 => "BT2020",
        }
    }

    /// The matrix of frames of this height, where nothing names one.
    pub fn for_height(height: u32) -> Self {
        match height {
            480 | 486 | 576 => Self::Bt601,
            _ => Self::Bt709,
        }
    }
}

/// Which code values are black and white. Prints as the definition's `component_range`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Range {
    /// 16 to 235, scaled to the bit depth: 64 to 940 in 10 bits.
    #[default]
    Narrow = 2,
    /// Every code value.
    Full = 1,
}

impl Range {
    /// The code of black in samples of 8 to 16 bits.
    pub fn black(self, bits: u32) -> u16 {
        match self {
            Self::Narrow => 16 << (bits - 8),
            Self::Full => 0,
        }
    }

    /// The code of white, and of an opaque key.
    pub fn white(self, bits: u32) -> u16 {
        match self {
            Self::Narrow => 235 << (bits - 8),
            Self::Full => u16::MAX >> (16 - bits),
        }
    }

    /// The chroma code of grey.
    pub fn neutral(self, bits: u32) -> u16 {
        1 << (bits - 1)
    }

    /// How many chroma codes lie between colour differences of −0.5 and +0.5.
    pub fn chroma_span(self, bits: u32) -> u16 {
        match self {
            Self::Narrow => 224 << (bits - 8),
            Self::Full => self.white(bits),
        }
    }
}

enum_names! { Range: Narrow = "NARROW", Full = "FULL" }

impl FromStr for Range {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_uppercase().as_str() {
            "NARROW" => Ok(Self::Narrow),
            // ST 2110-20's FULLPROTECT has the full scale, and only avoids the outermost codes.
            "FULL" | "FULLPROTECT" => Ok(Self::Full),
            _ => Err(unknown(text, "a range; use NARROW or FULL")),
        }
    }
}

/// The kind of transfer function. Prints as the definition's `transfer_characteristic`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transfer {
    /// Any gamma curve of standard dynamic range.
    #[default]
    Sdr,
    /// SMPTE ST 2084.
    Pq,
    /// Hybrid log-gamma.
    Hlg,
    /// Linear light.
    Linear,
}

enum_names! { ALL, Transfer: Sdr = "SDR", Pq = "PQ", Hlg = "HLG", Linear = "LINEAR" }

impl FromStr for Transfer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        enum_names::parse(&text.to_uppercase(), &Self::ALL, "a transfer function")
            .map_err(Error::argument)
    }
}

/// All that it takes to turn a flow's code values into colours.
///
/// It prints as GStreamer's `range:matrix:transfer:primaries`, since stock `mxlsink` stores that
/// notation in `colorspace`. It parses from that, from GStreamer's names and from those of NMOS.
///
/// ```
/// use grainline::{Colorimetry, Matrix, Range};
///
/// let hd = Colorimetry::from(Matrix::Bt709);
/// assert_eq!(hd.encode([0.75, 0.75, 0.0], 10), [674, 176, 543]);
/// assert_eq!(hd.with_range(Range::Full).encode([0.0; 3], 10), [0, 512, 512]);
/// assert_eq!("bt2100-hlg".parse::<Colorimetry>()?.matrix(), Matrix::Bt2020);
/// # Ok::<(), grainline::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Colorimetry {
    range: Range,
    matrix: Matrix,
    rgb: bool,
    /// A `GstVideoTransferFunction`.
    curve: u8,
    /// A `GstVideoColorPrimaries`.
    primaries: u8,
}

const RGB_MATRIX: u8 = 1;
const CURVE_LINEAR: u8 = 1;
const CURVE_BT709: u8 = 5;
const CURVE_SRGB: u8 = 7;
const CURVE_PQ: u8 = 14;
const CURVE_HLG: u8 = 15;
/// BT.601's and BT.2020's two, which are BT.709's under other names.
const CURVES_LIKE_BT709: [u8; 3] = [11, 13, 16];

/// Narrow range and standard dynamic range, with the primaries of the matrix's own standard.
impl From<Matrix> for Colorimetry {
    fn from(matrix: Matrix) -> Self {
        let (curve, primaries) = match matrix {
            Matrix::Bt601 => (16, 4),
            Matrix::Bt709 => (CURVE_BT709, 1),
            Matrix::Bt2020 => (11, 7),
            Matrix::Fcc => (4, 2),
            Matrix::Smpte240m => (6, 5),
        };
        Self {
            range: Range::Narrow,
            matrix,
            rgb: false,
            curve,
            primaries,
        }
    }
}

impl Colorimetry {
    /// Which code values are black and white.
    pub fn range(self) -> Range {
        self.range
    }

    /// The matrix. For RGB pictures, the one that goes with their primaries.
    pub fn matrix(self) -> Matrix {
        self.matrix
    }

    /// The kind of transfer function.
    pub fn transfer(self) -> Transfer {
        match self.curve {
            CURVE_PQ => Transfer::Pq,
            CURVE_HLG => Transfer::Hlg,
            CURVE_LINEAR => Transfer::Linear,
            _ => Transfer::Sdr,
        }
    }

    /// The same with another range.
    pub fn with_range(self, range: Range) -> Self {
        Self { range, ..self }
    }

    /// The same with another kind of transfer function.
    pub fn with_transfer(self, transfer: Transfer) -> Self {
        let curve = match transfer {
            same if same == self.transfer() => self.curve,
            Transfer::Sdr => Self::from(self.matrix).curve,
            Transfer::Pq => CURVE_PQ,
            Transfer::Hlg => CURVE_HLG,
            Transfer::Linear => CURVE_LINEAR,
        };
        Self { curve, ..self }
    }

    /// The Y', Cb and Cr codes of an R'G'B' colour whose components run from 0 to 1.
    pub fn encode(self, [r, g, b]: [f32; 3], bits: u32) -> [u16; 3] {
        let (kr, kb) = self.matrix.weights();
        let [black, luma_span, neutral, chroma_span] = self.levels(bits);
        let y = kr * r + (1.0 - kr - kb) * g + kb * b;
        [
            black + luma_span * y,
            neutral + chroma_span * (b - y) / (2.0 * (1.0 - kb)),
            neutral + chroma_span * (r - y) / (2.0 * (1.0 - kr)),
        ]
        .map(|code| ((code + 0.5) as u16).min(Range::Full.white(bits)))
    }

    /// The R'G'B' colour of Y', Cb and Cr codes. Black is 0 and white is 1; nothing is clipped.
    pub fn decode(self, codes: [u16; 3], bits: u32) -> [f32; 3] {
        let (kr, kb) = self.matrix.weights();
        let [black, luma_span, neutral, chroma_span] = self.levels(bits);
        let [y, cb, cr] = codes.map(f32::from);
        let y = (y - black) / luma_span;
        let r = y + 2.0 * (1.0 - kr) * (cr - neutral) / chroma_span;
        let b = y + 2.0 * (1.0 - kb) * (cb - neutral) / chroma_span;
        [r, (y - kr * r - kb * b) / (1.0 - kr - kb), b]
    }

    fn levels(self, bits: u32) -> [f32; 4] {
        let range = self.range;
        [
            range.black(bits),
            range.white(bits) - range.black(bits),
            range.neutral(bits),
            range.chroma_span(bits),
        ]
        .map(f32::from)
    }

    /// As it applies to RGB or to Y'CbCr pictures. BT.709 in RGB is taken for sRGB.
    pub(super) fn for_pixels(self, rgb: bool) -> Self {
        if rgb == self.rgb {
            return self;
        }
        let is_srgb = rgb && self.curve == CURVE_BT709 && self.matrix == Matrix::Bt709;
        Self {
            rgb,
            range: if rgb { Range::Full } else { Range::Narrow },
            curve: if is_srgb { CURVE_SRGB } else { self.curve },
            ..self
        }
    }

    /// Whether the same code values are the same colours in both.
    pub(super) fn is_equivalent(self, other: Self) -> bool {
        let plain = |one: Self| match CURVES_LIKE_BT709.contains(&one.curve) {
            true => Self {
                curve: CURVE_BT709,
                ..one
            },
            false => one,
        };
        plain(self) == plain(other)
    }

    /// What is unknown (0) follows from the rest, unless neither matrix nor primaries are known.
    fn from_numbers(text: &str) -> Option<Self> {
        let numbers: Option<Vec<u8>> = text.split(':').map(|part| part.parse().ok()).collect();
        let [range, matrix_number, curve, primaries] = numbers?.try_into().ok()?;
        let rgb = matrix_number == RGB_MATRIX;
        let named = Matrix::ALL.into_iter().find(|&m| m as u8 == matrix_number);
        let matrix = match (named, primaries) {
            (Some(matrix), _) => matrix,
            (None, 0) if !rgb => return None,
            (None, 3 | 4) => Matrix::Bt601,
            (None, 7) => Matrix::Bt2020,
            (None, _) => Matrix::Bt709,
        };
        let usual = Self::from(matrix).for_pixels(rgb);
        let or_usual = |given, usual| if given == 0 { usual } else { given };
        Some(Self {
            range: match range {
                1 => Range::Full,
                2 => Range::Narrow,
                _ => usual.range,
            },
            curve: or_usual(curve, usual.curve),
            primaries: or_usual(primaries, usual.primaries),
            ..usual
        })
    }
}

impl fmt::Display for Colorimetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let matrix = match self.rgb {
            true => RGB_MATRIX,
            false => self.matrix as u8,
        };
        let range = self.range as u8;
        write!(f, "{range}:{matrix}:{}:{}", self.curve, self.primaries)
    }
}

impl FromStr for Colorimetry {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = match text.to_ascii_lowercase().as_str() {
            "bt601" => return Ok(Matrix::Bt601.into()),
            "bt709" => return Ok(Matrix::Bt709.into()),
            "bt2020" | "bt2100" => return Ok(Matrix::Bt2020.into()),
            "smpte240m" => return Ok(Matrix::Smpte240m.into()),
            "bt2020-10" => "2:6:13:7",
            "bt2100-pq" => "2:6:14:7",
            "bt2100-hlg" => "2:6:15:7",
            "srgb" => "1:1:7:1",
            _ => text,
        };
        let expected = "a colour space; use BT601, BT709, BT2020 or a GStreamer colorimetry";
        Self::from_numbers(numbers).ok_or_else(|| unknown(text, expected))
    }
}

fn unknown(text: &str, expected: &str) -> Error {
    Error::argument(format!("{} is not {expected}", quoted(text)))
}
