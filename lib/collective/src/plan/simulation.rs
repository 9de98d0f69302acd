//! Runs plans on a model of flows, replicas and cursors, in a random order.
//!
//! Elements are symbols, so a result shows which elements of which step were folded, and in what
//! order. Only the ranges that the routes ask for reach another node.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use grainline::payload::Element;

use super::routes::demand;
use super::{Action, INPUT, PHASES, Place, Plan, Routes, Source, Span, plans};
use crate::layout::Layout;
use crate::spec::{Algorithm, Operation, Shape, Spec};
use crate::topology::Topology;

const SIZE: usize = 8;
const DEPTH: usize = 2;

/// The fold of element `index` of step `step` over a set of ranks.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Symbol {
    step: usize,
    index: usize,
    ranks: u128,
}

type Buffer = Vec<Option<Symbol>>;
type Ranges = Vec<Range<usize>>;

#[derive(Default)]
struct Ring {
    slots: [Buffer; DEPTH],
    published: usize,
}

struct Step {
    count: usize,
    plans: Vec<Plan>,
    sends: Vec<[Vec<Ranges>; PHASES]>,
}

#[derive(Clone, Default)]
struct Rank {
    /// Steps completed and released.
    step: usize,
    /// `None` until the step's input is published.
    action: Option<usize>,
    output: Buffer,
}

struct Simulation<'a> {
    spec: &'a Spec,
    routes: &'a Routes,
    steps: &'a [Step],
    in_rank_order: bool,
    /// By flow and node.
    rings: HashMap<(Source, usize), Ring>,
    ranks: Vec<Rank>,
    /// Grains on their way, by flow and position among its receivers.
    transfers: VecDeque<(Source, usize, usize)>,
}

