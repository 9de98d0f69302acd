//! The sending side of one flow of grains: which bytes to send next, and when to give up on some.
//!
//! On a stream, grains that are about to be overwritten are copied aside, so that a stall of the
//! network costs nothing. Once that backlog is too old or too large it is dropped. From then on,
//! until the link keeps up again, the newest grain is sent whenever the last one has gone.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{Format, Grain, GrainLayout, GrainReader};

use super::congestion::Congestion;
use super::overrun::{LossTracker, RingContents, Skip};
use super::queue::{PendingCommit, SendQueue, Step};
use super::{AT_ONCE, Conditions};
use crate::protocol::record::{Commit, MAX_RECORD_MEDIA, Request, Seek, Start};
use crate::protocol::{COPY_POLL, Counters, MAX_WINDOW, Now, Order, Outbox, Record, Violation};
use crate::staging::{Destination, Ring, target_key};
use crate::status::End;

/// With this many writes waiting for a lane, new slices are left to gather into larger ranges.
const QUEUE_AHEAD: usize = 4;
/// Where credit is implied, up to this much of a data grain goes in records, ahead of all video.
const MAX_INLINE_DATA: usize = 64 << 10;

/// A grain that there is credit for.
struct Open {
    index: u64,
    destination: Destination,
    first_view: Option<Grain>,
    queued_slices: u16,
    is_queued: bool,
}

pub(super) struct GrainSender {
    channel: u32,
    // Declared before the reader: its ring must be dropped while the slots are still mapped.
    pub queue: SendQueue,
    reader: GrainReader,
    layout: GrainLayout,
    counters: Arc<Counters>,
    window: u64,
    replica_slots: u64,
    eager: bool,
    lossless: bool,
    /// Until the first seek.
    start: Option<Start>,
    /// Whether the source was seen before its first commit, so that all of it is wanted.
    saw_empty: bool,
    losses: LossTracker,
    seek: u32,
    /// Consecutive indices from the first that is not wholly queued, ending before `next_credit`.
    open: VecDeque<Open>,
    next_credit: u64,
    last_serial: u32,
    seen_head: Option<u64>,
    newest_queued: Option<Grain>,
    /// The last whole grain queued, which outlasts a seek.
    last_whole: Option<u64>,
    /// For each slot, its grain's last commit, and when we last saw it as the head.
    committed_at: Vec<(u64, Instant)>,
    ranges: Vec<Range<usize>>,
    uncommitted_bytes: usize,
    /// The length of the last grain sent.
    pub grain_len: usize,
    congestion: Congestion,
}

impl GrainSender {
    pub fn new(
        channel: u32,
        reader: GrainReader,
        ring: Ring,
        counters: Arc<Counters>,
        request: &Request,
        link: &Conditions,
    ) -> Self {
        let (layout, window) = (*reader.layout(), request.window.clamp(1, MAX_WINDOW).into());
        let is_video = reader.info().format == Format::Video;
        Self {
            channel,
            queue: SendQueue::new(ring, link.implies_credit().then_some(window)),
            reader,
            layout,
            congestion: Congestion::new(channel, counters.clone()),
            counters,
            window,
            replica_slots: request.slots.max(1).into(),
            eager: request.eager,
            lossless: matches!(request.start, Start::Lossless(_)),
            start: Some(request.start),
            saw_empty: false,
            losses: LossTracker::default(),
            seek: 0,
            open: VecDeque::with_capacity(window as usize),
            next_credit: 0,
            last_serial: 0,
            seen_head: None,
            newest_queued: None,
            last_whole: None,
            committed_at: vec![(0, Instant::now()); layout.slots as usize],
            ranges: Vec::with_capacity(4),
            uncommitted_bytes: 0,
            grain_len: if is_video { layout.grain_size } else { 0 },
        }
    }

