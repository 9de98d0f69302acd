//! Keeps a writer's indices in step with the TAI clock.

use std::time::{Duration, Instant};

use grainline::{Interrupt, Rate, time};

/// Hands out consecutive indices for as long as the writer keeps up.
#[derive(Debug)]
pub(crate) struct Pacer {
    rate: Rate,
    /// A fresh start is a multiple of this, so that a frame begins with its first field.
    alignment: u64,
    /// How far behind the clock a writer may catch up. A longer burst would overrun its readers.
    tolerance: u64,
    next: Option<u64>,
    last_commit: Instant,
}

impl Pacer {
    pub fn new(rate: Rate, alignment: u64, history: Duration) -> Self {
        let readable = rate.index_at(history.as_nanos() as u64);
        Self {
            rate,
            alignment,
            tolerance: (readable / 2).max(alignment),
            next: None,
            last_commit: Instant::now(),
        }
    }

    /// The first of the next `count` indices, and how many were jumped over to reach it.
    pub fn take(&mut self, count: u64, interrupt: &Interrupt) -> grainline::Result<(u64, u64)> {
        const LONGEST_DRAIN: Duration = Duration::from_millis(100);
        // A jump retires what the ring holds. After the whole machine has been frozen, readers
        // have had no time yet for the last commit.
        if self
            .next
            .is_some_and(|next| next + self.tolerance < self.rate.current_index())
        {
            let drain = Duration::from_nanos(self.rate.time_of(self.tolerance)).min(LONGEST_DRAIN);
            interrupt.sleep(drain.saturating_sub(self.last_commit.elapsed()))?;
        }
        Ok(self.take_at(count, time::now()))
    }

    fn take_at(&mut self, count: u64, now: u64) -> (u64, u64) {
        let current = self.rate.index_at(now);
        // Only a clock that was set back leaves the next index more than a second ahead.
        let furthest = self.rate.index_at(now + 1_000_000_000) + 2 * self.alignment;
        let first = match self.next {
            Some(next) if next + self.tolerance >= current && next <= furthest => next,
            _ => (current + 1).next_multiple_of(self.alignment),
        };
        let skipped = self.next.map_or(0, |next| first.saturating_sub(next));
        self.next = Some(first + count);
        (first, skipped)
    }

    /// Sleeps until the timestamp of `index`, which the caller then commits.
    pub fn wait_for(&mut self, index: u64, interrupt: &Interrupt) -> grainline::Result<()> {
        let early = Duration::from_nanos(self.rate.time_of(index).saturating_sub(time::now()));
        interrupt.sleep(early.min(Duration::from_secs(1) + 3 * self.rate.period()))?;
        self.last_commit = Instant::now();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_catches_up_a_little_and_jumps_a_lot() {
        let rate = Rate::hz(50);
        let mut pacer = Pacer::new(rate, 2, Duration::from_millis(200));
        assert_eq!(pacer.take_at(2, rate.time_of(1000)), (1002, 0));
        assert_eq!(pacer.take_at(2, rate.time_of(1009)), (1004, 0));
        assert_eq!(pacer.take_at(2, rate.time_of(1012)), (1014, 8));
        assert_eq!(pacer.take_at(2, rate.time_of(500)), (502, 0));
    }
}