impl Simulation<'_> {
    fn ring(&mut self, source: Source, rank: usize) -> &mut Ring {
        assert!(
            self.routes.publisher(source, rank).is_some(),
            "{source:?} is not on the node of {rank}"
        );
        let len = self.routes.get(source).capacity / SIZE;
        let empty = || Ring {
            slots: [vec![None; len], vec![None; len]],
            published: 0,
        };
        self.rings
            .entry((source, self.routes.topology.node_of(rank)))
            .or_insert_with(empty)
    }

    fn memory(&mut self, rank: usize, span: Span) -> &mut [Option<Symbol>] {
        let slot = self.ranks[rank].step % DEPTH;
        let buffer = match span.place {
            Place::Flow(source) => &mut self.ring(source, rank).slots[slot],
            _ => &mut self.ranks[rank].output,
        };
        &mut buffer[span.offset / SIZE..][..span.len / SIZE]
    }

    fn is_free(&self, source: Source, rank: usize, step: usize) -> bool {
        self.routes
            .local_consumers(source, rank)
            .all(|other| self.ranks[other].step + DEPTH > step)
    }

    fn publish(&mut self, source: Source) {
        let step = self.ranks[source.rank].step;
        if self.routes.get(source).exists() {
            self.ring(source, source.rank).published = step + 1;
        }
        let receivers = 0..self.routes.get(source).receivers.len();
        self.transfers
            .extend(receivers.map(|position| (source, position, step)));
    }

    fn deliver(&mut self, (source, position, step): (Source, usize, usize)) -> bool {
        let receiver = self.routes.get(source).receivers[position];
        if !self.is_free(source, receiver, step) {
            return false;
        }
        for range in &self.steps[step].sends[source.rank][source.phase][position] {
            let range = range.start / SIZE..range.end / SIZE;
            let data = self.ring(source, source.rank).slots[step % DEPTH][range.clone()].to_vec();
            self.ring(source, receiver).slots[step % DEPTH][range].copy_from_slice(&data);
        }
        self.ring(source, receiver).published = step + 1;
        true
    }

    fn fold(&self, left: Option<Symbol>, right: Option<Symbol>) -> Option<Symbol> {
        let (left, right) = (
            left.expect("unwritten operand"),
            right.expect("unwritten operand"),
        );
        assert_eq!(
            (left.step, left.index, left.ranks & right.ranks),
            (right.step, right.index, 0)
        );
        if self.in_rank_order {
            assert!(
                right.ranks.is_power_of_two() && left.ranks < right.ranks,
                "not a left fold in rank order"
            );
        }
        Some(Symbol {
            ranks: left.ranks | right.ranks,
            ..left
        })
    }

    /// Carries out a rank's next action, unless it has to wait.
    fn advance(&mut self, rank: usize) -> bool {
        let step = self.ranks[rank].step;
        let Some(plan) = self.steps.get(step).map(|step| &step.plans[rank]) else {
            return false;
        };
        let own = |phase| Source { rank, phase };
        let Some(position) = self.ranks[rank].action else {
            if !self.is_free(own(INPUT), rank, step) {
                return false;
            }
            for index in 0..plan.lengths[INPUT] / SIZE {
                self.memory(rank, own(INPUT).at(index * SIZE, SIZE))[0] = Some(Symbol {
                    step,
                    index,
                    ranks: 1 << rank,
                });
            }
            self.publish(own(INPUT));
            self.ranks[rank] = Rank {
                step,
                action: Some(0),
                output: vec![None; plan.output_len / SIZE],
            };
            return true;
        };
        match plan.actions.get(position) {
            Some(&Action::Open(phase)) if !self.is_free(own(phase), rank, step) => return false,
            Some(&Action::Wait(source)) if self.ring(source, rank).published <= step => {
                return false;
            }
            Some(&Action::Lend(offset, from)) if let Some(shares) = &plan.shares => {
                assert_eq!(
                    shares.sources[offset / shares.stride].at(offset % shares.stride, from.len),
                    from
                );
                let data = self.memory(rank, from).to_vec();
                self.memory(rank, Place::Output.at(offset, from.len))
                    .copy_from_slice(&data);
            }
            Some(Action::Open(_) | Action::Wait(_) | Action::Lend(..)) => {}
            Some(&Action::Copy(to, from)) => {
                let data = match from.place {
                    Place::Identity => (0..from.len / SIZE)
                        .map(|index| {
                            Some(Symbol {
                                step,
                                index,
                                ranks: 0,
                            })
                        })
                        .collect(),
                    _ => self.memory(rank, from).to_vec(),
                };
                self.memory(rank, to).copy_from_slice(&data);
            }
            Some(Action::Fold(to, operands)) => {
                let mut data = self.memory(rank, operands[0]).to_vec();
                for &operand in &operands[1..] {
                    let next = self.memory(rank, operand).to_vec();
                    data = data
                        .iter()
                        .zip(next)
                        .map(|(&left, right)| self.fold(left, right))
                        .collect();
                }
                self.memory(rank, *to).copy_from_slice(&data);
            }
            Some(&Action::Publish(phase)) => self.publish(own(phase)),
            None if self
                .transfers
                .iter()
                .any(|(source, ..)| source.rank == rank) =>
            {
                return false;
            }
            None => {
                let mut result = vec![None; plan.output_len / SIZE];
                for &(offset, from) in plan.parts.iter().filter(|(_, from)| from.len > 0) {
                    let data = self.memory(rank, from);
                    result[offset / SIZE..][..data.len()].copy_from_slice(data);
                }
                assert_eq!(
                    result,
                    self.expected(rank, step),
                    "rank {rank} of {:?}",
                    self.spec
                );
                if self.spec.operation == Operation::Barrier {
                    assert!(
                        self.ranks.iter().all(|other| other.step > step
                            || other.step == step && other.action.is_some())
                    );
                }
                self.ranks[rank] = Rank {
                    step: step + 1,
                    ..Rank::default()
                };
                return true;
            }
        }
        self.ranks[rank].action = Some(position + 1);
        true
    }

    /// The result by the operation's definition, worked out without [`Layout`].
    fn expected(&self, rank: usize, step: usize) -> Buffer {
        use Operation::*;
        let (n, count, root) = (self.ranks.len(), self.steps[step].count, self.spec.root);
        let (whole, places): (usize, Box<dyn Fn(usize) -> Vec<usize>>) = match &self.spec.shape {
            Shape::Even => (
                n * count,
                Box::new(|r| (r * count..(r + 1) * count).collect()),
            ),
            Shape::Blocks(table) => (
                count,
                Box::new(|r| (table[r].0..table[r].0 + table[r].1).collect()),
            ),
            Shape::Segments(table) => {
                let place =
                    move |r, &(at, len): &(usize, usize)| n * at + r * len..n * at + (r + 1) * len;
                (
                    n * count,
                    Box::new(move |r| table.iter().flat_map(|entry| place(r, entry)).collect()),
                )
            }
        };
        let of = |ranks: u128| move |index| Some(Symbol { step, index, ranks });
        let below = |end: usize| (0..end).map(|r| 1u128 << r).sum::<u128>();
        match self.spec.operation {
            Barrier => Vec::new(),
            Gather | Reduce if rank != root => Vec::new(),
            Broadcast => (0..count).map(of(1 << root)).collect(),
            Gather | AllGather => {
                let mut result = vec![None; whole];
                for r in 0..n {
                    for (index, place) in places(r).into_iter().enumerate() {
                        result[place] = of(1 << r)(index);
                    }
                }
                result
            }
            Scatter => places(rank).into_iter().map(of(1 << root)).collect(),
            AllToAll => (0..n)
                .flat_map(|r| places(rank).into_iter().map(of(1 << r)))
                .collect(),
            Reduce | AllReduce => (0..count).map(of(below(n))).collect(),
            ReduceScatter => places(rank).into_iter().map(of(below(n))).collect(),
            Scan => (0..count).map(of(below(rank + 1))).collect(),
            ExclusiveScan => (0..count).map(of(below(rank))).collect(),
        }
    }
}

