//! How a rank waits: it spins, then sleeps briefly, and looks for failures between sleeps.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::state::{Attempt, Blocker, State};
use crate::cause::Cause;
use crate::error::{Error, Result};

/// How long a caller spins before it offers its processor to others, and before it sleeps.
const SPIN: Duration = Duration::from_micros(30);
const YIELD: Duration = Duration::from_millis(2);
/// The same for ranks that outnumber processors: a yield is cheaper than a sleep and a wake.
const CROWDED_YIELD: Duration = Duration::from_micros(50);
/// The longest sleep, and so the time in which a death or an interrupt is noticed.
const LONGEST_SLEEP: Duration = Duration::from_millis(10);
/// Devices notify nobody, and neither does a thread that gives up a step.
const DEVICE_SLEEP: Duration = Duration::from_micros(20);
const THREAD_SLEEP: Duration = Duration::from_millis(1);

/// Who is waiting.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Waiter {
    Caller,
    /// Never spins, and is not interrupted.
    ProgressThread,
}

impl State {
    /// Repeats `attempt`, which concerns `step`, until it succeeds. A timeout or an interrupt
    /// leaves the exchange as it is; a failure of any rank ends it.
    pub fn wait<T>(
        &self,
        step: u64,
        timeout: Duration,
        waiter: Waiter,
        mut attempt: impl FnMut() -> Result<Attempt<T>>,
    ) -> Result<T> {
        let (mut begun, mut active) = (None, None);
        let mut failure: Option<(Blocker, Cause)> = None;
        loop {
            let blocker = match attempt() {
                Ok(Attempt::Ready(value)) => return Ok(value),
                Ok(Attempt::Blocked(blocker)) => blocker,
                Err(error @ Error::Busy(_)) => return Err(error),
                Err(error) => return Err(self.fail(error)),
            };
            self.check()?;
            // A failure counts only if the blocker is still there after it: the rank may have
            // done its part just before it went.
            if let Some((_, cause)) = failure.take().filter(|(earlier, _)| *earlier == blocker) {
                return Err(self.fail(cause.into()));
            }
            let now = Instant::now();
            let begun = *begun.get_or_insert(now);
            let active = active.get_or_insert(now);
            if waiter == Waiter::Caller && self.spin(blocker, active, begun, timeout) {
                continue;
            }
            if let Some(cause) = self.fatal_cause(step, blocker) {
                failure = Some((blocker, cause));
                continue;
            }
            self.transfers.rest();
            if waiter == Waiter::Caller && self.peers.settings.interrupt.is_raised() {
                return Err(Error::Interrupted);
            }
            let left = timeout.saturating_sub(begun.elapsed());
            if left.is_zero() {
                return Err(Error::TimedOut {
                    ranks: self.late_ranks(blocker),
                });
            }
            let sleep = match blocker {
                Blocker::Device => DEVICE_SLEEP.max(begun.elapsed() / 16).min(LONGEST_SLEEP),
                Blocker::Incomplete { .. } => THREAD_SLEEP,
                _ => LONGEST_SLEEP,
            };
            let ready = || {
                blocker != Blocker::Device && self.is_clear(blocker) || self.failure.get().is_some()
            };
            self.control
                .sleep_on(self.cleared_by(blocker), sleep.min(left), ready);
        }
    }

    /// Spins until the blocker clears, or nothing has moved for a while since `active`.
    fn spin(
        &self,
        blocker: Blocker,
        active: &mut Instant,
        begun: Instant,
        timeout: Duration,
    ) -> bool {
        let (spin, limit) = match blocker {
            // That thread may need this processor.
            Blocker::Incomplete { .. } => (Duration::ZERO, CROWDED_YIELD),
            _ if self.peers.processors_for_each > 0 => (SPIN, YIELD),
            _ => (Duration::ZERO, CROWDED_YIELD),
        };
        loop {
            let moved = self.transfers.poll();
            let now = Instant::now();
            if moved {
                *active = now;
            }
            if now - *active >= limit || now - begun >= timeout {
                return false;
            }
            if now - *active >= spin {
                std::thread::yield_now();
            }
            for _ in 0..if self.transfers.is_empty() { 16 } else { 1 } {
                if self.is_clear(blocker) {
                    if blocker != Blocker::Device {
                        *active = now;
                    }
                    return true;
                }
                std::hint::spin_loop();
            }
        }
    }

    /// Whether another attempt is worth making.
    fn is_clear(&self, blocker: Blocker) -> bool {
        match blocker {
            Blocker::Unpublished { source, step } => self.stamp(source, step).is_some(),
            Blocker::Unreleased {
                source,
                consumer,
                step,
            } => self
                .control
                .released(source, consumer)
                .admits(step, self.control.depth),
            Blocker::Undelivered {
                receiver,
                step,
                stage,
            } => self.transfers.undelivered(step, stage) != Some(receiver),
            Blocker::Device => true,
            Blocker::Incomplete { step } => self.completed() > step,
            // Pairs with the release in `retire`.
            Blocker::Unretired { step } => {
                self.retired.load(Ordering::Acquire) + self.control.depth > step
            }
        }
    }
}
