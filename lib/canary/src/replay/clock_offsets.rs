//! Relates the sender's clock to the receiver's, from the link's heartbeats.
//!
//! A heartbeat there and back gives the offset between the clocks to within half its round trip,
//! whatever the two directions take. The link reports the quickest of those of the last 3.2 s.

use grainline_mirror::LinkStatus;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Estimate {
    /// When the link first reported it, on the receiver's clock.
    since: u64,
    /// The sender's clock minus the receiver's.
    offset: i64,
    round_trip: u64,
}

/// The estimates of one link, in order. With none, both ends read one clock.
#[derive(Debug, Default)]
pub(super) struct ClockOffsets(Vec<Estimate>);

impl ClockOffsets {
    pub fn note(&mut self, now: u64, link: &LinkStatus) {
        if let Some((offset, round_trip)) = link.clock_offset_ns.zip(link.round_trip_ns)
            && (self.0.last())
                .is_none_or(|last| (last.offset, last.round_trip) != (offset, round_trip))
        {
            self.0.push(Estimate {
                since: now,
                offset,
                round_trip,
            });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn position(&self, at: u64) -> usize {
        let known = self.0.partition_point(|estimate| estimate.since <= at);
        known.saturating_sub(1)
    }

    /// What the sender's clock read when the receiver's read `at`.
    pub fn sender_time(&self, at: u64) -> u64 {
        let estimate = self.0.get(self.position(at));
        at.wrapping_add_signed(estimate.map_or(0, |estimate| estimate.offset))
    }

    /// How many nanoseconds [`sender_time`](Self::sender_time) may be off from `first` on: half
    /// the longest round trip, and the largest step between estimates for drift or a clock that
    /// was set.
    pub fn uncertainty(&self, first: u64) -> u64 {
        let used = &self.0[self.position(first)..];
        let asymmetry = used.iter().map(|estimate| estimate.round_trip / 2).max();
        let steps = used
            .windows(2)
            .map(|pair| pair[0].offset.abs_diff(pair[1].offset));
        (asymmetry.unwrap_or(0)).saturating_add(steps.max().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_is_set_during_a_run_shows_in_the_uncertainty() {
        let mut clocks = ClockOffsets::default();
        assert_eq!((clocks.sender_time(5), clocks.uncertainty(5)), (5, 0));
        for (now, offset, round_trip) in [
            (10, 900, 800),
            (20, 500, 60),
            (30, 500, 60),
            (40, -4500, 80),
        ] {
            let mut link = LinkStatus::default();
            (link.clock_offset_ns, link.round_trip_ns) = (Some(offset), Some(round_trip));
            clocks.note(now * 1000, &link);
        }
        assert_eq!(clocks.sender_time(35_000), 35_500);
        assert_eq!(clocks.sender_time(45_000), 40_500);
        assert_eq!(clocks.uncertainty(25_000), 40 + 5000);
        assert_eq!(clocks.uncertainty(45_000), 40);
    }
}
