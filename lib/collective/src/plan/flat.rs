//! Algorithms that treat all ranks alike, wherever they are.

use super::actions::{PlanBuilder, Source, from_own, input};
use crate::spec::Operation;

const SHARE: usize = 1;

pub(super) fn broadcast(plan: &mut PlanBuilder) {
    plan.lend((0, 0), 0, plan.input(plan.layout.spec.root));
}

pub(super) fn gather(plan: &mut PlanBuilder) {
    if plan.receives() {
        for rank in from_own(plan.rank, plan.layout.ranks) {
            plan.lend_block(rank, plan.input(rank));
        }
    }
}

pub(super) fn scatter(plan: &mut PlanBuilder) {
    for (segment, (in_block, start, len)) in plan.layout.segments(plan.rank).enumerate() {
        let from = input(plan.layout.spec.root, start..start + len);
        plan.lend((segment, 0), in_block, from);
    }
}

pub(super) fn all_to_all(plan: &mut PlanBuilder) {
    let block = plan.layout.block(plan.rank);
    for rank in from_own(plan.rank, plan.layout.ranks) {
        plan.lend((0, rank), rank * block.len(), input(rank, block.clone()));
    }
}

/// Folds these bytes of the first `ranks` inputs into the output.
fn fold_inputs(plan: &mut PlanBuilder, ranks: usize, bytes: std::ops::Range<usize>) {
    let inputs = (0..ranks).map(|rank| input(rank, bytes.clone()));
    plan.fold(plan.output(), inputs);
}

pub(super) fn reduce(plan: &mut PlanBuilder) {
    if plan.receives() {
        fold_inputs(plan, plan.layout.ranks, 0..plan.output().len);
    }
}

pub(super) fn reduce_in_two_shots(plan: &mut PlanBuilder) {
    let (layout, ranks) = (plan.layout, plan.layout.ranks);
    let own = layout.share(plan.rank, ranks);
    let to = plan.open(SHARE, own.len(), layout.share_capacity(ranks));
    plan.fold(to, (0..ranks).map(|rank| input(rank, own.clone())));
    plan.publish(SHARE);
    if plan.receives() {
        let shares = (0..ranks).map(|rank| Source { rank, phase: SHARE });
        plan.collect_shares(shares.collect(), plan.rank);
    }
}

pub(super) fn reduce_scatter(plan: &mut PlanBuilder) {
    fold_inputs(plan, plan.layout.ranks, plan.layout.block(plan.rank));
}

/// One past the last rank that this rank's scan takes in.
pub(super) fn scan_end(plan: &PlanBuilder) -> usize {
    plan.rank + usize::from(plan.layout.spec.operation == Operation::Scan)
}

pub(super) fn scan(plan: &mut PlanBuilder) {
    fold_inputs(plan, scan_end(plan), 0..plan.output().len);
}
