//! How a rank waits: it spins, then sleeps in short naps, and looks for failures between them.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::rank::{Attempt, Obstacle, Rank};
use crate::cause::{Cause, Kind};
use crate::error::{Error, Result};
use crate::plan::{INPUT, Source};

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
/// A link breaks when its peer leaves, which the mesh reports better, but maybe later.
pub(super) const LINK_GRACE: Duration = Duration::from_millis(500);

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
                phases,
            } => {
                self.remote
                    .as_ref()
                    .and_then(|remote| remote.undelivered(&self.terms, step, phases))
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

    fn is_published(&self, source: Source, step: u64) -> bool {
        self.board
            .length(source, self.publishers[source.index()], step)
            .is_some()
    }

    /// The rank of this node that clears the obstacle.
    fn bell_for(&self, obstacle: Obstacle) -> usize {
        match obstacle {
            Obstacle::Unpublished { source, .. } => self.publishers[source.index()],
            Obstacle::Unreleased { consumer, .. } => consumer,
            _ => self.terms.me,
        }
    }

    /// Why `step` can never complete, if that is so.
    fn verdict(&self, step: u64, obstacle: Obstacle) -> Option<Cause> {
        let mut vigil = crate::sync::lock(&self.vigil);
        let probe = vigil
            .probed
            .is_none_or(|probed| probed.elapsed() >= NAP / 2);
        if probe {
            vigil.probed = Some(Instant::now());
        }
        let causes = self
            .terms
            .members
            .iter()
            .enumerate()
            .filter_map(|(member, &rank)| {
                // The fate is read first, so that the count is the rank's last.
                let fate = self.peers.fate(rank, probe);
                let (ending, completed) = self.ending(member);
                let cause = Cause::first(
                    ending
                        .into_iter()
                        .chain(fate)
                        .chain(self.peers.dissent(rank)),
                )?;
                let needed = completed <= step || member == self.bell_for(obstacle);
                (needed || !cause.is_departure_of(rank)).then_some(cause)
            });
        Cause::first(causes).or_else(|| {
            let mut broken = self.remote.as_ref().filter(|_| probe)?.broken();
            let (member, reason) = broken.find(|(member, _)| self.ending(*member).1 <= step)?;
            let since = *vigil.broken.get_or_insert_with(Instant::now);
            (since.elapsed() >= LINK_GRACE).then(|| {
                tracing::warn!(
                    "the link with rank {} broke: {reason}",
                    self.terms.members[member]
                );
                Kind::Lost.of(self.terms.members[member])
            })
        })
    }

    /// Why another member stopped, if it has, and the steps that it is known to have completed.
    fn ending(&self, member: usize) -> (Option<Cause>, u64) {
        match (self.board.neighbour(member), &self.remote) {
            (Some(control), _) => (
                control.ending.get(),
                control.completed.load(Ordering::Acquire),
            ),
            (None, Some(remote)) => {
                let ending = &remote.endings[self.terms.members[member]];
                (ending.cause.get(), ending.completed.load(Ordering::Relaxed))
            }
            (None, None) => (None, 0),
        }
    }

    /// The ranks that hold this one up. A rank that only waits for another is not among them, as
    /// far as can be told from here.
    fn blame(&self, obstacle: Obstacle) -> Vec<usize> {
        let (terms, board) = (&self.terms, &self.board);
        let members = || 0..terms.members.len();
        let silent = |member: usize| {
            self.peers
                .mesh
                .as_ref()
                .is_some_and(|mesh| mesh.is_silent(terms.members[member]))
        };
        let absent = |step: u64| {
            let unstarted = |member| {
                board
                    .neighbour(member)
                    .is_some_and(|file| file.started.load(Ordering::Relaxed) <= step)
            };
            let mut late: Vec<_> = members()
                .filter(|&member| unstarted(member) || silent(member))
                .collect();
            if late.is_empty() {
                let inputs = members().map(|rank| Source { rank, phase: INPUT });
                let awaited =
                    inputs.filter(|&input| terms.routes.get(input).consumers.contains(&terms.me));
                late.extend(
                    awaited
                        .filter(|&input| !self.is_published(input, step))
                        .map(|input| input.rank),
                );
            }
            late
        };
        let (late, direct) = match obstacle {
            Obstacle::Unpublished { source, step } => (absent(step), source.rank),
            Obstacle::Incomplete { step } => (absent(step), terms.me),
            Obstacle::Unretired { .. } => (absent(self.completed()), terms.me),
            Obstacle::Undelivered { keeper, .. } => {
                (members().filter(|&member| silent(member)).collect(), keeper)
            }
            Obstacle::Unreleased {
                source,
                consumer,
                step,
            } => {
                let consumers = terms.routes.local_consumers(source, terms.me);
                (
                    consumers
                        .filter(|&rank| !board.released(source, rank).admits(step, board.depth))
                        .collect(),
                    consumer,
                )
            }
            Obstacle::Device => (Vec::new(), terms.me),
        };
        let late = if late.is_empty() { vec![direct] } else { late };
        let mut ranks: Vec<_> = late
            .into_iter()
            .map(|member| terms.members[member])
            .collect();
        ranks.sort_unstable();
        ranks
    }
}
