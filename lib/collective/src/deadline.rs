//! A monotonic deadline that can be interrupted.

use std::time::{Duration, Instant};

use grainline::Interrupt;

use crate::error::{Error, Result};

/// For the waits of setting up, which are rare enough to poll.
pub(crate) struct Deadline {
    begun: Instant,
    timeout: Duration,
    interrupts: [Interrupt; 2],
}

impl Deadline {
    pub fn after(timeout: Duration, interrupts: [Interrupt; 2]) -> Self {
        Self {
            begun: Instant::now(),
            timeout,
            interrupts,
        }
    }

    /// Fails if the wait is interrupted, or is over and `ranks` are to blame. Otherwise sleeps
    /// briefly: longer, the longer the wait has been.
    pub fn pause(&self, ranks: Vec<usize>) -> Result<()> {
        let waited = self.begun.elapsed();
        if self.interrupts.iter().any(Interrupt::is_raised) {
            return Err(Error::Interrupted);
        }
        if waited >= self.timeout {
            return Err(Error::TimedOut { ranks });
        }
        let pause = (waited / 4).clamp(Duration::from_micros(50), Duration::from_millis(10));
        std::thread::sleep(pause.min(self.timeout - waited));
        Ok(())
    }
}
