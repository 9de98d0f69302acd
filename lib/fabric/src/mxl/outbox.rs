//! One session's transfers to one target, from being queued to being delivered.
//!
//! Transfers are numbered from 0 and pass three marks in order: `posted` once all their media
//! writes are with the provider, `noted` once their note is, `retired` once all have completed.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use grainline::raw::SlotStamp;
use grainline_ofi::{Endpoint, Peer, Segment, Write, random_key, sys};

use super::destination::Destination;
use super::error::Result;
use super::guard::{self, Credit, NOTE, Note, Reply, UNCOMMITTED};
use super::plan::{self, FLAG_INVALID, HEADER, SAMPLES_HEADER, Spans};
use super::port::{Buffer, Port};
use super::source::{Grains, Samples, Source};
use super::target_info::Mailbox;
use crate::Provider;

/// A stripe shorter than this gains less from its own lane than its write costs.
const SHORTEST_STRIPE: usize = 128 << 10;
/// On `tcp` longer writes are slower. Only where they need no acknowledgement is cutting them free.
const TCP_PIECE: usize = 512 << 10;
/// How many transfers may follow one whose note is still due, so that the wire stays busy.
const LOOKAHEAD: u64 = 4;

/// Where a session's writes go.
pub(super) struct Wire<'a> {
    pub lanes: &'a [Endpoint],
    pub peer: Peer,
    /// Our own address, on a datagram provider.
    pub name: &'a [u8],
}

#[derive(Clone, Copy)]
enum Mode {
    /// MXL's wire: the last write carries the immediate data.
    Plain,
    /// The media, then the source check, then a note.
    Noted(Mailbox),
    /// A checked copy of the media behind its note.
    Enclosed(Mailbox),
}

#[derive(Clone, Default)]
struct Transfer {
    index: u64,
    flags: u32,
    source_slot: u32,
    /// The target's slot, or its entry of samples.
    slot: usize,
    slices: Range<u16>,
    spans: Spans,
    /// The source's state before the first write.
    stamp: Option<SlotStamp>,
    lost: bool,
    in_flight: u32,
}

/// What the target has been sent of the grain in one of its slots.
#[derive(Clone, Default)]
struct Slot {
    queued: Option<(u64, u16)>,
    /// How many notes the target must have answered before a new grain may land here.
    busy_until: u64,
    /// Some of the grain was overwritten at the source, so the rest cannot redeem it.
    spoiled: bool,
}

/// The counts that outlive a session.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub delivered: u64,
    pub lost: u64,
}

pub(super) struct Outbox {
    pub reply: Reply,
    pub tally: Tally,
    /// When the target last showed life, or the queue last stopped being empty.
    pub last_heard: Instant,
    destination: Arc<Destination>,
    mode: Mode,
    /// For each transfer, a note and then the bytes that we copied: a header, or all the media.
    buffer: Buffer,
    stride: usize,
    transfers: Vec<Transfer>,
    slots: Vec<Slot>,
    queued: u64,
    posted: u64,
    noted: u64,
    retired: u64,
    answered: u64,
    next_lane: usize,
}

impl Outbox {
    pub fn new(
        port: &Port,
        source: &Source,
        destination: Arc<Destination>,
        token: u16,
    ) -> Result<Self> {
        let (whole, can_enclose) = match source {
            Source::Grains(grains) => (HEADER + grains.layout.grain_size, grains.in_host_memory()),
            Source::Samples(samples) => (
                SAMPLES_HEADER + samples.bytes(destination.max_samples),
                true,
            ),
        };
        let (mode, body) = match (destination.mailbox, source) {
            (Some(mailbox), _) if can_enclose && NOTE + whole <= mailbox.stride as usize => {
                (Mode::Enclosed(mailbox), whole)
            }
            (Some(mailbox), Source::Grains(_)) => (Mode::Noted(mailbox), HEADER),
            (None, Source::Grains(_)) => (Mode::Plain, HEADER),
            (_, Source::Samples(_)) => (Mode::Plain, whole),
        };
        let stride = (NOTE + body).next_multiple_of(64);
        let depth = match (mode, source) {
            // More would overwrite entries that the target cannot have read yet.
            (Mode::Plain, Source::Samples(_)) => guard::entries(stride).min(destination.slots()),
            _ => guard::entries(stride),
        };
        let credits = &port.scratch.region;
        Ok(Self {
            reply: Reply {
                session: random_key(),
                address: credits.remote_address(),
                key: credits.key(),
                token,
            },
            tally: Tally::default(),
            last_heard: Instant::now(),
            mode,
            buffer: Buffer::new(&port.domain, depth * stride, sys::FI_WRITE)?,
            stride,
            transfers: vec![Transfer::default(); depth],
            slots: vec![Slot::default(); destination.slots()],
            destination,
            queued: 0,
            posted: 0,
            noted: 0,
            retired: 0,
            answered: 0,
            next_lane: 0,
        })
    }

