//! One flow's counters over the last minutes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};

const KEPT_FOR: Duration = Duration::from_secs(300);
/// How long after a loss a flow counts as losing.
const LOSING_FOR: Duration = Duration::from_secs(10);

/// A flow's counters at one moment.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Reading {
    /// Its host's TAI time, in nanoseconds.
    #[serde(skip)]
    pub time: u64,
    #[serde(skip)]
    pub head: Option<u64>,
    pub latency_ms: Option<f64>,
    pub lost: u64,
}

/// What happened between two readings.
struct Point {
    at: Instant,
    latency_ms: Option<f64>,
    /// Good grains or samples a second.
    rate: Option<f64>,
    lost: u64,
}

#[derive(Default)]
pub(crate) struct History {
    /// None while the flow's host does not report.
    pub latest: Option<Reading>,
    points: VecDeque<Point>,
}

impl History {
    pub fn add(&mut self, reading: Option<Reading>, at: Instant) {
        while (self.points.front()).is_some_and(|oldest| at - oldest.at > KEPT_FOR) {
            self.points.pop_front();
        }
        let before = std::mem::replace(&mut self.latest, reading);
        let Some((before, now)) = before.zip(reading) else {
            return;
        };
        // Counters start again when a flow is replaced.
        let lost = now.lost.saturating_sub(before.lost);
        let rate = || {
            let good = now.head?.checked_sub(before.head?)?.saturating_sub(lost);
            let nanoseconds = now.time.checked_sub(before.time).filter(|&time| time > 0)?;
            Some(good as f64 * 1e9 / nanoseconds as f64)
        };
        self.points.push_back(Point {
            at,
            latency_ms: now.latency_ms,
            rate: rate(),
            lost,
        });
    }

    pub fn is_losing(&self, now: Instant) -> bool {
        let newest_first = self.points.iter().rev();
        let mut recent = newest_first.take_while(|point| now - point.at < LOSING_FOR);
        recent.any(|point| point.lost > 0)
    }

    /// The points, oldest first, each with its age in seconds.
    pub fn describe(&self, now: Instant) -> Value {
        Value::from_iter(self.points.iter().map(|point| {
            json!({
                "age": (now - point.at).as_secs_f32(),
                "latency_ms": point.latency_ms,
                "rate": point.rate,
                "lost": point.lost,
            })
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_rates_and_losses_and_forgets_them() {
        let (mut history, start) = (History::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut add = |seconds: u64, head, lost| {
            let (time, head, latency_ms) = (seconds * 1_000_000_000, Some(head), None);
            let reading = Reading {
                time,
                head,
                latency_ms,
                lost,
            };
            history.add(Some(reading), at(seconds));
            (
                history.is_losing(at(seconds)),
                history.describe(at(seconds)),
            )
        };
        assert_eq!(add(0, 1000, 7), (false, json!([])));
        let point = json!({"age": 0.0, "latency_ms": null, "rate": 45.0, "lost": 10});
        assert_eq!(add(2, 1100, 17), (true, json!([point])));
        assert!(!add(12, 1600, 17).0);
        let replaced = json!({"age": 0.0, "latency_ms": null, "rate": null, "lost": 0});
        assert_eq!(add(400, 5, 0), (false, json!([replaced])));
    }
}
