//! The faults of each round. They follow from the seed and the options alone, never from timing.

use std::time::Duration;

use super::member::{Job, Member};
use super::sandbox::Host;
use crate::options::FaultKind;

const FAULTS_PER_SECOND: u64 = 2;
/// Every so many rounds the mirrors are left in peace and the writers alive, so that the mirrors
/// must tell a writer's jump from a loss.
const QUIET_EVERY: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Member(usize),
    Wire(Host),
    Tmpfs,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub kind: FaultKind,
    pub target: Target,
    /// From the start of the round.
    pub begins: Duration,
    pub ends: Duration,
}

pub struct Schedule {
    random: fastrand::Rng,
    /// Each kind as often as it should be drawn.
    kinds: Vec<FaultKind>,
    round_ms: u64,
}

pub fn spares_mirrors(round: u64) -> bool {
    round.is_multiple_of(QUIET_EVERY)
}

impl Schedule {
    pub fn new(seed: u64, kinds: &[FaultKind], round_seconds: u64) -> Self {
        let weight = |kind| match kind {
            FaultKind::Freeze => 8,
            FaultKind::Kill => 6,
            FaultKind::Restart => 3,
            FaultKind::Collect | FaultKind::Cut | FaultKind::Fill => 1,
        };
        Self {
            random: fastrand::Rng::with_seed(seed),
            kinds: kinds
                .iter()
                .flat_map(|&kind| std::iter::repeat_n(kind, weight(kind)))
                .collect(),
            round_ms: round_seconds * 1000,
        }
    }

    /// Faults overlap, but never two on one target.
    pub fn round(&mut self, round: u64, members: &[Member]) -> Vec<Fault> {
        let wanted = (self.round_ms / 1000 * FAULTS_PER_SECOND) as usize;
        let mut faults: Vec<Fault> = Vec::new();
        // The first round has every kind, so that a short campaign does.
        let mut due = if round == 1 {
            self.kinds.clone()
        } else {
            Vec::new()
        };
        due.dedup();
        for _ in 0..wanted * 20 {
            let Some(kind) = due
                .pop()
                .or_else(|| self.random.choice(&self.kinds).copied())
            else {
                break;
            };
            let Some(target) = self
                .random
                .choice(targets(kind, members, spares_mirrors(round)))
            else {
                continue;
            };
            // Within a frame; about a ring or a link's timeout; well beyond both.
            let (least, most) =
                [(1, 100), (300, 1500), (1500, 4000)][self.random.u32(..3) as usize];
            let length = self.random.u64(least..most).min(self.round_ms);
            let begins = self.random.u64(..=self.round_ms - length);
            let [begins, ends] = [begins, begins + length].map(Duration::from_millis);
            let collides = |other: &Fault| {
                other.target == target && other.begins <= ends && begins <= other.ends
            };
            if faults.len() < wanted && !faults.iter().any(collides) {
                faults.push(Fault {
                    kind,
                    target,
                    begins,
                    ends,
                });
            }
        }
        faults
    }
}

/// What a kind of fault can strike, each as often as it should be drawn.
pub fn targets(kind: FaultKind, members: &[Member], spare_mirrors: bool) -> Vec<Target> {
    let weight = |member: &Member| match (kind, &member.job) {
        (FaultKind::Kill | FaultKind::Restart | FaultKind::Collect, _) if member.spared => 0,
        _ if spare_mirrors && kind != FaultKind::Freeze && member.is_writer() => 0,
        (FaultKind::Collect, _) => member.is_writer().into(),
        (_, Job::Server | Job::Puller) => 2 * usize::from(!spare_mirrors),
        _ => 1 + usize::from(member.is_writer()),
    };
    match kind {
        FaultKind::Cut | FaultKind::Fill if spare_mirrors => Vec::new(),
        FaultKind::Cut => vec![Target::Wire(Host::Near), Target::Wire(Host::Far)],
        FaultKind::Fill => vec![Target::Tmpfs],
        _ => (members.iter().enumerate())
            .flat_map(|(at, member)| std::iter::repeat_n(Target::Member(at), weight(member)))
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;
    use crate::media::Flow;
    use crate::message::Role;

    #[test]
    fn the_seed_decides_the_faults_and_the_first_round_has_every_kind() {
        let members: Vec<_> = (0..20)
            .map(|_| Job::Client(Role::Writer(Flow::Video)))
            .map(|job| {
                Member::new(
                    "writer",
                    job,
                    "/".into(),
                    std::process::Command::new("true"),
                )
            })
            .collect();
        let first = |seed| Schedule::new(seed, FaultKind::value_variants(), 10).round(1, &members);
        assert_eq!(first(7), first(7));
        assert_ne!(first(7), first(8));
        assert_eq!(first(7).len(), 20);
        for kind in FaultKind::value_variants() {
            assert!(first(7).iter().any(|fault| fault.kind == *kind), "{kind:?}");
        }
    }
}
