//! Conversions on the processor, a line at a time.
//!
//! Each step is a plain loop over one line, which stays in the cache and which the compiler turns
//! into vector code. All of it is inlined, so that it is compiled a second time for AVX2.

use std::iter::zip;
use std::ops::Range;

use grainline_backend::{Conversion, Element, Pixels};

pub(super) fn unpack(conversion: &Conversion, tensor: &mut [u8], picture: &[u8]) {
    vectorized(
        #[inline(always)]
        || {
            let (width, height) = (conversion.tensor_width, conversion.tensor_height);
            let (mut source, mut result) = (Line::new(conversion.width), Line::new(width));
            let mut resizer = conversion.resizes().then(|| Resizer::new(conversion));
            for y in 0..height as usize {
                match &mut resizer {
                    Some(resizer) => resizer.line(conversion, picture, y, &mut source, &mut result),
                    None => result.read_picture(conversion, picture, y),
                }
                match conversion.element {
                    Element::F32 => result.write_tensor(conversion, tensor, y, f32::to_ne_bytes),
                    Element::F16 => result.write_tensor(conversion, tensor, y, to_f16),
                    _ => result.write_tensor(conversion, tensor, y, to_bf16),
                }
            }
        },
    );
}

pub(super) fn pack(conversion: &Conversion, picture: &mut [u8], tensor: &[u8]) {
    vectorized(
        #[inline(always)]
        || {
            let (mut line, mut above) = (Line::new(conversion.width), Line::new(conversion.width));
            for y in 0..conversion.height as usize {
                match conversion.element {
                    Element::F32 => line.read_tensor(conversion, tensor, y, f32::from_ne_bytes),
                    Element::F16 => line.read_tensor(conversion, tensor, y, from_f16),
                    _ => line.read_tensor(conversion, tensor, y, from_bf16),
                }
                line.write_picture(conversion, picture, y, &above);
                std::mem::swap(&mut line, &mut above);
            }
        },
    );
}

fn vectorized(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(work: impl FnOnce()) {
            work();
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(work) };
    }
    work();
}

/// One line, with room for v210's padding.
struct Line {
    width: usize,
    planes: [Vec<f32>; 3],
    /// In the order of v210: Cb Y Cr Y.
    samples: Vec<u32>,
}

/// Four 4:2:2 samples at a time from three planes: both lumas, and each pixel's Cb and Cr.
#[inline(always)]
fn pairs(
    [y, cb, cr]: &mut [Vec<f32>; 3],
) -> impl Iterator<Item = (&mut [f32; 2], (&mut [f32; 2], &mut [f32; 2]))> {
    let chroma = zip(cb.as_chunks_mut().0, cr.as_chunks_mut().0);
    zip(y.as_chunks_mut().0, chroma)
}

/// Where line `y` lies in a picture's first plane, and its chroma in the second.
fn picture_rows(conversion: &Conversion, y: usize) -> [Range<usize>; 2] {
    let stride = conversion.picture_stride();
    [y, conversion.height as usize + y / 2].map(|row| row * stride..(row + 1) * stride)
}

/// The matrix and offsets for one pixel.
#[inline(always)]
fn transform(conversion: &Conversion) -> impl Fn(f32, f32, f32) -> [f32; 3] + use<> {
    let (before, matrix, after) = (conversion.before, conversion.matrix, conversion.after);
    #[inline(always)]
    move |a, b, c| {
        let (a, b, c) = (a - before[0], b - before[1], c - before[2]);
        let row = |n: usize| matrix[n][0] * a + matrix[n][1] * b + matrix[n][2] * c + after[n];
        [row(0), row(1), row(2)]
    }
}

impl Line {
    fn new(width: u32) -> Self {
        let width = width as usize;
        let padded = width.next_multiple_of(48);
        Self {
            width,
            planes: [(); 3].map(|()| vec![0.0; padded]),
            samples: vec![0; 2 * padded],
        }
    }

