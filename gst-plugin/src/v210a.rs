//! v210a grains to and from `A422_10LE` frames.
//!
//! A key has the range of its flow's luma, and GStreamer's alpha always runs from 0 to 1023.

use grainline::Range;
use gst_video::prelude::*;
use gst_video::{VideoFormat, VideoFrameRef, VideoInfo};

use crate::picture_layout::Picture;

const OPAQUE_ALPHA: u32 = 1023;
/// The planes of a frame that a line of v210 takes its samples from, in turn: Cb, Y, Cr, Y.
const PLANES: [usize; 4] = [1, 0, 2, 0];

/// `len` bytes of a key that hides nothing.
pub(crate) fn opaque(range: Range, len: usize) -> Vec<u8> {
    let white = u32::from(range.white(10));
    (white | white << 10 | white << 20)
        .to_le_bytes()
        .repeat(len / 4)
}

pub(crate) fn frame_info(picture: &Picture) -> VideoInfo {
    let (width, height) = (picture.info.width(), picture.info.height());
    VideoInfo::builder(VideoFormat::A42210le, width, height)
        .build()
        .expect("a flow's picture has a size that GStreamer takes")
}

/// Each line of a field: its number in the frame, and where its fill and its key lie in a grain.
fn lines(
    picture: &Picture,
    field: usize,
) -> impl Iterator<Item = (usize, [std::ops::Range<usize>; 2])> {
    let (fill, key) = (
        picture.planes[0].row_bytes,
        picture.info.width().div_ceil(3) as usize * 4,
    );
    (0..usize::from(picture.slices)).map(move |row| {
        let keys = picture.len() + row * key;
        let line = row * picture.fields() + picture.first_line(field);
        (line, [row * fill..(row + 1) * fill, keys..keys + key])
    })
}

/// The plane and column of sample `n` in a line of v210.
fn place(n: usize) -> (usize, usize) {
    (PLANES[n % 4], if n % 2 == 1 { n / 2 } else { n / 4 })
}

fn pack_line(line: &mut [u8], sample: impl Fn(usize) -> u32) {
    for (n, word) in line.as_chunks_mut().0.iter_mut().enumerate() {
        *word = (sample(3 * n) | sample(3 * n + 1) << 10 | sample(3 * n + 2) << 20).to_le_bytes();
    }
}

fn unpack_line(line: &[u8]) -> impl Iterator<Item = u32> {
    let samples = |&word| [0, 10, 20].map(|shift| u32::from_le_bytes(word) >> shift & 1023);
    line.as_chunks().0.iter().flat_map(samples)
}

/// The key's code for clear, and how far above it opaque is.
fn levels(range: Range) -> (u32, u32) {
    (
        range.black(10).into(),
        (range.white(10) - range.black(10)).into(),
    )
}

/// The bytes of `line` in a plane.
fn row<T>(frame: &VideoFrameRef<T>, plane: usize, line: usize) -> std::ops::Range<usize> {
    let start = line * frame.plane_stride()[plane] as usize;
    start..start + 2 * frame.comp_width(plane as u32) as usize
}

/// Fills `grain` from a field of the frame in `buffer`.
pub(crate) fn pack(
    buffer: &gst::BufferRef,
    picture: &Picture,
    field: usize,
    grain: &mut [u8],
) -> Result<(), String> {
    let frame = VideoFrameRef::from_buffer_ref_readable(buffer, &frame_info(picture))
        .map_err(|_| "it does not hold the picture that its caps describe")?;
    let (planes, (clear, span)) = (frame.planes_data(), levels(picture.range));
    for (line, [fill, key]) in lines(picture, field) {
        let rows = [0, 1, 2, 3].map(|plane| planes[plane][row(&frame, plane, line)].as_chunks().0);
        let sample = |(plane, x): (usize, usize)| {
            (rows[plane].get(x)).map_or(0, |&code| u32::from(u16::from_le_bytes(code)) & 1023)
        };
        pack_line(&mut grain[fill], |n| sample(place(n)));
        pack_line(&mut grain[key], |x| {
            clear + (sample((3, x)) * span + OPAQUE_ALPHA / 2) / OPAQUE_ALPHA
        });
    }
    Ok(())
}

/// Fills a field of the frame in `buffer` from `grain`.
pub(crate) fn unpack(
    grain: &[u8],
    picture: &Picture,
    field: usize,
    buffer: &mut gst::BufferRef,
) -> Result<(), String> {
    let mut frame = VideoFrameRef::from_buffer_ref_writable(buffer, &frame_info(picture))
        .map_err(|_| "it cannot hold the picture")?;
    let (clear, span) = levels(picture.range);
    for (line, [fill, key]) in lines(picture, field) {
        let mut ranges = [0, 1, 2, 3]
            .map(|plane| row(&frame, plane, line))
            .into_iter();
        let mut rows = (frame.planes_data_mut())
            .map(|plane| plane[ranges.next().unwrap_or_default()].as_chunks_mut().0);
        let mut set = |(plane, x): (usize, usize), code: u32| {
            if let Some(sample) = rows[plane].get_mut(x) {
                *sample = (code as u16).to_le_bytes();
            }
        };
        for (n, code) in unpack_line(&grain[fill]).enumerate() {
            set(place(n), code);
        }
        for (x, code) in unpack_line(&grain[key]).enumerate() {
            let alpha = (code.saturating_sub(clear) * OPAQUE_ALPHA + span / 2) / span;
            set((3, x), alpha.min(OPAQUE_ALPHA));
        }
    }
    Ok(())
}
