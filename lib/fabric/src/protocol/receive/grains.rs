//! The receiving side of one flow of grains: lends slots, and publishes what has landed in them.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{Error, GrainLayout, GrainLoan, GrainWriter};

use super::{Outcome, bad_record, failed};
use crate::protocol::record::{Commit, Seek};
use crate::protocol::{COPY_POLL, Counters, MAX_WINDOW, Now, Outbox, Record};
use crate::staging::{
    Capabilities, Place, Ring, TargetRegistration, Targets, target_key, write_header,
};
use crate::{End, ReceiveOptions};

/// How soon to try again for a slot that an earlier link has not given back yet.
const BUSY_SLOT_POLL: Duration = Duration::from_millis(5);
/// Bytes that wait for such a slot block a lane, so they do not wait longer than this.
const BUSY_SLOT_PATIENCE: Duration = Duration::from_secs(1);
/// How long a ring is left whole for a reader that a commit has woken; see
/// [`GrainWriter::may_open_ahead`]. A flow that outruns its rate is paused no more often for that.
const WHOLE_RING_PAUSE: Duration = Duration::from_millis(5);
const BETWEEN_PAUSES: Duration = Duration::from_millis(800);
const FLAG_INVALID: u32 = 1;

struct Lent {
    index: u64,
    // Declared before the loan: nothing lands in a slot that has been given back.
    exposed: Option<TargetRegistration>,
    loan: GrainLoan,
    place: Place,
}

pub(super) struct GrainReceiver {
    /// Present where the receiver does the writing, and lends a slot only when its bytes come.
    targets: Option<Arc<Targets>>,
    // Declared before the loans: dropping it ends its copies and revokes its keys first.
    pub ring: Ring,
    /// The unfinished grains before `next`, in order.
    lent: VecDeque<Lent>,
    layout: GrainLayout,
    pub window: u32,
    counters: Arc<Counters>,
    options: ReceiveOptions,
    seek: u32,
    /// The next index to lend; `None` until the first seek.
    next: Option<u64>,
    uncommitted_bytes: usize,
    reported: Option<(u64, u64)>,
    busy_since: Option<Instant>,
    /// When the last grain was published, unless it came in slices, whose next are due at once.
    whole_grain_at: Option<Instant>,
    paused_at: Option<Instant>,
}

impl GrainReceiver {
    /// How many grains may be open at once.
    pub fn window(writer: &GrainWriter, options: &ReceiveOptions, carrier: &Capabilities) -> u32 {
        let receiver_writes = carrier.transport.is_written_by_receiver();
        let window = match writer.layout().slots {
            // Each may need a pinned buffer.
            slots if receiver_writes && writer.device_ring().is_some() => slots.min(4),
            slots if receiver_writes || options.lossless_from.is_some() => slots,
            // Each takes one grain of history from the replica's readers.
            ..=4 => 1,
            slots => (slots / 4).max(2),
        };
        window.min(MAX_WINDOW)
    }

    pub fn new(
        ring: Ring,
        writer: &GrainWriter,
        counters: &Arc<Counters>,
        options: &ReceiveOptions,
        carrier: &Capabilities,
    ) -> Self {
        let window = Self::window(writer, options, carrier);
        Self {
            targets: carrier.targets().cloned(),
            lent: VecDeque::with_capacity(window as usize),
            ring,
            layout: *writer.layout(),
            window,
            counters: counters.clone(),
            seek: 0,
            next: None,
            uncommitted_bytes: 0,
            reported: options.lossless_from.map(|first| (first, first)),
            options: options.clone(),
            busy_since: None,
            whole_grain_at: None,
            paused_at: None,
        }
    }