    pub fn handle_credit(
        &mut self,
        seek: u32,
        index: u64,
        to: Destination,
    ) -> Result<(), Violation> {
        if seek != self.seek {
            return Ok(());
        }
        let is_full = self.open.len() as u64 >= self.window;
        if self.start.is_some() || index != self.next_credit || is_full {
            return Err(Violation("a credit out of turn"));
        }
        self.add_credit(to);
        Ok(())
    }

    fn add_credit(&mut self, destination: Destination) {
        self.open.push_back(Open {
            index: self.next_credit,
            destination,
            first_view: None,
            queued_slices: 0,
            is_queued: false,
        });
        self.next_credit = self.next_credit.saturating_add(1);
    }

    /// Where credit is implied, takes it for the indices below `limit`.
    fn take_credit(&mut self, limit: u64, link: &Conditions) {
        while link.implies_credit()
            && self.next_credit < limit
            && (self.open.len() as u64) < self.window
        {
            self.last_serial = self.last_serial % u32::MAX + 1;
            let key = target_key(self.channel, self.last_serial);
            self.add_credit(Destination::of_key(key));
        }
    }

    pub fn is_too_slow(&self) -> bool {
        self.congestion.is_too_slow()
    }

    fn drops_backlog(&self) -> bool {
        self.congestion
            .drops_backlog(self.reader.info().rate.period())
    }

    /// Whether all that the source has committed is on its way.
    pub fn is_drained(&self) -> bool {
        !self.lossless && !self.is_waiting() && self.reader.head() == self.seen_head
    }

    fn is_waiting(&self) -> bool {
        !self.queue.is_empty() || self.seen_head.is_some_and(|head| head >= self.next_credit)
    }

    /// Does all that can be done now, and says how soon to come back unprompted.
    pub fn advance(
        &mut self,
        link: &Conditions,
        outbox: &mut Outbox,
        now: Now,
    ) -> Result<Option<Duration>, End> {
        self.settle(outbox, now)?;
        let mut has_more = match self.lossless {
            true => self.queue_orders(link, outbox, now).map(|()| false)?,
            false => self.follow(link, outbox, now)?,
        };
        self.queue.stage()?;
        if link.is_stream() && !self.lossless {
            has_more |= self.save_backlog(link, outbox, now)?;
        }
        has_more |= !self.settle(outbox, now)?;
        self.congestion.end_turn(self.is_waiting(), outbox, now);
        let is_copying = self.queue.is_next_ready()? == Some(false);
        Ok(has_more
            .then_some(AT_ONCE)
            .or(is_copying.then_some(COPY_POLL)))
    }

    /// Queues what the source has committed and the receiver has room for. Says if there is more.
    fn follow(&mut self, link: &Conditions, outbox: &mut Outbox, now: Now) -> Result<bool, End> {
        let Some(head) = self.reader.head() else {
            self.saw_empty = true;
            return Ok(false);
        };
        let oldest = |reader| RingContents::of(reader, head).oldest;
        match self.start.take() {
            Some(Start::Resume(index)) if self.saw_empty => {
                let oldest = oldest(&self.reader);
                self.seek_to(oldest, oldest.saturating_sub(index));
            }
            Some(Start::Resume(index)) if index <= head.saturating_add(1) => self.seek_to(index, 0),
            Some(start) if self.saw_empty || matches!(start, Start::Oldest) => {
                self.seek_to(oldest(&self.reader), 0);
            }
            Some(_) => self.seek_to(head, 0),
            None if self.is_written_again(head) => self.seek_to(head, 0),
            None => {}
        }
        self.note_commit_times(head, now);
        let next = self.first_unseen();
        if let Some(skip) = self.losses.watch_grains(&self.reader, next) {
            self.seek_to(skip.to, skip.lost);
            self.congestion.note_overrun(skip.lost, outbox, now);
        } else if link.is_stream()
            && self.drops_backlog()
            && next < head
            && self.is_stale(next, now)
        {
            let skip = self.losses.skip_grains(&self.reader, next);
            self.skip(skip, outbox, now);
        }

        let mut at = 0;
        loop {
            if !self.settle(outbox, now)? {
                return Ok(true);
            }
            self.take_credit(head.saturating_add(1), link);
            let open = self.open.get(at);
            if !open.is_some_and(|open| self.is_due(open, head, link)) {
                return Ok(false);
            }
            self.queue_grain(at, head, link, outbox);
            at += 1;
            while self.open.pop_front_if(|open| open.is_queued).is_some() {
                at = 0;
            }
        }
    }

