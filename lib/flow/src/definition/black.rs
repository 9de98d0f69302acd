//! The bytes of a grain with nothing in it.

use super::{Definition, Range};
use crate::media::{Media, PixelFormat};

impl Definition {
    /// A whole grain with nothing in it: black in the flow's own range (a v210a key is clear, RGBA
    /// is opaque), or no ancillary packet. It is empty for audio and for opaque grains.
    pub fn black_grain(&self) -> Vec<u8> {
        let (slice_sizes, slices) = self.media().slicing();
        let patterns = match (*self.media(), self.colorimetry()) {
            (Media::Video { pixel_format, .. }, Some(colorimetry)) => {
                patterns(pixel_format, colorimetry.range())
            }
            (Media::Ancillary, _) => vec![vec![0]],
            _ => Vec::new(),
        };
        let planes = patterns.iter().zip(slice_sizes).map(|(pattern, size)| {
            pattern.repeat(size as usize * usize::from(slices) / pattern.len())
        });
        planes.collect::<Vec<_>>().concat()
    }
}

/// The bytes that repeat throughout each plane.
fn patterns(format: PixelFormat, range: Range) -> Vec<Vec<u8>> {
    let word = |[a, b, c]: [u16; 3]| {
        (u32::from(a) | u32::from(b) << 10 | u32::from(c) << 20)
            .to_le_bytes()
            .to_vec()
    };
    let (y, c) = (range.black(10), range.neutral(10));
    let fill = [word([c, y, c]), word([y, c, y])].concat();
    let [black, neutral] = [range.black(8), range.neutral(8)].map(|code| code as u8);
    match format {
        PixelFormat::V210 => vec![fill],
        PixelFormat::V210a => vec![fill, word([y; 3])],
        PixelFormat::Nv12 => vec![vec![black], vec![neutral]],
        PixelFormat::P010 => [y, c].map(|code| (code << 6).to_le_bytes().to_vec()).into(),
        PixelFormat::Rgba => vec![vec![black, black, black, u8::MAX]],
    }
}
