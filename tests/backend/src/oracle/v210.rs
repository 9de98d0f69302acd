use grainline_backend::{Picture, Samples};

/// Where a sample lies among those of a packed line, which run Cb Y Cr Y.
fn luma(x: usize) -> usize {
    2 * x + 1
}

fn blue(x: usize) -> usize {
    x / 2 * 4
}

fn red(x: usize) -> usize {
    x / 2 * 4 + 2
}

fn get(line: &[u8], sample: usize) -> u16 {
    (u32::from_le_bytes(line.as_chunks().0[sample / 3]) >> (sample % 3 * 10) & 1023) as u16
}

fn put(line: &mut [u8], sample: usize, value: u16) {
    let word = &mut line.as_chunks_mut().0[sample / 3];
    *word = (u32::from_le_bytes(*word) | u32::from(value) << (sample % 3 * 10)).to_le_bytes();
}

/// Black, the spans of luma and chroma, and the lowest and highest code to write.
fn levels(picture: &Picture) -> [f32; 5] {
    match picture.samples {
        Samples::RGB_F32_FULL_RANGE => [0.0, 1023.0, 1023.0, 0.0, 1023.0],
        _ => [64.0, 876.0, 896.0, 4.0, 1019.0],
    }
}

/// Unpacks a v210 picture. In RGB, both pixels of a pair take the pair's chroma.
pub fn unpack_v210(picture: &Picture, packed: &[u8]) -> Vec<u8> {
    let width = picture.width as usize;
    let lines = || packed.chunks(picture.packed_stride());
    let mut planes = Vec::with_capacity(picture.unpacked_len());
    if picture.samples == Samples::PLANAR_16 {
        for (position, step) in [(luma as fn(usize) -> usize, 1), (blue, 2), (red, 2)] {
            for line in lines() {
                for x in (0..width).step_by(step) {
                    planes.extend_from_slice(&get(line, position(x)).to_le_bytes());
                }
            }
        }
        return planes;
    }
    let Picture { kr, kb, .. } = *picture;
    let [black, luma_span, chroma_span, ..] = levels(picture);
    let kg = 1.0 - kr - kb;
    let (cr_to_r, cb_to_b) = (2.0 * (1.0 - kr), 2.0 * (1.0 - kb));
    for plane in 0..3 {
        for line in lines() {
            for x in 0..width {
                let y = (f32::from(get(line, luma(x))) - black) * (1.0 / luma_span);
                let cb = (f32::from(get(line, blue(x))) - 512.0) * (1.0 / chroma_span);
                let cr = (f32::from(get(line, red(x))) - 512.0) * (1.0 / chroma_span);
                let green = y - (cb_to_b * kb / kg * cb + cr_to_r * kr / kg * cr);
                let rgb = [y + cr_to_r * cr, green, y + cb_to_b * cb];
                planes.extend_from_slice(&rgb[plane].to_le_bytes());
            }
        }
    }
    planes
}

/// Packs a v210 picture, with zeros as padding. From RGB, a pair's chroma is its pixels' mean.
pub fn pack_v210(picture: &Picture, planes: &[u8]) -> Vec<u8> {
    let (width, height) = (picture.width as usize, picture.height as usize);
    let mut packed = vec![0; picture.packed_len()];
    for (row, line) in packed.chunks_mut(picture.packed_stride()).enumerate() {
        for x in (0..width).step_by(2) {
            let last = (x + 1).min(width - 1);
            let [y0, y1, cb, cr] = if picture.samples == Samples::PLANAR_16 {
                let narrow = width.div_ceil(2);
                let cb = width * height + row * narrow + x / 2;
                [
                    row * width + x,
                    row * width + last,
                    cb,
                    cb + narrow * height,
                ]
                .map(|at| u16::from_le_bytes(planes.as_chunks().0[at]).min(1023))
            } else {
                let pixel = |x: usize| {
                    [0, 1, 2].map(|plane| {
                        f32::from_le_bytes(planes.as_chunks().0[(plane * height + row) * width + x])
                    })
                };
                encode(picture, pixel(x), (last != x).then(|| pixel(last)))
            };
            put(line, blue(x), cb);
            put(line, red(x), cr);
            put(line, luma(x), y0);
            if last != x {
                put(line, luma(last), y1);
            }
        }
    }
    packed
}

/// Y, Y, Cb and Cr of a pair of pixels, or of a line's odd last one.
fn encode(picture: &Picture, first: [f32; 3], second: Option<[f32; 3]>) -> [u16; 4] {
    let Picture { kr, kb, .. } = *picture;
    let [black, luma_span, chroma_span, lowest, highest] = levels(picture);
    let split = |[r, g, b]: [f32; 3]| {
        let y = kr * r + (1.0 - kr - kb) * g + kb * b;
        [y, b - y, r - y]
    };
    let [y0, mut blue, mut red] = split(first);
    let mut y1 = 0.0;
    if let Some([y, other_blue, other_red]) = second.map(split) {
        (y1, blue, red) = (y, (blue + other_blue) * 0.5, (red + other_red) * 0.5);
    }
    let cb = blue * (1.0 / (2.0 * (1.0 - kb))) * chroma_span + 512.0;
    let cr = red * (1.0 / (2.0 * (1.0 - kr))) * chroma_span + 512.0;
    [y0 * luma_span + black, y1 * luma_span + black, cb, cr].map(|code| {
        if code.is_nan() {
            lowest as u16
        } else {
            code.clamp(lowest, highest).round_ties_even() as u16
        }
    })
}
