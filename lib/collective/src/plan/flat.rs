//! Algorithms that treat all ranks alike, wherever they are.

use super::actions::{PlanBuilder, Source, from_own, input, output};
use crate::spec::Operation;

const SHARE: usize = 1;

pub(super) fn broadcast(plan: &mut PlanBuilder) {
    let len = plan.layout.output_len(plan.rank);
    plan.lend((0, 0), 0, input(plan.layout.spec.root, 0), len);
}

pub(super) fn gather(plan: &mut PlanBuilder) {
    if plan.receives() {
        for rank in from_own(plan.rank, plan.layout.ranks) {
            plan.lend_block(rank, input(rank, 0));
        }
    }
}

pub(super) fn scatter(plan: &mut PlanBuilder) {
    for (segment, piece) in plan.layout.pieces(plan.rank).enumerate() {
        let from = input(plan.layout.spec.root, piece.in_whole);
        plan.lend((segment, 0), piece.in_block, from, piece.len);
    }
}

pub(super) fn all_to_all(plan: &mut PlanBuilder) {
    let block = plan.layout.block(plan.rank);
    for rank in from_own(plan.rank, plan.layout.ranks) {
        plan.lend(
            (0, rank),
            rank * block.len(),
            input(rank, block.start),
            block.len(),
        );
    }
}

pub(super) fn reduce(plan: &mut PlanBuilder) {
    if plan.receives() {
        let inputs = (0..plan.layout.ranks).map(|rank| input(rank, 0));
        plan.fold(output(0), inputs, plan.layout.output_len(plan.rank));
    }
}

pub(super) fn reduce_in_two_shots(plan: &mut PlanBuilder) {
    let (layout, ranks) = (plan.layout, plan.layout.ranks);
    let own = layout.share(plan.rank, ranks);
    plan.phase(
        SHARE,
        own.len(),
        layout.share_capacity(ranks),
        |plan, to| {
            plan.fold(
                to.at(0),
                (0..ranks).map(|rank| input(rank, own.start)),
                own.len(),
            );
        },
    );
    if plan.receives() {
        let shares = (0..ranks).map(|rank| Source { rank, phase: SHARE });
        plan.collect_shares(shares.collect(), plan.rank);
    }
}

pub(super) fn reduce_scatter(plan: &mut PlanBuilder) {
    let block = plan.layout.block(plan.rank);
    let inputs = (0..plan.layout.ranks).map(|rank| input(rank, block.start));
    plan.fold(output(0), inputs, block.len());
}

/// One past the last rank that this rank's scan takes in.
pub(super) fn scan_end(plan: &PlanBuilder) -> usize {
    plan.rank + usize::from(plan.layout.spec.operation == Operation::Scan)
}

pub(super) fn scan(plan: &mut PlanBuilder) {
    let inputs = (0..scan_end(plan)).map(|rank| input(rank, 0));
    plan.fold(output(0), inputs, plan.layout.output_len(plan.rank));
}
