//! A buffer mapped as a video frame, and copies between its rows and a grain in host memory.

use std::marker::PhantomData;
use std::ops::Range;

use gst::glib::translate::ToGlibPtr;
use gst_video::{VideoMeta, ffi};

use crate::picture_layout::{Picture, Rows};
use crate::{gst_cuda, non_temporal};

/// A mapped frame whose planes are known to hold all of the picture's rows.
///
/// The bindings' own frame type can neither map CUDA memory nor check a `GstVideoMeta`.
pub(crate) struct Frame<'a> {
    mapped: ffi::GstVideoFrame,
    pub(crate) picture: &'a Picture,
    /// Whether [`Self::start_of`] gives device addresses.
    pub(crate) on_gpu: bool,
    buffer: PhantomData<&'a gst::BufferRef>,
}

impl<'a> Frame<'a> {
    /// With `gpu`, a buffer in CUDA memory is mapped where it is.
    pub(crate) fn read(
        buffer: &'a gst::BufferRef,
        picture: &'a Picture,
        gpu: bool,
    ) -> Result<Self, String> {
        Self::map(buffer, picture, gst::ffi::GST_MAP_READ, gpu)
    }

    pub(crate) fn write(
        buffer: &'a mut gst::BufferRef,
        picture: &'a Picture,
        gpu: bool,
    ) -> Result<Self, String> {
        Self::map(buffer, picture, gst::ffi::GST_MAP_WRITE, gpu)
    }

    fn map(
        buffer: &'a gst::BufferRef,
        picture: &'a Picture,
        access: u32,
        gpu: bool,
    ) -> Result<Self, String> {
        check_extent(buffer, picture)?;
        let cuda = gpu.then(gst_cuda::library).flatten();
        let cuda = cuda.filter(|cuda| cuda.holds(buffer));
        let flags =
            access | ffi::GST_VIDEO_FRAME_MAP_FLAG_NO_REF | cuda.map_or(0, |_| gst_cuda::MAP_CUDA);
        // SAFETY: the frame is plain C data that the call fills in, and `'a` keeps the buffer alive.
        let mapped = unsafe {
            let mut mapped = std::mem::zeroed();
            let info = picture.info.to_glib_none();
            (ffi::gst_video_frame_map(&mut mapped, info.0, buffer.as_mut_ptr(), flags) != 0)
                .then_some(mapped)
        };
        let mapped = mapped.ok_or("its memory cannot be mapped")?;
        if let Some(cuda) = cuda {
            cuda.finish_work_on(buffer);
        }
        Ok(Self {
            mapped,
            picture,
            on_gpu: cuda.is_some(),
            buffer: PhantomData,
        })
    }

    pub(crate) fn rows(
        &self,
        field: usize,
        slices: Range<u16>,
    ) -> impl Iterator<Item = Rows> + use<'a> {
        let strides = &self.mapped.info.stride;
        self.picture
            .rows([strides[0] as usize, strides[1] as usize], field, slices)
    }

    pub(crate) fn start_of(&self, rows: &Rows) -> *mut u8 {
        self.mapped.data[rows.plane]
            .cast::<u8>()
            .wrapping_add(rows.frame_offset)
    }

    /// # Safety
    /// The frame is in host memory, and `grain` is valid for writing the picture's length.
    pub(crate) unsafe fn copy_to(&self, grain: *mut u8, field: usize, slices: Range<u16>) {
        for rows in self.rows(field, slices) {
            let plane = self.mapped.data[rows.plane].cast::<u8>();
            // What pads a row of v210 is whatever upstream's heap held, and must not reach the readers.
            let bytes = self.picture.planes[rows.plane].used_bytes;
            let padding = rows.grain_stride - bytes;
            for (from, to, len) in (Rows { bytes, ..rows }).runs() {
                // SAFETY: `check_extent` covers the frame's side and the caller the grain's.
                unsafe {
                    non_temporal::copy(plane.add(from), grain.add(to), len);
                    grain.add(to + len).write_bytes(0, padding);
                }
            }
        }
    }

    /// # Safety
    /// The frame is in host memory and mapped for writing, and `grain` is valid for reading the
    /// picture's length. A grain that changes meanwhile gives a frame that must be thrown away.
    pub(crate) unsafe fn copy_from(&mut self, grain: *const u8, field: usize) {
        for rows in self.rows(field, 0..self.picture.slices) {
            let plane = self.mapped.data[rows.plane].cast::<u8>();
            for (to, from, len) in rows.runs() {
                // SAFETY: `check_extent` covers the frame's side and the caller the grain's.
                unsafe { std::ptr::copy_nonoverlapping(grain.add(from), plane.add(to), len) };
            }
        }
    }
}

impl Drop for Frame<'_> {
    fn drop(&mut self) {
        // SAFETY: the frame was mapped, and this is its only unmapping.
        unsafe { ffi::gst_video_frame_unmap(&mut self.mapped) };
    }
}

/// The offsets and strides of the planes in `buffer`. No flow has more than two.
pub(crate) fn geometry(buffer: &gst::BufferRef, picture: &Picture) -> [(usize, i32); 2] {
    let meta = buffer.meta::<VideoMeta>();
    let (offsets, strides) = match &meta {
        Some(meta) => (meta.offset(), meta.stride()),
        None => (picture.info.offset(), picture.info.stride()),
    };
    let mut planes = std::iter::zip(offsets.iter().copied(), strides.iter().copied());
    [(); 2].map(|()| planes.next().unwrap_or_default())
}

fn check_extent(buffer: &gst::BufferRef, picture: &Picture) -> Result<(), String> {
    let info = &picture.info;
    if let Some(meta) = buffer.meta::<VideoMeta>()
        && (meta.format() != info.format()
            || meta.n_planes() != info.n_planes()
            || meta.width() < info.width()
            || meta.height() < info.height())
    {
        return Err("its GstVideoMeta contradicts the caps".into());
    }
    for (plane, (offset, stride)) in picture.planes.iter().zip(geometry(buffer, picture)) {
        let Some(stride) = usize::try_from(stride)
            .ok()
            .filter(|&bytes| bytes >= plane.used_bytes)
        else {
            return Err(format!("a stride of {stride} bytes does not hold a row"));
        };
        let rows = plane.rows_per_slice * usize::from(picture.slices) * picture.fields();
        let last_row = offset.saturating_add((rows - 1) * stride);
        let (end, size) = (
            last_row.saturating_add(plane.row_bytes.min(stride)),
            buffer.size(),
        );
        if end > size {
            return Err(format!("it has {size} bytes, and the picture needs {end}"));
        }
    }
    Ok(())
}
