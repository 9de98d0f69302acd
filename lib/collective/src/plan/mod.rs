//! Plans are data: a pure function turns a step's layout, the topology and a rank into actions.
//!
//! Which flows a plan waits for never depends on the count, so the flows and links made for the
//! largest step serve every step.

mod actions;
mod flat;
mod leaders;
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
        let mut draft = actions::Draft::new(layout, rank);
        let plan = &mut draft;
        match (layout.spec.operation, algorithm) {
            (Barrier | AllGather, Hierarchical) => leaders::all_gather(plan, topology),
            (Barrier | Gather | AllGather, _) => flat::gather(plan),
            (Broadcast, _) => flat::broadcast(plan),
            (Scatter, _) => flat::scatter(plan),
            (AllToAll, Aggregated) => leaders::aggregated_all_to_all(plan, topology),
            (AllToAll, Hierarchical) => leaders::all_to_all(plan, topology),
            (AllToAll, _) => flat::all_to_all(plan),
            (AllReduce, Hierarchical) => leaders::all_reduce(plan, topology),
            (Reduce | AllReduce, TwoShot) => flat::reduce_in_two_shots(plan),
            (Reduce | AllReduce, _) => flat::reduce(plan),
            (ReduceScatter, _) => flat::reduce_scatter(plan),
            (Scan | ExclusiveScan, Hierarchical) => leaders::scan(plan, topology),
            (Scan | ExclusiveScan, _) => flat::scan(plan),
        }
        draft.finish()
    };
    (0..topology.size()).map(plan).collect()
}
