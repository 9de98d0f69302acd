//! A monotonic deadline that can be interrupted.

use std::time::{Duration, Instant};

use grainline::Interrupt;

use crate::error::{Error, Result};

/// For the waits of setting up, which are rare enough to poll.
pub(crate) struct Deadline<'a> {
    begun: Instant,
    timeout: Duration,
    interrupt: &'a Interrupt,
}

impl<'a> Deadline<'a> {
    pub fn after(timeout: Duration, interrupt: &'a Interrupt) -> Self {
        Self {
            begun: Instant::now(),
            timeout,
            interrupt,
        }
    }

    pub fn left(&self) -> Duration {
        self.timeout.saturating_sub(self.begun.elapsed())
    }

    /// Fails if the wait is interrupted or over; `late` lists the ranks to blame.
    pub fn check(&self, late: impl FnOnce() -> Vec<usize>) -> Result<()> {
        if self.interrupt.is_raised() {
            return Err(Error::Interrupted);
        }
        if self.left().is_zero() {
            return Err(Error::TimedOut { ranks: late() });
        }
        Ok(())
    }

    /// Checks, then sleeps briefly: longer, the longer the wait has been.
    pub fn nap(&self, late: impl FnOnce() -> Vec<usize>) -> Result<()> {
        self.check(late)?;
        let nap =
            (self.begun.elapsed() / 4).clamp(Duration::from_micros(50), Duration::from_millis(10));
        std::thread::sleep(nap.min(self.left()));
        Ok(())
    }
}
