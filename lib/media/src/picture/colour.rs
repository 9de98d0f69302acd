//! Conversion between R'G'B' and narrow-range 10-bit Y'CbCr.

/// One pixel: 10-bit narrow-range Y'CbCr, with a 10-bit narrow-range key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pixel {
    pub y: u16,
    pub cb: u16,
    pub cr: u16,
    pub key: u16,
}

const BLACK: f32 = 64.0;
const LUMA_RANGE: f32 = 876.0;
const NEUTRAL: f32 = 512.0;
const CHROMA_RANGE: f32 = 896.0;

/// The key of a pixel that hides what is behind it.
pub(crate) const OPAQUE: u16 = 940;

/// The weights of red and blue in luma.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Matrix {
    red: f32,
    blue: f32,
}

impl Matrix {
    /// The matrix of an NMOS `colorspace`. BT.709 stands in for an unknown one.
    pub fn named(colorspace: &str) -> Self {
        let (red, blue) = match colorspace.to_ascii_uppercase().as_str() {
            "BT601" => (0.299, 0.114),
            name if name.starts_with("BT2020") || name.starts_with("BT2100") => (0.2627, 0.0593),
            _ => (0.2126, 0.0722),
        };
        Self { red, blue }
    }

    /// The opaque pixel of a colour whose components run from 0 to 1.
    pub fn pixel(self, [r, g, b]: [f32; 3]) -> Pixel {
        let y = self.red * r + (1.0 - self.red - self.blue) * g + self.blue * b;
        let chroma = |difference: f32| (NEUTRAL + CHROMA_RANGE * difference / 2.0).round() as u16;
        Pixel {
            y: (BLACK + LUMA_RANGE * y).round() as u16,
            cb: chroma((b - y) / (1.0 - self.blue)),
            cr: chroma((r - y) / (1.0 - self.red)),
            key: OPAQUE,
        }
    }

    /// Full-range 8-bit R'G'B' and alpha.
    pub fn rgba(self, pixel: Pixel) -> [u8; 4] {
        let y = (pixel.y as f32 - BLACK) / LUMA_RANGE;
        let r = y + 2.0 * (1.0 - self.red) * (pixel.cr as f32 - NEUTRAL) / CHROMA_RANGE;
        let b = y + 2.0 * (1.0 - self.blue) * (pixel.cb as f32 - NEUTRAL) / CHROMA_RANGE;
        let g = (y - self.red * r - self.blue * b) / (1.0 - self.red - self.blue);
        let alpha = (pixel.key as f32 - BLACK) / LUMA_RANGE;
        [byte(r), byte(g), byte(b), byte(alpha)]
    }
}

/// The cast saturates, which clips colours outside the R'G'B' cube.
pub(crate) fn byte(level: f32) -> u8 {
    (level * 255.0 + 0.5) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_have_their_standard_code_values() {
        let codes = |name, rgb| {
            let pixel = Matrix::named(name).pixel(rgb);
            [pixel.y, pixel.cb, pixel.cr]
        };
        assert_eq!(codes("BT709", [0.75, 0.75, 0.75]), [721, 512, 512]);
        assert_eq!(codes("BT709", [0.75, 0.75, 0.0]), [674, 176, 543]);
        assert_eq!(codes("BT709", [0.75, 0.0, 0.0]), [204, 435, 848]);
        assert_eq!(codes("bt601", [1.0, 0.0, 0.0]), [326, 361, 960]);
    }
}
