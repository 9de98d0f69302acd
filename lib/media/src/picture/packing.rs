//! How each media type stores one line of pixels.

use grainline::PixelFormat;

/// One pixel's code values: Y', Cb, Cr and key, or R', G', B' and alpha.
pub(super) type Codes = [u16; 4];

/// Stores `pixels` in `lines`, which holds one line for each plane. Chroma is the even pixel's.
pub(super) fn pack(format: PixelFormat, pixels: &[Codes], lines: &mut [Vec<u8>]) {
    let luma = pixels.iter().map(|pixel| pixel[0]);
    let chroma = pixels
        .iter()
        .step_by(2)
        .flat_map(|&[_, cb, cr, _]| [cb, cr]);
    match format {
        PixelFormat::Rgba => pack_bytes(pixels.iter().flatten().copied(), &mut lines[0]),
        PixelFormat::Nv12 => {
            pack_bytes(luma, &mut lines[0]);
            pack_bytes(chroma, &mut lines[1]);
        }
        PixelFormat::P010 => {
            pack_p010(luma, &mut lines[0]);
            pack_p010(chroma, &mut lines[1]);
        }
        _ => {
            // Cb, Y, Cr, Y. An odd width ends with a whole pair.
            let samples = pixels.chunks(2).flat_map(|pair| {
                let ([even, cb, cr, _], [odd, ..]) = (pair[0], pair[pair.len() - 1]);
                [cb, even, cr, odd]
            });
            pack_v210(samples, &mut lines[0]);
            if let Some(key) = lines.get_mut(1) {
                pack_v210(pixels.iter().map(|pixel| pixel[3]), key);
            }
        }
    }
}

/// Pixel `x` of a line, given in its first plane and in its second, if any. A missing key is 0.
#[inline]
pub(super) fn unpack(format: PixelFormat, first: &[u8], second: &[u8], x: usize) -> Codes {
    let (cb, cr) = (x & !1, x | 1);
    match format {
        PixelFormat::Rgba => std::array::from_fn(|component| first[4 * x + component].into()),
        PixelFormat::Nv12 => [first[x], second[cb], second[cr], 0].map(u16::from),
        PixelFormat::P010 => [p010(first, x), p010(second, cb), p010(second, cr), 0],
        _ => {
            let [y, cb, cr] = [2 * x + 1, 2 * cb, 2 * cr].map(|sample| v210(first, sample));
            [
                y,
                cb,
                cr,
                if second.is_empty() {
                    0
                } else {
                    v210(second, x)
                },
            ]
        }
    }
}

fn pack_bytes(samples: impl Iterator<Item = u16>, line: &mut [u8]) {
    for (byte, sample) in line.iter_mut().zip(samples) {
        *byte = sample as u8;
    }
}

/// Each sample is the top ten bits of a little-endian word.
fn pack_p010(samples: impl Iterator<Item = u16>, line: &mut [u8]) {
    for (word, sample) in line.as_chunks_mut().0.iter_mut().zip(samples) {
        *word = (sample << 6).to_le_bytes();
    }
}

fn p010(line: &[u8], sample: usize) -> u16 {
    u16::from_le_bytes(line.as_chunks().0[sample]) >> 6
}

/// Three samples to a little-endian word, from its lowest bits up.
fn pack_v210(mut samples: impl Iterator<Item = u16>, line: &mut [u8]) {
    for word in line.as_chunks_mut().0 {
        let mut next = || u32::from(samples.next().unwrap_or(0));
        *word = (next() | next() << 10 | next() << 20).to_le_bytes();
    }
}

fn v210(line: &[u8], sample: usize) -> u16 {
    let word = u32::from_le_bytes(line.as_chunks().0[sample / 3]);
    (word >> (sample % 3 * 10)) as u16 & 0x3ff
}