/// Returns the bytes that the first step sends between nodes.
fn simulate(spec: &Spec, topology: &Topology, algorithm: Algorithm, counts: &[usize]) -> usize {
    let n = topology.size();
    spec.validate(n).unwrap();
    let plans_for = |count| plans(Layout::new(spec, n, count).unwrap(), topology, algorithm);
    let routes = Routes::new(&plans_for(spec.max_count), topology.clone());
    let step = |&count: &usize| {
        let plans = plans_for(count);
        Step {
            count,
            sends: (0..n).map(|rank| demand(&plans, &routes, rank).1).collect(),
            plans,
        }
    };
    let steps: Vec<_> = counts.iter().map(step).collect();
    let mut simulation = Simulation {
        spec,
        routes: &routes,
        steps: &steps,
        in_rank_order: algorithm != Algorithm::Hierarchical,
        rings: HashMap::new(),
        ranks: vec![Rank::default(); n],
        transfers: VecDeque::new(),
    };
    let mut seed = 0x9e37_79b9_7f4a_7c15_u64 ^ n as u64;
    let mut random = |below: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize % below
    };
    let mut idle_rounds = 0;
    while simulation.ranks.iter().any(|rank| rank.step < counts.len()) {
        // After an idle round nobody is held back, so a second one is a deadlock.
        let mut acts = |one_in| idle_rounds > 0 || random(one_in) == 0;
        let mut moved = false;
        for rank in 0..n {
            if acts(3) {
                while simulation.advance(rank) {
                    moved = true;
                }
            }
        }
        for transfer in std::mem::take(&mut simulation.transfers) {
            if acts(2) && simulation.deliver(transfer) {
                moved = true;
            } else {
                simulation.transfers.push_back(transfer);
            }
        }
        idle_rounds = if moved { 0 } else { idle_rounds + 1 };
        assert!(
            idle_rounds < 2,
            "deadlock in {algorithm} {spec:?} on {topology:?}"
        );
    }
    steps[0]
        .sends
        .iter()
        .flatten()
        .flatten()
        .flatten()
        .map(Range::len)
        .sum()
}