    /// See [`Replica::apply`](super::Replica::apply).
    pub fn apply(
        &mut self,
        channel: u32,
        writer: &GrainWriter,
        record: &Record<'_>,
        latency: Duration,
        now: Now,
    ) -> Outcome {
        let needs_copies = !matches!(record, Record::Wrote { .. } | Record::Begin { .. });
        if needs_copies && !self.ring.has_copied(None)? {
            return Ok(Some(COPY_POLL));
        }
        let index = match *record {
            Record::Seek(seek) => return self.seek_to(seek).map(|()| None),
            Record::Begin { index, .. }
            | Record::Bytes { index, .. }
            | Record::Wrote { index, .. }
            | Record::Commit(Commit { index, .. })
            | Record::Abandon { index, .. } => index,
            _ => return Err(bad_record("a record that does not fit a flow of grains")),
        };
        if self.targets.is_some() {
            if self.counters.lock().is_stopped {
                return Err(End::Closed);
            }
            while self.next_to_lend().is_some_and(|next| next <= index) {
                if !self.lend(writer, now)? {
                    return Ok(Some(BUSY_SLOT_POLL));
                }
            }
        }
        let at = self.lent.iter().position(|lent| lent.index == index);
        let at = at.ok_or_else(|| bad_record("a grain that it has no credit for"))?;
        match (record, &self.targets) {
            (&Record::Begin { serial, .. }, Some(targets)) if serial > 0 => {
                let (lent, key) = (&mut self.lent[at], target_key(channel, serial));
                // SAFETY: the place is withdrawn before its loan and the ring are dropped.
                (lent.exposed)
                    .get_or_insert_with(|| unsafe { targets.expose(key, lent.place.region) });
            }
            (&Record::Bytes { offset, bytes, .. }, Some(_)) => {
                let range = self.take_range(offset, bytes.len())?;
                (self.lent[at].loan.write_at(range.start, bytes)).map_err(failed)?;
            }
            (&Record::Wrote { offset, len, .. }, _) => {
                let (range, lent) = (self.take_range(offset, len)?, &self.lent[at]);
                self.ring.transfer(&lent.place, lent.loan.slot(), range)?;
            }
            (Record::Commit(commit), _) => self.commit(writer, at, commit, latency, now)?,
            (&Record::Abandon { lost, .. }, _) => {
                drop(self.take_back(at));
                self.count_loss(lost.into(), index);
            }
            _ => return Err(bad_record("a record that does not fit its carrier")),
        }
        Ok(None)
    }

    fn take_range(&mut self, offset: usize, len: usize) -> Result<Range<usize>, End> {
        if offset.saturating_add(len) > self.layout.grain_size {
            return Err(bad_record("a write outside the grain"));
        }
        self.uncommitted_bytes += len;
        Ok(offset..offset + len)
    }

    fn take_back(&mut self, at: usize) -> Option<GrainLoan> {
        let lent = self.lent.remove(at)?;
        self.ring.recycle(lent.place.buffer);
        Some(lent.loan)
    }

    fn count_loss(&self, lost: u64, last: u64) {
        if let Some(mut counts) = self.counters.unless_stopped() {
            counts.count_loss(lost);
            counts.status.skipped_to = Some(last);
        }
    }

    fn commit(
        &mut self,
        writer: &GrainWriter,
        at: usize,
        commit: &Commit<'_>,
        latency: Duration,
        now: Now,
    ) -> Result<(), End> {
        let (slices, flags, len) = (commit.slices, commit.flags, commit.len);
        let (loan, size) = (&mut self.lent[at].loan, self.layout.grain_size);
        let fits = len <= size && slices <= self.layout.total_slices;
        if !fits || !write_header(writer, loan, commit.header) {
            return Err(bad_record("a commit that does not fit the grain"));
        }
        let is_invalid = flags & FLAG_INVALID != 0;
        let is_whole = slices == self.layout.total_slices && !is_invalid;
        loan.set_flags(flags);
        if len < size && !is_invalid {
            loan.set_len(len).map_err(failed)?;
        }
        self.whole_grain_at = (loan.valid_slices() == 0 && is_whole).then_some(now.instant);

        // Held over the commit, so that whoever has read a grain finds it in the counters.
        let counters = self.counters.clone();
        let Some(mut counts) = counters.unless_stopped() else {
            return Ok(());
        };
        let published = match is_whole || is_invalid {
            false => loan.commit_slices(slices),
            true if is_invalid => self.take_back(at).map_or(Ok(()), GrainLoan::commit_invalid),
            true => self.take_back(at).map_or(Ok(()), GrainLoan::commit),
        };
        published.map_err(failed)?;
        let bytes = mem::take(&mut self.uncommitted_bytes);
        counts.count_media(commit.index, is_whole.into(), bytes, now.instant);
        if is_whole {
            counts.status.latency.record(latency);
            drop(counts);
            if let Some(on_grain) = &self.options.on_grain.0 {
                on_grain(commit.index, len);
            }
        }
        Ok(())
    }

