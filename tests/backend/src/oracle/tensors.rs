use grainline_backend::{Conversion, Element, Pixels};
use half::{bf16, f16};

use super::v210;

/// The byte at which the sample of a pixel's component starts, in any layout but v210.
fn position(conversion: &Conversion, x: usize, y: usize, component: usize) -> usize {
    let stride = conversion.picture_stride();
    let size = stride / conversion.width as usize;
    match (conversion.pixels, component) {
        (Pixels::RGBA, _) => y * stride + 4 * x + component,
        (_, 0) => y * stride + x * size,
        _ => (conversion.height as usize + y / 2) * stride + (x / 2 * 2 + component - 1) * size,
    }
}

fn code(conversion: &Conversion, picture: &[u8], x: usize, y: usize, component: usize) -> f32 {
    let at = position(conversion, x, y, component);
    f32::from(match conversion.pixels {
        Pixels::V210 => v210::get(
            &picture[y * conversion.picture_stride()..],
            v210::POSITIONS[component](x),
        ),
        Pixels::P010 => u16::from_le_bytes([picture[at], picture[at + 1]]) >> 6,
        _ => picture[at].into(),
    })
}

fn transform(conversion: &Conversion, pixel: [f32; 3], row: usize) -> f32 {
    let term = |n: usize| conversion.matrix[row][n] * (pixel[n] - conversion.before[n]);
    term(0) + term(1) + term(2) + conversion.after[row]
}

/// The byte at which an element starts.
fn element_at(conversion: &Conversion, x: usize, y: usize, channel: usize) -> usize {
    let width = conversion.tensor_width as usize;
    let index = match conversion.has(Conversion::CHANNELS_LAST) {
        true => (y * width + x) * 3 + channel,
        false => (channel * conversion.tensor_height as usize + y) * width + x,
    };
    index * conversion.element.size().unwrap()
}

/// One result of the triangle filter from `from` values to `to`.
fn filter(result: usize, from: u32, to: u32, value: impl Fn(usize) -> f32) -> f32 {
    let ratio = from as f32 / to as f32;
    let (centre, support) = ((result as f32 + 0.5) * ratio, ratio.max(1.0));
    let end = ((centre + support + 0.5) as usize).min(from as usize);
    let (mut sum, mut total) = (0.0, 0.0);
    for at in (centre - support + 0.5) as usize..end {
        let weight = (1.0 - ((at as f32 + 0.5 - centre) * (1.0 / support)).abs()).max(0.0);
        (sum, total) = (sum + weight * value(at), total + weight);
    }
    sum * (1.0 / total)
}

/// Unpacks a picture to a tensor.
pub fn unpack(conversion: &Conversion, picture: &[u8]) -> Vec<u8> {
    let Conversion {
        width,
        height,
        tensor_width,
        tensor_height,
        ..
    } = *conversion;
    let mut tensor = vec![0; conversion.tensor_len()];
    for y in 0..tensor_height as usize {
        for x in 0..tensor_width as usize {
            let codes = [0, 1, 2].map(|component| match conversion.resizes() {
                true => filter(x, width, tensor_width, |x| {
                    filter(y, height, tensor_height, |y| {
                        code(conversion, picture, x, y, component)
                    })
                }),
                false => code(conversion, picture, x, y, component),
            });
            for channel in 0..3 {
                let value = transform(conversion, codes, channel);
                let to = &mut tensor[element_at(conversion, x, y, channel)..];
                match conversion.element {
                    Element::F32 => to[..4].copy_from_slice(&value.to_ne_bytes()),
                    Element::F16 => to[..2].copy_from_slice(&f16::from_f32(value).to_ne_bytes()),
                    _ => to[..2].copy_from_slice(&bf16::from_f32(value).to_ne_bytes()),
                }
            }
        }
    }
    tensor
}

/// Packs a tensor as a picture.
pub fn pack(conversion: &Conversion, tensor: &[u8]) -> Vec<u8> {
    let exact = |x, y, component| {
        let pixel = [0, 1, 2].map(|channel| {
            let from = &tensor[element_at(conversion, x, y, channel)..];
            match conversion.element {
                Element::F32 => f32::from_ne_bytes(from.as_chunks().0[0]),
                Element::F16 => f16::from_ne_bytes(from.as_chunks().0[0]).into(),
                _ => bf16::from_ne_bytes(from.as_chunks().0[0]).into(),
            }
        });
        transform(conversion, pixel, component)
    };
    let (width, [lowest, highest]) = (conversion.width as usize, conversion.limits);
    let filler = if conversion.pixels == Pixels::RGBA {
        255
    } else {
        0
    };
    let mut picture = vec![filler; conversion.picture_len()];
    for y in 0..conversion.height as usize {
        for (x, component) in (0..3 * width).map(|n| (n / 3, n % 3)) {
            let pair = |y| match x | 1 < width {
                true => (exact(x & !1, y, component) + exact(x | 1, y, component)) * 0.5,
                false => exact(x, y, component),
            };
            let code = match (conversion.pixels, component) {
                (Pixels::RGBA, _) | (_, 0) => exact(x, y, component),
                (Pixels::V210, _) => pair(y),
                _ => (pair(y & !1) + pair(y | 1)) * 0.5,
            };
            let code = if code.is_nan() { lowest } else { code };
            let code = code.clamp(lowest, highest).round_ties_even() as u16;
            let at = position(conversion, x, y, component);
            match conversion.pixels {
                Pixels::V210 => v210::put(
                    &mut picture[y * conversion.picture_stride()..],
                    v210::POSITIONS[component](x),
                    code,
                ),
                Pixels::P010 => picture[at..at + 2].copy_from_slice(&(code << 6).to_le_bytes()),
                _ => picture[at] = code as u8,
            }
        }
    }
    picture
}
