//! Token buckets, which bound both requests and log lines.

use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Allows `burst` events at once, and one more each `interval`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rate {
    pub burst: u32,
    pub interval: Duration,
}

/// How much of a [`Rate`] has been used.
#[derive(Debug, Default)]
pub(crate) struct Bucket {
    full_at: Option<Instant>,
}

impl Bucket {
    /// Takes one event if the rate allows it.
    pub fn take(&mut self, rate: Rate, now: Instant) -> bool {
        let full_at = self.full_at.map_or(now, |at| at.max(now)) + rate.interval;
        let allowed = full_at <= now + rate.interval * rate.burst;
        if allowed {
            self.full_at = Some(full_at);
        }
        allowed
    }

    pub fn is_full(&self, now: Instant) -> bool {
        self.full_at.is_none_or(|at| at <= now)
    }
}

/// A log that prints a burst of lines, then one a minute with a count of those left out.
#[derive(Debug)]
pub(crate) struct Log {
    rate: Rate,
    used: Mutex<(Bucket, u64)>,
}

impl Log {
    pub fn with_burst(burst: u32) -> Self {
        Self {
            rate: Rate {
                burst,
                interval: Duration::from_secs(60),
            },
            used: Mutex::default(),
        }
    }

    pub fn info(&self, line: impl AsRef<str>) {
        if let Some(line) = self.admit(line.as_ref(), Instant::now()) {
            tracing::info!("{line}");
        }
    }

    pub fn warn(&self, line: impl AsRef<str>) {
        if let Some(line) = self.admit(line.as_ref(), Instant::now()) {
            tracing::warn!("{line}");
        }
    }

    fn admit(&self, line: &str, now: Instant) -> Option<String> {
        let (bucket, left_out) = &mut *crate::sync::lock(&self.used);
        if !bucket.take(self.rate, now) {
            *left_out += 1;
            return None;
        }
        let line = crate::text::printable(line);
        Some(match std::mem::take(left_out) {
            0 => line,
            count => format!("{line} ({count} earlier lines left out)"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_gives_its_burst_and_then_its_rate() {
        let rate = Rate {
            burst: 5,
            interval: Duration::from_millis(10),
        };
        let (mut bucket, start) = (Bucket::default(), Instant::now());
        let mut taken = |ms| {
            (0..100)
                .filter(|_| bucket.take(rate, start + Duration::from_millis(ms)))
                .count()
        };
        assert_eq!([taken(0), taken(9), taken(30), taken(60_000)], [5, 0, 3, 5]);
    }

    #[test]
    fn a_log_counts_what_it_left_out() {
        let (log, start) = (Log::with_burst(3), Instant::now());
        assert_eq!(
            (0..1000).filter_map(|_| log.admit("down", start)).count(),
            3
        );
        let later = log.admit("do\nwn", start + Duration::from_secs(60));
        assert_eq!(later.unwrap(), r"do\nwn (997 earlier lines left out)");
    }
}