    /// On a link that is too slow: whether it is free for a grain, and a newer one is better.
    fn is_stale(&self, index: u64, now: Now) -> bool {
        let (_, seen_at) = self.committed_at[self.layout.slot_of(index) as usize];
        let is_old = now.instant - seen_at > self.reader.info().rate.period() * 3 / 2;
        self.queue.unposted_writes() == 0
            && self.open.iter().all(|open| open.first_view.is_none())
            && (is_old || self.evicts_last_whole(index))
    }

    /// Whether the grain would take the slot of the last one sent, which readers then never see.
    fn evicts_last_whole(&self, index: u64) -> bool {
        let slots = self.replica_slots;
        slots > 1
            && (self.last_whole)
                .is_some_and(|last| index > last && (index - last).is_multiple_of(slots))
    }

    fn is_due(&self, open: &Open, head: u64, link: &Conditions) -> bool {
        let waiting = self.queue.unposted_writes();
        if open.index > head {
            false
        } else if !link.is_stream() {
            waiting < QUEUE_AHEAD
        } else if self.drops_backlog() && open.first_view.is_none() {
            waiting == 0 && !self.evicts_last_whole(open.index)
        } else {
            waiting < QUEUE_AHEAD || head - open.index >= self.safe_distance()
        }
    }

    /// How far the head may get ahead of a grain before that is copied aside.
    fn safe_distance(&self) -> u64 {
        let distance = u64::from(self.layout.slots - 1) * 2 / 3;
        distance.max((!self.drops_backlog()).into())
    }

    fn queue_grain(&mut self, at: usize, head: u64, link: &Conditions, outbox: &mut Outbox) {
        let (index, queued_slices) = (self.open[at].index, self.open[at].queued_slices);
        if self.open[at].is_queued {
            return;
        }
        let found = self.reader.try_get_slices(index, 1).ok();
        let found = found.filter(Grain::is_intact);
        let is_in_ring = found.is_some();
        let is_new = |grain: &Grain| grain.is_invalid() || grain.valid_slices() > queued_slices;
        if let Some(grain) = found.filter(is_new) {
            if !grain.is_invalid() {
                let (len, slices) = (grain.len(), queued_slices..grain.valid_slices());
                let ranges = self.layout.byte_ranges(slices);
                (self.ranges).extend(ranges.map(|bytes| bytes.start.min(len)..bytes.end.min(len)));
            }
            let committed_at = self.committed_at[grain.slot() as usize];
            self.queue_ranges(at, grain, committed_at, link, outbox);
        }
        // No grain further on can be opened while this one is.
        let reach = self.window.min(self.layout.slots.into());
        if !self.open[at].is_queued && head - index >= reach {
            let was_passed = self.open.iter().skip(at).any(|later| later.is_queued);
            let lost = !is_in_ring && !was_passed;
            self.open[at].is_queued = true;
            self.queue.push(Step::Abandon { index, lost });
        }
    }

