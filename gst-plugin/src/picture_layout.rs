//! Where the rows of a GStreamer frame lie in a flow's grains.

use std::ops::Range;

use grainline::{Colorimetry, Definition, GrainLayout, Interlace, Media, PixelFormat};
use gst_video::VideoInfo;

use crate::format;

/// A video flow's geometry.
#[derive(Clone)]
pub(crate) struct Picture {
    /// The frame as GStreamer lays it out when no `GstVideoMeta` says otherwise.
    pub(crate) info: VideoInfo,
    pub(crate) interlace: Interlace,
    pub(crate) range: grainline::Range,
    pub(crate) slices: u16,
    pub(crate) planes: Vec<Plane>,
}

/// One plane of one grain. Its rows follow each other without a gap.
#[derive(Clone, Copy)]
pub(crate) struct Plane {
    offset: usize,
    pub(crate) row_bytes: usize,
    /// The start of a row that holds pixels; v210 pads the rest.
    pub(crate) used_bytes: usize,
    pub(crate) rows_per_slice: usize,
}

/// Rows to copy between one plane of a frame and a grain.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub(crate) plane: usize,
    /// From the start of the frame's plane.
    pub(crate) frame_offset: usize,
    pub(crate) frame_stride: usize,
    pub(crate) grain_offset: usize,
    pub(crate) grain_stride: usize,
    pub(crate) bytes: usize,
    pub(crate) count: usize,
}

impl Rows {
    pub(crate) fn frame_span(&self) -> usize {
        (self.count - 1) * self.frame_stride + self.bytes
    }

    pub(crate) fn grain_span(&self) -> usize {
        (self.count - 1) * self.grain_stride + self.bytes
    }

    /// The same bytes as (frame offset, grain offset, length), in as few pieces as can be.
    pub(crate) fn runs(self) -> impl Iterator<Item = (usize, usize, usize)> {
        let joined = [self.frame_stride, self.grain_stride] == [self.bytes; 2];
        let (pieces, bytes) = if joined {
            (1, self.grain_span())
        } else {
            (self.count, self.bytes)
        };
        (0..pieces).map(move |row| {
            (
                self.frame_offset + row * self.frame_stride,
                self.grain_offset + row * self.grain_stride,
                bytes,
            )
        })
    }
}

impl Picture {
    /// Fails if the ring is not the one that the definition describes.
    pub(crate) fn new(definition: &Definition, layout: &GrainLayout) -> Result<Self, String> {
        let Media::Video {
            width,
            height,
            pixel_format,
            interlace,
            ..
        } = *definition.media()
        else {
            return Err(format!("{} is not video", definition.media()));
        };
        let mut caps = format::caps_of(definition)?;
        caps.truncate();
        let info = VideoInfo::from_caps(&caps).map_err(|_| format!("GStreamer refuses {caps}"))?;
        let width = width as usize;
        let v210 = width.div_ceil(6) * 16;
        // The bytes of a row, those that hold pixels, and the rows in a slice.
        let shapes: &[(usize, usize, usize)] = match pixel_format {
            PixelFormat::Nv12 => &[(width, width, 2), (width, width, 1)],
            PixelFormat::P010 => &[(2 * width, 2 * width, 2), (2 * width, 2 * width, 1)],
            PixelFormat::Rgba => &[(4 * width, 4 * width, 1)],
            _ => &[(v210.next_multiple_of(128), v210, 1)],
        };
        let mut picture = Self {
            info,
            interlace,
            range: definition
                .colorimetry()
                .map_or(grainline::Range::Narrow, Colorimetry::range),
            slices: layout.total_slices,
            planes: Vec::new(),
        };
        let lines = u32::from(layout.total_slices)
            * pixel_format.lines_per_slice()
            * picture.fields() as u32;
        let mut extents = layout.byte_ranges(0..layout.total_slices);
        for &(row_bytes, used_bytes, rows_per_slice) in shapes {
            let size = row_bytes * rows_per_slice * usize::from(layout.total_slices);
            let offset = match extents.next() {
                Some(extent) if lines == height && extent.len() == size => extent.start,
                _ => return Err("its ring does not match its definition".into()),
            };
            picture.planes.push(Plane {
                offset,
                row_bytes,
                used_bytes,
                rows_per_slice,
            });
        }
        Ok(picture)
    }

    /// Grains in a frame. The field that comes first in time has the even index.
    pub(crate) fn fields(&self) -> usize {
        1 + usize::from(self.interlace != Interlace::Progressive)
    }

    /// The line of a frame at which its first or second `field` starts.
    pub(crate) fn first_line(&self, field: usize) -> usize {
        field ^ usize::from(self.interlace == Interlace::BottomFieldFirst)
    }

    /// The bytes of a grain that hold the picture; a v210a key follows them.
    pub(crate) fn len(&self) -> usize {
        let slice = |plane: &Plane| plane.row_bytes * plane.rows_per_slice;
        self.planes.iter().map(slice).sum::<usize>() * usize::from(self.slices)
    }

    /// Whether a frame whose planes have these offsets and strides is, byte for byte, a grain.
    pub(crate) fn is_grain(&self, geometry: impl IntoIterator<Item = (usize, i32)>) -> bool {
        let mut planes = self.planes.iter().zip(geometry);
        self.fields() == 1
            && planes.all(|(plane, given)| given == (plane.offset, plane.row_bytes as i32))
    }

    pub(crate) fn is_grain_by_default(&self) -> bool {
        let (offsets, strides) = (self.info.offset().iter(), self.info.stride().iter());
        self.is_grain(offsets.copied().zip(strides.copied())) && self.info.size() == self.len()
    }

    /// The rows of `slices` of a frame's first or second `field`, given its planes' strides.
    pub(crate) fn rows(
        &self,
        strides: [usize; 2],
        field: usize,
        slices: Range<u16>,
    ) -> impl Iterator<Item = Rows> {
        let fields = self.fields();
        let first_line = self.first_line(field);
        self.planes
            .iter()
            .zip(strides)
            .enumerate()
            .map(move |(index, (plane, stride))| {
                let first = usize::from(slices.start) * plane.rows_per_slice;
                Rows {
                    plane: index,
                    frame_offset: (first * fields + first_line) * stride,
                    frame_stride: fields * stride,
                    grain_offset: plane.offset + first * plane.row_bytes,
                    grain_stride: plane.row_bytes,
                    bytes: plane.row_bytes.min(stride),
                    count: slices.len() * plane.rows_per_slice,
                }
            })
    }
}
