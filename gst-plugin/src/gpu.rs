//! Copies between frames and the grains of a flow that lives on a GPU.
//!
//! The GPU reads and writes CUDA memory and registered host memory directly, so the elements'
//! pools hand out the latter. Any other frame goes through one registered staging buffer.

use std::sync::Arc;

use grainline::payload::{Device, DeviceError, HostBuffer, Region, Stream};
use gst::prelude::*;
use gst_video::VideoInfo;

use crate::frame::Frame;
use crate::memory::{self, Backing};
use crate::picture::{Picture, Rows};
use crate::pool::{FramePool, Returned};

struct Registered(HostBuffer);

// SAFETY: the buffer stays where it is until it is dropped.
unsafe impl Backing for Registered {
    fn len(&self) -> usize {
        self.0.region().len()
    }

    fn map(&self, _: bool) -> *mut u8 {
        self.0.region().address() as *mut u8
    }

    fn unmap(&self, _: bool) {}
}

/// A pool of frames in host memory that is registered with `device`.
pub(crate) fn registered_pool(device: Device, info: &VideoInfo) -> gst::BufferPool {
    let size = info.size();
    let memory = move || {
        Some(memory::wrap(Arc::new(Registered(
            device.alloc_host(size).ok()?,
        ))))
    };
    FramePool::new(info, Returned::Recycled, memory).upcast()
}

pub(crate) fn is_registered(buffer: &gst::BufferRef) -> bool {
    buffer
        .iter_memories()
        .all(|memory| memory::backing::<Registered>(memory).is_some())
}

/// One element's copy engine. Each call returns when its copy is complete.
pub(crate) struct Transfer {
    stream: Stream,
    staging: Option<HostBuffer>,
}

impl Transfer {
    pub(crate) fn new(device: Device) -> Result<Self, DeviceError> {
        Ok(Self {
            stream: device.stream()?,
            staging: None,
        })
    }

    /// Copies a field of `frame` to `grain`, `directly` if the GPU can reach the frame.
    ///
    /// # Safety
    /// `grain` is live device memory of at least the picture's length.
    pub(crate) unsafe fn upload(
        &mut self,
        grain: Region,
        frame: &Frame,
        field: usize,
        picture: &Picture,
        directly: bool,
    ) -> Result<(), DeviceError> {
        let queued = if directly {
            frame.rows(field, 0..picture.slices).try_for_each(|rows| {
                let (to, from) = self.regions(grain, frame, &rows)?;
                // SAFETY: both ends outlive the wait below.
                unsafe {
                    self.stream.copy_rows(
                        to,
                        rows.grain_stride,
                        from,
                        rows.frame_stride,
                        rows.bytes,
                        rows.count,
                    )
                }
            })
        } else {
            let staging = match &self.staging {
                Some(staging) => staging,
                None => self
                    .staging
                    .insert(self.stream.device().alloc_host(picture.len())?),
            };
            // SAFETY: the staging buffer has the picture's length and is idle between calls.
            unsafe {
                frame.copy_to(
                    staging.region().address() as *mut u8,
                    field,
                    0..picture.slices,
                );
                self.stream.copy(
                    grain.slice(0, picture.len()),
                    staging.region().slice(0, picture.len()),
                )
            }
        };
        queued.and(self.stream.synchronize())
    }

    /// Copies `grain` to a field of `frame`.
    ///
    /// # Safety
    /// As for [`Self::upload`], and the frame is mapped for writing.
    pub(crate) unsafe fn download(
        &self,
        frame: &mut Frame,
        field: usize,
        grain: Region,
        picture: &Picture,
    ) -> Result<(), DeviceError> {
        let queued = frame.rows(field, 0..picture.slices).try_for_each(|rows| {
            let (from, to) = self.regions(grain, frame, &rows)?;
            // SAFETY: both ends outlive the wait below.
            unsafe {
                self.stream.copy_rows(
                    to,
                    rows.frame_stride,
                    from,
                    rows.grain_stride,
                    rows.bytes,
                    rows.count,
                )
            }
        });
        queued.and(self.stream.synchronize())
    }

    /// Where `rows` lie in the grain, and in the frame.
    fn regions(
        &self,
        grain: Region,
        frame: &Frame,
        rows: &Rows,
    ) -> Result<(Region, Region), DeviceError> {
        let in_frame = match frame.is_on_gpu() {
            // A neighbour's memory may be on another GPU, which takes another kind of copy.
            true => {
                (self.stream.device()).region_at(frame.start_of(rows) as u64, rows.frame_span())?
            }
            false => Region::host(frame.start_of(rows), rows.frame_span()),
        };
        Ok((grain.slice(rows.grain_offset, rows.grain_span()), in_frame))
    }
}
