//! The index at which a buffer is written, given its TAI time.

use grainline::Rate;

/// How far audio timestamps may stray before the stream counts as broken. Containers round them
/// to a millisecond.
const AUDIO_TOLERANCE_NS: u64 = 2_000_000;

/// Places frames.
pub(super) struct FrameCadence {
    rate: Rate,
    /// Frames that the ring holds.
    depth: u64,
    /// The last frame's index and time.
    last: Option<(u64, u64)>,
}

impl FrameCadence {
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
    /// the next, so a frame that follows the last by about a period prefers the next index.
    pub(super) fn place(&mut self, time: u64) -> Option<u64> {
        let period = self.rate.time_of(1);
        let mut index = self.rate.index_at(time);
        if let Some((last_index, last_time)) = self.last {
            let next = last_index.saturating_add(1);
            let follows = time.abs_diff(last_time.saturating_add(period)) < period / 2;
            if follows && time.abs_diff(self.rate.time_of(next)) <= period / 4 * 3 {
                index = next;
            } else if index <= last_index && last_index - index < self.depth {
                return None;
            }
        }
        self.last = Some((index, time));
        Some(index)
    }
}

/// Places runs of samples.
pub(super) struct SampleCadence {
    rate: Rate,
    /// Samples that readers can reach.
    depth: u64,
    next: Option<u64>,
}

impl SampleCadence {
    pub(super) fn new(rate: Rate, depth: u64) -> Self {
        Self {
            rate,
            depth,
            next: None,
        }
    }

    /// The index of the first sample to write, and how many of the `count` to leave out before it
    /// because their indices are already written.
    pub(super) fn place(&mut self, time: u64, count: u64, discont: bool) -> (u64, u64) {
        let exact = self.rate.index_at(time);
        // Even an exact timestamp is rounded to a nanosecond, which can move it by one sample.
        let tolerance = if discont {
            1
        } else {
            self.rate.index_at(AUDIO_TOLERANCE_NS).max(1)
        };
        let (first, left_out) = match self.next {
            Some(next) if exact.abs_diff(next) <= tolerance => (next, 0),
            Some(next) if exact < next && next - exact < self.depth => {
                (next, count.min(next - exact))
            }
            _ => (exact, 0),
        };
        self.next = Some(first.saturating_add(count - left_out));
        (first, left_out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn frames(times_ms: &[u64]) -> Vec<Option<u64>> {
        let mut cadence = FrameCadence::new(Rate::hz(25), 5);
        times_ms
            .iter()
            .map(|time| cadence.place(time * MS))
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
    fn drift_is_followed() {
        let times: Vec<_> = (0..100).map(|n| 400 + n * 41).collect();
        assert_eq!(frames(&times).last(), Some(&Some(111)));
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
        let mut cadence = SampleCadence::new(Rate::hz(48_000), 9600);
        assert_eq!(cadence.place(1000 * MS, 480, true), (48_000, 0));
        assert_eq!(cadence.place(1011 * MS, 480, false), (48_480, 0));
        assert_eq!(cadence.place(1021 * MS, 480, true), (49_008, 0));
        assert_eq!(cadence.place(1026 * MS, 480, false), (49_488, 240));
        assert_eq!(cadence.place(1100 * MS, 480, false), (52_800, 0));
        assert_eq!(cadence.place(100 * MS, 480, false), (4800, 0));
    }
}
