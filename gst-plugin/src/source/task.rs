//! The source's streaming thread: from what happens in the flow to buffers, events and messages.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use gst::{ClockTime, FlowError};
use gst_base::BaseSrc;
use gst_base::prelude::*;

use super::buffers::{Buffers, Miss};
use super::reading::{Piece, Reading, Step};
use super::settings::Settings;
use super::shared::{CAT, Shared};
use super::stream::{Content, Stream};
use crate::element::{Warning, bad_format, locked};

/// Media this much older than the pipeline is not ordinary latency.
const LONG_AGO_NS: i128 = 1_000_000_000;
/// A pause can set running time back a little. More than this, and it has been reset.
const SETBACK: ClockTime = ClockTime::SECOND;

pub(super) struct Task {
    shared: Arc<Shared>,
    reading: Reading,
    buffers: Buffers,
    discont: bool,
    announced_wait: bool,
    /// Where the last buffer or gap ended, and the origin that it was stamped against.
    position: Option<(ClockTime, i128)>,
    /// The pipeline's running time when `position` was set.
    played: ClockTime,
    /// Whether the flow has given media from long ago. Once is a writer that has stopped.
    met_old_media: bool,
    far_behind: Warning,
    malformed: Warning,
}

impl Task {
    pub(super) fn new(settings: Settings, shared: Arc<Shared>) -> Self {
        Self {
            buffers: Buffers::new(settings.zero_copy, shared.overwritten.clone()),
            reading: Reading::new(settings, shared.interrupt.clone()),
            shared,
            discont: true,
            announced_wait: false,
            position: None,
            played: ClockTime::ZERO,
            met_old_media: false,
            far_behind: Warning::default(),
            malformed: Warning::default(),
        }
    }

    pub(super) fn next_buffer(&mut self, source: &BaseSrc) -> Result<gst::Buffer, FlowError> {
        self.discont |= self.shared.flushed.swap(false, Ordering::Relaxed);
        loop {
            self.shared.report_overwritten(source.upcast_ref());
            if let Some(buffer) = self.step(source).inspect_err(|_| self.discont = true)? {
                return Ok(buffer);
            }
        }
    }

    fn step(&mut self, source: &BaseSrc) -> Result<Option<gst::Buffer>, FlowError> {
        let step = self.reading.next().map_err(|error| fail(source, error))?;
        self.discont |= !matches!(step, Step::Media(..) | Step::Idle);
        match step {
            Step::Media(stream, piece) => return self.buffer(source, &stream, piece),
            Step::Attached(stream) => self.attach(source, &stream)?,
            Step::Absent => self.wait(source),
            Step::Invalid(stream, indices) => self.gap(source, &stream, indices)?,
            Step::Lost(count) => self.lose(count),
            Step::Interrupted => return Err(FlowError::Flushing),
            Step::Idle => {}
        }
        Ok(None)
    }

    fn wait(&mut self, source: &BaseSrc) {
        locked(&self.shared.stats).attached = false;
        if !std::mem::replace(&mut self.announced_wait, true) {
            let Settings { id, domain, .. } = &self.reading.settings;
            let text = format!("Waiting for flow {id} to be created in {:?}", domain.path());
            // gst-launch-1.0 prints only the second.
            gst::element_info!(source, gst::ResourceError::NotFound, ("{text}"), ["{text}"]);
        }
    }

    fn lose(&mut self, count: u64) {
        let mut stats = locked(&self.shared.stats);
        stats.lost = stats.lost.saturating_add(count);
        self.discont = true;
    }

    fn attach(&mut self, source: &BaseSrc, stream: &Arc<Stream>) -> Result<(), FlowError> {
        let (id, caps) = (self.reading.settings.id, &stream.caps);
        gst::info!(CAT, obj = source, "attached to flow {id}: {caps}");
        (self.announced_wait, self.met_old_media) = (false, false);
        *locked(&self.shared.stream) = Some(stream.clone());
        let mut stats = locked(&self.shared.stats);
        stats.attached = true;
        stats.attachments += 1;
        drop(stats);
        // This fails only without a bus.
        let _ = source.post_message(gst::message::Latency::builder().src(source).build());
        if source.negotiate() {
            return Ok(());
        }
        // The base class tries again after a flush.
        let pad_flags = source.src_pad().pad_flags();
        if self.shared.interrupt.is_raised() || pad_flags.contains(gst::PadFlags::FLUSHING) {
            return Err(FlowError::Flushing);
        }
        let reason = format!("downstream does not take what flow {id} holds: {caps}");
        Err(fail(source, bad_format(reason)))
    }

