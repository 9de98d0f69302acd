//! Algorithms in which only node leaders send between nodes.

use super::actions::{PlanBuilder, Source, Span, from_own, input, output};
use super::flat::scan_end;
use crate::layout::Layout;
use crate::topology::Topology;

/// What a leader makes of its own node's inputs.
const COMBINED: usize = 1;
/// What a leader makes of the other leaders' grains.
const EXCHANGED: usize = 2;

fn combined(leader: usize) -> Source {
    Source {
        rank: leader,
        phase: COMBINED,
    }
}

fn exchanged(leader: usize) -> Source {
    Source {
        rank: leader,
        phase: EXCHANGED,
    }
}

/// Each leader folds its node, then one share of all nodes; every rank collects the shares.
/// On one node, the leader's fold is already the result.
pub(super) fn all_reduce(plan: &mut PlanBuilder, topology: &Topology) {
    let (layout, nodes, home) = (plan.layout, topology.nodes(), topology.node_of(plan.rank));
    let len = layout.input_len(plan.rank);
    let take_result = |plan: &mut PlanBuilder| plan.lend((0, 0), 0, combined(0).at(0), len);
    if plan.rank == nodes[home][0] {
        plan.phase(COMBINED, len, len, |plan, to| {
            plan.fold(
                to.at(0),
                nodes[home].iter().map(|&rank| input(rank, 0)),
                len,
            );
            // Before the others are told, so that on a shared device it is in the fold's turn.
            if nodes.len() == 1 {
                take_result(plan);
            }
        });
    } else if nodes.len() == 1 {
        take_result(plan);
    }
    if nodes.len() == 1 {
        return;
    }
    if plan.rank == nodes[home][0] {
        let own = layout.share(home, nodes.len());
        plan.phase(
            EXCHANGED,
            own.len(),
            layout.share_capacity(nodes.len()),
            |plan, to| {
                plan.fold(
                    to.at(0),
                    nodes.iter().map(|node| combined(node[0]).at(own.start)),
                    own.len(),
                );
            },
        );
    }
    plan.collect_shares(nodes.iter().map(|node| exchanged(node[0])).collect(), home);
}

/// Each leader flattens its node's inputs into one grain for the other nodes.
pub(super) fn all_gather(plan: &mut PlanBuilder, topology: &Topology) {
    let (layout, nodes, home) = (plan.layout, topology.nodes(), topology.node_of(plan.rank));
    let flattened = |node: usize| {
        nodes[node].iter().scan(0, move |end, &rank| {
            *end += layout.input_len(rank);
            Some((rank, *end - layout.input_len(rank)))
        })
    };
    if plan.rank == nodes[home][0] && nodes.len() > 1 {
        let len = nodes[home].iter().map(|&rank| layout.input_len(rank)).sum();
        plan.phase(COMBINED, len, len, |plan, to| {
            for (rank, offset) in flattened(home) {
                plan.copy(to.at(offset), input(rank, 0), layout.input_len(rank));
            }
        });
    }
    for node in from_own(home, nodes.len()) {
        for (rank, offset) in flattened(node) {
            let from = if node == home {
                input(rank, 0)
            } else {
                combined(nodes[node][0]).at(offset)
            };
            plan.lend_block(rank, from);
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
        let (block, node) = (
            self.layout.block(destination),
            self.topology.neighbours(origin),
        );
        if self.topology.node_of(origin) == self.topology.node_of(destination) {
            return input(origin, block.start);
        }
        let offset =
            node.len() * self.before[destination] + self.topology.local_rank(origin) * block.len();
        combined(node[0]).at(offset)
    }

    fn pack(&self, plan: &mut PlanBuilder) {
        let home = self.topology.neighbours(plan.rank);
        if plan.rank != home[0] || home.len() == self.layout.ranks {
            return;
        }
        let len = home.len() * self.per_origin;
        plan.phase(COMBINED, len, len, |plan, _| {
            for &origin in home {
                for destination in (0..self.layout.ranks).filter(|rank| !home.contains(rank)) {
                    let block = self.layout.block(destination);
                    plan.copy(
                        self.find(origin, destination),
                        input(origin, block.start),
                        block.len(),
                    );
                }
            }
        });
    }
}

/// Ranks read their neighbours' inputs and the other nodes' packed grains in place.
pub(super) fn all_to_all(plan: &mut PlanBuilder, topology: &Topology) {
    let packing = Packing::new(plan.layout, topology);
    packing.pack(plan);
    let len = plan.layout.block(plan.rank).len();
    for origin in from_own(plan.rank, plan.layout.ranks) {
        plan.lend(
            (0, origin),
            origin * len,
            packing.find(origin, plan.rank),
            len,
        );
    }
}

/// Leaders also assemble each neighbour's whole result, so that a rank waits for one flow only.
pub(super) fn aggregated_all_to_all(plan: &mut PlanBuilder, topology: &Topology) {
    let (layout, home) = (plan.layout, topology.neighbours(plan.rank));
    let packing = Packing::new(layout, topology);
    packing.pack(plan);
    let slot = |origin: usize, destination: usize| {
        let start = layout.ranks * (packing.before[destination] - packing.before[home[0]]);
        exchanged(home[0]).at(start + origin * layout.block(destination).len())
    };
    if plan.rank == home[0] {
        let len = home.iter().map(|&rank| layout.output_len(rank)).sum();
        plan.phase(EXCHANGED, len, len, |plan, _| {
            for origin in from_own(plan.rank, layout.ranks) {
                for &destination in home {
                    let len = layout.block(destination).len();
                    plan.copy(
                        slot(origin, destination),
                        packing.find(origin, destination),
                        len,
                    );
                }
            }
        });
    }
    let len = layout.block(plan.rank).len();
    for origin in 0..layout.ranks {
        plan.lend((0, origin), origin * len, slot(origin, plan.rank), len);
    }
}

/// The first rank of each run folds the run, and the totals of the runs before it; each rank
/// then adds its own run's inputs to that prefix.
pub(super) fn scan(plan: &mut PlanBuilder, topology: &Topology) {
    let (rank, len) = (plan.rank, plan.layout.input_len(plan.rank));
    let run = topology
        .runs()
        .find(|run| run.contains(&rank))
        .unwrap_or(0..0);
    if rank == run.start && run.end < topology.size() {
        plan.phase(COMBINED, len, len, |plan, to| {
            plan.fold(to.at(0), run.clone().map(|rank| input(rank, 0)), len);
        });
    }
    if rank == run.start && rank > 0 {
        let earlier = topology.runs().take_while(|earlier| earlier.start < rank);
        plan.phase(EXCHANGED, len, len, |plan, to| {
            plan.fold(
                to.at(0),
                earlier.map(|earlier| combined(earlier.start).at(0)),
                len,
            );
        });
    }
    let prefix = (run.start > 0).then(|| exchanged(run.start).at(0));
    let inputs = (run.start..scan_end(plan)).map(|rank| input(rank, 0));
    plan.fold(output(0), prefix.into_iter().chain(inputs), len);
}
