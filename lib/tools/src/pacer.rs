//! Keeps a writer's indices in step with the TAI clock.

use std::time::Duration;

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
}

impl Pacer {
    /// `readable` is how many indices the ring holds.
    pub fn new(rate: Rate, alignment: u64, readable: u64) -> Self {
        Self {
            rate,
            alignment,
            tolerance: (readable / 2).max(alignment),
            next: None,
        }
    }

    /// The first of the next `count` indices, and how many were jumped over to reach it.
    pub fn take(&mut self, count: u64, now: u64) -> (u64, u64) {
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

    /// Sleeps until the timestamp of `index`.
    pub fn wait_for(&self, index: u64, interrupt: &Interrupt) -> grainline::Result<()> {
        let early = Duration::from_nanos(self.rate.time_of(index).saturating_sub(time::now()));
        interrupt.sleep(early.min(Duration::from_secs(1) + 3 * self.rate.period()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_catches_up_a_little_and_jumps_a_lot() {
        let rate = Rate::hz(50);
        let mut pacer = Pacer::new(rate, 2, 10);
        assert_eq!(pacer.take(2, rate.time_of(1000)), (1002, 0));
        assert_eq!(pacer.take(2, rate.time_of(1009)), (1004, 0));
        assert_eq!(pacer.take(2, rate.time_of(1012)), (1014, 8));
        assert_eq!(pacer.take(2, rate.time_of(500)), (502, 0));
    }
}