    fn seek_to(&mut self, Seek { seek, index, lost }: Seek) -> Result<(), End> {
        if (self.options.lossless_from).is_some_and(|first| index != first || self.next.is_some()) {
            return Err(bad_record("a skip in a lossless flow"));
        }
        self.count_loss(lost, index.saturating_sub(1));
        while let Some(loan) = self.take_back(0) {
            // A begun grain that is skipped would otherwise keep its readers waiting for the rest.
            let is_begun = loan.valid_slices() > 0 && loan.index() < index;
            if is_begun && let Some(_counts) = self.counters.unless_stopped() {
                loan.commit_invalid().map_err(failed)?;
            }
        }
        (self.seek, self.next, self.uncommitted_bytes) = (seek, Some(index), 0);
        Ok(())
    }

    /// The next index, if the window and a lossless flow's consumers leave room for it.
    fn next_to_lend(&self) -> Option<u64> {
        let next = self.next?;
        let first = self.lent.front().map_or(next, |lent| lent.index);
        let limit = match self.options.lossless_from {
            Some(_) => (self.counters.lock().released).saturating_add(self.layout.slots.into()),
            None => u64::MAX,
        };
        (next - first < self.window.into() && next < limit).then_some(next)
    }

    /// Retires the next index's slot, unless an earlier link still has it.
    fn lend(&mut self, writer: &GrainWriter, now: Now) -> Result<bool, End> {
        let index = self.next.unwrap_or_default();
        let mut loan = match writer.open(index) {
            Ok(loan) => loan,
            Err(Error::Busy { .. }) if self.can_wait_for_slot(now) => return Ok(false),
            Err(error) => return Err(failed(error)),
        };
        // An earlier link may have left slices of this very grain, which are about to be written again.
        loan.clear();
        let place = self.ring.reserve(loan.slot());
        self.lent.push_back(Lent {
            index,
            exposed: None,
            loan,
            place,
        });
        (self.next, self.busy_since) = (Some(index + 1), None);
        Ok(true)
    }

    fn can_wait_for_slot(&mut self, now: Now) -> bool {
        let waited = now.instant - *self.busy_since.get_or_insert(now.instant);
        self.targets.is_none() || waited <= BUSY_SLOT_PATIENCE
    }

    pub fn give_credit(
        &mut self,
        channel: u32,
        writer: &GrainWriter,
        outbox: &mut Outbox,
        now: Now,
    ) -> Outcome {
        if let (Some(reported), Some(next)) = (&mut self.reported, self.next) {
            let delivered = self.lent.front().map_or(next, |lent| lent.index);
            let released = self.counters.lock().released;
            if mem::replace(reported, (delivered, released)) != (delivered, released) {
                let progress = Record::Progress {
                    delivered,
                    released,
                };
                outbox.send(channel, progress);
            }
        }
        while let Some(index) = self.next_to_lend().filter(|_| self.targets.is_none()) {
            if let Some(pause) = self.pause_before(index, writer, now) {
                return Ok(Some(pause));
            }
            if !self.lend(writer, now)? {
                return Ok(Some(BUSY_SLOT_POLL));
            }
            let (seek, to) = (self.seek, self.lent[self.lent.len() - 1].place.destination);
            outbox.send(channel, Record::Credit { seek, index, to });
        }
        Ok(None)
    }

    /// Now and then, leaves the ring whole for a moment.
    fn pause_before(&mut self, index: u64, writer: &GrainWriter, now: Now) -> Option<Duration> {
        let (last, period) = (self.whole_grain_at?, writer.info().rate.period());
        let paused_at = *self.paused_at.get_or_insert(last);
        let is_due = !writer.may_open_ahead(index) && now.instant - paused_at > BETWEEN_PAUSES;
        let until = match (is_due, self.lent.is_empty()) {
            _ if self.options.lossless_from.is_some() => return None,
            (true, false) => return Some(period),
            (true, true) => last + WHOLE_RING_PAUSE.min(period / 4),
            // One grain only at first, so that the reader finds the next oldest too.
            (false, false) => paused_at + period / 2,
            (false, true) => return None,
        };
        if until > now.instant {
            return Some(until - now.instant);
        } else if is_due {
            self.paused_at = Some(now.instant);
        }
        None
    }
}

impl Drop for GrainReceiver {
    /// Lanes must let go of the ring's buffers before those are freed.
    fn drop(&mut self) {
        self.lent.iter_mut().for_each(|lent| lent.exposed = None);
    }
}
