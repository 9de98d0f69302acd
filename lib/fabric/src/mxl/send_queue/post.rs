//! Handing a session's queued transfers to the provider, in an order that keeps the replica right.

use grainline_ofi::{Segment, Write, sys};

use super::{Mode, SendQueue};
use crate::Provider;
use crate::carrier::ofi::Lane;
use crate::mxl::error::Result;
use crate::mxl::fabric::Fabric;
use crate::mxl::guard::{self, COMMIT, Commit};
use crate::mxl::source::Source;
use crate::mxl::wire::{self, FLAG_INVALID, HEADER};

/// A stripe shorter than this gains less from its own lane than its write costs.
const SHORTEST_STRIPE: usize = 128 << 10;
/// How many transfers may follow one whose commit is still due, so that the wire stays busy.
const LOOKAHEAD: u64 = 4;

impl SendQueue {
    /// Posts whatever may be posted now, and retires what has been delivered.
    pub fn pump(&mut self, fabric: &Fabric, lanes: &mut [Lane], source: &Source) -> Result<()> {
        let ordered = fabric.is_ordered() && lanes.len() == 1;
        // On `tcp` the socket's buffer keeps the wire busy, and a commit should not queue behind a grain.
        let lookahead = if fabric.provider() == Provider::Tcp {
            0
        } else {
            LOOKAHEAD
        };
        loop {
            while self.committed < self.posted && self.post_commit(lanes, source)? {
                self.committed += 1;
            }
            while self.retired < self.committed
                && self.transfers[self.entry(self.retired)].in_flight == 0
            {
                let lost = self.transfers[self.entry(self.retired)].lost;
                *(if lost {
                    &mut self.counts.lost
                } else {
                    &mut self.counts.delivered
                }) += 1;
                self.retired += 1;
            }
            let may_start = if ordered {
                self.posted <= self.committed + lookahead
            } else {
                self.posted == self.retired
            };
            if self.posted == self.queued
                || !may_start
                || !self.post_media(fabric, lanes, source, ordered)?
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
        fabric: &Fabric,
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
        let mut limit = fabric.info().max_message_size();
        if lanes.len() > 1 {
            limit = limit.min(
                transfer
                    .spans
                    .len()
                    .div_ceil(lanes.len())
                    .max(SHORTEST_STRIPE),
            );
        }
        let lone_header = matches!(source, Source::Grains(grains)
            if self.destination.split || grains.payloads.on_device() || fabric.info().iov_limit() < 2 || !(ordered || plain));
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
                        wire::announce(transfer.slot as u32, transfer.slices.end),
                    )
                }
            };
            let (remote_address, key) = self.destination.locate(transfer.slot, span.start);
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
                .is_some_and(|stamp| !grains.holds(transfer.source_slot, &stamp));
            transfer.lost |= slot.is_overwritten && transfer.slices.start > 0;
            slot.is_overwritten = transfer.lost;
            if transfer.lost {
                transfer.flags |= FLAG_INVALID;
            }
        }
        let commit = Commit {
            reply: self.reply,
            sequence: self.committed,
            index: transfer.index,
            flags: transfer.flags,
            slot: transfer.slot as u16,
            start: transfer.slices.start,
            end: if transfer.lost {
                0
            } else {
                transfer.slices.end
            },
            is_inline: matches!(self.mode, Mode::Inline(_)),
            omitted: transfer.omitted,
        };
        self.buffer
            .store(entry * self.stride, &commit.encode(&self.own_address));
        let place = (self.committed % u64::from(mailbox.entries)) as u16;
        let write = Write {
            // By now only media that goes inline is left in the spans.
            local: &[self
                .buffer
                .segment(entry * self.stride, COMMIT + transfer.spans.len())],
            remote_address: mailbox
                .base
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
