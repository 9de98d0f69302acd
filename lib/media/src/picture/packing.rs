//! How each media type stores one line of pixels.

use super::colour::{OPAQUE, Pixel};

/// v210 stores Cb, Y, Cr, Y, … three to a word. Chroma is that of the even pixel.
pub(super) fn pack_v210(pixels: &[Pixel], line: &mut [u8]) {
    let samples = pixels.chunks(2).flat_map(|pair| {
        let (even, odd) = (pair[0], pair[pair.len() - 1]);
        [even.cb, even.y, even.cr, odd.y]
    });
    pack_ten_bit(samples, line);
}

pub(super) fn unpack_v210(line: &[u8], pixels: &mut [Pixel]) {
    for (x, pixel) in pixels.iter_mut().enumerate() {
        *pixel = Pixel {
            y: ten_bit(line, 2 * x + 1),
            cb: ten_bit(line, x / 2 * 4),
            cr: ten_bit(line, x / 2 * 4 + 2),
            key: OPAQUE,
        };
    }
}

pub(super) fn pack_key(pixels: &[Pixel], line: &mut [u8]) {
    pack_ten_bit(pixels.iter().map(|pixel| pixel.key), line);
}

pub(super) fn unpack_key(line: &[u8], pixels: &mut [Pixel]) {
    for (x, pixel) in pixels.iter_mut().enumerate() {
        pixel.key = ten_bit(line, x);
    }
}

fn pack_ten_bit(mut samples: impl Iterator<Item = u16>, line: &mut [u8]) {
    for word in line.as_chunks_mut::<4>().0 {
        let mut next = || u32::from(samples.next().unwrap_or(0));
        *word = (next() | next() << 10 | next() << 20).to_le_bytes();
    }
}

fn ten_bit(line: &[u8], sample: usize) -> u16 {
    let at = sample / 3 * 4;
    let word = u32::from_le_bytes([line[at], line[at + 1], line[at + 2], line[at + 3]]);
    (word >> (sample % 3 * 10)) as u16 & 0x3ff
}

/// The sample size of a semi-planar type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// NV12: a byte.
    Eight,
    /// P010: the top ten bits of a little-endian word.
    Ten,
}

impl Depth {
    pub(super) fn pack_luma(self, pixels: &[Pixel], line: &mut [u8]) {
        self.pack(pixels.iter().map(|pixel| pixel.y), line);
    }

    pub(super) fn pack_chroma(self, pixels: &[Pixel], line: &mut [u8]) {
        let even = pixels.iter().step_by(2);
        self.pack(even.flat_map(|pixel| [pixel.cb, pixel.cr]), line);
    }

    pub(super) fn unpack(self, luma: &[u8], chroma: &[u8], pixels: &mut [Pixel]) {
        for (x, pixel) in pixels.iter_mut().enumerate() {
            *pixel = Pixel {
                y: self.sample(luma, x),
                cb: self.sample(chroma, x & !1),
                cr: self.sample(chroma, x | 1),
                key: OPAQUE,
            };
        }
    }

    fn pack(self, samples: impl Iterator<Item = u16>, line: &mut [u8]) {
        match self {
            Self::Eight => {
                for (byte, sample) in line.iter_mut().zip(samples) {
                    *byte = ((sample + 2) >> 2) as u8;
                }
            }
            Self::Ten => {
                for (word, sample) in line.as_chunks_mut::<2>().0.iter_mut().zip(samples) {
                    *word = (sample << 6).to_le_bytes();
                }
            }
        }
    }

    fn sample(self, line: &[u8], at: usize) -> u16 {
        match self {
            Self::Eight => u16::from(line[at]) << 2,
            Self::Ten => u16::from_le_bytes([line[2 * at], line[2 * at + 1]]) >> 6,
        }
    }
}
