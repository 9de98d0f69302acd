//! Plans are data: a pure function turns a step's layout, the topology and a rank into actions.
//!
//! Which flows a plan waits for never depends on the count, so the flows and links made for the
//! largest step serve every step.

mod actions;
mod flat;
mod hierarchical;
mod routes;
#[cfg(test)]
mod simulation;

pub(crate) use actions::{Action, INPUT, PHASES, Place, Plan, Shares, Source, Span};
pub(crate) use routes::{Routes, Schedule};

use crate::layout::Layout;
use crate::spec::{Algorithm, Operation};
use crate::topology::Topology;

/// Every rank's plan for one step, in rank order.
pub(crate) fn plans(layout: Layout, topology: &Topology, algorithm: Algorithm) -> Vec<Plan> {
    use Algorithm::*;
    use Operation::*;
    let plan = |rank| {
        let mut builder = actions::PlanBuilder::new(layout, rank);
        let plan = &mut builder;
        match (layout.spec.operation, algorithm) {
            (Barrier | AllGather, Hierarchical) => hierarchical::all_gather(plan, topology),
            (Barrier | Gather | AllGather, _) => flat::gather(plan),
            (Broadcast, _) => flat::broadcast(plan),
            (Scatter, _) => flat::scatter(plan),
            (AllToAll, Aggregated) => hierarchical::aggregated_all_to_all(plan, topology),
            (AllToAll, Hierarchical) => hierarchical::all_to_all(plan, topology),
            (AllToAll, _) => flat::all_to_all(plan),
            (AllReduce, Hierarchical) => hierarchical::all_reduce(plan, topology),
            (Reduce | AllReduce, TwoShot) => flat::reduce_in_two_shots(plan),
            (Reduce | AllReduce, _) => flat::reduce(plan),
            (ReduceScatter, _) => flat::reduce_scatter(plan),
            (Scan | ExclusiveScan, Hierarchical) => hierarchical::scan(plan, topology),
            (Scan | ExclusiveScan, _) => flat::scan(plan),
        }
        builder.finish()
    };
    (0..topology.size()).map(plan).collect()
}
