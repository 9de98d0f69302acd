//! How a raw frame maps to grains. They are the same thing unless the video is interlaced: then a
//! frame is two grains woven together, and its first field has the even index.

use std::ops::Range;

use anyhow::{Result, ensure};
use grainline::{Definition, GrainLayout, Interlace, Media};

/// What raw input and output of this media is counted in: `frame`, `sample` or `grain`.
pub fn unit_of(media: &Media) -> &'static str {
    match media {
        Media::Video { .. } => "frame",
        Media::Audio { .. } => "sample",
        _ => "grain",
    }
}

pub(crate) fn grains_per_frame(media: &Media) -> usize {
    match media {
        Media::Video { interlace, .. } if *interlace != Interlace::Progressive => 2,
        _ => 1,
    }
}

/// One plane of a whole frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Plane {
    pub offset: usize,
    pub line_size: usize,
    pub lines: usize,
}

impl Plane {
    pub fn line(&self, number: usize) -> Range<usize> {
        let start = self.offset + number * self.line_size;
        start..start + self.line_size
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Framing {
    pub planes: Vec<Plane>,
    pub grain_size: usize,
    pub grains: usize,
    bottom_first: bool,
}

impl Framing {
    pub fn new(definition: &Definition, layout: &GrainLayout) -> Result<Self> {
        let media = definition.media();
        ensure!(
            definition.grain_size() == Some(layout.grain_size),
            "flow {} is damaged: its definition says {media}, but its grains have another size",
            definition.id()
        );
        let grains = grains_per_frame(media);
        let (luma_lines, bottom_first) = match *media {
            Media::Video {
                pixel_format,
                interlace,
                ..
            } => (
                pixel_format.lines_per_slice() as usize,
                interlace == Interlace::BottomFieldFirst,
            ),
            _ => (1, false),
        };
        let whole = layout.byte_ranges(0..layout.total_slices);
        let planes = whole
            .zip([luma_lines, 1, 1, 1])
            .map(|(bytes, lines_per_slice)| {
                let lines = usize::from(layout.total_slices) * lines_per_slice;
                Plane {
                    offset: bytes.start * grains,
                    line_size: bytes.len() / lines,
                    lines: lines * grains,
                }
            });
        Ok(Self {
            planes: planes.collect(),
            grain_size: layout.grain_size,
            grains,
            bottom_first,
        })
    }

    pub fn frame_size(&self) -> usize {
        self.grain_size * self.grains
    }

    /// Copies the `nth` grain of a frame out of it.
    pub fn split(&self, frame: &[u8], nth: usize, grain: &mut [u8]) {
        for (in_frame, in_grain) in self.lines(nth) {
            grain[in_grain].copy_from_slice(&frame[in_frame]);
        }
    }

    /// Copies the `nth` grain of a frame into it.
    pub fn weave(&self, grain: &[u8], nth: usize, frame: &mut [u8]) {
        for (in_frame, in_grain) in self.lines(nth) {
            frame[in_frame].copy_from_slice(&grain[in_grain]);
        }
    }

    /// The frame that has `grain` for each of its grains.
    pub fn frame_of(&self, grain: &[u8]) -> Vec<u8> {
        let mut frame = vec![0; self.frame_size()];
        (0..self.grains).for_each(|nth| self.weave(grain, nth, &mut frame));
        frame
    }

    fn lines(&self, nth: usize) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let first = nth ^ usize::from(self.bottom_first);
        let in_frame = self.planes.iter().flat_map(move |plane| {
            (first..plane.lines)
                .step_by(self.grains)
                .map(|line| plane.line(line))
        });
        in_frame.scan(0, |end, line| {
            let start = std::mem::replace(end, *end + line.len());
            Some((line, start..*end))
        })
    }
}
