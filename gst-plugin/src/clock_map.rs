//! The offset between a pipeline's clock and TAI, as a function of time that follows their drift.
//!
//! It is a line through points that are laid down ahead of now and never moved, so elements that
//! ask about one instant at different moments get one answer.

use std::collections::VecDeque;

const SECOND: i128 = 1_000_000_000;
/// Errors within this are the noise of measuring, and move no timestamp.
const NOISE: i128 = 500_000;
/// The time over which an error is taken up. It smooths the coarse steps of a sound card's clock.
const SETTLING: i128 = 16 * SECOND;
/// An error beyond this is a clock that was set.
const STEP: i128 = SECOND / 2;
/// About as many seconds as a reader can be behind.
const POINTS: usize = 128;

/// Times are nanoseconds of TAI, and an offset is TAI minus the pipeline's clock.
pub(crate) struct ClockMap {
    /// Times with their offsets, in order. Never empty.
    points: VecDeque<(i128, i128)>,
}

impl ClockMap {
    pub(crate) fn new(now: i128, offset: i128) -> Self {
        Self {
            points: [(now + 2 * SECOND, offset)].into(),
        }
    }

    fn last(&self) -> (i128, i128) {
        self.points[self.points.len() - 1]
    }

    /// Measures the offset if a second has passed. Says whether a clock has been set since.
    pub(crate) fn update(&mut self, now: i128, measure: impl FnOnce() -> i128) -> bool {
        let (end, offset) = self.last();
        if (end - 3 * SECOND..end - SECOND).contains(&now) {
            return false;
        }
        let (error, span) = (measure() - offset, now + 2 * SECOND - end);
        if error.abs() > STEP || span < 0 {
            *self = Self::new(now, offset + error);
            return true;
        }
        let drift = error - error.clamp(-NOISE, NOISE);
        if self.points.len() == POINTS {
            self.points.pop_front();
        }
        let correction = drift * span.min(SETTLING) / SETTLING;
        self.points.push_back((end + span, offset + correction));
        false
    }

    pub(crate) fn offset_at(&self, tai: i128) -> i128 {
        let after = self.points.partition_point(|&(time, _)| time <= tai);
        let (start, first) = self.points[after.saturating_sub(1)];
        match self.points.get(after) {
            Some(&(end, second)) if after > 0 => {
                first + (second - first) * (tai - start) / (end - start)
            }
            _ => first,
        }
    }

    /// The offset at a reading of the pipeline's clock.
    pub(crate) fn offset_at_clock(&self, clock: i128) -> i128 {
        self.offset_at(clock + self.offset_at(clock + self.last().1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: i128 = 1_000_000;

    #[test]
    fn ten_hours_of_drift_are_followed_and_no_answer_changes() {
        for ppm in [100, -100] {
            let truth = |now: i128| 77 * SECOND + now * ppm / 1_000_000;
            let mut map = ClockMap::new(0, truth(0));
            let mut answers = VecDeque::new();
            for tick in 0..360_000 {
                let now = tick * 100 * MS;
                // A sound card's clock moves in steps.
                assert!(!map.update(now, || truth(now) + (tick % 7 - 3) * MS));
                assert!((map.offset_at(now) - truth(now)).abs() < 3 * MS);
                answers.push_back((now, map.offset_at(now)));
                if let Some((then, offset)) = (tick > 50).then(|| answers.pop_front()).flatten() {
                    assert_eq!(map.offset_at(then), offset);
                    assert!((map.offset_at_clock(then - offset) - offset).abs() <= 1);
                }
            }
        }
    }

    #[test]
    fn noise_moves_nothing_and_a_clock_that_is_set_is_followed_at_once() {
        let mut map = ClockMap::new(0, 5);
        for second in 0..20 {
            map.update(second * SECOND, || 5 + second % 2 * NOISE);
            assert_eq!(map.offset_at(second * SECOND), 5);
        }
        for (now, offset) in [(57 * SECOND, 37 * SECOND), (21 * SECOND, 0)] {
            assert!(map.update(now, || offset));
            assert_eq!(map.offset_at(now), offset);
        }
    }
}
