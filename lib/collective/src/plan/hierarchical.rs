//! Algorithms in which only node leaders send between nodes.

use super::actions::{PlanBuilder, Source, Span, from_own, input};
use super::flat::scan_end;
use crate::layout::Layout;
use crate::topology::Topology;

/// What a leader makes of its own node's inputs.
const COMBINED: usize = 1;
/// What a leader makes of the other leaders' grains.
const EXCHANGED: usize = 2;

fn flow(rank: usize, phase: usize) -> Source {
    Source { rank, phase }
}

/// Each leader folds its node, then one share of all nodes; every rank collects the shares.
/// On one node, the leader's fold is already the result.
pub(super) fn all_reduce(plan: &mut PlanBuilder, topology: &Topology) {
    let (layout, nodes, home) = (plan.layout, topology.nodes(), topology.node_of(plan.rank));
    let (len, leads) = (layout.input_len(plan.rank), plan.rank == nodes[home][0]);
    if leads {
        let to = plan.open(COMBINED, len, len);
        plan.fold(to, nodes[home].iter().map(|&rank| input(rank, 0..len)));
    }
    // Before the others are told, so that on a shared device it is in the fold's turn.
    if nodes.len() == 1 {
        plan.lend((0, 0), 0, flow(0, COMBINED).at(0, len));
    }
    if leads {
        plan.publish(COMBINED);
    }
    if nodes.len() == 1 {
        return;
    }
    let of_leaders = |phase| nodes.iter().map(move |node| flow(node[0], phase));
    if leads {
        let own = layout.share(home, nodes.len());
        let to = plan.open(EXCHANGED, own.len(), layout.share_capacity(nodes.len()));
        plan.fold(
            to,
            of_leaders(COMBINED).map(|it| it.at(own.start, own.len())),
        );
        plan.publish(EXCHANGED);
    }
    plan.collect_shares(of_leaders(EXCHANGED).collect(), home);
}

/// Each leader flattens its node's inputs into one grain for the other nodes.
pub(super) fn all_gather(plan: &mut PlanBuilder, topology: &Topology) {
    let (layout, nodes, home) = (plan.layout, topology.nodes(), topology.node_of(plan.rank));
    let flattened = |node: usize| {
        nodes[node].iter().scan(0, move |end, &rank| {
            let len = layout.input_len(rank);
            *end += len;
            Some((rank, flow(nodes[node][0], COMBINED).at(*end - len, len)))
        })
    };
    if plan.rank == nodes[home][0] && nodes.len() > 1 {
        let len = flattened(home).map(|(_, place)| place.len).sum();
        plan.open(COMBINED, len, len);
        flattened(home).for_each(|(rank, to)| plan.copy(to, plan.input(rank)));
        plan.publish(COMBINED);
    }
    for node in from_own(home, nodes.len()) {
        for (rank, flat) in flattened(node) {
            plan.lend_block(rank, if node == home { plan.input(rank) } else { flat });
        }
    }
}

/// The grain in which a leader packs its node's blocks for the other nodes: by destination
/// node, then destination, then origin, so that each node needs one range of it.
struct Packing<'a> {
    layout: Layout<'a>,
    topology: &'a Topology,
    /// For each destination, the bytes that one origin has for those before it.
    before: Vec<usize>,
    per_origin: usize,
}

impl<'a> Packing<'a> {
    fn new(layout: Layout<'a>, topology: &'a Topology) -> Self {
        let (mut before, mut per_origin) = (vec![0; layout.ranks], 0);
        for &rank in topology.nodes().iter().flatten() {
            before[rank] = per_origin;
            per_origin += layout.block(rank).len();
        }
        Self {
            layout,
            topology,
            before,
            per_origin,
        }
    }

    /// Where the block from `origin` for `destination` is found on the destination's node.
    fn find(&self, origin: usize, destination: usize) -> Span {
        let (topology, block) = (self.topology, self.layout.block(destination));
        if topology.node_of(origin) == topology.node_of(destination) {
            return input(origin, block);
        }
        let (node, len) = (topology.neighbours(origin), block.len());
        let offset = node.len() * self.before[destination] + topology.local_rank(origin) * len;
        flow(node[0], COMBINED).at(offset, len)
    }

    fn pack(&self, plan: &mut PlanBuilder) {
        let home = self.topology.neighbours(plan.rank);
        if plan.rank != home[0] || home.len() == self.layout.ranks {
            return;
        }
        let len = home.len() * self.per_origin;
        plan.open(COMBINED, len, len);
        for &origin in home {
            for destination in (0..self.layout.ranks).filter(|rank| !home.contains(rank)) {
                let from = input(origin, self.layout.block(destination));
                plan.copy(self.find(origin, destination), from);
            }
        }
        plan.publish(COMBINED);
    }
}

/// Ranks read their neighbours' inputs and the other nodes' packed grains in place.
pub(super) fn all_to_all(plan: &mut PlanBuilder, topology: &Topology) {
    let packing = Packing::new(plan.layout, topology);
    packing.pack(plan);
    for origin in from_own(plan.rank, plan.layout.ranks) {
        let from = packing.find(origin, plan.rank);
        plan.lend((0, origin), origin * from.len, from);
    }
}

/// Leaders also assemble each neighbour's whole result, so that a rank waits for one flow only.
pub(super) fn aggregated_all_to_all(plan: &mut PlanBuilder, topology: &Topology) {
    let (layout, home) = (plan.layout, topology.neighbours(plan.rank));
    let packing = Packing::new(layout, topology);
    packing.pack(plan);
    let slot = |origin: usize, destination: usize| {
        let start = layout.ranks * (packing.before[destination] - packing.before[home[0]]);
        let len = layout.block(destination).len();
        flow(home[0], EXCHANGED).at(start + origin * len, len)
    };
    if plan.rank == home[0] {
        let len = home.iter().map(|&rank| layout.output_len(rank)).sum();
        plan.open(EXCHANGED, len, len);
        for origin in from_own(plan.rank, layout.ranks) {
            for &destination in home {
                plan.copy(slot(origin, destination), packing.find(origin, destination));
            }
        }
        plan.publish(EXCHANGED);
    }
    for origin in 0..layout.ranks {
        let from = slot(origin, plan.rank);
        plan.lend((0, origin), origin * from.len, from);
    }
}

/// The first rank of each run folds the run, and the totals of the runs before it; each rank
/// then adds its own run's inputs to that prefix.
pub(super) fn scan(plan: &mut PlanBuilder, topology: &Topology) {
    let (rank, len) = (plan.rank, plan.layout.input_len(plan.rank));
    let run = (topology.runs().find(|run| run.contains(&rank))).unwrap_or(0..0);
    if rank == run.start && run.end < topology.size() {
        let to = plan.open(COMBINED, len, len);
        plan.fold(to, run.clone().map(|rank| input(rank, 0..len)));
        plan.publish(COMBINED);
    }
    if rank == run.start && rank > 0 {
        let earlier = topology.runs().take_while(|earlier| earlier.start < rank);
        let to = plan.open(EXCHANGED, len, len);
        plan.fold(to, earlier.map(|run| flow(run.start, COMBINED).at(0, len)));
        plan.publish(EXCHANGED);
    }
    let prefix = (run.start > 0).then(|| flow(run.start, EXCHANGED).at(0, len));
    let inputs = (run.start..scan_end(plan)).map(|rank| input(rank, 0..len));
    plan.fold(plan.output(), prefix.into_iter().chain(inputs));
}