    /// Queues `self.ranges` of an open grain, and their commit.
    fn queue_ranges(
        &mut self,
        at: usize,
        grain: Grain,
        (committed_at, due): (u64, Instant),
        link: &Conditions,
        outbox: &mut Outbox,
    ) {
        let len: usize = self.ranges.iter().map(Range::len).sum();
        let is_small = match self.reader.info().format {
            Format::Video => self.layout.grain_size <= MAX_RECORD_MEDIA,
            _ => len <= MAX_INLINE_DATA,
        };
        let is_inline = is_small
            && link.takes_inline()
            && self.queue.is_empty()
            && self.queue.ring.is_plain_memory();
        let open = &mut self.open[at];
        for range in self.ranges.drain(..) {
            if !is_inline {
                (self.queue).push_writes(&grain, range, open.destination, due, link);
                continue;
            }
            let part = self.queue.ring.part(grain.slot(), range.clone());
            // SAFETY: the slot is mapped host memory. Its bytes are plain data, checked afterwards.
            let all =
                unsafe { std::slice::from_raw_parts(part.address() as *const u8, part.len()) };
            let offsets = (range.start..).step_by(MAX_RECORD_MEDIA);
            for (offset, bytes) in offsets.zip(all.chunks(MAX_RECORD_MEDIA)) {
                let index = open.index;
                let record = Record::Bytes {
                    index,
                    offset,
                    bytes,
                };
                outbox.send_later(self.channel, record);
            }
            self.uncommitted_bytes += all.len();
        }
        let commit = PendingCommit {
            first_view: open.first_view.get_or_insert_with(|| grain.clone()).clone(),
            grain,
            committed_at,
            len: 0,
            header: Vec::new(),
        };
        (open.queued_slices, open.is_queued) = (commit.grain.valid_slices(), commit.is_last());
        if commit.is_last() {
            self.last_whole = Some(open.index);
            self.newest_queued = Some(commit.grain.clone());
        }
        self.queue.push(Step::Commit(commit));
    }

    /// Queues the grains that the owner of a lossless flow has asked to send.
    fn queue_orders(
        &mut self,
        link: &Conditions,
        outbox: &mut Outbox,
        now: Now,
    ) -> Result<(), End> {
        if let Some(Start::Lossless(first)) = self.start.take() {
            self.seek_to(first, 0);
        }
        loop {
            self.settle(outbox, now)?;
            let released = self.counters.lock().released;
            self.take_credit(released.saturating_add(self.replica_slots), link);
            let Some(expected) = self.open.front().map(|open| open.index) else {
                return Ok(());
            };
            let mut counts = self.counters.lock();
            let index = loop {
                match counts.orders.pop_front() {
                    Some(Order::Bytes(bytes)) => self.ranges.push(bytes),
                    Some(Order::Grain(index)) => break index,
                    None => return Ok(()),
                }
            };
            drop(counts);
            if index != expected {
                return Err(End::Failed(format!(
                    "grain {index} was sent, but the receiver expects {expected}"
                )));
            }
            let grain = self.reader.try_get(index);
            let grain = grain.map_err(|error| End::Failed(error.to_string()))?;
            self.queue_ranges(0, grain, (now.tai, now.instant), link, outbox);
            self.open.pop_front();
        }
    }

    /// Copies aside some of what the writer is about to overwrite, and says if there may be more.
    fn save_backlog(
        &mut self,
        link: &Conditions,
        outbox: &mut Outbox,
        now: Now,
    ) -> Result<bool, End> {
        let (Some(since), Some(head)) = (self.queue.waiting_since(), self.seen_head) else {
            return Ok(false);
        };
        let Some(newest) = head.checked_sub(self.safe_distance()) else {
            return Ok(false);
        };
        let has_saved = self.queue.save(newest, &link.saved_bytes)?;
        let is_too_much =
            now.instant - since > link.max_delay() || (has_saved && link.has_saved_too_much());
        if is_too_much && let Some(dropped) = self.queue.drop_backlog() {
            self.last_whole = dropped.checked_sub(1);
            let skip = (self.losses).skip_grains(&self.reader, dropped.min(self.first_open()));
            self.skip(skip, outbox, now);
        }
        Ok(has_saved)
    }

    /// Checks the source, and turns finished steps into records. `false` means that a grain was
    /// overwritten, and that the flow has gone back to it. If it is gone, it is skipped from there.
    fn settle(&mut self, outbox: &mut Outbox, now: Now) -> Result<bool, End> {
        let overwritten = self.queue.check(&self.reader)?;
        match overwritten {
            Some(index) if self.lossless => {
                return Err(End::Failed(format!(
                    "grain {index} was overwritten before it had been sent"
                )));
            }
            Some(index) => self.seek_to(index.min(self.first_open()), 0),
            None => {}
        }
        while let Some(step) = self.queue.pop_finished() {
            self.report(step, outbox, now);
        }
        Ok(overwritten.is_none())
    }

