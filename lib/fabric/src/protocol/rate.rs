//! Measuring and limiting how fast things go. Rates are in bits a second.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// The share of a link's bits that is ours, after Ethernet, IPv6, TCP and TLS have had theirs.
const PAYLOAD_SHARE: f64 = 0.94;
/// Even audio that fills the link leaves this much for the rest.
const LOWEST_LIMIT: f64 = 100e3;
/// Records that wait this long, and ever longer, are not getting their share of the link.
const RECORDS_STARVE: Duration = Duration::from_millis(50);
/// A sender that wakes up to this late keeps its rate.
const MAX_LATENESS: Duration = Duration::from_millis(20);
/// The rate carried is taken over this many heartbeats.
const READINGS: usize = 10;

/// What a carrier sizes itself by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Load {
    pub needed: u64,
    /// What the link carries, while that is too little.
    pub available: Option<u64>,
    pub max_rate: Option<u64>,
    /// The number of lanes, unless it is the carrier's to choose.
    pub lanes: Option<usize>,
    pub dscp: Option<u8>,
}

impl Load {
    /// The rate to be ready for. A link that is too slow gets room to double, and no more.
    pub fn target_rate(&self) -> u64 {
        let room = self.available.map(|rate| rate.saturating_mul(2));
        (room.into_iter().chain(self.max_rate)).fold(self.needed, u64::min)
    }
}

/// What a carrier has seen of its path since it was last asked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Delivery {
    /// Acknowledged by the peer.
    pub bytes: u64,
    /// How much longer round trips are than on the empty path.
    pub delay: Duration,
}

impl Delivery {
    /// Whether packets queue on a path that carries `rate`. A piece is a burst, and so waits a
    /// little behind itself.
    pub fn is_queueing(&self, rate: f64) -> bool {
        self.delay.as_secs_f64() > 2.0 * 8.0 * piece_for(rate) as f64 / rate
    }
}

/// What a paced link carries in half a millisecond.
fn piece_for(rate: f64) -> usize {
    ((rate / 8.0 / 2000.0) as usize).max(16 << 10)
}

/// Spreads work over time. Unlike a limiter, it can be charged for what cannot be refused.
pub(crate) struct Pacer {
    burst: Duration,
    paid_until: Option<Instant>,
}

impl Pacer {
    /// Work that could not be refused holds up later work no longer than this.
    const MAX_DEBT: Duration = Duration::from_millis(250);

    /// After a rest, work that costs `burst` may be done at once.
    pub fn new(burst: Duration) -> Self {
        Self {
            burst,
            paid_until: None,
        }
    }

    pub fn charge(&mut self, cost: Duration, now: Instant) {
        let before = self.paid_until.map_or(now, |until| until.max(now));
        let until = before.min(now + self.burst + Self::MAX_DEBT) + cost;
        self.paid_until = Some(until.max(before));
    }

    /// How long further work must wait, if at all.
    pub fn wait(&self, now: Instant) -> Option<Duration> {
        let wait = self.paid_until?.saturating_duration_since(now + self.burst);
        (!wait.is_zero()).then_some(wait)
    }
}

/// Keeps a link that is too slow just under what its path carries. TCP alone would fill the queue
/// at the bottleneck with video, and audio would wait in it.
struct Throttle {
    limit: f64,
    /// Delay alone, which may be another's doing, takes the limit no lower than this.
    floor: f64,
    /// What the path carried when it last had a queue.
    capacity: f64,
}

impl Throttle {
    const BACK_OFF: f64 = 0.92;
    const FLOOR: f64 = 0.7;

    fn new(carried: f64) -> Self {
        Self {
            limit: carried,
            floor: carried * Self::FLOOR,
            capacity: carried,
        }
    }

    fn back_off(&mut self, carried: f64, is_starving_records: bool) {
        if is_starving_records || carried < 0.8 * self.limit {
            self.floor = self.floor.min(carried.min(self.limit) * Self::FLOOR);
        }
        let limit = self.limit.min(carried) * Self::BACK_OFF;
        (self.limit, self.capacity) = (limit.max(self.floor).max(LOWEST_LIMIT), carried);
    }

    /// Creeps past the known capacity, so that a queue is seen while it is short. If none comes,
    /// the path has become faster.
    fn rise(&mut self, carried: f64) {
        self.floor = self.floor.max(carried.min(self.limit) * Self::FLOOR);
        if carried > self.limit / 2.0 {
            let is_near = self.limit * Self::BACK_OFF < self.capacity;
            let raised = self.limit * if is_near { 1.004 } else { 1.1 };
            self.limit = raised.max(self.capacity * Self::BACK_OFF);
        }
    }
}

/// A sender's pace: the owner's maximum rate, and the throttle.
pub(crate) struct RateControl {
    pacer: Pacer,
    rate: Option<f64>,
    throttle: Option<Throttle>,
    /// Whether pieces were waiting after the last turn.
    pub has_backlog: bool,
    /// Bytes given to the carrier since the last update, and carried before it.
    charged: u64,
    total: u64,
    record_delay: Duration,
    readings: VecDeque<(Instant, u64)>,
}

