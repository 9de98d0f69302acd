//! Who reads each flow and who mirrors it, worked out from everyone's plans.

use std::ops::Range;

use super::actions::{INPUT, PHASES, Plan, Source};
use crate::topology::Topology;

#[derive(Clone, Debug, Default)]
pub(crate) struct Route {
    pub capacity: usize,
    /// The other ranks that read the flow, on any node.
    pub consumers: Vec<usize>,
    /// For each other node with consumers, the one of them that keeps the node's replica.
    pub receivers: Vec<usize>,
}

impl Route {
    pub fn exists(&self) -> bool {
        self.capacity > 0 || !self.consumers.is_empty()
    }
}

/// The flows of an exchange. They are the same for every step.
#[derive(Debug)]
pub(crate) struct Routes {
    routes: Vec<Route>,
    pub topology: Topology,
}

impl Routes {
    /// `plans` are those of the largest step.
    pub fn new(plans: &[Plan], topology: Topology) -> Self {
        let mut routes = vec![Route::default(); plans.len() * PHASES];
        for (rank, plan) in plans.iter().enumerate() {
            for source in plan.consumed.iter().chain(&plan.borrowed) {
                routes[source.index()].consumers.push(rank);
            }
        }
        for source in Source::all(plans.len()) {
            let route = &mut routes[source.index()];
            route.capacity = plans[source.rank].capacities[source.phase];
            let mut by_node = vec![Vec::new(); topology.nodes().len()];
            for &rank in &route.consumers {
                by_node[topology.node_of(rank)].push(rank);
            }
            by_node[topology.node_of(source.rank)].clear();
            // Pairing by position spreads the receiving over a node, with few links a rank.
            let position = topology.local_rank(source.rank);
            let readers = by_node.iter().filter(|ranks| !ranks.is_empty());
            route.receivers = readers.map(|ranks| ranks[position % ranks.len()]).collect();
        }
        Self { routes, topology }
    }

    pub fn get(&self, source: Source) -> &Route {
        &self.routes[source.index()]
    }

    /// The rank that publishes `source` on the node of `rank`, if it is there at all.
    pub fn publisher(&self, source: Source, rank: usize) -> Option<usize> {
        let route = self.get(source);
        let writer = route.exists().then_some(&source.rank);
        let mut candidates = writer.into_iter().chain(&route.receivers).copied();
        candidates.find(|&other| self.topology.node_of(other) == self.topology.node_of(rank))
    }

    /// The consumers of `source` on the node of `rank`.
    pub fn local_consumers(&self, source: Source, rank: usize) -> impl Iterator<Item = usize> {
        let consumers = self.get(source).consumers.iter().copied();
        consumers.filter(move |&other| self.topology.node_of(other) == self.topology.node_of(rank))
    }
}

/// One rank's plan for one count, with what it must know of the others' plans.
#[derive(Debug)]
pub(crate) struct Schedule {
    pub count: usize,
    pub plan: Plan,
    /// The bytes that each flow must publish, by [`Source::index`]. Any other is a mismatch.
    pub lengths: Vec<usize>,
    /// The ranges of this rank's input that other ranks read.
    pub shared_input: Vec<Range<usize>>,
    /// For each phase, the ranges that the node of each of its receivers reads.
    pub sends: [Vec<Vec<Range<usize>>>; PHASES],
}

impl Schedule {
    pub fn new(mut plans: Vec<Plan>, routes: &Routes, rank: usize, count: usize) -> Self {
        let (shared_input, sends) = demand(&plans, routes, rank);
        let lengths = plans.iter().flat_map(|plan| plan.lengths).collect();
        Self {
            count,
            plan: plans.swap_remove(rank),
            lengths,
            shared_input,
            sends,
        }
    }
}

type Ranges = Vec<Range<usize>>;

/// What the other ranks read of this rank's input, and of each phase by node.
pub(super) fn demand(
    plans: &[Plan],
    routes: &Routes,
    rank: usize,
) -> (Ranges, [Vec<Ranges>; PHASES]) {
    let receivers = |phase| &routes.get(Source { rank, phase }).receivers;
    let mut shared_input = Vec::new();
    let mut sends: [Vec<Ranges>; PHASES] =
        std::array::from_fn(|phase| vec![Vec::new(); receivers(phase).len()]);
    for (reader, plan) in plans
        .iter()
        .enumerate()
        .filter(|&(reader, _)| reader != rank)
    {
        let node = routes.topology.node_of(reader);
        for (source, range) in plan.reads().filter(|(source, _)| source.rank == rank) {
            if source.phase == INPUT {
                shared_input.push(range.clone());
            }
            let on_node = |&receiver: &usize| routes.topology.node_of(receiver) == node;
            if let Some(position) = receivers(source.phase).iter().position(on_node) {
                sends[source.phase][position].push(range);
            }
        }
    }
    merge(&mut shared_input);
    sends.iter_mut().flatten().for_each(merge);
    (shared_input, sends)
}

/// Sorts ranges and joins those that touch.
fn merge(ranges: &mut Ranges) {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
}
