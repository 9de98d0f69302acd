//! Limits on how often something happens: by key, and in the log.

use std::fmt::Display;
use std::hash::Hash;
use std::num::NonZeroU32;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use governor::{DefaultKeyedRateLimiter, Quota};

/// After this many events, the keys that have nothing to remember are forgotten.
const SWEEP_EVERY: u64 = 1024;

/// Allows each key a burst of events, and one more each interval.
#[derive(Debug)]
pub struct RateLimit<K: Clone + Eq + Hash> {
    limiter: DefaultKeyedRateLimiter<K>,
    events: AtomicU64,
}

impl<K: Clone + Eq + Hash> RateLimit<K> {
    /// # Panics
    /// If `burst` or `interval` is zero.
    pub fn new(burst: u32, interval: Duration) -> Self {
        let quota = Quota::with_period(interval).zip(NonZeroU32::new(burst));
        let (quota, burst) = quota.expect("a limit allows something");
        Self {
            limiter: DefaultKeyedRateLimiter::keyed(quota.allow_burst(burst)),
            events: AtomicU64::new(0),
        }
    }

    /// Counts one event, if the limit allows it now.
    pub fn allows(&self, key: &K) -> bool {
        if self
            .events
            .fetch_add(1, Relaxed)
            .is_multiple_of(SWEEP_EVERY)
        {
            self.limiter.retain_recent();
        }
        self.limiter.check_key(key).is_ok()
    }
}

/// A log that prints a burst of lines, then one a minute with a count of those left out.
#[derive(Debug)]
pub struct ThrottledLog {
    limit: RateLimit<()>,
    left_out: AtomicU64,
}

impl ThrottledLog {
    /// A log whose first `burst` lines are all printed.
    pub fn with_burst(burst: u32) -> Self {
        Self {
            limit: RateLimit::new(burst, Duration::from_secs(60)),
            left_out: AtomicU64::new(0),
        }
    }

    /// Logs at the level `info`. The line is printed as it is, so escape a peer's text first.
    pub fn info(&self, line: impl Display) {
        if let Some(suffix) = self.admit() {
            tracing::info!("{line}{suffix}");
        }
    }

    /// Like [`info`](Self::info), at the level `warn`.
    pub fn warn(&self, line: impl Display) {
        if let Some(suffix) = self.admit() {
            tracing::warn!("{line}{suffix}");
        }
    }

    fn admit(&self) -> Option<String> {
        if !self.limit.allows(&()) {
            self.left_out.fetch_add(1, Relaxed);
            return None;
        }
        Some(match self.left_out.swap(0, Relaxed) {
            0 => String::new(),
            count => format!(" ({count} earlier lines left out)"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_its_own_burst() {
        let limit = RateLimit::new(5, Duration::from_secs(3600));
        let allowed = |key| (0..2000).filter(|_| limit.allows(&key)).count();
        assert_eq!([allowed(1), allowed(2), allowed(1)], [5, 5, 0]);
    }

    #[test]
    fn past_keys_are_forgotten() {
        let limit = RateLimit::new(5, Duration::from_nanos(1));
        assert!((0..20_000).all(|key| limit.allows(&key)));
        assert!(limit.limiter.len() <= 2 * SWEEP_EVERY as usize);
    }

    #[test]
    fn a_log_counts_what_it_left_out() {
        let mut log = ThrottledLog::with_burst(3);
        assert_eq!((0..1000).filter_map(|_| log.admit()).count(), 3);
        log.limit = ThrottledLog::with_burst(1).limit;
        assert_eq!(log.admit().unwrap(), " (997 earlier lines left out)");
    }
}
