//! Handing a session's queued transfers to the provider, in an order that keeps the replica right.

use grainline_ofi::{Segment, Write, sys};
use zerocopy::IntoBytes;

use super::{Mode, SendQueue};
use crate::carrier::ofi::Lane;
use crate::mxl::error::Result;
use crate::mxl::guard_messages::{self as guard, COMMIT};
use crate::mxl::local_interface::LocalInterface;
use crate::mxl::source::Source;
use crate::mxl::wire::{self, FLAG_INVALID, HEADER};
use crate::{Path, Provider};

/// A stripe shorter than this gains less from its own lane than its write costs.
const SHORTEST_STRIPE: usize = 128 << 10;
/// How many transfers may follow one whose commit is still due, so that the wire stays busy.
const LOOKAHEAD: u64 = 4;

impl SendQueue {
    /// Posts whatever may be posted now, and retires what has been delivered.
    pub fn pump(
        &mut self,
        interface: &LocalInterface,
        lanes: &mut [Lane],
        source: &Source,
    ) -> Result<()> {
        let ordered = interface.is_ordered() && lanes.len() == 1;
        // On `tcp` the socket's buffer keeps the wire busy, and a commit should not queue behind a grain.
        let lookahead = LOOKAHEAD * u64::from(interface.provider() != Provider::Tcp);
        loop {
            while self.committed < self.posted && self.post_commit(lanes, source)? {
                self.committed += 1;
            }
            while self.retired < self.committed
                && self.transfers[self.entry(self.retired)].in_flight == 0
            {
                let lost = self.transfers[self.entry(self.retired)].lost;
                self.counts.lost += u64::from(lost);
                self.counts.delivered += u64::from(!lost);
                self.retired += 1;
            }
            let may_start = if ordered {
                self.posted <= self.committed + lookahead
            } else {
                self.posted == self.retired
            };
            if self.posted == self.queued
                || !may_start
                || !self.post_media(interface, lanes, source, ordered)?
            {
                return Ok(());
            }
            self.posted += 1;
        }
    }

    /// Whether the next transfer may touch the target's memory yet.
    fn admit(&mut self, source: &Source) -> bool {
        let entry = self.entry(self.posted);
        if let Mode::Guarded(mailbox) | Mode::Inline(mailbox) = self.mode
            && self.posted >= self.answered + u64::from(mailbox.entries)
        {
            return false;
        }
        let (Source::Grains(grains), Mode::Plain | Mode::Guarded(_)) = (source, self.mode) else {
            return true;
        };
        let mut transfer = self.transfers[entry].clone();
        let stamp = grains.reader.slot_stamp(transfer.source_slot);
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
        interface: &LocalInterface,
        lanes: &mut [Lane],
        source: &Source,
        ordered: bool,
    ) -> Result<bool> {
        let entry = self.entry(self.posted);
        if self.transfers[entry].stamp.is_none() && !self.admit(source) {
            return Ok(false);
        }
        if matches!(self.mode, Mode::Inline(_)) {
            return Ok(true);
        }
        let (plain, body) = (matches!(self.mode, Mode::Plain), self.body(entry));
        let transfer = &mut self.transfers[entry];
        let mut limit = interface.info().max_message_size();
        if lanes.len() > 1 {
            let stripe = transfer.spans.len().div_ceil(lanes.len());
            limit = limit.min(stripe.max(SHORTEST_STRIPE));
        }
        // What the buffer has is a grain's header, or all of an entry of samples.
        let (grains, buffered, data) = match source {
            Source::Grains(grains) => (
                Some(grains),
                HEADER,
                wire::announce(transfer.slot as u32, transfer.slices.end),
            ),
            Source::Samples(_) => (None, usize::MAX, transfer.slot as u32),
        };
        let lone_header = grains.is_some_and(|grains| {
            let on_device = matches!(
                grains.payloads.path,
                Path::DeviceDirect | Path::DeviceBounce
            );
            self.target.split
                || on_device
                || interface.info().iov_limit() < 2
                || !(ordered || plain)
        });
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
            let (mut local, mut count) = ([Segment::default(); 2], 0);
            if span.start < buffered {
                let len = span.end.min(buffered) - span.start;
                (local[0], count) = (self.buffer.segment(body + span.start, len), 1);
            }
            if let Some(grains) = grains.filter(|_| span.end > HEADER) {
                let bytes = span.start.max(HEADER) - HEADER..span.end - HEADER;
                local[count] = grains.segment(transfer.source_slot, bytes);
                count += 1;
            }
            let (remote_address, key) = self.target.locate(transfer.slot, span.start);
            let write = Write {
                local: &local[..count],
                remote_address,
                key,
                data: (plain && last).then_some(data),
                // A commit that cannot overtake needs only the source to have been read.
                flags: if ordered && !plain {
                    sys::FI_INJECT_COMPLETE
                } else {
                    sys::FI_DELIVERY_COMPLETE
                },
                context: entry,
            };
            // SAFETY: a session closes its endpoints before its buffer and the source's registrations.
            if !unsafe { lanes[self.next_lane].write(write) }? {
                return Ok(false);
            }
            self.next_lane = (self.next_lane + 1) % lanes.len();
            transfer.in_flight += 1;
            transfer.spans.advance(&span);
            if last {
                return Ok(true);
            }
        }
    }

    /// Commits the oldest transfer that has no commit, once its source has been read.
    fn post_commit(&mut self, lanes: &mut [Lane], source: &Source) -> Result<bool> {
        let (Mode::Guarded(mailbox) | Mode::Inline(mailbox)) = self.mode else {
            return Ok(true);
        };
        let entry = self.entry(self.committed);
        let transfer = &mut self.transfers[entry];
        if transfer.in_flight > 0 {
            return Ok(false);
        }
        if let Source::Grains(grains) = source {
            let slot = &mut self.slots[transfer.slot];
            transfer.lost |= transfer
                .stamp
                .is_some_and(|stamp| !grains.reader.slot_holds(transfer.source_slot, &stamp));
            transfer.lost |= slot.is_overwritten && transfer.slices.start > 0;
            slot.is_overwritten = transfer.lost;
            if transfer.lost {
                transfer.flags |= FLAG_INVALID;
            }
        }
        let commit = &mut self.commit;
        (commit.sequence, commit.index) = (self.committed, transfer.index);
        (commit.flags, commit.slot) = (transfer.flags, transfer.slot as u16);
        commit.start = transfer.slices.start;
        commit.end = transfer.slices.end * u16::from(!transfer.lost);
        commit.inline = matches!(self.mode, Mode::Inline(_)).into();
        commit.omitted = transfer.omitted;
        self.buffer.store(entry * self.stride, commit.as_bytes());
        // By now only media that goes inline is left in the spans.
        let len = COMMIT + transfer.spans.len();
        let place = (self.committed % u64::from(mailbox.entries)) as u16;
        let write = Write {
            local: &[self.buffer.segment(entry * self.stride, len)],
            remote_address: (mailbox.base)
                .wrapping_add(u64::from(place) * u64::from(mailbox.stride)),
            key: mailbox.key,
            data: Some(guard::announce(place)),
            flags: sys::FI_DELIVERY_COMPLETE,
            context: entry,
        };
        // SAFETY: a session closes its endpoints before its buffer.
        let posted = unsafe { lanes[0].write(write) }?;
        transfer.in_flight += u32::from(posted);
        Ok(posted)
    }
}
