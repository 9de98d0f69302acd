//! Frames into grains: in place, by a copy, as two fields, or up to a GPU.

use std::sync::Arc;

use grainline::payload::Device;
use grainline::{GrainLoan, GrainWriter, Rate};
use gst::prelude::*;

use super::slots::{Claim, Slots};
use super::stats::{Outcome, Stats};
use super::timing::FrameCadence;
use crate::frame::{self, Frame};
use crate::gpu::{self, Transfer};
use crate::picture::Picture;
use crate::pool::{FramePool, Returned};

/// Three samples of a v210a key, all fully opaque.
const OPAQUE: u32 = 0x3fff_ffff;

pub(super) struct VideoOutput {
    pub(super) writer: Arc<GrainWriter>,
    picture: Picture,
    cadence: FrameCadence,
    /// Slices in each commit of a copy.
    band: u16,
    /// What follows the picture in a grain: the key of v210a, or nothing.
    key: Vec<u8>,
    slots: Option<Arc<Slots>>,
    gpu: Option<(Device, Transfer)>,
}

impl VideoOutput {
    pub(super) fn new(
        writer: GrainWriter,
        picture: Picture,
        frame_rate: Rate,
        lend: bool,
    ) -> grainline::Result<Self> {
        let layout = *writer.layout();
        let band = writer
            .info()
            .commit_batch
            .clamp(1, layout.total_slices.into()) as u16;
        let key = OPAQUE
            .to_le_bytes()
            .repeat((layout.grain_size - picture.len()) / 4);
        let device = writer.device_ring().map(|ring| ring.device()).transpose()?;
        let gpu = device
            .map(|device| Transfer::new(device).map(|transfer| (device, transfer)))
            .transpose()?;
        let writer = Arc::new(writer);
        let lend = lend
            && gpu.is_none()
            && key.is_empty()
            && band == layout.total_slices
            && picture.is_grain_by_default();
        Ok(Self {
            cadence: FrameCadence::new(
                frame_rate,
                u64::from(layout.slots) / picture.fields() as u64,
            ),
            slots: lend.then(|| Arc::new(Slots::new(writer.clone(), layout))),
            writer,
            picture,
            band,
            key,
            gpu,
        })
    }

    /// A pool for upstream that saves a copy, and the size of its buffers.
    pub(super) fn pool(&self) -> Option<(gst::BufferPool, usize)> {
        let info = &self.picture.info;
        let pool = match (&self.gpu, self.slots.clone()) {
            (Some((device, _)), _) => gpu::registered_pool(*device, info),
            (None, slots) => {
                let slots = slots?;
                FramePool::new(info, Returned::Dropped, move || slots.lend().ok()).upcast()
            }
        };
        Some((pool, info.size()))
    }

    pub(super) fn write(
        &mut self,
        buffer: &gst::BufferRef,
        time: u64,
        offset: i64,
    ) -> grainline::Result<Outcome> {
        let Some(number) = self.cadence.place(time) else {
            return Ok(Outcome::discarded(
                "dropped a frame whose timestamp falls on an index already written".into(),
            ));
        };
        let fields = self.picture.fields();
        let first = number
            .saturating_add_signed(offset)
            .saturating_mul(fields as u64);
        if let Some(slots) = &self.slots {
            let is_grain = frame::geometry(buffer, &self.picture, |offsets, strides| {
                self.picture.is_grain(offsets, strides)
            });
            match slots.claim(buffer, is_grain, first) {
                Ok(Claim::Drawn(loan)) => {
                    loan.commit()?;
                    return Ok(Outcome::Handled(Stats {
                        in_place: 1,
                        index: first,
                        ..Stats::default()
                    }));
                }
                Ok(Claim::Vacant) => {}
                Err(error) => return Ok(Outcome::discarded(format!("dropped a frame: {error}"))),
            }
        }

        let frame = match Frame::read(buffer, &self.picture, self.gpu.is_some()) {
            Ok(frame) => frame,
            Err(reason) => return Ok(Outcome::discarded(format!("dropped a frame: {reason}"))),
        };
        for field in 0..fields {
            let mut loan = self.writer.open(first + field as u64)?;
            if !self.key.is_empty() {
                loan.write_at(self.picture.len(), &self.key)?;
            }
            match &mut self.gpu {
                Some((_, transfer)) => {
                    let directly = frame.is_on_gpu() || gpu::is_registered(buffer);
                    // SAFETY: the loan holds a whole grain, which the picture was checked against.
                    unsafe {
                        transfer.upload(loan.region()?, &frame, field, &self.picture, directly)
                    }?;
                }
                None => copy_in_bands(&frame, field, &mut loan, self.picture.slices, self.band)?,
            }
            loan.commit()?;
        }
        Ok(Outcome::copied(1, first + fields as u64 - 1))
    }
}

impl Drop for VideoOutput {
    /// Upstream may keep the pool and its buffers, but not the flow.
    fn drop(&mut self) {
        if let Some(Err(error)) = self.slots.as_ref().map(|slots| slots.close()) {
            gst::warning!(
                gst::CAT_DEFAULT,
                "a frame that upstream holds still shares the flow's memory: {error}"
            );
        }
    }
}

/// Commits every band but the last.
fn copy_in_bands(
    frame: &Frame,
    field: usize,
    loan: &mut GrainLoan,
    slices: u16,
    band: u16,
) -> grainline::Result<()> {
    let grain = loan.as_mut_ptr()?;
    for start in (0..slices).step_by(band.into()) {
        let end = start.saturating_add(band).min(slices);
        // SAFETY: the loan holds a whole grain, which the picture was checked against, and a frame
        // for a host flow is mapped in host memory.
        unsafe { frame.copy_to(grain, field, start..end) };
        if end < slices {
            loan.commit_slices(end)?;
        }
    }
    Ok(())
}
