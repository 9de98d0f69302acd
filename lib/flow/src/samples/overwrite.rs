//! How a sample writer tells readers which committed samples it is about to overwrite.
//!
//! A stock writer tells nothing. It stays within half a ring of the head, so the other half is
//! trusted and nothing older.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::info::SampleLayout;
use crate::shm::atomic::fence;
use crate::shm::header::FlowHeader;

/// How a range that is being opened relates to what is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Placement {
    /// It starts at or after the head.
    Ahead,
    /// It overlaps committed samples.
    Rewrite,
    /// It starts before all that the ring holds, none of which belongs to the new time.
    Restart,
}

/// The first sample that no writer has said it overwrites.
pub(super) fn intact_from(header: &FlowHeader, head: u64) -> u64 {
    unless_left_over(header.extension().intact_from.load(Relaxed), head)
}

/// Past the head, `intact_from` is left over from before a stock writer moved the head back.
fn unless_left_over(intact_from: u64, head: u64) -> u64 {
    if intact_from <= head { intact_from } else { 0 }
}

/// Announces a write to `range`, before any sample of it changes.
pub(super) fn announce(header: &FlowHeader, layout: &SampleLayout, range: Range<u64>) -> Placement {
    let (extension, ring_len) = (header.extension(), u64::from(layout.ring_len));
    let Some(head) = header.committed_head() else {
        return Placement::Restart;
    };
    let mut oldest = intact_from(header, head).max(head.saturating_sub(ring_len));
    let count = extension.rewrites.load(Relaxed);
    if !count.is_multiple_of(2) {
        // The last rewrite was given up half-way, so nothing up to its end can be trusted again.
        oldest = oldest.max(extension.rewrite_end.load(Relaxed).min(head));
    }
    let placement = match range.start {
        start if start >= head => Placement::Ahead,
        start if start >= oldest => Placement::Rewrite,
        _ => Placement::Restart,
    };
    let intact_from = oldest.max(range.end.saturating_sub(ring_len).min(head));
    // Pairs with the acquire load in `holds`: who sees this sees a head that is not before it.
    extension.intact_from.store(intact_from, Release);
    if placement == Placement::Ahead {
        end_rewrite(header);
    } else {
        let start = if placement == Placement::Rewrite {
            range.start
        } else {
            0
        };
        extension.rewrites.store(count.wrapping_add(1) | 1, Release);
        // These pair with the acquire loads in `holds`: who sees the new range sees the new count.
        extension.rewrite_start.store(start, Release);
        extension.rewrite_end.store(head, Release);
    }
    // Pairs with the fence in `holds`: whoever sees a new sample sees all of the above.
    fence(Release);
    placement
}

/// Ends a rewrite, if one is under way.
pub(super) fn end_rewrite(header: &FlowHeader) {
    let _ = header
        .extension()
        .rewrites
        .fetch_update(Release, Relaxed, |count| {
            (count % 2 == 1).then(|| count.wrapping_add(1))
        });
}

/// The token that a reader takes before it looks at the head, and later gives to [`holds`].
pub(super) fn rewrites(header: &FlowHeader) -> u64 {
    header.extension().rewrites.load(Acquire)
}

/// Whether every sample read from `range` since `rewrites_then` was the one committed.
pub(super) fn holds(
    header: &FlowHeader,
    layout: &SampleLayout,
    range: Range<u64>,
    rewrites_then: u64,
) -> bool {
    fence(Acquire);
    let extension = header.extension();
    // Before the head: one announced after a later commit would be taken for a leftover.
    let intact_from = extension.intact_from.load(Acquire);
    let head = header.head();
    let mut oldest = unless_left_over(intact_from, head);
    let half = layout.max_window() as u64;
    // Our own writer's note runs just ahead of the head. Any other head is a stock writer's.
    if !(head..=head.saturating_add(half)).contains(&extension.own_head.load(Relaxed)) {
        oldest = oldest.max(head.saturating_sub(half));
    }
    // The end first, since it is stored last: an older start would put too much in doubt.
    let doubt_end = extension.rewrite_end.load(Acquire);
    let in_doubt = extension.rewrite_start.load(Acquire)..doubt_end;
    let rewrites_now = extension.rewrites.load(Relaxed);
    let none_since = rewrites_now == rewrites_then && rewrites_now.is_multiple_of(2);
    let only_the_latest = rewrites_now <= (rewrites_then | 1).wrapping_add(1);
    let overlaps = range.start < in_doubt.end && in_doubt.start < range.end;
    let unchanged = none_since || (only_the_latest && !overlaps);
    range.start >= oldest && range.end <= head && unchanged && !header.is_truncated()
}
