//! Deciding what follows an index in an attached flow.

use std::time::Duration;

use super::event::{Event, Skip, SkipCause};
use crate::error::Result;
use crate::grain::GrainReader;
use crate::reader::state::Miss;
use crate::samples::SampleReader;
use crate::time;

/// Loans that overlap can finish out of order, so an unfinished grain gets until the head is this
/// far past it, or has stood still for [`UNFINISHED_TIMEOUT`] nanoseconds.
const UNFINISHED_LEAD: u64 = 3;
const UNFINISHED_TIMEOUT: u64 = 200_000_000;

/// The head, for a follower. Stock MXL sets it to `u64::MAX` when audio is committed with nothing
/// open. No media belongs to that index and none follows it, so the follower waits for a real one.
pub(super) fn real_head(head: u64) -> Result<u64, Miss> {
    (head != u64::MAX).then_some(head).ok_or(Miss::Early)
}

/// The indices from `first` up to `end`, and at least one.
fn skipped(first: u64, end: u64, cause: SkipCause) -> Event {
    let count = end.saturating_sub(first).max(1);
    Event::Skipped(Skip {
        first,
        count,
        cause,
    })
}

pub(super) fn next_grain(reader: &GrainReader, next: u64, timeout: Duration) -> Result<Event> {
    let slots = u64::from(reader.layout().slots);
    let header = &reader.state().flow.header;
    let is_lost = |index| match reader.look_up(index, u16::MAX) {
        Ok(seen) => seen.is_invalid(),
        Err(_) => reader.is_unused(index),
    };
    let end_of_loss = |from, limit| {
        (from..limit)
            .find(|&index| !is_lost(index))
            .unwrap_or(limit)
    };
    reader.state().wait(next, timeout, || {
        // Read first: a grain that is missing after this was not merely on its way.
        let is_gone = reader.state().is_known_gone();
        let head = real_head(header.head())?;
        let is_given_up = || {
            let idle = time::now().saturating_sub(header.runtime().last_write);
            is_gone || head - next >= UNFINISHED_LEAD.min(slots - 1) || idle > UNFINISHED_TIMEOUT
        };
        // A grain that is being written again counts as unfinished.
        let found = reader.look_up(next, u16::MAX).and_then(|seen| {
            let is_rewriting = !seen.is_invalid() && reader.slot_state(next).is_rewriting(next);
            if is_rewriting {
                Err(Miss::Early)
            } else {
                Ok(seen)
            }
        });
        match found {
            Ok(seen) if !seen.is_invalid() => Ok(Event::Grain(reader.hand_out(seen))),
            Err(Miss::Late) => {
                let head = header.head();
                let oldest = head.saturating_sub(slots - 1).max(next.saturating_add(1));
                // Stock MXL records no gap, but leaves the slots that it jumped over as they were.
                let is_stale = reader.slot_state(oldest).snapshot().index < next && oldest < head;
                let gap = header.extension().gaps.first_in(next..head);
                Ok(
                    match gap.or((is_stale && is_lost(oldest)).then_some(next..head)) {
                        Some(gap) if gap.start == next => {
                            skipped(next, end_of_loss(oldest, gap.end), SkipCause::Outage)
                        }
                        gap => skipped(next, gap.map_or(head, |gap| gap.start), SkipCause::Overrun),
                    },
                )
            }
            Err(Miss::Early) if head.saturating_add(slots) < next => {
                Ok(Event::Rewound { to: head })
            }
            Err(Miss::Early) if head <= next => Err(Miss::Early),
            Err(Miss::Early) if !reader.is_unused(next) => {
                if is_given_up() {
                    Ok(skipped(next, next + 1, SkipCause::Incomplete))
                } else {
                    Err(Miss::Early)
                }
            }
            _ => {
                let (limit, cause) = match header.extension().gaps.first_in(next..head) {
                    Some(gap) if gap.start == next => (gap.end, SkipCause::Outage),
                    gap => (gap.map_or(head + 1, |gap| gap.start), SkipCause::Invalid),
                };
                Ok(skipped(
                    next,
                    end_of_loss(next.saturating_add(1), limit),
                    cause,
                ))
            }
        }
    })
}

/// Where a follower of audio joins at the head: one batch before it, so that there is something to read.
pub(super) fn latest_samples(reader: &SampleReader, batch: Option<usize>) -> u64 {
    let batch = batch
        .unwrap_or(reader.info().commit_batch as usize)
        .min(largest_batch(reader));
    reader
        .head()
        .unwrap_or(0)
        .saturating_sub(batch as u64)
        .max(reader.oldest().unwrap_or(0))
}

/// Half of what is readable, so that a window is not overwritten as soon as it is handed out.
fn largest_batch(reader: &SampleReader) -> usize {
    (reader.layout().max_window() / 2).max(1)
}

pub(super) fn next_samples(
    reader: &SampleReader,
    next: u64,
    batch: Option<usize>,
    timeout: Duration,
) -> Result<Event> {
    let (header, largest) = (&reader.state().flow.header, largest_batch(reader));
    let least = batch.map_or(1, |batch| batch.clamp(1, largest));
    let most = batch.map_or(largest, |_| least) as u64;
    // A paced wait works out from this when the commit is due.
    let expected_end =
        next.saturating_add(batch.map_or(reader.info().commit_batch.into(), |_| least as u64));
    reader.state().wait(expected_end, timeout, || {
        let head = real_head(header.head())?;
        if head.saturating_add(reader.layout().max_window() as u64) < next {
            return Ok(Event::Rewound {
                to: latest_samples(reader, batch),
            });
        }
        let gap = header.extension().gaps.first_in(next..head);
        let count = match gap {
            Some(gap) if gap.start == next => return Ok(skipped(next, gap.end, SkipCause::Outage)),
            Some(gap) => (gap.start - next).min(most),
            None if head.saturating_sub(next) < least as u64 => return Err(Miss::Early),
            None => (head - next).min(most),
        };
        match reader.look_up(next + count, count as usize) {
            Ok(window) => Ok(Event::Samples(window)),
            Err(Miss::Early) => Err(Miss::Early),
            Err(Miss::Late) => {
                let latest = latest_samples(reader, batch);
                let end = reader
                    .next_gap(next)
                    .map_or(latest, |gap| gap.start.min(latest));
                Ok(skipped(next, end, SkipCause::Overrun))
            }
        }
    })
}
