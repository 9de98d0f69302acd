use grainline_backend::Picture;

/// Where a pixel's Y, Cb and Cr lie among the samples of a packed line, which run Cb Y Cr Y.
pub(super) const POSITIONS: [fn(usize) -> usize; 3] =
    [|x| 2 * x + 1, |x| x / 2 * 4, |x| x / 2 * 4 + 2];

pub(super) fn get(line: &[u8], sample: usize) -> u16 {
    (u32::from_le_bytes(line.as_chunks().0[sample / 3]) >> (sample % 3 * 10) & 1023) as u16
}

pub(super) fn put(line: &mut [u8], sample: usize, value: u16) {
    let word = &mut line.as_chunks_mut().0[sample / 3];
    *word = (u32::from_le_bytes(*word) | u32::from(value) << (sample % 3 * 10)).to_le_bytes();
}

/// The start of the line and the position in it of each planar sample, in order.
fn samples(picture: &Picture) -> impl Iterator<Item = (usize, usize)> {
    let planes = POSITIONS.into_iter().zip([1, 2, 2]);
    planes.flat_map(move |(position, step)| {
        (0..picture.height as usize).flat_map(move |y| {
            let columns = (0..picture.width as usize).step_by(step);
            columns.map(move |x| (y * picture.packed_stride(), position(x)))
        })
    })
}

/// Unpacks a v210 picture to 16-bit planes.
pub fn unpack_v210(picture: &Picture, packed: &[u8]) -> Vec<u8> {
    (samples(picture).flat_map(|(line, at)| get(&packed[line..], at).to_le_bytes())).collect()
}

/// Packs 16-bit planes as v210, with zeros as padding.
pub fn pack_v210(picture: &Picture, planes: &[u8]) -> Vec<u8> {
    let mut packed = vec![0; picture.packed_len()];
    for ((line, at), code) in samples(picture).zip(planes.as_chunks().0) {
        put(&mut packed[line..], at, u16::from_le_bytes(*code).min(1023));
    }
    packed
}
