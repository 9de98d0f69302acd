//! How late a flow's media arrives, and so how much latency the source must ask for.

use std::collections::VecDeque;
use std::time::Duration;

const MS: i64 = 1_000_000;
/// Sinks allow this much and more for processing.
const TOLERANCE: i64 = 2 * MS;
const MARGIN: i64 = 10 * MS;
/// Less latency costs a jump in playback, so it must be worth this much.
const WORTH_LOWERING: i64 = 60 * MS;
/// Later than this is a wrong clock, not a slow path.
const MOST: i64 = 5000 * MS;
const SECONDS_KEPT: usize = 10;

/// All times are nanoseconds.
#[derive(Default)]
pub(super) struct Lateness {
    /// The newest first: each second, with the least and the most lateness in it.
    seconds: VecDeque<(u64, i64, i64)>,
    allowance: i64,
}

impl Lateness {
    /// Notes media that arrived `late`, or no later than that if the source had not `waited` for it.
    /// Gives the new allowance, if there is one.
    pub(super) fn note(
        &mut self,
        now: u64,
        late: i64,
        waited: bool,
        history: Duration,
    ) -> Option<u64> {
        let number = now / 1_000_000_000;
        match self.seconds.front_mut() {
            Some((second, least, most)) if *second == number => {
                (*least, *most) = (late.min(*least), late.max(*most))
            }
            _ => self.seconds.push_front((number, late, late)),
        }
        self.seconds.truncate(SECONDS_KEPT);
        // A source that waits in a sink for much longer than its writer usually takes is overrun, so
        // one stall must not set the latency.
        let usual = self.seconds.iter().take(2).map(|&(_, least, _)| least);
        let limit = usual.min()?.saturating_add(history.as_nanos() as i64 / 2);
        let recent = self
            .seconds
            .iter()
            .map(|&(.., most)| most)
            .max()?
            .min(limit);
        let allowance = match late.min(limit) {
            late @ ..=MOST if waited && late > self.allowance + TOLERANCE => late + MARGIN,
            _ if recent < self.allowance - WORTH_LOWERING => (recent + MARGIN).max(0),
            _ => return None,
        };
        (std::mem::replace(&mut self.allowance, allowance) != allowance).then_some(allowance as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each change of the allowance as (frame, milliseconds), at 25 frames a second.
    fn changes(late_ms: impl Fn(u64) -> i64, waited: bool) -> Vec<(u64, u64)> {
        let mut lateness = Lateness::default();
        let note = |frame| {
            let history = Duration::from_millis(200);
            let allowance = lateness.note(frame * 40_000_000, late_ms(frame) * MS, waited, history);
            Some((frame, allowance? / 1_000_000))
        };
        (0..1000).filter_map(note).collect()
    }

    #[test]
    fn a_steady_delay_is_allowed_for_at_once() {
        assert_eq!(changes(|frame| 300 + frame as i64 % 3, true), [(0, 310)]);
        assert_eq!(changes(|_| -40, true), []);
        assert_eq!(changes(|_| 37_000, true), []);
    }

    #[test]
    fn a_stall_costs_half_the_history_for_ten_seconds() {
        let stall = |frame| if frame == 100 { 900 } else { 0 };
        assert_eq!(changes(stall, true), [(100, 110), (350, 10)]);
    }

    #[test]
    fn the_sources_own_backlog_raises_nothing() {
        assert_eq!(changes(|_| 150, false), []);
    }
}
