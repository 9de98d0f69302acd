//! Deciding what follows an index in an attached flow.

use std::time::Duration;

use super::event::{Event, Skip, SkipCause};
use crate::attachment::Miss;
use crate::error::Result;
use crate::grain::GrainReader;
use crate::samples::SampleReader;
use crate::time;

/// Loans that overlap can finish out of order, so an unfinished grain gets until the head is this
/// far past it, or has stood still for [`UNFINISHED_PATIENCE`] nanoseconds.
const UNFINISHED_LEAD: u64 = 3;
const UNFINISHED_PATIENCE: u64 = 200_000_000;

/// The head, for a follower. Stock MXL sets it to `u64::MAX` when audio is committed with nothing
/// open. No media belongs to that index and none follows it, so the follower waits for a real one.
pub(super) fn real_head(head: u64) -> Result<u64, Miss> {
    (head != u64::MAX).then_some(head).ok_or(Miss::Early)
}

fn skipped(first: u64, count: u64, cause: SkipCause) -> Event {
    Event::Skipped(Skip {
        first,
        count,
        cause,
    })
}

pub(super) fn next_grain(reader: &GrainReader, next: u64, timeout: Duration) -> Result<Event> {
    let slots = u64::from(reader.layout().slots);
    let header = &reader.attachment().flow.header;
    let is_lost = |index| match reader.look_up(index, u16::MAX) {
        Ok((_, seen)) => seen.is_invalid(),
        Err(_) => reader.is_unused(index),
    };
    reader.wait(next, timeout, || {
        // Read first: a grain that is missing after this was not merely on its way.
        let is_gone = reader.attachment().is_known_gone();
        let head = real_head(header.head())?;
        let is_given_up = || {
            let idle = time::now().saturating_sub(header.runtime().last_write);
            is_gone || head - next >= UNFINISHED_LEAD.min(slots - 1) || idle > UNFINISHED_PATIENCE
        };
        match reader.look_up(next, u16::MAX) {
            Ok(found) if !found.1.is_invalid() => Ok(Event::Grain(reader.hand_out(found))),
            Err(Miss::Late) => Ok(skipped(
                next,
                header.head().saturating_sub(next).max(1),
                SkipCause::Overrun,
            )),
            Err(Miss::Early) if head.saturating_add(slots) < next => {
                Ok(Event::Rewound { to: head })
            }
            Err(Miss::Early) if head <= next => Err(Miss::Early),
            Err(Miss::Early) if !reader.is_unused(next) => {
                if is_given_up() {
                    Ok(skipped(next, 1, SkipCause::Incomplete))
                } else {
                    Err(Miss::Early)
                }
            }
            _ => {
                let more = (next.saturating_add(1)..=head)
                    .take_while(|&index| is_lost(index))
                    .count();
                Ok(skipped(next, 1 + more as u64, SkipCause::Invalid))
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
    let (header, largest) = (&reader.attachment().flow.header, largest_batch(reader));
    let least = batch.map_or(1, |batch| batch.clamp(1, largest));
    // A paced wait works out from this when the commit is due.
    let expected_end =
        next.saturating_add(batch.map_or(reader.info().commit_batch.into(), |_| least as u64));
    reader.attachment().wait(expected_end, timeout, || {
        let head = real_head(header.head())?;
        if head.saturating_add(reader.layout().max_window() as u64) < next {
            return Ok(Event::Rewound {
                to: latest_samples(reader, batch),
            });
        }
        let count = batch.map_or_else(
            || head.saturating_sub(next).clamp(1, largest as u64) as usize,
            |_| least,
        );
        match reader.look_up(next.checked_add(count as u64).ok_or(Miss::Early)?, count) {
            Ok(window) => Ok(Event::Samples(window)),
            Err(Miss::Early) => Err(Miss::Early),
            Err(Miss::Late) => Ok(skipped(
                next,
                latest_samples(reader, batch).saturating_sub(next).max(1),
                SkipCause::Overrun,
            )),
        }
    })
}
