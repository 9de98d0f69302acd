//! How a rank waits: it spins, then sleeps briefly, and looks for failures between sleeps.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::state::State;
use super::transfers::Stage;
use crate::error::{Error, Result};
use crate::plan::Source;
use crate::stop_cause::StopCause;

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

/// What a rank is waiting for, with the step that needs it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Blocker {
    Unpublished(u64, Source),
    /// This consumer of this flow has not released the slot that the step goes into.
    Unreleased(u64, Source, usize),
    /// What the step sends to this receiver has not come this far.
    Undelivered(u64, usize, Stage),
    /// This rank's own work on its device.
    Device,
    /// Another thread of this rank is running the step.
    Incomplete(u64),
    /// Another thread of this rank has yet to free the slot that the step goes into.
    Unretired(u64),
}

/// Why an attempt has given no value.
pub(super) enum Unfinished {
    Blocked(Blocker),
    Failed(Error),
}

pub(super) type Attempt<T> = Result<T, Unfinished>;

impl From<Blocker> for Unfinished {
    fn from(blocker: Blocker) -> Self {
        Self::Blocked(blocker)
    }
}

impl<E: Into<Error>> From<E> for Unfinished {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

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
        mut attempt: impl FnMut() -> Attempt<T>,
    ) -> Result<T> {
        let (mut begun, mut active) = (None, None);
        let mut failure: Option<(Blocker, StopCause)> = None;
        loop {
            let blocker = match attempt() {
                Ok(value) => return Ok(value),
                Err(Unfinished::Blocked(blocker)) => blocker,
                Err(Unfinished::Failed(error @ Error::Busy(_))) => return Err(error),
                Err(Unfinished::Failed(error)) => return Err(self.fail(error)),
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
                let ranks = self.late_ranks(blocker);
                return Err(Error::TimedOut { ranks });
            }
            let sleep = match blocker {
                Blocker::Device => DEVICE_SLEEP.max(begun.elapsed() / 16).min(LONGEST_SLEEP),
                Blocker::Incomplete(_) => THREAD_SLEEP,
                _ => LONGEST_SLEEP,
            };
            let ready = || {
                blocker != Blocker::Device && self.is_clear(blocker) || self.failure.get().is_some()
            };
            self.control
                .sleep_on(self.cleared_by(blocker), sleep.min(left), ready);
        }
    }

    /// Spins until the blocker clears, nothing has moved for a while since `active`, or the `wait` is over.
    fn spin(&self, blocker: Blocker, active: &mut Instant, begun: Instant, wait: Duration) -> bool {
        let (spin, limit) = match blocker {
            // That thread may need this processor.
            Blocker::Incomplete(_) => (Duration::ZERO, CROWDED_YIELD),
            _ if self.peers.processors_for_each > 0 => (SPIN, YIELD),
            _ => (Duration::ZERO, CROWDED_YIELD),
        };
        loop {
            let moved = self.transfers.poll();
            let now = Instant::now();
            if moved {
                *active = now;
            }
            if now - *active >= limit || now - begun >= wait {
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
        let depth = self.control.depth;
        match blocker {
            Blocker::Unpublished(step, source) => self.stamp(source, step).is_some(),
            Blocker::Unreleased(step, source, consumer) => {
                self.control.released(source, consumer).admits(step, depth)
            }
            Blocker::Undelivered(step, receiver, stage) => {
                self.transfers.undelivered(step, stage) != Some(receiver)
            }
            Blocker::Device => true,
            Blocker::Incomplete(step) => self.completed() > step,
            // Pairs with the release in `retire`.
            Blocker::Unretired(step) => self.retired.load(Ordering::Acquire) + depth > step,
        }
    }
}
