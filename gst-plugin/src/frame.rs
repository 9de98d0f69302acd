//! A buffer mapped as a video frame, and copies between its rows and a grain in host memory.

use std::marker::PhantomData;
use std::ops::Range;

use gst::glib::translate::ToGlibPtr;
use gst_video::{VideoMeta, ffi};

use crate::picture::{Picture, Rows};
use crate::{cuda, non_temporal};

/// A mapped frame whose planes are known to hold all of the picture's rows.
///
/// The bindings' own frame type can neither map CUDA memory nor check a `GstVideoMeta`.
pub(crate) struct Frame<'a> {
    mapped: ffi::GstVideoFrame,
    picture: &'a Picture,
    on_gpu: bool,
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
        let cuda = gpu
            .then(cuda::library)
            .flatten()
            .filter(|cuda| cuda.holds(buffer));
        let flags =
            access | ffi::GST_VIDEO_FRAME_MAP_FLAG_NO_REF | cuda.map_or(0, |_| cuda::MAP_CUDA);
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

    /// Whether [`Self::start_of`] gives device addresses.
    pub(crate) fn is_on_gpu(&self) -> bool {
        self.on_gpu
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
            for (from, to, len) in rows.runs() {
                // SAFETY: `check_extent` covers the frame's side and the caller the grain's.
                unsafe { non_temporal::copy(plane.add(from), grain.add(to), len) };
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

/// The offsets and strides of the planes in `buffer`.
pub(crate) fn geometry<T>(
    buffer: &gst::BufferRef,
    picture: &Picture,
    use_it: impl FnOnce(&[usize], &[i32]) -> T,
) -> T {
    match buffer.meta::<VideoMeta>() {
        Some(meta) => use_it(meta.offset(), meta.stride()),
        None => use_it(picture.info.offset(), picture.info.stride()),
    }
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
    geometry(buffer, picture, |offsets, strides| {
        for (plane, (&offset, &stride)) in offsets.iter().zip(strides).enumerate() {
            let usable = usize::try_from(stride)
                .ok()
                .filter(|&stride| stride >= picture.planes[plane].used_bytes);
            let stride =
                usable.ok_or_else(|| format!("a stride of {stride} bytes does not hold a row"))?;
            let last_row = offset.saturating_add((picture.frame_rows(plane) - 1) * stride);
            let end = last_row.saturating_add(picture.row_bytes(plane).min(stride));
            if end > buffer.size() {
                return Err(format!(
                    "it has {} bytes, and the picture needs {end}",
                    buffer.size()
                ));
            }
        }
        Ok(())
    })
}