impl Default for RateControl {
    fn default() -> Self {
        Self {
            pacer: Pacer::new(Duration::from_millis(1)),
            rate: None,
            throttle: None,
            has_backlog: false,
            charged: 0,
            total: 0,
            record_delay: Duration::ZERO,
            readings: VecDeque::with_capacity(READINGS),
        }
    }
}

impl RateControl {
    pub fn charge(&mut self, bytes: usize, now: Instant) {
        self.charged += bytes as u64;
        if let Some(rate) = self.rate.filter(|_| bytes > 0) {
            // Making up for a late wake-up takes a burst, which a bottleneck would queue.
            let makes_up = self.has_backlog && self.throttle.is_none();
            let now = now
                .checked_sub(MAX_LATENESS)
                .filter(|_| makes_up)
                .unwrap_or(now);
            (self.pacer).charge(Duration::from_secs_f64(8.0 * bytes as f64 / rate), now);
        }
    }

    /// How long the next piece must wait, if at all. Records never do.
    pub fn wait(&self, now: Instant) -> Option<Duration> {
        self.pacer.wait(now)
    }

    pub fn max_piece(&self) -> usize {
        self.rate.map_or(usize::MAX, piece_for)
    }

    /// With each heartbeat, sets the pace and fills in [`Load::available`].
    pub fn update(
        &mut self,
        load: &mut Load,
        is_too_slow: bool,
        delivery: Option<Delivery>,
        record_delay: Duration,
        now: Instant,
    ) {
        let charged = std::mem::take(&mut self.charged);
        self.total += delivery.map_or(charged, |delivery| delivery.bytes);
        let [average, lately] = [self.readings.front(), self.readings.back()].map(|reading| {
            let (then, total) = reading.copied().unwrap_or((now, self.total));
            8.0 * (self.total - total) as f64 / (now - then).as_secs_f64().max(1e-3)
        });
        if self.readings.len() == READINGS {
            self.readings.pop_front();
        }
        self.readings.push_back((now, self.total));
        load.available = is_too_slow.then_some(average as u64);

        let before = std::mem::replace(&mut self.record_delay, record_delay);
        let is_starving = record_delay > before.max(RECORDS_STARVE);
        // A moment in which little is acknowledged says less of the path than the last second does.
        let carried = lately.max(average);
        match (delivery, &mut self.throttle) {
            _ if !is_too_slow => self.throttle = None,
            (Some(delivery), throttle) if delivery.is_queueing(carried) || is_starving => {
                let throttle = throttle.get_or_insert_with(|| Throttle::new(carried));
                throttle.back_off(carried, is_starving);
            }
            (_, Some(throttle)) => throttle.rise(carried),
            _ => {}
        }
        let max_rate = load
            .max_rate
            .map(|rate| (rate as f64 * PAYLOAD_SHARE).max(1.0));
        let limit = self.throttle.as_ref().map(|throttle| throttle.limit);
        self.rate = max_rate.into_iter().chain(limit).reduce(f64::min);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends all it may through a bottleneck with a deep queue, for 30 s at each of these rates.
    /// Gives the share of the last rate that was used, and the longest queue, in the last 15 s.
    fn saturate(rates: &[f64], max_rate: Option<u64>) -> (f64, Duration) {
        const STEP: Duration = Duration::from_micros(250);
        let (mut control, mut now) = (RateControl::default(), Instant::now());
        let mut load = Load {
            max_rate,
            ..Load::default()
        };
        let (mut queued, mut acked, mut outcome) = (0.0, 0.0, (0.0, Duration::ZERO));
        for (rate, step) in rates
            .iter()
            .flat_map(|rate| (0..120_000).map(move |step| (rate / 8.0, step)))
        {
            now += STEP;
            while control.wait(now).is_none() && queued < 0.05 * rate {
                let piece = control.max_piece().min(512 << 10);
                control.charge(piece, now);
                queued += piece as f64;
            }
            let passed = (rate * STEP.as_secs_f64()).min(queued);
            (queued, acked) = (queued - passed, acked + passed);
            let delay = Duration::from_secs_f64(queued / rate);
            outcome = match step {
                ..60_000 => (0.0, Duration::ZERO),
                _ => (outcome.0 + passed / rate / 15.0, outcome.1.max(delay)),
            };
            if step % 400 == 0 {
                let bytes = std::mem::take(&mut acked) as u64;
                control.update(
                    &mut load,
                    true,
                    Some(Delivery { bytes, delay }),
                    Duration::ZERO,
                    now,
                );
            }
        }
        outcome
    }

    #[test]
    fn the_throttle_uses_most_of_a_path_and_keeps_its_queue_short() {
        for rates in [&[1e9][..], &[1e8, 1e9], &[1e10, 1e9]] {
            let (used, queue) = saturate(rates, None);
            assert!(
                used > 0.9 && queue < Duration::from_millis(4),
                "{rates:?}: {used}, {queue:?}"
            );
        }
    }

    #[test]
    fn the_maximum_rate_leaves_room_for_headers() {
        let (used, _) = saturate(&[1e9], Some(500_000_000));
        assert!((0.465..0.475).contains(&used), "{used}");
    }
}