    /// Lets the posted writes of a flow that is ending leave.
    pub fn wind_down(&mut self, outbox: &mut Outbox, now: Now) {
        self.queue.truncate(0);
        while let Some(step) = self.queue.pop_finished() {
            self.report(step, outbox, now);
        }
    }

    fn report(&mut self, step: Step, outbox: &mut Outbox, now: Now) {
        match step {
            Step::Write(write) => {
                let record = Record::Wrote {
                    ticket: write.ticket,
                    index: write.index,
                    offset: write.bytes.start,
                    len: write.bytes.len(),
                };
                outbox.send_later(self.channel, record);
                outbox.is_urgent |= self.eager;
                self.uncommitted_bytes += write.bytes.len();
            }
            Step::Commit(pending) => {
                let (grain, index) = (&pending.grain, pending.grain.index());
                let commit = Commit {
                    index,
                    slices: grain.valid_slices(),
                    flags: grain.flags(),
                    len: pending.len,
                    committed_at: pending.committed_at,
                    header: &pending.header,
                };
                outbox.send(self.channel, Record::Commit(commit));
                (self.queue.spare_header, self.grain_len) = (pending.header, pending.len);
                let bytes = mem::take(&mut self.uncommitted_bytes);
                self.counters.update(|counts| {
                    counts.count_media(index, grain.is_complete().into(), bytes, now.instant);
                    counts.sent = index.saturating_add(1);
                });
            }
            Step::Abandon { index, lost } => {
                outbox.send(self.channel, Record::Abandon { index, lost });
                self.counters.lock().count_loss(lost.into());
            }
            Step::Seek(seek) => {
                outbox.send(self.channel, Record::Seek(seek));
                self.counters.lock().count_loss(seek.lost);
                self.uncommitted_bytes = 0;
            }
        }
    }

    fn first_open(&self) -> u64 {
        (self.open.front()).map_or(self.next_credit, |open| open.index)
    }

    /// Passes over grains that the writer has left unfinished while it finished later ones.
    fn first_unseen(&self) -> u64 {
        let last_queued = self.open.iter().rfind(|open| open.is_queued);
        last_queued.map_or(self.first_open(), |open| open.index.saturating_add(1))
    }

    /// Whether the writer has gone back to a grain that we are done with, and committed it anew.
    fn is_written_again(&self, head: u64) -> bool {
        let is_replaced = |queued: &Grain| {
            queued.index() == head
                && !queued.is_intact()
                && (self.reader.try_get_slices(head, 1)).is_ok_and(|grain| grain.is_intact())
        };
        head < self.first_open()
            && (self.seen_head > Some(head) || self.newest_queued.as_ref().is_some_and(is_replaced))
    }

    fn skip(&mut self, Skip { to, lost }: Skip, outbox: &mut Outbox, now: Now) {
        self.seek_to(to, lost);
        self.congestion.note_loss(lost, outbox, now);
    }

    /// Goes on from `index`, after what is queued already.
    fn seek_to(&mut self, index: u64, lost: u64) {
        self.open.clear();
        (self.newest_queued, self.next_credit) = (None, index);
        self.seek = self.seek.wrapping_add(1);
        let seek = self.seek;
        self.queue.push(Step::Seek(Seek { seek, index, lost }));
    }

    fn note_commit_times(&mut self, head: u64, now: Now) {
        let last_write = self.reader.runtime().last_write;
        let ring_start = head.saturating_sub(u64::from(self.layout.slots) - 1);
        let first_new = self.seen_head.map_or(0, |seen| seen.saturating_add(1));
        for index in first_new.clamp(ring_start, head)..=head {
            self.committed_at[self.layout.slot_of(index) as usize] = (last_write, now.instant);
        }
        self.seen_head = Some(head);
    }
}
