//! The index at which a buffer is written, given its TAI time.

use std::ops::Range;

use grainline::Rate;

use crate::timeline::Due;

/// How far audio timestamps may stray before the stream counts as broken. Containers round them
/// to a millisecond.
const AUDIO_TOLERANCE_NS: u64 = 2_000_000;

/// Places frames.
pub(super) struct FrameIndexer {
    rate: Rate,
    /// Frames that the ring holds.
    depth: u64,
    /// The last frame's index and time.
    last: Option<(u64, u64)>,
}

impl FrameIndexer {
    pub(super) fn new(rate: Rate, depth: u64) -> Self {
        Self {
            rate,
            depth,
            last: None,
        }
    }

    /// The nearest index, or `None` if readers may already have another frame under it.
    ///
    /// Timestamps that jitter around the midpoint between two indices would skip one and repeat
    /// the next, so a frame that follows the last by about a period prefers the next index. When a
    /// slow clock has drifted too far for that, the frame takes both.
    pub(super) fn place(&mut self, time: u64) -> Option<Range<u64>> {
        let period = self.rate.time_of(1);
        let mut index = self.rate.index_at(time);
        let mut first = index;
        if let Some((last_index, last_time)) = self.last {
            let next = last_index.saturating_add(1);
            let follows = time.abs_diff(last_time.saturating_add(period)) < period / 2;
            if follows && time.abs_diff(self.rate.time_of(next)) <= period / 4 * 3 {
                (first, index) = (next, next);
            } else if follows && index == next.saturating_add(1) {
                first = next;
            } else if index <= last_index && last_index - index < self.depth {
                return None;
            }
        }
        self.last = Some((index, time));
        Some(first..index.saturating_add(1))
    }
}

/// Where a buffer's samples go.
#[derive(Debug, PartialEq)]
pub(super) struct Placement {
    pub(super) first: u64,
    /// Samples at its start whose indices are already written.
    pub(super) left_out: u64,
    /// How many samples the rest must become, which drift makes a little more or fewer.
    pub(super) count: u64,
}

/// Places runs of samples.
pub(super) struct SampleIndexer {
    rate: Rate,
    /// Samples that readers can reach.
    depth: u64,
    next: Option<u64>,
    /// The clocks' offset that the samples so far have been fitted to.
    offset: i128,
}

impl SampleIndexer {
    pub(super) fn new(rate: Rate, depth: u64) -> Self {
        Self {
            rate,
            depth,
            next: None,
            offset: 0,
        }
    }

    pub(super) fn place(&mut self, due: Due, count: u64, discont: bool) -> Placement {
        let exact = self.rate.index_at(due.tai);
        // Even an exact timestamp is rounded to a nanosecond, which can move it by one sample.
        let tolerance = if discont {
            1
        } else {
            self.rate.index_at(AUDIO_TOLERANCE_NS).max(1)
        };
        let fitted = std::mem::replace(&mut self.offset, due.offset);
        let (first, left_out, added) = match self.next {
            Some(next) if exact.abs_diff(next) <= tolerance => {
                let limit = i128::from(AUDIO_TOLERANCE_NS);
                let drift = (due.offset - fitted).clamp(-limit, limit);
                let period = i128::from(self.rate.time_of(1).max(1));
                // Media from another flow is on TAI already, so the timestamps must show the drift too.
                let most = count.saturating_sub(2).div_ceil(500) as i128;
                let error = (i128::from(exact) - i128::from(next)).clamp(-most, most);
                let added = (drift / period).clamp(error.min(0), error.max(0));
                self.offset -= drift - added * period;
                (next, 0, added as i64)
            }
            Some(next) if exact < next && next - exact < self.depth => {
                (next, count.min(next - exact), 0)
            }
            _ => (exact, 0, 0),
        };
        let count = (count - left_out).saturating_add_signed(added);
        self.next = Some(first.saturating_add(count));
        Placement {
            first,
            left_out,
            count,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn frames(times_ms: &[u64]) -> Vec<Option<u64>> {
        let mut indexer = FrameIndexer::new(Rate::hz(25), 5);
        times_ms
            .iter()
            .map(|time| Some(indexer.place(time * MS)?.end - 1))
            .collect()
    }

    #[test]
    fn jitter_at_the_midpoint_neither_skips_nor_repeats() {
        assert_eq!(frames(&[419, 461, 499, 541]), [10, 11, 12, 13].map(Some));
    }

    #[test]
    fn a_missing_frame_leaves_its_index_out() {
        assert_eq!(frames(&[381, 461, 501]), [10, 12, 13].map(Some));
    }

    #[test]
    fn a_slow_clock_repeats_a_frame_and_leaves_no_index_out() {
        let mut indexer = FrameIndexer::new(Rate::hz(25), 5);
        let indices = (0..100).flat_map(|n| indexer.place((400 + n * 41) * MS).unwrap());
        assert!(indices.eq(10..=111));
    }

    #[test]
    fn hours_of_audio_on_a_drifting_clock_have_no_gap_or_overlap() {
        for (ppm, is_on_tai) in [(100, false), (-100, false), (100, true)] {
            let mut indexer = SampleIndexer::new(Rate::hz(48_000), 9600);
            let mut next = 48_000;
            for buffer in 0..500_000 {
                let time = i128::from(Rate::hz(48_000).time_of(buffer * 1024));
                let offset = time * ppm / 1_000_000;
                // As a container rounds it.
                let stamp = if is_on_tai {
                    time
                } else {
                    time - time % 1_000_000 + offset
                };
                let tai = 1000 * MS + stamp as u64;
                let placed = indexer.place(Due { tai, offset }, 1024, false);
                assert_eq!((placed.first, placed.left_out), (next, 0));
                assert!(placed.count.abs_diff(1024) <= if is_on_tai { 0 } else { 3 });
                next += placed.count;
            }
        }
    }

    #[test]
    fn a_readable_index_is_not_written_twice() {
        assert_eq!(
            frames(&[400, 405, 320, 440, 40]),
            [Some(10), None, None, Some(11), Some(1)]
        );
    }

    #[test]
    fn audio_stays_contiguous_until_it_really_jumps() {
        let mut indexer = SampleIndexer::new(Rate::hz(48_000), 9600);
        let mut place = |tai, count, discont| {
            let placed = indexer.place(Due { tai, offset: 0 }, count, discont);
            (placed.first, placed.left_out)
        };
        assert_eq!(place(1000 * MS, 480, true), (48_000, 0));
        assert_eq!(place(1011 * MS, 480, false), (48_480, 0));
        assert_eq!(place(1021 * MS, 480, true), (49_008, 0));
        assert_eq!(place(1026 * MS, 480, false), (49_488, 240));
        assert_eq!(place(1100 * MS, 480, false), (52_800, 0));
        assert_eq!(place(100 * MS, 480, false), (4800, 0));
    }
}
