//! The source's streaming thread: from what happens in the flow to buffers, events and messages.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use grainline::SkipCause;
use gst::{ClockTime, FlowError};
use gst_base::BaseSrc;
use gst_base::prelude::*;

use super::buffers::{BufferError, Buffers};
use super::lateness::Lateness;
use super::reading::{Piece, Reading, Step};
use super::settings::Settings;
use super::state::{CAT, State};
use super::stream::{Content, Stream};
use crate::messages::{Warning, bad_format};

/// Media this much older than the pipeline is not ordinary latency.
const LONG_AGO_NS: i128 = 1_000_000_000;
/// A pause can move running time a little. More than this, and it has been reset.
const RESET: ClockTime = ClockTime::SECOND;
/// A writer that sends nothing for this long, and for longer than its history, has stopped.
const STOPPED_AFTER: Duration = Duration::from_millis(750);
/// A writer that jumps further ahead of now has a wrong clock, and no media is missing.
const FURTHEST_AHEAD_NS: u64 = 10_000_000_000;
/// How long a buffer waits for the sinks to hear of the latency that it needs.
const LATENCY_TIMEOUT: Duration = Duration::from_millis(20);

pub(super) struct Task {
    /// It drops the task when it stops.
    source: BaseSrc,
    state: Arc<State>,
    reading: Reading,
    buffers: Buffers,
    lateness: Lateness,
    discont: bool,
    announced_wait: bool,
    /// The running time at which the last buffer or gap ended.
    position: Option<ClockTime>,
    /// Media before `position` is dropped, because a pause or an outage has taken its time.
    drops_overlap: bool,
    /// The index up to which the flow has no media.
    missing_until: u64,
    /// The buffer that follows what is missing, and its indices.
    pending: Option<(gst::Buffer, Range<u64>)>,
    /// The running times at which the last media ended, and at which it came.
    last_media: Option<(ClockTime, ClockTime)>,
    /// The pipeline's base time and running time at the last look.
    seen: (Option<ClockTime>, ClockTime),
    /// Whether the flow has given media from long ago. Once is a writer that has stopped.
    met_old_media: bool,
    far_behind: Warning,
    malformed: Warning,
    loss: Warning,
}

impl Task {
    pub(super) fn new(source: &BaseSrc, settings: Settings, state: Arc<State>) -> Self {
        Self {
            source: source.clone(),
            buffers: Buffers {
                lent: settings.zero_copy.then(|| state.overwritten.clone()),
                ..Buffers::default()
            },
            reading: Reading::new(settings, state.interrupt.clone()),
            state,
            lateness: Lateness::default(),
            discont: true,
            announced_wait: false,
            position: None,
            drops_overlap: false,
            missing_until: 0,
            pending: None,
            last_media: None,
            seen: (None, ClockTime::ZERO),
            met_old_media: false,
            far_behind: Warning::default(),
            malformed: Warning::default(),
            loss: Warning::default(),
        }
    }

    pub(super) fn next_buffer(&mut self) -> Result<gst::Buffer, FlowError> {
        if self.state.flushed.swap(false, Ordering::Relaxed) {
            // A flush takes the segment, which must come with a buffer before any gap can.
            (self.discont, self.position, self.pending) = (true, None, None);
        }
        loop {
            self.state.report_overwritten(&self.source);
            if let Some(buffer) = self.step().inspect_err(|_| self.discont = true)? {
                let mut stats = self.state.stats.lock();
                (stats.buffers, stats.index) = (stats.buffers + 1, buffer.offset());
                return Ok(buffer);
            }
        }
    }

    fn step(&mut self) -> Result<Option<gst::Buffer>, FlowError> {
        if let Some(stream) = self.state.stream() {
            if let Some(silence) = self.fill(&stream) {
                return Ok(Some(silence));
            }
            if let Some((buffer, indices)) = self.pending.take() {
                return Ok(self.stamp(&stream, buffer, indices));
            }
        }
        let step = self.reading.next().map_err(|error| self.fail(error))?;
        self.discont |= !matches!(step, Step::Media(..) | Step::Idle);
        self.follow_pipeline()?;
        match step {
            Step::Media(stream, piece) => self.take(&stream, piece)?,
            Step::Attached(stream) => {
                (self.announced_wait, self.met_old_media) = (false, false);
                let mut stats = self.state.stats.lock();
                (stats.attached, stats.attachments) = (true, stats.attachments + 1);
                drop(stats);
                self.negotiate(stream)?;
            }
            Step::Redefined(stream) => self.negotiate(stream)?,
            Step::Absent => {
                self.announce_wait();
                self.idle();
            }
            Step::Idle => self.idle(),
            Step::Skipped(stream, indices, cause) => {
                self.lose(indices.end - indices.start, cause);
                let end = indices
                    .end
                    .checked_next_multiple_of(stream.indices_in_frame());
                self.missing_until = end.unwrap_or(u64::MAX);
            }
            Step::Rewound => self.missing_until = 0,
            Step::Interrupted => return Err(FlowError::Flushing),
        }
        Ok(None)
    }

