//! Y'CbCr between full and narrow range.

use grainline::Range;
use gst_video::VideoFormat;

use crate::picture_layout::Picture;

pub(super) struct RangeConverter {
    format: VideoFormat,
    /// New codes by old.
    luma: [u16; 1024],
    chroma: [u16; 1024],
}

impl RangeConverter {
    /// `None` if frames in the range `from` need no conversion for `picture`'s flow.
    pub(super) fn new(from: Range, picture: &Picture) -> Option<Self> {
        let (to, bits) = (picture.range, picture.info.comp_depth(0));
        let table = |zero: fn(Range, u32) -> u16, span: fn(Range, u32) -> u16| {
            let [old_zero, new_zero] = [from, to].map(|range| f32::from(zero(range, bits)));
            let gain = f32::from(span(to, bits)) / f32::from(span(from, bits));
            std::array::from_fn(|code| {
                let code = new_zero + (code as f32 - old_zero) * gain;
                (code.round() as u16).min(Range::Full.white(bits))
            })
        };
        (from != to && picture.info.is_yuv()).then(|| Self {
            format: picture.info.format(),
            luma: table(Range::black, |range, bits| {
                range.white(bits) - range.black(bits)
            }),
            chroma: table(Range::neutral, Range::chroma_span),
        })
    }

    /// Converts a picture that is laid out as a grain.
    pub(super) fn convert(&self, picture: &mut [u8]) {
        if self.format == VideoFormat::V210 {
            // Chroma and luma alternate, three to a word.
            let tables = [[&self.chroma, &self.luma], [&self.luma, &self.chroma]];
            for (n, word) in picture.as_chunks_mut().0.iter_mut().enumerate() {
                let (old, [outer, middle]) = (u32::from_le_bytes(*word), tables[n % 2]);
                let new = |table: &[u16; 1024], shift: u32| {
                    u32::from(table[(old >> shift & 1023) as usize]) << shift
                };
                *word = (new(outer, 0) | new(middle, 10) | new(outer, 20)).to_le_bytes();
            }
            return;
        }
        let (luma, chroma) = picture.split_at_mut(picture.len() / 3 * 2);
        for (plane, table) in [(luma, &self.luma), (chroma, &self.chroma)] {
            if self.format == VideoFormat::Nv12 {
                plane
                    .iter_mut()
                    .for_each(|code| *code = table[usize::from(*code)] as u8);
                continue;
            }
            for word in plane.as_chunks_mut().0 {
                *word = (table[usize::from(u16::from_le_bytes(*word) >> 6)] << 6).to_le_bytes();
            }
        }
    }
}
