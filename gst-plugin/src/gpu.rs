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

use crate::pool::{FramePool, Returned};

struct Registered(HostBuffer);

// SAFETY: the buffer stays where it is until it is dropped.
unsafe impl Backing for Registered {
    fn len(&self) -> usize {
        self.0.region().len()
    }

    fn map(&self, _: bool) -> *mut u8 {
        self.0.as_ptr()
    }
}

/// A pool of frames in host memory that is registered with `device`.
pub(crate) fn registered_pool(device: Device, info: &VideoInfo) -> gst::BufferPool {
    let size = info.size();
    let allocate = move || device.alloc_host(size).ok().map(Registered);
    let memory = move || Some(memory::wrap(Arc::new(allocate()?)));
    FramePool::new(info, Returned::Recycled, memory).upcast()
}

pub(crate) fn is_registered(buffer: &gst::BufferRef) -> bool {
    buffer
        .iter_memories()
        .all(|memory| memory::backing::<Registered>(memory).is_some())
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    ToGrain,
    ToFrame,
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

    pub(crate) fn device(&self) -> Device {
        self.stream.device()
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
        directly: bool,
    ) -> Result<(), DeviceError> {
        if directly {
            // SAFETY: the caller vouches for the grain.
            return unsafe { self.copy_rows(grain, frame, field, Direction::ToGrain) };
        }
        let len = frame.picture.len();
        let staging = match &self.staging {
            Some(staging) => staging,
            None => self.staging.insert(self.device().alloc_host(len)?),
        };
        // SAFETY: the staging buffer has the picture's length and is idle between calls.
        let queued = unsafe {
            frame.copy_to(staging.as_ptr(), field, 0..frame.picture.slices);
            self.stream
                .copy(grain.slice(0, len), staging.region().slice(0, len))
        };
        queued.and(self.stream.synchronize())
    }

    /// Copies between `grain` and a field of a frame that the GPU can reach.
    ///
    /// # Safety
    /// As for [`Self::upload`], and a frame that is written is mapped for that.
    pub(crate) unsafe fn copy_rows(
        &self,
        grain: Region,
        frame: &Frame,
        field: usize,
        direction: Direction,
    ) -> Result<(), DeviceError> {
        let mut planes = frame.rows(field, 0..frame.picture.slices);
        let queued = planes.try_for_each(|rows| {
            let (start, span) = (frame.start_of(&rows), rows.frame_span());
            let in_frame = match frame.on_gpu {
                // A neighbour's memory may be on another GPU, which takes another kind of copy.
                true => self.device().region_at(start as u64, span)?,
                false => Region::host(start, span),
            };
            let in_frame = (in_frame, rows.frame_stride);
            let in_grain = (
                grain.slice(rows.grain_offset, rows.grain_span()),
                rows.grain_stride,
            );
            let (to, from) = match direction {
                Direction::ToGrain => (in_grain, in_frame),
                Direction::ToFrame => (in_frame, in_grain),
            };
            // SAFETY: both ends outlive the wait below.
            unsafe {
                self.stream
                    .copy_rows(to.0, to.1, from.0, from.1, rows.bytes, rows.count)
            }
        });
        queued.and(self.stream.synchronize())
    }
}

#[cfg(test)]
mod tests {
    use grainline::{Definition, Domain, GrainWriter, Payload, PixelFormat, Rate, WriterOptions};
    use grainline_test_support::{TempDomain, pattern};

    use super::*;
    use crate::picture_layout::Picture;

    /// Stands for GStreamer's CUDA memory, whose mapping is a device address.
    struct OnDevice(Region);

    // SAFETY: the test keeps the memory, and only a device touches it.
    unsafe impl Backing for OnDevice {
        fn len(&self) -> usize {
            self.0.len()
        }

        fn map(&self, _: bool) -> *mut u8 {
            self.0.address() as *mut u8
        }
    }

    /// The test backend's devices keep CUDA's rule that a plain copy cannot reach such memory.
    #[test]
    fn frames_on_another_device_go_in_and_come_out() {
        gst::init().unwrap();
        let directory = TempDomain::new();
        let domain = Domain::open(directory.path()).unwrap();
        let definition = || {
            Definition::video(96, 16, Rate::hz(25))
                .pixel_format(PixelFormat::Nv12)
                .build()
                .unwrap()
        };
        let ring_on = |device| -> GrainWriter {
            let payload = "test-vmm".parse::<Payload>().unwrap().on_device(device);
            domain
                .grain_writer(&definition(), &WriterOptions::new().payload(payload))
                .unwrap()
        };
        let (flow, neighbour) = (ring_on(0), ring_on(1));
        let picture = Picture::new(&definition(), flow.layout()).unwrap();
        let sent = pattern::bytes(picture.len(), 0, 0);
        let [mut input, mut output] = [1, 2].map(|index| neighbour.open(index).unwrap());
        input.write_at(0, &sent).unwrap();

        let transfer = Transfer::new(flow.device_ring().unwrap().device().unwrap()).unwrap();
        let mut grain = flow.open(1).unwrap();
        for (memory, direction) in [
            (&mut input, Direction::ToGrain),
            (&mut output, Direction::ToFrame),
        ] {
            let mut buffer = gst::Buffer::new();
            let memory = memory::wrap(Arc::new(OnDevice(memory.region().unwrap())));
            buffer.make_mut().append_memory(memory);
            let mut frame = Frame::write(buffer.make_mut(), &picture, false).unwrap();
            frame.on_gpu = true;
            // SAFETY: the loans hold whole grains.
            unsafe { transfer.copy_rows(grain.region().unwrap(), &frame, 0, direction) }.unwrap();
        }
        output.commit().unwrap();
        let received = domain
            .grain_reader(neighbour.id())
            .unwrap()
            .try_get(2)
            .unwrap();
        assert!(received.to_vec().unwrap() == sent);
    }
}