    pub fn backlog(&self) -> u64 {
        self.queued - self.retired
    }

    /// Whether a write has yet to be posted, which takes a completion or a credit first.
    pub fn is_waiting(&self) -> bool {
        self.noted < self.queued
    }

    pub fn is_full(&self) -> bool {
        self.backlog() == self.transfers.len() as u64
    }

    fn entry(&self, sequence: u64) -> usize {
        (sequence % self.transfers.len() as u64) as usize
    }

    fn body(&self, entry: usize) -> usize {
        entry * self.stride + NOTE
    }

    fn slot_of(&self, index: u64) -> usize {
        (index % self.slots.len() as u64) as usize
    }

    /// Where a transfer has to start for the target to be left with no hole. `held` is the grain
    /// that the source slot holds.
    pub fn first_slice(&self, index: u64, held: u64, start: u16) -> u16 {
        match self.slots[self.slot_of(index)].queued {
            Some((grain, end)) if grain == held && start >= end => end,
            // Slices that readers may be using can be written again only after retiring the grain.
            Some((grain, _)) if grain == held && matches!(self.mode, Mode::Plain) => start,
            _ => 0,
        }
    }

    /// Queues slices of the grain that `stamp` found in the slot of `index`. The queue is not full.
    pub fn push_grain(
        &mut self,
        grains: &Grains,
        index: u64,
        stamp: &SlotStamp,
        slices: Range<u16>,
    ) {
        let slices = self.first_slice(index, stamp.index(), slices.start)..slices.end;
        let mut transfer = Transfer {
            index: stamp.index(),
            flags: stamp.flags(),
            source_slot: grains.layout.slot_of(index),
            slot: self.slot_of(index),
            spans: Spans::of(&grains.layout, slices.clone()),
            slices,
            ..Transfer::default()
        };
        self.slots[transfer.slot].queued = Some((transfer.index, transfer.slices.end));
        let body = self.body(self.entry(self.queued));
        if matches!(self.mode, Mode::Enclosed(_)) {
            transfer.spans.iter().fold(body, |at, span| {
                grains.copy(transfer.source_slot, span.clone(), &self.buffer, at);
                at + span.len()
            });
        } else if transfer.slices.start == 0 {
            grains.copy(transfer.source_slot, 0..HEADER, &self.buffer, body);
        }
        if !grains.holds(transfer.source_slot, stamp) {
            self.give_up(grains, &mut transfer, body);
        } else if transfer.slices.start == 0 {
            self.finish_header(grains, &transfer, body);
        } else if matches!(self.mode, Mode::Plain) && transfer.slices.is_empty() {
            // An empty range is announced too. `shm` 1.17 loses an empty write, so repeat the header's version.
            self.finish_header(grains, &transfer, body);
            transfer.spans = Spans::single(size_of::<u32>());
        }
        self.push(transfer);
    }

    /// Turns a transfer whose source has been overwritten into the header of an invalid grain.
    fn give_up(&self, grains: &Grains, transfer: &mut Transfer, body: usize) {
        transfer.lost = true;
        transfer.flags = FLAG_INVALID;
        transfer.slices = 0..0;
        transfer.spans = Spans::single(HEADER);
        self.buffer.zero(body, HEADER);
        self.finish_header(grains, transfer, body);
    }

    fn finish_header(&self, grains: &Grains, transfer: &Transfer, body: usize) {
        let (index, flags) = match self.mode {
            Mode::Plain => (transfer.index, transfer.flags),
            _ => (UNCOMMITTED, 0),
        };
        self.buffer
            .store(body, &plan::retiring_header(&grains.layout, index, flags));
    }

    /// Queues a copy of the `count` samples before `end`. The queue is not full.
    pub fn push_samples(&mut self, samples: &Samples, end: u64, count: usize) {
        let body = self.body(self.entry(self.queued));
        self.buffer.store(body, &end.to_ne_bytes());
        self.buffer.store(body + 8, &(count as u64).to_ne_bytes());
        let lost = !samples.copy(end, count, &self.buffer, body + SAMPLES_HEADER);
        let spans = Spans::single(SAMPLES_HEADER + samples.bytes(count));
        self.push(Transfer {
            slot: self.slot_of(self.queued),
            spans,
            lost,
            ..Transfer::default()
        });
    }

