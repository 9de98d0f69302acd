//! Media out of the ring and into buffers: copied and checked, or lent and checked later.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use grainline::payload::Device;
use grainline::{Error, Grain, Interlace, Sample, Window};
use grainline_media::ancillary::{Malformed, st2038};
use gst_base::prelude::*;
use gst_video::VideoBufferFlags;
use gst_video::prelude::VideoBufferExt;

use super::reading::Piece;
use super::stream::{Content, Stream};
use crate::frame::Frame;
use crate::gpu::{Direction, Transfer};
use crate::messages::{bad_format, failure};
use crate::picture_layout::Picture;
use crate::{format, v210a};

/// Why a piece gave no buffer.
pub(super) enum BufferError {
    /// The writer came round while it was being copied.
    Overwritten,
    /// The pool has stopped.
    Flow(gst::FlowError),
    Failed(gst::ErrorMessage),
}

impl From<Error> for BufferError {
    fn from(error: Error) -> Self {
        match error {
            Error::Overwritten { .. } | Error::Gone { .. } | Error::Damaged { .. } => {
                Self::Overwritten
            }
            error => Self::Failed(failure(error)),
        }
    }
}

impl From<grainline::payload::DeviceError> for BufferError {
    fn from(error: grainline::payload::DeviceError) -> Self {
        Self::Failed(failure(error))
    }
}

/// Makes the buffers of one running source.
#[derive(Default)]
pub(super) struct Buffers {
    /// With `zero-copy`, the count of lent buffers that were overwritten.
    pub(super) lent: Option<Arc<AtomicU64>>,
    pub(super) transfer: Option<Transfer>,
    /// The first fault in the last ancillary grain.
    pub(super) malformed: Option<Malformed>,
}

impl Buffers {
    pub(super) fn make(
        &mut self,
        piece: Piece,
        stream: &Stream,
        source: &gst_base::BaseSrc,
    ) -> Result<gst::Buffer, BufferError> {
        let acquire = || {
            let pool = source.buffer_pool().ok_or(gst::FlowError::NotNegotiated);
            (pool.and_then(|pool| pool.acquire_buffer(None))).map_err(BufferError::Flow)
        };
        let (grains, picture, device) = match (&piece, &stream.content) {
            (Piece::Grain(grain), Content::Video(picture, device)) => {
                (std::slice::from_ref(grain), picture, *device)
            }
            (Piece::Fields(fields), Content::Video(picture, device)) => {
                (&fields[..], picture, *device)
            }
            (Piece::Samples(window), Content::Audio { frame_size, .. }) => {
                return samples(window, *frame_size, acquire()?);
            }
            (Piece::Grain(grain), Content::Ancillary) => {
                let mut packets = Vec::new();
                self.malformed = st2038::from_grain(&grain.to_vec()?, &mut packets).err();
                return Ok(match packets.is_empty() {
                    true => gst::Buffer::new(),
                    false => gst::Buffer::from_mut_slice(packets),
                });
            }
            _ => {
                return Err(BufferError::Failed(bad_format(
                    "the flow's ring does not match its definition",
                )));
            }
        };
        let caps = source.src_pad().current_caps();
        let has_alpha = caps.is_some_and(|caps| caps.iter().any(format::has_key));
        if let (Some(overwritten), [grain], None) = (&self.lent, grains, device)
            && !has_alpha
            && picture.is_grain_by_default()
        {
            // The grain may have waited out a pause.
            grain.verify()?;
            return Ok(gst::Buffer::from_slice(Lent {
                address: grain.as_ptr()?,
                len: picture.len(),
                grain: grain.clone(),
                overwritten: overwritten.clone(),
            }));
        }
        let mut buffer = acquire()?;
        let frame = buffer.make_mut();
        for (field, grain) in grains.iter().enumerate() {
            match has_alpha {
                true => v210a::unpack(&grain.to_vec()?, picture, field, frame).map_err(unusable)?,
                false => self.copy(grain, field, picture, device, frame)?,
            }
        }
        if picture.interlace != Interlace::Progressive {
            frame.set_video_flags(VideoBufferFlags::INTERLACED);
        }
        if picture.interlace == Interlace::TopFieldFirst {
            frame.set_video_flags(VideoBufferFlags::TFF);
        }
        Ok(buffer)
    }

    fn copy(
        &mut self,
        grain: &Grain,
        field: usize,
        picture: &Picture,
        device: Option<Device>,
        buffer: &mut gst::BufferRef,
    ) -> Result<(), BufferError> {
        if self.transfer.as_ref().map(Transfer::device) != device {
            self.transfer = None;
            self.transfer = device.map(Transfer::new).transpose()?;
        }
        let mut frame = Frame::write(buffer, picture, device.is_some()).map_err(unusable)?;
        // SAFETY: the picture was checked against this ring's grains, and the copy is used only if
        // the check below passes.
        unsafe {
            match &self.transfer {
                Some(gpu) => gpu.copy_rows(grain.region()?, &frame, field, Direction::ToFrame)?,
                None => frame.copy_from(grain.as_ptr()?, field),
            }
        }
        Ok(grain.verify()?)
    }
}

fn unusable(reason: String) -> BufferError {
    BufferError::Failed(bad_format(format_args!(
        "cannot use downstream's buffer: {reason}"
    )))
}

fn samples(
    window: &Window,
    frame_size: usize,
    mut buffer: gst::Buffer,
) -> Result<gst::Buffer, BufferError> {
    fn interleave<T: Sample>(window: &Window, bytes: &mut [u8]) -> grainline::Result<()> {
        // SAFETY: samples are floats, for which any bytes are a value. The pool aligns its buffers;
        // if it did not, the slice would be short and the copy refused.
        window.copy_interleaved(unsafe { bytes.align_to_mut::<T>() }.1)
    }
    let samples = buffer.make_mut();
    samples.set_size(window.len() * frame_size);
    let mut bytes = samples
        .map_writable()
        .map_err(|_| BufferError::Flow(gst::FlowError::Error))?;
    match window.layout().sample_size {
        4 => interleave::<f32>(window, &mut bytes)?,
        _ => interleave::<f64>(window, &mut bytes)?,
    }
    drop(bytes);
    Ok(buffer)
}

/// A slot as the read-only memory of a buffer.
struct Lent {
    grain: Grain,
    address: *const u8,
    len: usize,
    overwritten: Arc<AtomicU64>,
}

// SAFETY: the address is into the mapping that `grain` keeps alive, on any thread.
unsafe impl Send for Lent {}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the range is mapped while `grain` lives. The slice only carries the address to
        // GStreamer; that the writer may change the bytes is what `zero-copy` opts in to.
        unsafe { std::slice::from_raw_parts(self.address, self.len) }
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if !self.grain.is_intact() {
            self.overwritten.fetch_add(1, Ordering::Relaxed);
        }
    }
}