    #[inline(always)]
    fn read_picture(&mut self, conversion: &Conversion, picture: &[u8], y: usize) {
        let [row, chroma_row] = picture_rows(conversion, y);
        let row = &picture[row];
        match conversion.pixels {
            Pixels::V210 => {
                for (word, samples) in zip(row.as_chunks().0, self.samples.as_chunks_mut().0) {
                    let word = u32::from_le_bytes(*word);
                    *samples = [word & 1023, word >> 10 & 1023, word >> 20 & 1023];
                }
                let samples = self.samples.as_chunks::<4>().0;
                for (samples, (y, (cb, cr))) in zip(samples, pairs(&mut self.planes)) {
                    let code = |at: usize| samples[at] as i32 as f32;
                    (*y, *cb, *cr) = ([code(1), code(3)], [code(0); 2], [code(2); 2]);
                }
            }
            Pixels::NV12 => self.read_biplanar(row, &picture[chroma_row], |[byte]| byte.into()),
            Pixels::P010 => self.read_biplanar(row, &picture[chroma_row], |word| {
                (u16::from_le_bytes(word) >> 6).into()
            }),
            _ => {
                for (channel, plane) in self.planes.iter_mut().enumerate() {
                    for (code, pixel) in zip(plane, row.as_chunks().0) {
                        *code = (i32::from_le_bytes(*pixel) >> (8 * channel) & 255) as f32;
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn read_biplanar<const N: usize>(
        &mut self,
        luma: &[u8],
        chroma: &[u8],
        code: impl Fn([u8; N]) -> f32,
    ) {
        let [y, cb, cr] = &mut self.planes;
        zip(y, luma.as_chunks().0).for_each(|(y, sample)| *y = code(*sample));
        let pairs = zip(cb.as_chunks_mut().0, cr.as_chunks_mut().0);
        for ((cb, cr), [blue, red]) in zip(pairs, chroma.as_chunks().0.as_chunks().0) {
            (*cb, *cr) = ([code(*blue); 2], [code(*red); 2]);
        }
    }

    /// In NV12 and P010, an odd line also gives the chroma of itself and the line `above`.
    #[inline(always)]
    fn write_picture(
        &mut self,
        conversion: &Conversion,
        picture: &mut [u8],
        y: usize,
        above: &Self,
    ) {
        let [lowest, highest] = conversion.limits;
        // A NaN becomes the lowest code. The sum has the rounded number in its lowest bits.
        let quantize = move |code: f32| {
            let code = if code > lowest { code } else { lowest };
            (if code < highest { code } else { highest } + 8_388_608.0).to_bits() & 0xffff
        };
        let ([row, chroma_row], width) = (picture_rows(conversion, y), self.width);
        match conversion.pixels {
            Pixels::V210 => {
                let samples = self.samples[..width / 2 * 4].as_chunks_mut().0;
                for (samples, (y, (cb, cr))) in zip(samples, pairs(&mut self.planes)) {
                    let (cb, cr) = (quantize(mean(*cb)), quantize(mean(*cr)));
                    *samples = [cb, quantize(y[0]), cr, quantize(y[1])];
                }
                if width % 2 == 1 {
                    let last = [1, 0, 2].map(|plane| quantize(self.planes[plane][width - 1]));
                    self.samples[2 * width - 2..][..3].copy_from_slice(&last);
                }
                let words = picture[row].as_chunks_mut().0;
                for (word, [first, second, third]) in zip(words, self.samples.as_chunks().0) {
                    *word = (first | second << 10 | third << 20).to_le_bytes();
                }
            }
            Pixels::NV12 => {
                self.write_biplanar(picture, [row, chroma_row], y, above, move |code| {
                    [quantize(code) as u8]
                })
            }
            Pixels::P010 => {
                self.write_biplanar(picture, [row, chroma_row], y, above, move |code| {
                    ((quantize(code) << 6) as u16).to_le_bytes()
                })
            }
            _ => {
                let ([r, g, b], pixels) = (&self.planes, picture[row].as_chunks_mut().0);
                for (pixel, (&r, (&g, &b))) in zip(pixels, zip(r, zip(g, b))) {
                    let rgb = quantize(r) | quantize(g) << 8 | quantize(b) << 16;
                    *pixel = (rgb | 255 << 24).to_le_bytes();
                }
            }
        }
    }

    #[inline(always)]
    fn write_biplanar<const N: usize>(
        &self,
        picture: &mut [u8],
        [row, chroma_row]: [Range<usize>; 2],
        y: usize,
        above: &Self,
        sample: impl Fn(f32) -> [u8; N],
    ) {
        for (luma, &code) in zip(picture[row].as_chunks_mut().0, &self.planes[0]) {
            *luma = sample(code);
        }
        if y % 2 == 1 {
            let squares = |plane: usize| {
                let [above, below] = [above, self].map(|line| line.planes[plane].as_chunks().0);
                zip(above, below).map(|(above, below)| mean([mean(*above), mean(*below)]))
            };
            let chroma = picture[chroma_row].as_chunks_mut().0.as_chunks_mut().0;
            for (chroma, (cb, cr)) in zip(chroma, zip(squares(1), squares(2))) {
                *chroma = [sample(cb), sample(cr)];
            }
        }
    }

    /// The arithmetic is done on the way, while the stores wait for memory.
    #[inline(always)]
    fn write_tensor<const N: usize>(
        &self,
        conversion: &Conversion,
        tensor: &mut [u8],
        y: usize,
        element: impl Fn(f32) -> [u8; N],
    ) {
        let (transform, [a, b, c]) = (transform(conversion), &self.planes);
        let (codes, row) = (zip(a, zip(b, c)), y * self.width..(y + 1) * self.width);
        let tensor = tensor.as_chunks_mut().0;
        if conversion.has(Conversion::CHANNELS_LAST) {
            for (pixel, (a, (b, c))) in zip(&mut tensor.as_chunks_mut().0[row], codes) {
                let [r, g, b] = transform(*a, *b, *c);
                *pixel = [element(r), element(g), element(b)];
            }
            return;
        }
        let (r, rest) = tensor.split_at_mut(tensor.len() / 3);
        let (g, b) = rest.split_at_mut(r.len());
        let pixels = zip(&mut r[row.clone()], zip(&mut g[row.clone()], &mut b[row]));
        for ((red, (green, blue)), (a, (b, c))) in zip(pixels, codes) {
            let [r, g, b] = transform(*a, *b, *c);
            (*red, *green, *blue) = (element(r), element(g), element(b));
        }
    }

    #[inline(always)]
    fn read_tensor<const N: usize>(
        &mut self,
        conversion: &Conversion,
        tensor: &[u8],
        y: usize,
        value: impl Fn([u8; N]) -> f32,
    ) {
        let (transform, [a, b, c]) = (transform(conversion), &mut self.planes);
        let (codes, row) = (zip(a, zip(b, c)), y * self.width..(y + 1) * self.width);
        let tensor = tensor.as_chunks().0;
        if conversion.has(Conversion::CHANNELS_LAST) {
            for ([red, green, blue], (a, (b, c))) in zip(&tensor.as_chunks().0[row], codes) {
                [*a, *b, *c] = transform(value(*red), value(*green), value(*blue));
            }
            return;
        }
        let plane = |channel: usize| &tensor[channel * tensor.len() / 3..][row.clone()];
        let pixels = zip(plane(0), zip(plane(1), plane(2)));
        for ((red, (green, blue)), (a, (b, c))) in zip(pixels, codes) {
            [*a, *b, *c] = transform(value(*red), value(*green), value(*blue));
        }
    }
}

#[inline(always)]
fn mean([first, second]: [f32; 2]) -> f32 {
    (first + second) * 0.5
}

// The `half` crate's conversions have branches or calls, which keep a loop from being vectorised.
// These round to even as it does. Unpacking makes no NaN.

#[inline(always)]
fn to_bf16(value: f32) -> [u8; 2] {
    let bits = value.to_bits();
    ((bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16).to_ne_bytes()
}

#[inline(always)]
fn from_bf16(bytes: [u8; 2]) -> f32 {
    f32::from_bits(u32::from(u16::from_ne_bytes(bytes)) << 16)
}

#[inline(always)]
fn to_f16(value: f32) -> [u8; 2] {
    // 65,536 comes out as infinity.
    let size = value.abs().to_bits().min(65_536f32.to_bits());
    // Adding 2^13 times the leading bit rounds away all but the 10 bits below that.
    let exponent = (size >> 23).max(127 - 14);
    let sum = f32::from_bits(size) + f32::from_bits((exponent + 13) << 23);
    let half = ((exponent - (127 - 14)) << 10) + (sum.to_bits() & 0xfff);
    ((half | value.to_bits() >> 16 & 0x8000) as u16).to_ne_bytes()
}

#[inline(always)]
fn from_f16(bytes: [u8; 2]) -> f32 {
    let bits = u32::from(u16::from_ne_bytes(bytes));
    let size = bits & 0x7fff;
    let bias = if size < 0x7c00 { 127 - 15 } else { 255 - 31 };
    let (normal, subnormal) = (
        (size << 13) + (bias << 23),
        size as i32 as f32 / 16_777_216.0,
    );
    let size = if size < 0x400 {
        subnormal.to_bits()
    } else {
        normal
    };
    f32::from_bits(size | (bits & 0x8000) << 16)
}

/// The source pixels of one result along one axis.
struct Taps {
    first: usize,
    weights: Vec<f32>,
    /// Makes the weights add up to one.
    scale: f32,
}

impl Taps {
    fn of_axis(from: u32, to: u32) -> Vec<Self> {
        let ratio = from as f32 / to as f32;
        let support = ratio.max(1.0);
        let taps = |result| {
            let centre = (result as f32 + 0.5) * ratio;
            let first = (centre - support + 0.5) as usize;
            let end = ((centre + support + 0.5) as usize).min(from as usize);
            let distance = |at| ((at as f32 + 0.5 - centre) * (1.0 / support)).abs();
            let weights = Vec::from_iter((first..end).map(|at| (1.0 - distance(at)).max(0.0)));
            Self {
                first,
                scale: 1.0 / weights.iter().sum::<f32>(),
                weights,
            }
        };
        (0..to).map(taps).collect()
    }
}

struct Resizer {
    columns: Vec<Taps>,
    lines: Vec<Taps>,
    sums: [Vec<f32>; 3],
}

impl Resizer {
    fn new(conversion: &Conversion) -> Self {
        Self {
            columns: Taps::of_axis(conversion.width, conversion.tensor_width),
            lines: Taps::of_axis(conversion.height, conversion.tensor_height),
            sums: Line::new(conversion.width).planes,
        }
    }

    /// Leaves the filtered codes of line `y` in `result`.
    #[inline(always)]
    fn line(
        &mut self,
        conversion: &Conversion,
        picture: &[u8],
        y: usize,
        source: &mut Line,
        result: &mut Line,
    ) {
        let taps = &self.lines[y];
        self.sums.iter_mut().for_each(|sums| sums.fill(0.0));
        for (line, weight) in zip(taps.first.., &taps.weights) {
            source.read_picture(conversion, picture, line);
            for (sums, codes) in zip(&mut self.sums, &source.planes) {
                zip(sums, codes).for_each(|(sum, code)| *sum += weight * code);
            }
        }
        for sums in &mut self.sums {
            sums.iter_mut().for_each(|sum| *sum *= taps.scale);
        }
        let [r, g, b] = &self.sums;
        for (x, taps) in self.columns.iter().enumerate() {
            let sources = zip(&r[taps.first..], zip(&g[taps.first..], &b[taps.first..]));
            let sums = zip(&taps.weights, sources).fold([0.0; 3], |sums, (weight, (r, (g, b)))| {
                [
                    sums[0] + weight * r,
                    sums[1] + weight * g,
                    sums[2] + weight * b,
                ]
            });
            zip(&mut result.planes, sums).for_each(|(plane, sum)| plane[x] = sum * taps.scale);
        }
    }
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    #[test]
    fn every_half_and_every_rounding_between_two_is_exact() {
        for bits in 0..=u16::MAX {
            let (ours, exact) = (from_f16(bits.to_ne_bytes()), f16::from_bits(bits).to_f32());
            if exact.is_nan() {
                assert!(ours.is_nan());
                continue;
            }
            assert_eq!(ours.to_bits(), exact.to_bits());
            let next = f16::from_bits(bits + 1).to_f32().clamp(-65_536.0, 65_536.0);
            let tie = (exact + next) / 2.0;
            let values = [
                exact,
                exact * 1e3,
                exact / 1e3,
                tie.next_down(),
                tie,
                tie.next_up(),
            ];
            for value in values.into_iter().filter(|value| !value.is_nan()) {
                assert_eq!(to_f16(value), f16::from_f32(value).to_ne_bytes(), "{value}");
            }
        }
    }
}