    fn push(&mut self, transfer: Transfer) {
        if self.backlog() == 0 {
            self.last_heard = Instant::now();
        }
        let entry = self.entry(self.queued);
        self.transfers[entry] = transfer;
        self.queued += 1;
    }

    /// A write of the transfer in `entry` has completed.
    pub fn complete(&mut self, entry: usize) {
        if let Some(transfer) = self.transfers.get_mut(entry) {
            transfer.in_flight = transfer.in_flight.saturating_sub(1);
        }
        self.last_heard = Instant::now();
    }

    pub fn credit(&mut self, credit: Credit) {
        self.answered = credit.widen(self.answered, self.noted);
        self.last_heard = Instant::now();
    }

    /// Posts whatever may be posted now, and retires what has been delivered.
    pub fn pump(&mut self, port: &Port, wire: &Wire<'_>, source: &Source) -> Result<()> {
        let ordered = port.is_ordered() && wire.lanes.len() == 1;
        // On `tcp` the socket's buffer keeps the wire busy, and a note should not queue behind a grain.
        let lookahead = if port.provider == Provider::Tcp {
            0
        } else {
            LOOKAHEAD
        };
        loop {
            while self.noted < self.posted && self.post_note(wire, source)? {
                self.noted += 1;
            }
            while self.retired < self.noted
                && self.transfers[self.entry(self.retired)].in_flight == 0
            {
                let lost = self.transfers[self.entry(self.retired)].lost;
                *(if lost {
                    &mut self.tally.lost
                } else {
                    &mut self.tally.delivered
                }) += 1;
                self.retired += 1;
            }
            let may_start = if ordered {
                self.posted <= self.noted + lookahead
            } else {
                self.posted == self.retired
            };
            if self.posted == self.queued
                || !may_start
                || !self.post_media(port, wire, source, ordered)?
            {
                return Ok(());
            }
            self.posted += 1;
        }
    }

    /// Whether the next transfer may touch the target's memory yet.
    fn admit(&mut self, source: &Source) -> bool {
        let entry = self.entry(self.posted);
        if let Mode::Noted(mailbox) | Mode::Enclosed(mailbox) = self.mode
            && self.posted >= self.answered + u64::from(mailbox.entries)
        {
            return false;
        }
        let (Source::Grains(grains), Mode::Plain | Mode::Noted(_)) = (source, self.mode) else {
            return true;
        };
        let mut transfer = self.transfers[entry].clone();
        let stamp = grains.stamp(transfer.source_slot);
        if stamp.index() != transfer.index && !transfer.lost {
            self.give_up(grains, &mut transfer, self.body(entry));
        }
        let slot = &mut self.slots[transfer.slot];
        let admitted = matches!(self.mode, Mode::Plain)
            || transfer.slices.start > 0
            || self.answered >= slot.busy_until;
        if admitted {
            slot.busy_until = self.posted + 1;
            transfer.stamp = Some(stamp);
        }
        self.transfers[entry] = transfer;
        admitted
    }