    /// Waits out a pause, which moves the base time.
    fn follow_pipeline(&mut self) -> Result<(), FlowError> {
        self.source.wait_playing()?;
        let now = self.source.current_running_time().unwrap_or(self.seen.1);
        let (base_time, then) = std::mem::replace(&mut self.seen, (self.source.base_time(), now));
        if base_time != self.seen.0 {
            (self.discont, self.drops_overlap, self.missing_until) = (true, true, 0);
            self.position.take_if(|_| now.absdiff(then) > RESET);
        }
        Ok(())
    }

    fn announce_wait(&mut self) {
        self.state.stats.lock().attached = false;
        if !std::mem::replace(&mut self.announced_wait, true) {
            let Settings { id, domain, .. } = &self.reading.settings;
            let text = format!("Waiting for flow {id} to be created in {:?}", domain.path());
            // gst-launch-1.0 prints only the second.
            gst::element_info!(
                self.source,
                gst::ResourceError::NotFound,
                ("{text}"),
                ["{text}"]
            );
        }
    }

    /// Keeps time going through an outage, so that a muxer or mixer goes on with its other streams.
    fn idle(&mut self) {
        let (Some(stream), Some((end, came)), Some(_)) =
            (self.state.stream(), self.last_media, self.position)
        else {
            return;
        };
        let patience = stream.history.max(STOPPED_AFTER) + Duration::from(stream.latency);
        let outage = Duration::from(self.seen.1.saturating_sub(came)).saturating_sub(patience);
        if !outage.is_zero() {
            let until = Duration::from(end) + outage;
            self.missing_until = self.index_at(&stream, until.as_nanos() as i128);
            (self.discont, self.drops_overlap) = (true, true);
            let id = self.reading.settings.id;
            let text = format_args!("flow {id} gives no media: its writer has stopped");
            self.loss.post(&self.source, text);
        }
    }

    fn lose(&mut self, count: u64, cause: SkipCause) {
        let mut stats = self.state.stats.lock();
        let total = match cause {
            SkipCause::Invalid | SkipCause::Incomplete => &mut stats.invalid,
            _ => &mut stats.lost,
        };
        *total = total.saturating_add(count);
        drop(stats);
        self.discont = true;
        // Nobody misses what went by before the start, or during a pause.
        if self.position.is_some() && !self.drops_overlap {
            let id = self.reading.settings.id;
            let text = format_args!("lost {count} of flow {id}'s indices: {cause}");
            self.loss.post(&self.source, text);
        }
    }

    fn negotiate(&mut self, stream: Arc<Stream>) -> Result<(), FlowError> {
        let (id, caps) = (self.reading.settings.id, &stream.caps);
        gst::info!(CAT, obj = self.source, "attached to flow {id}: {caps}");
        *self.state.stream.lock() = Some(stream.clone());
        self.missing_until = 0;
        announce_latency(&self.source);
        if self.source.negotiate() {
            return Ok(());
        }
        // The base class tries again after a flush.
        let pad_flags = self.source.src_pad().pad_flags();
        if self.state.interrupt.is_raised() || pad_flags.contains(gst::PadFlags::FLUSHING) {
            return Err(FlowError::Flushing);
        }
        let reason = format!("downstream does not take what flow {id} holds: {caps}");
        Err(self.fail(bad_format(reason)))
    }

    fn fail(&self, error: gst::ErrorMessage) -> FlowError {
        self.source.post_error_message(error);
        FlowError::Error
    }

    fn running_time(&self, stream: &Stream, index: u64) -> i128 {
        (self.state.timeline)
            .running_time(self.source.upcast_ref(), stream.rate.time_of(index).into())
    }

    /// The running times of `indices`, unless they start before the pipeline did.
    fn times(&self, stream: &Stream, indices: &Range<u64>) -> Option<Range<ClockTime>> {
        let time = |index| {
            let nanos = i64::try_from(self.running_time(stream, index)).ok()?;
            nanos.try_into().ok().map(ClockTime::from_nseconds)
        };
        Some(time(indices.start)?..time(indices.end)?)
    }

    /// The first index of the frame, or the sample, that is nearest to `running_time`.
    fn index_at(&self, stream: &Stream, running_time: i128) -> u64 {
        let (tai, _) = self
            .state
            .timeline
            .tai(self.source.upcast_ref(), running_time);
        let index = stream.rate.index_at(tai.clamp(0, i64::MAX.into()) as u64);
        index.next_multiple_of(stream.indices_in_frame())
    }

