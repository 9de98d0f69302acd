//! The faults of each round. They follow from the seed and the options alone, never from timing.

use std::ops::Range;
use std::time::Duration;

use clap::ValueEnum;

use super::member::{Job, Member};
use super::sandbox::Host;
use super::topology::Topology;
use crate::options::FaultKind;

/// Every so many rounds the mirrors are left in peace and the writers alive, so that the mirrors
/// must tell a writer's jump from a loss.
const QUIET_EVERY: u64 = 4;
/// In milliseconds, each as often as it should be drawn: within a frame; about a ring or a link's
/// timeout; well beyond both. With more long ones, media would seldom get from end to end.
const LENGTHS: [(Range<u64>, usize); 3] = [(1..100, 4), (300..1500, 2), (1500..4000, 1)];

/// A number is a place in the topology's list of such things.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Member(usize),
    /// The flow that this member writes.
    FlowOf(usize),
    LogOf(usize),
    Route(usize),
    Ring(usize),
    Wire(Host),
    Delay,
    Loss,
    Tmpfs,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub kind: FaultKind,
    pub target: Target,
    /// From the start of the round.
    pub begins: Duration,
    pub length: Duration,
    /// Decides the rest: how much delay or loss, which sources, which file.
    pub seed: u64,
}

pub struct Schedule {
    random: fastrand::Rng,
    /// Each kind as often as it should be drawn.
    kinds: Vec<FaultKind>,
    round_ms: u64,
    faults_per_round: usize,
}

pub fn spares_mirrors(round: u64) -> bool {
    round.is_multiple_of(QUIET_EVERY)
}

impl Schedule {
    pub fn new(seed: u64, kinds: &[FaultKind], round_seconds: u64, rate: u64) -> Self {
        use FaultKind::*;
        let weight = |kind| match kind {
            Freeze => 20,
            Kill => 12,
            Restart => 6,
            Switch => 5,
            Collect | Delay | Loss | SecondWriter | Truncate => 2,
            Cut | Fill | BlockLog => 1,
        };
        Self {
            random: fastrand::Rng::with_seed(seed),
            kinds: kinds
                .iter()
                .flat_map(|&kind| std::iter::repeat_n(kind, weight(kind)))
                .collect(),
            round_ms: round_seconds * 1000,
            faults_per_round: (round_seconds * rate) as usize,
        }
    }

    /// In order of time. Faults overlap, but never two on one target.
    pub fn round(&mut self, round: u64, topology: &Topology) -> Vec<Fault> {
        let mut faults: Vec<Fault> = Vec::new();
        // The first round has every kind, so that a short campaign does.
        let mut due = FaultKind::value_variants().to_vec();
        due.retain(|kind| round == 1 && self.kinds.contains(kind));
        let lengths = LENGTHS
            .iter()
            .flat_map(|(range, weight)| std::iter::repeat_n(range, *weight));
        let lengths: Vec<_> = lengths.collect();
        for _ in 0..self.faults_per_round * 20 {
            let drawn = self.kinds[self.random.usize(..self.kinds.len())];
            let kind = due.last().copied().unwrap_or(drawn);
            let targets = targets(kind, topology, spares_mirrors(round));
            let Some(target) = self.random.choice(targets) else {
                continue;
            };
            let range = lengths[self.random.usize(..lengths.len())].clone();
            let length = self.random.u64(range).min(self.round_ms);
            let begins = self.random.u64(..=self.round_ms - length);
            let [begins, length] = [begins, length].map(Duration::from_millis);
            let collides = |other: &Fault| {
                other.target == target
                    && other.begins <= begins + length
                    && begins <= other.begins + other.length
            };
            if faults.len() < self.faults_per_round && !faults.iter().any(collides) {
                let seed = self.random.u64(..);
                faults.push(Fault {
                    kind,
                    target,
                    begins,
                    length,
                    seed,
                });
                due.pop();
            }
        }
        faults.sort_by_key(|fault| fault.begins);
        faults
    }
}

/// What a kind of fault can strike, each as often as it should be drawn.
pub fn targets(kind: FaultKind, topology: &Topology, spare_mirrors: bool) -> Vec<Target> {
    use FaultKind::*;
    let members = |target: fn(usize) -> Target, weight: &dyn Fn(&Member) -> usize| {
        (topology.members.iter().enumerate())
            .flat_map(|(at, member)| std::iter::repeat_n(target(at), weight(member)))
            .collect()
    };
    match kind {
        Cut | Fill | Delay | Loss | Truncate if spare_mirrors => Vec::new(),
        Cut => vec![Target::Wire(Host::Near), Target::Wire(Host::Far)],
        Fill => vec![Target::Tmpfs],
        Delay => vec![Target::Delay],
        Loss => vec![Target::Loss],
        Switch => (0..topology.routes.len()).map(Target::Route).collect(),
        Truncate => (0..topology.truncatable.len()).map(Target::Ring).collect(),
        // A writer lets go of a flow that was cut short.
        SecondWriter => members(Target::FlowOf, &|member| {
            (member.flow().is_some_and(|flow| !flow.may_be_truncated())).into()
        }),
        BlockLog => members(Target::LogOf, &|member| member.never_waits_for_log.into()),
        Kill | Freeze | Restart | Collect => members(Target::Member, &|member| match member.job {
            _ if kind != Freeze && member.spared => 0,
            _ if kind != Freeze && spare_mirrors && member.is_writer() => 0,
            _ if kind == Collect => member.is_writer().into(),
            Job::Server | Job::Puller => 2 * usize::from(!spare_mirrors),
            Job::Node => 2,
            Job::Client(_) => 1,
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::media::Flow;
    use crate::message::Role;

    #[test]
    fn the_seed_decides_the_faults_and_the_first_round_has_every_kind() {
        let mut topology = Topology::default();
        for _ in 0..20 {
            let (job, command) = (
                Job::Client(Role::Writer(Flow::Video)),
                std::process::Command::new("true"),
            );
            let writer = Member::new("writer", job, Host::Near, "/".into(), command);
            topology.members.push(writer.unwrap());
        }
        let mut kinds = FaultKind::value_variants().to_vec();
        kinds.retain(|&kind| !targets(kind, &topology, false).is_empty());
        let first = |seed| Schedule::new(seed, &kinds, 10, 2).round(1, &topology);
        assert_eq!(first(7), first(7));
        assert_ne!(first(7), first(8));
        assert_eq!(first(7).len(), 20);
        assert_eq!(kinds.len(), 9);
        for kind in &kinds {
            assert!(first(7).iter().any(|fault| fault.kind == *kind), "{kind:?}");
        }
    }
}
