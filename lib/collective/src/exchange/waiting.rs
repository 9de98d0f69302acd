//! How a rank waits: it spins, then sleeps in short naps, and looks for failures between them.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::rank::{Attempt, Obstacle, Rank};
use crate::cause::Cause;
use crate::error::{Error, Result};

/// How long a caller spins before it offers its processor to others, and before it sleeps.
const SPIN: Duration = Duration::from_micros(30);
const YIELD: Duration = Duration::from_millis(2);
/// The same for ranks that outnumber processors: a yield is cheaper than a sleep and a wake.
const CROWDED_YIELD: Duration = Duration::from_micros(50);
/// The longest sleep, and so the time in which a death or an interrupt is noticed.
const NAP: Duration = Duration::from_millis(10);
/// Devices ring no bell, and neither does a thread that gives up a step.
const DEVICE_NAP: Duration = Duration::from_micros(20);
const THREAD_NAP: Duration = Duration::from_millis(1);

/// Who is waiting.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Waiter {
    Caller,
    /// Never spins, and is not interrupted.
    ProgressThread,
}

impl Rank {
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
        let mut doomed: Option<(Obstacle, Cause)> = None;
        loop {
            let obstacle = match attempt() {
                Ok(Attempt::Ready(value)) => return Ok(value),
                Ok(Attempt::Blocked(obstacle)) => obstacle,
                Err(error @ Error::Busy(_)) => return Err(error),
                Err(error) => return Err(self.fail(error)),
            };
            self.check()?;
            // A verdict holds only if the obstacle is still there after it: the rank may have
            // done its part just before it went.
            if let Some((_, cause)) = doomed.take().filter(|(earlier, _)| *earlier == obstacle) {
                return Err(self.fail(cause.into()));
            }
            let now = Instant::now();
            let begun = *begun.get_or_insert(now);
            let active = active.get_or_insert(now);
            if waiter == Waiter::Caller && self.spin(obstacle, active, begun, timeout) {
                continue;
            }
            if let Some(cause) = self.verdict(step, obstacle) {
                doomed = Some((obstacle, cause));
                continue;
            }
            self.remote.iter().for_each(|remote| remote.rest());
            if waiter == Waiter::Caller && self.peers.settings.interrupt.is_raised() {
                return Err(Error::Interrupted);
            }
            let left = timeout.saturating_sub(begun.elapsed());
            if left.is_zero() {
                return Err(Error::TimedOut {
                    ranks: self.blame(obstacle),
                });
            }
            let nap = match obstacle {
                Obstacle::Device => DEVICE_NAP.max(begun.elapsed() / 16).min(NAP),
                Obstacle::Incomplete { .. } => THREAD_NAP,
                _ => NAP,
            };
            let ready = || {
                obstacle != Obstacle::Device && self.is_clear(obstacle)
                    || self.failure.get().is_some()
            };
            self.board
                .sleep_on(self.bell_for(obstacle), nap.min(left), ready);
        }
    }

    /// Spins until the obstacle clears, or nothing has moved for a while since `active`.
    fn spin(
        &self,
        obstacle: Obstacle,
        active: &mut Instant,
        begun: Instant,
        timeout: Duration,
    ) -> bool {
        let (spin, limit) = match obstacle {
            // That thread may need this processor.
            Obstacle::Incomplete { .. } => (Duration::ZERO, CROWDED_YIELD),
            _ if self.peers.may_spin => (SPIN, YIELD),
            _ => (Duration::ZERO, CROWDED_YIELD),
        };
        loop {
            let moved = self.remote.as_ref().is_some_and(|remote| remote.poll());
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
            for _ in 0..if self.remote.is_some() { 1 } else { 16 } {
                if self.is_clear(obstacle) {
                    if obstacle != Obstacle::Device {
                        *active = now;
                    }
                    return true;
                }
                std::hint::spin_loop();
            }
        }
    }

    /// Whether another attempt is worth making.
    fn is_clear(&self, obstacle: Obstacle) -> bool {
        match obstacle {
            Obstacle::Unpublished { source, step } => self.is_published(source, step),
            Obstacle::Unreleased {
                source,
                consumer,
                step,
            } => self
                .board
                .released(source, consumer)
                .admits(step, self.board.depth),
            Obstacle::Undelivered {
                keeper,
                step,
                stage,
            } => {
                self.remote
                    .as_ref()
                    .and_then(|remote| remote.undelivered(&self.terms, step, stage))
                    != Some(keeper)
            }
            Obstacle::Device => true,
            Obstacle::Incomplete { step } => self.completed() > step,
            // Pairs with the release in `retire`.
            Obstacle::Unretired { step } => {
                self.retired.load(Ordering::Acquire) + self.board.depth > step
            }
        }
    }
}