fn every_algorithm(topology: &Topology, counts: &[usize]) {
    for &operation in Operation::ALL {
        let scale = usize::from(operation != Operation::Barrier);
        let counts: Vec<_> = counts.iter().map(|count| count * scale).collect();
        let spec = Spec::new(operation, Element::I64, counts[0]).root(topology.size() / 2);
        for &algorithm in operation.algorithms() {
            simulate(&spec, topology, algorithm, &counts);
        }
    }
}

fn placed(ranks: usize, node_of: impl Fn(usize) -> usize) -> Topology {
    Topology::from_hosts(&(0..ranks).map(node_of).collect::<Vec<_>>())
}

fn small_topologies() -> impl Iterator<Item = Topology> {
    let placements: [fn(usize) -> usize; 5] = [|_| 0, |r| r, |r| r / 3, |r| r % 2, |r| r * r % 5];
    (1..=9).flat_map(move |ranks| placements.map(|node_of| placed(ranks, node_of)))
}

#[test]
fn small_groups_in_every_placement() {
    for topology in small_topologies() {
        every_algorithm(&topology, &[37, 0, 1, 32, 17]);
    }
}

#[test]
fn shares_that_are_lent_in_place() {
    let spec = Spec::new(Operation::AllReduce, Element::I64, 13_001);
    let topology = placed(3, |rank| rank / 2);
    for algorithm in [Algorithm::TwoShot, Algorithm::Hierarchical] {
        let largest = Layout::new(&spec, 3, spec.max_count).unwrap();
        assert!(plans(largest, &topology, algorithm)[1].shares.is_some());
        simulate(&spec, &topology, algorithm, &[13_001, 0, 1, 1025]);
    }
}

#[test]
fn uneven_and_segmented_forms() {
    use Operation::*;
    for topology in small_topologies() {
        let n = topology.size();
        // Blocks in reverse order, with gaps, and some empty.
        let blocks: Vec<_> = (0..n)
            .map(|rank| ((n - 1 - rank) * 5, rank * 2 % 5))
            .collect();
        let uneven = [Gather, AllGather, Scatter, ReduceScatter, AllToAll]
            .map(|operation| Spec::new(operation, Element::I64, n * 5).blocks(blocks.clone()));
        let segmented = [Gather, AllGather, Scatter].map(|operation| {
            Spec::new(operation, Element::I64, 9).segments(vec![(0, 4), (4, 0), (4, 5)])
        });
        for spec in uneven.iter().chain(&segmented) {
            for &algorithm in spec.operation.algorithms() {
                simulate(spec, &topology, algorithm, &[spec.max_count; 3]);
            }
        }
    }
}

#[test]
fn a_hundred_and_twenty_eight_ranks_on_sixteen_nodes() {
    every_algorithm(&placed(128, |rank| rank / 8), &[2, 0, 1]);
}

#[test]
fn interleaved_ranks_on_sixteen_nodes() {
    every_algorithm(&placed(50, |rank| rank % 16), &[9, 1, 2]);
}

#[test]
fn only_what_a_node_needs_crosses_to_it_and_only_once() {
    let (topology, bytes) = (placed(8, |rank| rank / 4), 64 * SIZE);
    let sent = |operation, algorithm| {
        simulate(
            &Spec::new(operation, Element::I64, 64),
            &topology,
            algorithm,
            &[64],
        )
    };
    assert_eq!(sent(Operation::Broadcast, Algorithm::OneShot), bytes);
    assert_eq!(sent(Operation::AllReduce, Algorithm::OneShot), 8 * bytes);
    assert_eq!(sent(Operation::AllReduce, Algorithm::TwoShot), 5 * bytes);
    assert_eq!(
        sent(Operation::AllReduce, Algorithm::Hierarchical),
        2 * bytes
    );
    for &algorithm in Operation::AllToAll.algorithms() {
        assert_eq!(sent(Operation::AllToAll, algorithm), 2 * 4 * 4 * bytes);
    }
}