    /// Posts the next transfer's writes, and says whether all of them are out.
    fn post_media(
        &mut self,
        port: &Port,
        wire: &Wire<'_>,
        source: &Source,
        ordered: bool,
    ) -> Result<bool> {
        let entry = self.entry(self.posted);
        if self.transfers[entry].stamp.is_none() && !self.admit(source) {
            return Ok(false);
        }
        if matches!(self.mode, Mode::Enclosed(_)) {
            return Ok(true);
        }
        let (plain, body) = (matches!(self.mode, Mode::Plain), self.body(entry));
        let transfer = &mut self.transfers[entry];
        let mut limit = port.info().max_message_size();
        if port.provider == Provider::Tcp && ordered && !plain {
            limit = limit.min(TCP_PIECE);
        }
        if wire.lanes.len() > 1 {
            limit = limit.min(
                transfer
                    .spans
                    .len()
                    .div_ceil(wire.lanes.len())
                    .max(SHORTEST_STRIPE),
            );
        }
        let lone_header = matches!(source, Source::Grains(grains)
            if self.destination.split || grains.payloads.on_device() || port.info().iov_limit() < 2 || !(ordered || plain));
        loop {
            let Some(span) = transfer.spans.next(limit, lone_header) else {
                return Ok(true);
            };
            let last = span.len() == transfer.spans.len();
            // Where writes can overtake, the header lands before the media, and the media before its announcement.
            let follows_header = !plain && span.start == HEADER && transfer.slices.start == 0;
            if !ordered && transfer.in_flight > 0 && (follows_header || (plain && last)) {
                return Ok(false);
            }
            let mut local = [Segment::default(); 2];
            let (count, data) = match source {
                Source::Samples(_) => {
                    local[0] = self.buffer.segment(body + span.start, span.len());
                    (1, transfer.slot as u32)
                }
                Source::Grains(grains) => {
                    let mut count = 0;
                    if span.start < HEADER {
                        local[0] = self
                            .buffer
                            .segment(body + span.start, span.end.min(HEADER) - span.start);
                        count += 1;
                    }
                    if span.end > HEADER {
                        local[count] = grains.payloads.segment(
                            transfer.source_slot,
                            span.start.max(HEADER) - HEADER..span.end - HEADER,
                        );
                        count += 1;
                    }
                    (
                        count,
                        plan::announce(transfer.slot as u32, transfer.slices.end),
                    )
                }
            };
            let (remote_address, key) = self.destination.locate(transfer.slot, span.start);
            let write = Write {
                local: &local[..count],
                peer: wire.peer,
                remote_address,
                key,
                data: (plain && last).then_some(data),
                // A note that cannot overtake needs only the source to have been read.
                flags: if ordered && !plain {
                    sys::FI_INJECT_COMPLETE
                } else {
                    sys::FI_DELIVERY_COMPLETE
                },
                context: context(self.reply.token, entry),
            };
            // SAFETY: a session closes its endpoints before its buffer and the source's registrations.
            if !unsafe { wire.lanes[self.next_lane].write(&write) }? {
                return Ok(false);
            }
            self.next_lane = (self.next_lane + 1) % wire.lanes.len();
            transfer.in_flight += 1;
            transfer.spans.advance(&span);
            if last {
                return Ok(true);
            }
        }
    }

    /// Commits the oldest transfer that has no note, once its source has been read.
    fn post_note(&mut self, wire: &Wire<'_>, source: &Source) -> Result<bool> {
        let (Mode::Noted(mailbox) | Mode::Enclosed(mailbox)) = self.mode else {
            return Ok(true);
        };
        let entry = self.entry(self.noted);
        let transfer = &mut self.transfers[entry];
        if transfer.in_flight > 0 {
            return Ok(false);
        }
        if let Source::Grains(grains) = source {
            let slot = &mut self.slots[transfer.slot];
            transfer.lost |= transfer
                .stamp
                .is_some_and(|stamp| !grains.holds(transfer.source_slot, &stamp));
            transfer.lost |= slot.spoiled && transfer.slices.start > 0;
            slot.spoiled = transfer.lost;
            if transfer.lost {
                transfer.flags |= FLAG_INVALID;
            }
        }
        let note = Note {
            reply: self.reply,
            sequence: self.noted,
            index: transfer.index,
            flags: transfer.flags,
            slot: transfer.slot as u16,
            start: transfer.slices.start,
            end: if transfer.lost {
                0
            } else {
                transfer.slices.end
            },
            enclosed: matches!(self.mode, Mode::Enclosed(_)),
        };
        self.buffer
            .store(entry * self.stride, &note.encode(wire.name));
        let place = (self.noted % u64::from(mailbox.entries)) as u16;
        let write = Write {
            // By now only media that is to be enclosed is left in the spans.
            local: &[self
                .buffer
                .segment(entry * self.stride, NOTE + transfer.spans.len())],
            peer: wire.peer,
            remote_address: mailbox
                .base
                .wrapping_add(u64::from(place) * u64::from(mailbox.stride)),
            key: mailbox.key,
            data: Some(guard::announce(place)),
            flags: sys::FI_DELIVERY_COMPLETE,
            context: context(self.reply.token, entry),
        };
        // SAFETY: a session closes its endpoints before its buffer.
        let posted = unsafe { wire.lanes[0].write(&write) }?;
        transfer.in_flight += u32::from(posted);
        Ok(posted)
    }
}

/// What a completion brings back: its session's token, and an entry of that session's queue.
pub(super) fn context(token: u16, entry: usize) -> usize {
    usize::from(token) << 16 | entry
}

pub(super) fn from_context(context: usize) -> (u16, usize) {
    ((context >> 16) as u16, context & 0xffff)
}
