//! Why a wait cannot end: which rank has failed, or which ranks are late.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::rank::{Obstacle, Rank};
use crate::cause::{Cause, Kind};
use crate::plan::{INPUT, Source};

/// Looking for deaths costs system calls, so it is done no more often than this.
const PROBE_INTERVAL: Duration = Duration::from_millis(5);
/// A link breaks when its peer leaves, which the mesh reports better, but maybe later.
pub(super) const LINK_GRACE: Duration = Duration::from_millis(500);

impl Rank {
    /// Why `step` can never complete, if that is so.
    pub fn verdict(&self, step: u64, obstacle: Obstacle) -> Option<Cause> {
        let mut vigil = crate::sync::lock(&self.vigil);
        let probe = vigil
            .probed
            .is_none_or(|probed| probed.elapsed() >= PROBE_INTERVAL);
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
    pub fn blame(&self, obstacle: Obstacle) -> Vec<usize> {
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
