//! Frames into grains: in place, by a copy, as two fields, converted, or up to a GPU.

use std::sync::Arc;

use grainline::GrainWriter;
use gst::prelude::*;

use super::range::RangeConverter;
use super::report::Report;
use super::slot_lending::Slots;
use crate::frame::{self, Frame};
use crate::gpu::{self, Transfer};
use crate::picture_layout::Picture;
use crate::pool::{FramePool, Returned};
use crate::{format, v210a};

pub(super) struct VideoOutput {
    writer: GrainWriter,
    picture: Picture,

    /// Slices in each commit of a copy.
    band: u16,
    /// What follows the picture in a grain: the key of v210a, or nothing.
    opaque_key: Vec<u8>,
    /// The frames have alpha, which becomes the key.
    has_alpha: bool,
    /// For frames in another range than the flow's.
    range: Option<RangeConverter>,
    /// Where a grain is put together for either conversion.
    scratch: Vec<u8>,
    slots: Option<Arc<Slots>>,
    gpu: Option<Transfer>,
}

impl VideoOutput {
    pub(super) fn new(
        writer: GrainWriter,
        picture: Picture,

        lend: bool,
    ) -> grainline::Result<Self> {
        let layout = *writer.layout();
        let band = (writer.info().commit_batch).clamp(1, layout.total_slices.into()) as u16;
        let opaque_key = v210a::opaque(picture.range, layout.grain_size - picture.len());
        let device = writer.device_ring().map(|ring| ring.device()).transpose()?;
        let gpu = device.map(Transfer::new).transpose()?;
        let lend = lend
            && gpu.is_none()
            && opaque_key.is_empty()
            && band == layout.total_slices
            && picture.is_grain_by_default();
        Ok(Self {
            slots: lend.then(|| Arc::new(Slots::new(writer.clone(), layout))),
            writer,
            picture,
            band,
            opaque_key,
            has_alpha: false,
            range: None,
            scratch: Vec::new(),
            gpu,
        })
    }

    pub(super) fn set_input(&mut self, caps: &gst::StructureRef) {
        self.has_alpha = format::has_key(caps);
        // Caps that name no colorimetry are taken to be the flow's.
        let given = caps
            .has_field("colorimetry")
            .then(|| format::colorimetry_of(caps).range());
        self.range = given.and_then(|given| RangeConverter::new(given, &self.picture));
    }

    fn converts(&self) -> bool {
        self.has_alpha || self.range.is_some()
    }

    pub(super) fn pool(&self) -> Option<(gst::BufferPool, usize)> {
        let info = &self.picture.info;
        let pool = match (&self.gpu, self.slots.clone()) {
            _ if self.converts() => return None,
            (Some(transfer), _) => gpu::registered_pool(transfer.device(), info),
            (None, slots) => {
                let slots = slots?;
                FramePool::new(info, Returned::Dropped, move || slots.lend().ok()).upcast()
            }
        };
        Some((pool, info.size()))
    }

    /// Writes `buffer` as the flow's frame `number`.
    pub(super) fn write(
        &mut self,
        buffer: &gst::BufferRef,
        number: u64,
        report: &mut Report,
    ) -> grainline::Result<()> {
        let first = number.saturating_mul(self.picture.fields() as u64);
        match self.write_frame(buffer, first, report) {
            Ok(()) => {}
            Err(Failure::Frame(reason)) => report.discard(1, format!("dropped a frame: {reason}")),
            Err(Failure::Flow(error)) => return Err(error),
        }
        Ok(())
    }

    fn write_frame(
        &mut self,
        buffer: &gst::BufferRef,
        first: u64,
        report: &mut Report,
    ) -> Result<(), Failure> {
        if let Some(slots) = &self.slots {
            let geometry = frame::geometry(buffer, &self.picture);
            let is_grain = !self.converts() && self.picture.is_grain(geometry);
            let claim = slots.claim(buffer, is_grain, first);
            if let Some(loan) = claim.map_err(|error| error.to_string())? {
                loan.commit()?;
                report.stats.in_place += 1;
                report.stats.index = first;
                return Ok(());
            }
        }
        let fields = self.picture.fields();
        for field in 0..fields {
            let index = first + field as u64;
            match self.converts() {
                true => self.convert(buffer, field, index)?,
                false => self.copy(buffer, field, index)?,
            }
        }
        report.copy(1, first + fields as u64 - 1);
        Ok(())
    }

    fn copy(&mut self, buffer: &gst::BufferRef, field: usize, index: u64) -> Result<(), Failure> {
        let frame = Frame::read(buffer, &self.picture, self.gpu.is_some())?;
        let mut loan = self.writer.open(index)?;
        if !self.opaque_key.is_empty() {
            loan.write_at(self.picture.len(), &self.opaque_key)?;
        }
        if let Some(transfer) = &mut self.gpu {
            let directly = frame.on_gpu || gpu::is_registered(buffer);
            // SAFETY: the loan holds a whole grain, which the picture was checked against.
            unsafe { transfer.upload(loan.region()?, &frame, field, directly) }
                .map_err(grainline::Error::from)?;
            return Ok(loan.commit()?);
        }
        let (grain, slices) = (loan.as_mut_ptr()?, self.picture.slices);
        for start in (0..slices).step_by(self.band.into()) {
            let end = start.saturating_add(self.band).min(slices);
            // SAFETY: likewise, and a frame for a host flow is mapped in host memory.
            unsafe { frame.copy_to(grain, field, start..end) };
            if end < slices {
                loan.commit_slices(end)?;
            }
        }
        Ok(loan.commit()?)
    }

    fn convert(
        &mut self,
        buffer: &gst::BufferRef,
        field: usize,
        index: u64,
    ) -> Result<(), Failure> {
        let (grain, picture) = (&mut self.scratch, &self.picture);
        grain.resize(self.writer.layout().grain_size, 0);
        if self.has_alpha {
            v210a::pack(buffer, picture, field, grain)?;
        } else {
            let frame = Frame::read(buffer, picture, false)?;
            // SAFETY: the frame is in host memory, and a grain holds the picture.
            unsafe { frame.copy_to(grain.as_mut_ptr(), field, 0..picture.slices) };
            grain[picture.len()..].copy_from_slice(&self.opaque_key);
        }
        if let Some(range) = &self.range {
            range.convert(&mut grain[..picture.len()]);
        }
        Ok(self.writer.write(index, grain)?)
    }
}

/// Why a frame was not written: a fault of its own, or of the flow.
enum Failure {
    Frame(String),
    Flow(grainline::Error),
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self::Frame(reason)
    }
}

impl From<grainline::Error> for Failure {
    fn from(error: grainline::Error) -> Self {
        Self::Flow(error)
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
