//! Signs of life, and what they reveal about the round trip and the peer's clock.

use std::time::{Duration, Instant};

use super::record::Timestamps;

pub(crate) const INTERVAL: Duration = Duration::from_millis(100);
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(600);
/// The clock estimate comes from the quickest of this many exchanges, which queued least.
const HISTORY: usize = 32;

/// The time, read once for each turn of the link.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub instant: Instant,
    pub tai: u64,
}

impl Now {
    pub fn read() -> Self {
        Self {
            instant: Instant::now(),
            tai: grainline::time::now(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Clock {
    pub round_trip: Duration,
    /// The peer's clock minus ours.
    pub offset_ns: i64,
}

pub(crate) struct Heartbeat {
    timeout: Duration,
    due: Instant,
    silent_for: Duration,
    /// The peer's last timestamp, and our clock when it came.
    heard: Option<(u64, u64)>,
    exchanges: [Option<Clock>; HISTORY],
    next_exchange: usize,
}

impl Heartbeat {
    pub fn new(timeout: Duration, now: Now) -> Self {
        Self {
            timeout,
            due: now.instant,
            silent_for: Duration::ZERO,
            heard: None,
            exchanges: [None; HISTORY],
            next_exchange: 0,
        }
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    /// Makes the next heartbeat due now.
    pub fn bring_forward(&mut self) {
        self.due = self.due.checked_sub(INTERVAL).unwrap_or(self.due);
    }

    /// The heartbeat to send, if one is due.
    pub fn poll(&mut self, now: Now) -> Option<Timestamps> {
        if now.instant < self.due {
            return None;
        }
        self.due = now.instant + INTERVAL;
        // Counting our own heartbeats, not the clock, keeps a pause of ours from being blamed on the peer.
        self.silent_for += INTERVAL;
        let (echo, held) = self.heard.map_or((0, 0), |(sent_at, at)| {
            (sent_at, now.tai.saturating_sub(at))
        });
        Some(Timestamps {
            sent_at: now.tai,
            echo,
            held,
        })
    }

    /// Notes that anything at all came from the peer.
    pub fn note_life(&mut self) {
        self.silent_for = Duration::ZERO;
    }

    pub fn handle(&mut self, theirs: Timestamps, now: Now) {
        let sent_at = theirs.sent_at;
        self.heard = Some((sent_at, now.tai));
        let round_trip = now.tai.checked_sub(theirs.echo.saturating_add(theirs.held));
        let Some(round_trip) = round_trip.filter(|_| theirs.echo != 0) else {
            return;
        };
        let offset_ns = sent_at.wrapping_add(round_trip / 2).wrapping_sub(now.tai) as i64;
        self.exchanges[self.next_exchange] = Some(Clock {
            round_trip: Duration::from_nanos(round_trip),
            offset_ns,
        });
        self.next_exchange = (self.next_exchange + 1) % HISTORY;
    }

    /// As of the last heartbeat of ours.
    pub fn silent_for(&self) -> Duration {
        self.silent_for.saturating_sub(INTERVAL)
    }

    pub fn has_timed_out(&self) -> bool {
        self.silent_for >= self.timeout.max(SHORTEST_TIMEOUT)
    }

    pub fn clock(&self) -> Option<Clock> {
        self.exchanges
            .into_iter()
            .flatten()
            .min_by_key(|clock| clock.round_trip)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(start: Instant, millis: u64, clock_error_ms: u64) -> Now {
        Now {
            instant: start + Duration::from_millis(millis),
            tai: (1000 + millis + clock_error_ms) * 1_000_000,
        }
    }

    #[test]
    fn an_exchange_gives_the_round_trip_and_the_offset() {
        let start = Instant::now();
        let [mut ours, mut theirs] = [0; 2].map(|_| Heartbeat::new(Duration::MAX, at(start, 0, 0)));
        let pass = |from: &mut Heartbeat, sent, to: &mut Heartbeat, arrived| {
            to.handle(from.poll(sent).expect("a heartbeat is due"), arrived)
        };
        pass(
            &mut ours,
            at(start, 0, 0),
            &mut theirs,
            at(start, 3, 37_000),
        );
        pass(
            &mut theirs,
            at(start, 90, 37_000),
            &mut ours,
            at(start, 93, 0),
        );
        assert_eq!(
            ours.clock(),
            Some(Clock {
                round_trip: Duration::from_millis(6),
                offset_ns: 37_000_000_000
            })
        );
    }

    #[test]
    fn silence_times_out_but_our_own_pause_does_not() {
        let start = Instant::now();
        let mut heartbeat = Heartbeat::new(Duration::from_millis(600), at(start, 0, 0));
        for millis in [0, 60_000, 60_100, 60_200, 60_300] {
            assert!(heartbeat.poll(at(start, millis, 0)).is_some() && !heartbeat.has_timed_out());
        }
        assert!(heartbeat.poll(at(start, 60_400, 0)).is_some() && heartbeat.has_timed_out());
    }
}