    /// Takes `piece` out of the ring, to be sent after whatever is missing before it.
    fn take(&mut self, stream: &Stream, piece: Piece) -> Result<(), FlowError> {
        let indices = piece.indices();
        self.measure_lateness(stream, indices.start);
        let age = -self.running_time(stream, indices.start);
        if age > LONG_AGO_NS
            && self.position.is_none()
            && std::mem::replace(&mut self.met_old_media, true)
        {
            let text = format_args!(
                "skipping media from {:.1} s before this pipeline started; check the writer's timestamps and TAI clock",
                age as f64 / 1e9
            );
            self.far_behind.post(&self.source, text);
        }
        if age > 0 {
            return Ok(());
        }
        match self.buffers.make(piece, stream, &self.source) {
            Ok(buffer) => {
                (self.missing_until, self.pending) = (indices.start, Some((buffer, indices)))
            }
            Err(BufferError::Overwritten) => {
                self.lose(indices.end - indices.start, SkipCause::Overrun)
            }
            Err(BufferError::Flow(error)) => return Err(error),
            Err(BufferError::Failed(error)) => return Err(self.fail(error)),
        }
        if let Some(fault) = self.buffers.malformed.take() {
            let text = format_args!("dropped ancillary packets: {fault}");
            self.malformed.post(&self.source, text);
        }
        Ok(())
    }

    fn measure_lateness(&mut self, stream: &Stream, first: u64) {
        let (now, waited) = (grainline::time::now(), self.reading.waited);
        let due = match self.reading.committed().filter(|_| !waited) {
            Some(end) => stream.rate.time_of(end),
            None => (stream.rate.time_of(first)).saturating_add(stream.latency.nseconds()),
        };
        let late = now.checked_signed_diff(due).unwrap_or(i64::MIN / 2);
        if let Some(allowance) = self.lateness.note(now, late, waited, stream.history) {
            gst::info!(
                CAT,
                obj = self.source,
                "allowing for a writer that is {allowance} ns late"
            );
            self.state.lateness.store(allowance, Ordering::Relaxed);
            announce_latency(&self.source);
        }
    }

    fn stamp(
        &mut self,
        stream: &Stream,
        mut buffer: gst::Buffer,
        indices: Range<u64>,
    ) -> Option<gst::Buffer> {
        let times = self.times(stream, &indices)?;
        if self.drops_overlap && Some(times.start) < self.position {
            self.lose(indices.end - indices.start, SkipCause::Outage);
            return None;
        }
        (self.last_media, self.drops_overlap) = (Some((times.end, self.seen.1)), false);
        if std::mem::take(&mut self.discont) {
            buffer.make_mut().set_flags(gst::BufferFlags::DISCONT);
        }
        Some(self.place(buffer, stream, indices, times))
    }

    fn place(
        &mut self,
        mut buffer: gst::Buffer,
        stream: &Stream,
        indices: Range<u64>,
        times: Range<ClockTime>,
    ) -> gst::Buffer {
        self.position = Some(times.end);
        let stamped = buffer.make_mut();
        stamped.set_pts(times.start);
        stamped.set_duration(match stream.content {
            Content::Audio { .. } => times.end.saturating_sub(times.start),
            _ => stream.buffer_duration(),
        });
        stamped.set_offset(indices.start);
        stamped.set_offset_end(indices.end);
        buffer
    }

    /// Covers the time from the last buffer to `missing_until`: with a gap event, or with the next
    /// buffer of silence, since muxers count samples and would close a gap in audio.
    fn fill(&mut self, stream: &Stream) -> Option<gst::Buffer> {
        let first = self.index_at(stream, self.position?.nseconds().into());
        let latest = stream
            .rate
            .index_at(grainline::time::now() + FURTHEST_AHEAD_NS);
        if first >= self.missing_until || self.missing_until > latest {
            return None;
        }
        let Content::Audio {
            frame_size,
            silence,
        } = stream.content
        else {
            let times = self.times(stream, &(first..self.missing_until))?;
            self.position = Some(times.end);
            let gap = gst::event::Gap::builder(times.start)
                .duration(times.end.saturating_sub(times.start));
            self.source.src_pad().push_event(gap.build());
            return None;
        };
        let indices = first..self.missing_until.min(first + silence);
        let times = self.times(stream, &indices)?;
        let mut buffer =
            gst::Buffer::with_size((indices.end - first) as usize * frame_size).ok()?;
        buffer.make_mut().map_writable().ok()?.fill(0);
        buffer.make_mut().set_flags(gst::BufferFlags::GAP);
        Some(self.place(buffer, stream, indices, times))
    }
}

/// Has the pipeline work out its latency again. Few applications do so on the message alone.
fn announce_latency(source: &BaseSrc) {
    // This fails only without a bus.
    let _ = source.post_message(gst::message::Latency::builder().src(source).build());
    let top = std::iter::successors(source.parent(), |object| object.parent()).last();
    if let Some(pipeline) = top.and_downcast::<gst::Pipeline>() {
        // It takes state locks, which a streaming thread must not wait for without end.
        let (done, finished) = mpsc::channel();
        pipeline.call_async(move |pipeline| {
            let _ = done.send(pipeline.recalculate_latency());
        });
        let _ = finished.recv_timeout(LATENCY_TIMEOUT);
    }
}
