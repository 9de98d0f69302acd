//! Works out the commits that took a flow from one look to the next.

use grainline::{GrainReader, SampleReader};

use crate::trace::TracedFlow;

/// No more commits than this are made up for one absence of the recorder.
const MOST_AT_ONCE: u64 = 1_000_000;

/// A commit without its time: its index and amount.
pub(super) type Step = (u64, Option<u32>);

/// What a flow's counters say has happened since the last look.
#[derive(Clone, Copy)]
pub(super) struct Change {
    pub head: u64,
    pub commits: u32,
    pub lost: u64,
}

/// The head at the last look.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub index: u64,
    /// Slices of that grain that are accounted for; all of them if it is invalid.
    pub slices: u16,
    /// The slices that one commit was last seen to add.
    pub stride: u16,
    /// The length that an opaque grain was last seen to have.
    pub length: u32,
}

pub(super) fn of_samples(
    reader: &SampleReader,
    position: &mut Position,
    change: Change,
) -> Vec<Step> {
    let advance = change.head - std::mem::replace(&mut position.index, change.head);
    if advance == 0 {
        return Vec::new();
    }
    let written = advance.saturating_sub(change.lost).max(1);
    let parts = u64::from(change.commits).clamp(1, written.min(MOST_AT_ONCE));
    // More than a writer can commit at once is a jump that stock MXL did not count.
    let written = written.min(parts * reader.layout().max_window() as u64);
    let end_of = |part| change.head - written + written * part / parts;
    let steps = (1..=parts).map(|part| {
        let count = end_of(part) - end_of(part - 1);
        (end_of(part), Some(count as u32))
    });
    steps.collect()
}

pub(super) fn of_grains(
    reader: &GrainReader,
    traced: &TracedFlow,
    position: &mut Position,
    change: Change,
) -> Vec<Step> {
    let (total, advance) = (traced.slices, change.head - position.index);
    // Grains that have left the ring were written if the counters agree, and else jumped over.
    let all_written = change.lost == 0 && advance <= u64::from(change.commits).min(MOST_AT_ONCE);
    let first = match all_written {
        true => position.index,
        false => (position.index).max(change.head.saturating_sub(traced.depth.into())),
    };
    let mut steps = Vec::new();
    for index in first..=change.head {
        let had = if index == position.index {
            position.slices
        } else {
            0
        };
        let has = match reader.try_get_slices(index, 0) {
            _ if had == total => continue,
            Ok(grain) if grain.is_invalid() => {
                // A replay flags those before the head by jumping over them.
                if index == change.head {
                    steps.push((index, None));
                    (position.index, position.slices) = (index, total);
                }
                continue;
            }
            Ok(grain) => {
                position.length = grain.len() as u32;
                grain.valid_slices()
            }
            Err(grainline::Error::TooLate { .. }) if all_written => total,
            Err(_) => had,
        };
        (position.index, position.slices) = (index, has.max(had));
        if has <= had {
            continue;
        }
        if traced.is_opaque() {
            steps.push((index, Some(position.length)));
            continue;
        }
        if change.commits <= 1 {
            position.stride = has - had;
        }
        let stride = usize::from(position.stride);
        let between = (had..has).step_by(stride).skip(1);
        let room = (change.commits as usize).saturating_sub(steps.len() + 1);
        let ends = between.take(room.min(MOST_AT_ONCE as usize)).chain([has]);
        steps.extend(ends.map(|slices| (index, Some(slices.into()))));
    }
    steps
}