    /// The running times of `indices`, unless they start too early to be part of this stream.
    fn stamp(
        &mut self,
        source: &BaseSrc,
        stream: &Stream,
        indices: &Range<u64>,
    ) -> Result<Option<Range<ClockTime>>, FlowError> {
        // A pause moves the base time, so the stamp must wait for its end.
        source.wait_playing()?;
        let [start, end] =
            [indices.start, indices.end].map(|index| i128::from(stream.rate.time_of(index)));
        let origin = self.shared.timeline.origin(source.upcast_ref(), || start);
        if self.position.is_none()
            && origin - start > LONG_AGO_NS
            && std::mem::replace(&mut self.met_old_media, true)
        {
            let text = format_args!(
                "skipping media from {:.1} s before this pipeline started; check the writer's timestamps and TAI clock",
                (origin - start) as f64 / 1e9
            );
            self.far_behind.post(source.upcast_ref(), text);
        }
        let (Some(start), Some(end)) = (running_time(start - origin), running_time(end - origin))
        else {
            return Ok(None);
        };
        let now = source.current_running_time().unwrap_or(self.played);
        if let Some((position, stamped_against)) = self.position
            && stamped_against != origin
        {
            self.discont = true;
            // What was committed during a pause would repeat running time that has been played.
            // After a reset, as by a flush, repeating it is right.
            if start < position && self.played.saturating_sub(now) < SETBACK {
                return Ok(None);
            }
        }
        (self.position, self.played) = (Some((end, origin)), now);
        Ok(Some(start..end))
    }

    fn buffer(
        &mut self,
        source: &BaseSrc,
        stream: &Stream,
        piece: Piece,
    ) -> Result<Option<gst::Buffer>, FlowError> {
        let indices = piece.indices();
        let Some(times) = self.stamp(source, stream, &indices)? else {
            return Ok(None);
        };
        let mut buffer = match self.buffers.make(piece, stream, source.buffer_pool()) {
            Ok(buffer) => buffer,
            Err(Miss::Overwritten) => {
                self.lose(indices.end - indices.start);
                return Ok(None);
            }
            Err(Miss::Flow(error)) => return Err(error),
            Err(Miss::Failed(error)) => return Err(fail(source, error)),
        };
        if let Some(fault) = self.buffers.malformed.take() {
            let text = format_args!("dropped ancillary packets: {fault}");
            self.malformed.post(source.upcast_ref(), text);
        }

        let stamped = buffer.make_mut();
        stamped.set_pts(times.start);
        stamped.set_duration(match stream.content {
            Content::Audio { .. } => times.end - times.start,
            _ => stream.buffer_duration(),
        });
        stamped.set_offset(indices.start);
        stamped.set_offset_end(indices.end);
        if std::mem::take(&mut self.discont) {
            stamped.set_flags(gst::BufferFlags::DISCONT);
        }
        let mut stats = locked(&self.shared.stats);
        stats.buffers += 1;
        stats.index = indices.start;
        Ok(Some(buffer))
    }

    /// Tells downstream that no buffer will come for the frames that `indices` touch.
    fn gap(
        &mut self,
        source: &BaseSrc,
        stream: &Stream,
        indices: Range<u64>,
    ) -> Result<(), FlowError> {
        locked(&self.shared.stats).invalid += indices.end - indices.start;
        let pad = source.src_pad();
        // The base class sends the segment with the first buffer, and a gap may not precede it.
        if pad.sticky_event::<gst::event::Segment>(0).is_none() {
            return Ok(());
        }
        let covered = self.position.map(|(end, _)| end).unwrap_or_default();
        let end = indices.end.checked_next_multiple_of(stream.step);
        let frames = indices.start - indices.start % stream.step..end.unwrap_or(u64::MAX);
        // The two fields of a frame may be reported one by one.
        if let Some(times) = self
            .stamp(source, stream, &frames)?
            .filter(|times| times.end > covered)
        {
            let start = times.start.max(covered);
            pad.push_event(
                gst::event::Gap::builder(start)
                    .duration(times.end - start)
                    .build(),
            );
        }
        Ok(())
    }
}

fn running_time(nanos: i128) -> Option<ClockTime> {
    (0..=i64::MAX.into())
        .contains(&nanos)
        .then(|| ClockTime::from_nseconds(nanos as u64))
}

fn fail(source: &BaseSrc, error: gst::ErrorMessage) -> FlowError {
    source.post_error_message(error);
    FlowError::Error
}
