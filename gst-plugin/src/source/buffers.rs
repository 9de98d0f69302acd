//! Media out of the ring and into buffers: copied and checked, or lent and checked later.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use grainline::payload::Device;
use grainline::{Grain, Sample, Window};
use grainline_media::ancillary::{Malformed, st2038};
use gst::prelude::*;

use super::reading::Piece;
use super::stream::{Content, Stream};
use crate::element::{bad_format, failure};
use crate::frame::Frame;
use crate::gpu::Transfer;
use crate::key;
use crate::picture::Picture;

/// Why a piece gave no buffer.
pub(super) enum BufferError {
    /// The writer came round while it was being copied.
    Overwritten,
    /// The pool has stopped.
    Flow(gst::FlowError),
    Failed(gst::ErrorMessage),
}

impl From<grainline::Error> for BufferError {
    fn from(error: grainline::Error) -> Self {
        match error {
            grainline::Error::Overwritten { .. }
            | grainline::Error::Gone { .. }
            | grainline::Error::Damaged { .. } => Self::Overwritten,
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
pub(super) struct Buffers {
    zero_copy: bool,
    /// The caps have a v210a flow's key as alpha.
    pub(super) has_alpha: bool,
    /// Counts lent buffers that were overwritten, on whichever thread releases them.
    overwritten: Arc<AtomicU64>,
    transfer: Option<(Device, Transfer)>,
    /// The first fault in the last ancillary grain.
    pub(super) malformed: Option<Malformed>,
}

impl Buffers {
    pub(super) fn new(zero_copy: bool, overwritten: Arc<AtomicU64>) -> Self {
        Self {
            zero_copy,
            has_alpha: false,
            overwritten,
            transfer: None,
            malformed: None,
        }
    }

    pub(super) fn make(
        &mut self,
        piece: Piece,
        stream: &Stream,
        pool: Option<gst::BufferPool>,
    ) -> Result<gst::Buffer, BufferError> {
        let acquire = || {
            pool.ok_or(gst::FlowError::NotNegotiated)?
                .acquire_buffer(None)
        };
        let acquire = || acquire().map_err(BufferError::Flow);
        match (piece, &stream.content) {
            (
                Piece::Grain(grain),
                Content::Video {
                    picture,
                    device: None,
                },
            ) if self.zero_copy && !self.has_alpha && picture.is_grain_by_default() => {
                // The grain may have waited out a pause.
                grain.verify()?;
                let lent = Lent {
                    address: grain.as_ptr()?,
                    len: picture.len(),
                    grain,
                    overwritten: self.overwritten.clone(),
                };
                Ok(gst::Buffer::from_slice(lent))
            }
            (Piece::Grain(grain), Content::Video { picture, device }) => {
                self.frame(&[grain], picture, *device, acquire()?)
            }
            (Piece::Fields(fields), Content::Video { picture, device }) => {
                self.frame(&fields, picture, *device, acquire()?)
            }
            (Piece::Samples(window), Content::Audio { frame_size, .. }) => {
                samples(&window, *frame_size, acquire()?)
            }
            (Piece::Grain(grain), Content::Ancillary) => {
                let mut packets = Vec::new();
                self.malformed = st2038::from_grain(&grain.to_vec()?, &mut packets).err();
                Ok(if packets.is_empty() {
                    gst::Buffer::new()
                } else {
                    gst::Buffer::from_mut_slice(packets)
                })
            }
            _ => Err(BufferError::Failed(bad_format(
                "the flow's ring does not match its definition",
            ))),
        }
    }

    fn frame(
        &mut self,
        grains: &[Grain],
        picture: &Picture,
        device: Option<Device>,
        mut buffer: gst::Buffer,
    ) -> Result<gst::Buffer, BufferError> {
        for (field, grain) in grains.iter().enumerate() {
            match self.has_alpha {
                true => key::unpack(&grain.to_vec()?, picture, field, buffer.make_mut())
                    .map_err(unusable)?,
                false => self.copy(grain, field, picture, device, buffer.make_mut())?,
            }
        }
        let flags = match picture.interlace {
            grainline::Interlace::Progressive => return Ok(buffer),
            grainline::Interlace::TopFieldFirst => {
                gst_video::VideoBufferFlags::INTERLACED | gst_video::VideoBufferFlags::TFF
            }
            _ => gst_video::VideoBufferFlags::INTERLACED,
        };
        gst_video::prelude::VideoBufferExt::set_video_flags(buffer.make_mut(), flags);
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
        self.transfer.take_if(|(used, _)| Some(*used) != device);
        if let (Some(device), None) = (device, &self.transfer) {
            self.transfer = Some((device, Transfer::new(device)?));
        }
        let mut frame = Frame::write(buffer, picture, device.is_some()).map_err(unusable)?;
        // SAFETY: the picture was checked against this ring's grains, and the copy is used only if
        // the check below passes.
        unsafe {
            match &self.transfer {
                Some((_, transfer)) => {
                    transfer.download(&mut frame, field, grain.region()?, picture)?
                }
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
