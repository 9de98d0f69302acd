//! Every operation, algorithm and type against the scalar oracle.

use grainline::payload::{Device, Region};
use grainline_collective::{
    Algorithm, Element, Exchange, Group, Operation, Operator, Outcome, Spec,
};

use crate::cluster::Cluster;
use crate::oracle;

/// Divides evenly by no number of ranks, and spans several vectors and cache lines.
const COUNT: usize = 211;

#[derive(Clone, Copy, Debug)]
struct Case {
    operation: Operation,
    algorithm: Algorithm,
    element: Element,
    operator: Operator,
    root: usize,
}

/// How much of the matrix one group runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// Each algorithm with one type. Groups of 1 to 8 ranks cover all types between them.
    Algorithms,
    /// Each algorithm with each type, and operators in turn.
    Types,
    Everything,
}

/// Runs the cases in a group. All ranks call this.
pub fn check(group: &Group, device: Option<Device>, extent: Extent) {
    let n = group.size();
    let algorithms = Operation::ALL
        .iter()
        .flat_map(|&operation| operation.algorithms().iter().map(move |&a| (operation, a)));
    for (turn, (operation, algorithm)) in algorithms.enumerate() {
        for (e, element) in Element::ALL.into_iter().enumerate() {
            for (o, operator) in Operator::ALL.into_iter().enumerate() {
                let one_type = extent == Extent::Algorithms || operation == Operation::Barrier;
                let one_operator = extent != Extent::Everything || !operation.folds();
                if (!one_type || e == (turn + n) % 8)
                    && (!one_operator || o == (turn / 2 + e + n / 2) % 4)
                {
                    Case {
                        operation,
                        algorithm,
                        element,
                        operator,
                        root: (turn + e) % n,
                    }
                    .check(group, device);
                }
            }
        }
    }
}

impl Case {
    fn check(self, group: &Group, device: Option<Device>) {
        let scale = usize::from(self.operation != Operation::Barrier);
        let spec = Spec::new(self.operation, self.element, COUNT * scale)
            .operator(self.operator)
            .root(self.root);
        let spec = device.into_iter().fold(
            spec.algorithm(self.algorithm).regroup_floats().depth(2),
            Spec::device,
        );
        let exchange = group.exchange(&spec).unwrap();
        assert_eq!(exchange.algorithm(), self.algorithm);
        for (step, count) in [COUNT, 0, 1, COUNT - 1, 70].into_iter().enumerate() {
            let count = count * scale;
            let inputs: Vec<_> = (0..group.size())
                .map(|rank| self.input(group, rank, step, count))
                .collect();
            let result = run_step(&exchange, group, step, count, &inputs[group.rank()]);
            let same = result == self.expected(group, &inputs, count);
            assert!(
                same,
                "{self:?}: step {step} on rank {} of {:?}",
                group.rank(),
                group.topology().nodes()
            );
        }
    }

    fn input(self, group: &Group, rank: usize, step: usize, count: usize) -> Vec<u8> {
        use Operation::*;
        let blocks = match self.operation {
            Broadcast | Scatter if rank != self.root => 0,
            Scatter | AllToAll | ReduceScatter => group.size(),
            _ => 1,
        };
        oracle::sample(self.element, blocks * count, (step * 1000 + rank) as u64)
    }

    fn expected(self, group: &Group, inputs: &[Vec<u8>], count: usize) -> Vec<u8> {
        use Operation::*;
        let (rank, bytes) = (group.rank(), count * self.element.size());
        let whole: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
        let own_blocks = || {
            inputs
                .iter()
                .map(|input| &input[rank * bytes..][..bytes])
                .collect::<Vec<_>>()
        };
        let fold = |inputs: &[&[u8]]| oracle::fold(self.element, self.operator, inputs);
        let fold_owned =
            |inputs: Vec<Vec<u8>>| fold(&inputs.iter().map(Vec::as_slice).collect::<Vec<_>>());
        let end = rank + usize::from(self.operation == Scan);
        let topology = group.topology();
        match (self.operation, self.algorithm) {
            (Gather | Reduce, _) if rank != self.root => Vec::new(),
            (Barrier | Gather | AllGather, _) => inputs.concat(),
            (Broadcast, _) => inputs[self.root].clone(),
            (Scatter, _) => inputs[self.root][rank * bytes..][..bytes].to_vec(),
            (AllToAll, _) => own_blocks().concat(),
            (ReduceScatter, _) => fold(&own_blocks()),
            (AllReduce, Algorithm::Hierarchical) => {
                let of_node = |ranks: &Vec<usize>| {
                    fold_owned(ranks.iter().map(|&rank| inputs[rank].clone()).collect())
                };
                fold_owned(topology.nodes().iter().map(of_node).collect())
            }
            (Reduce | AllReduce, _) => fold(&whole),
            (ExclusiveScan, _) if rank == 0 => identity(self.element, self.operator).repeat(count),
            (Scan | ExclusiveScan, Algorithm::Hierarchical) => {
                let ranks: Vec<_> = (0..=rank).collect();
                let mut runs: Vec<_> = ranks
                    .chunk_by(|&a, &b| topology.node_of(a) == topology.node_of(b))
                    .collect();
                let first = runs.pop().unwrap()[0];
                let totals: Vec<_> = runs
                    .iter()
                    .map(|run| fold(&whole[run[0]..][..run.len()]))
                    .collect();
                let prefix = (first > 0).then(|| fold_owned(totals));
                fold_owned(
                    prefix
                        .into_iter()
                        .chain(inputs[first..end].to_vec())
                        .collect(),
                )
            }
            (Scan | ExclusiveScan, _) => fold(&whole[..end]),
            other => panic!("{other:?} has no oracle"),
        }
    }
}

/// Zero, one, the largest and the smallest value, spelt out.
fn identity(element: Element, operator: Operator) -> Vec<u8> {
    let bits: [u64; 4] = match element {
        Element::F32 => [0, 0x3f80_0000, 0x7f80_0000, 0xff80_0000],
        Element::F64 => [0, 0x3ff0 << 48, 0x7ff0 << 48, 0xfff0 << 48],
        Element::F16 => [0, 0x3c00, 0x7c00, 0xfc00],
        Element::Bf16 => [0, 0x3f80, 0x7f80, 0xff80],
        Element::I32 => [0, 1, 0x7fff_ffff, 0x8000_0000],
        Element::U32 | Element::U8 => [0, 1, u64::MAX, 0],
        Element::I64 => [0, 1, u64::MAX >> 1, 1 << 63],
    };
    let position = [
        Operator::Sum,
        Operator::Product,
        Operator::Min,
        Operator::Max,
    ]
    .iter()
    .position(|&o| o == operator);
    bits[position.unwrap()].to_le_bytes()[..element.size()].to_vec()
}

/// Takes turns among the forms of the API, so that ranks mix them within a step.
fn run_step(
    exchange: &Exchange,
    group: &Group,
    step: usize,
    count: usize,
    input: &[u8],
) -> Vec<u8> {
    let mut output = vec![0xee; exchange.output_len(count).unwrap()];
    let form = (step + group.rank()) % 4;
    if form == 0 {
        exchange.run(input, &mut output).unwrap();
        return output;
    }
    let mut loan = exchange.loan(count, group.timeout()).unwrap();
    // SAFETY: the input outlives the step.
    unsafe { loan.copy_from(Region::host(input.as_ptr(), input.len())) }.unwrap();
    match form {
        1 => loan.run().unwrap().copy_to(&mut output).unwrap(),
        2 => loan
            .start()
            .unwrap()
            .wait(group.timeout())
            .unwrap()
            .copy_to(&mut output)
            .unwrap(),
        _ => loan.run_into(&mut output).unwrap(),
    }
    output
}

/// Uneven blocks and segments, with values that say where they came from.
pub fn check_tables(group: &Group, device: Option<Device>) {
    use Operation::*;
    let (n, me) = (group.size(), group.rank());
    let value = |rank: usize, index: usize| (rank * 1000 + index) as i32;
    let values = |rank, range: std::ops::Range<usize>| range.map(move |index| value(rank, index));
    let run = |spec: Spec, input: Vec<i32>, expected: Vec<i32>| {
        for &algorithm in spec.operation().algorithms() {
            let spec = device
                .into_iter()
                .fold(spec.clone().algorithm(algorithm), Spec::device);
            let mut output = vec![-1; expected.len()];
            group
                .exchange(&spec)
                .unwrap()
                .run(&input, &mut output)
                .unwrap();
            assert_eq!(output, expected, "{spec:?}");
        }
    };

    // Rank r has r elements, at 10 r. The gaps of an output keep what they held.
    let uneven = |operation| {
        Spec::new(operation, Element::I32, 10 * n).blocks((0..n).map(|r| (10 * r, r)).collect())
    };
    let (block, whole) = (10 * me..11 * me, || {
        values(me, 0..10 * n).collect::<Vec<_>>()
    });
    let gathered: Vec<_> = (0..n)
        .flat_map(|r| values(r, 0..r).chain(vec![-1; 10 - r]))
        .collect();
    let at_root = |values: Vec<i32>| if me == 0 { values } else { Vec::new() };
    run(
        uneven(AllGather),
        values(me, 0..me).collect(),
        gathered.clone(),
    );
    run(
        uneven(Gather),
        values(me, 0..me).collect(),
        at_root(gathered),
    );
    run(
        uneven(Scatter),
        at_root(whole()),
        values(0, block.clone()).collect(),
    );
    run(
        uneven(AllToAll),
        whole(),
        (0..n).flat_map(|r| values(r, block.clone())).collect(),
    );
    run(
        uneven(ReduceScatter),
        whole(),
        block
            .map(|index| (0..n).map(|r| value(r, index)).sum())
            .collect(),
    );

    let segmented =
        |operation| Spec::new(operation, Element::I32, 7).segments(vec![(0, 4), (4, 3)]);
    let planes: Vec<_> = [0..4, 4..7]
        .into_iter()
        .flat_map(|plane| (0..n).flat_map(move |r| values(r, plane.clone())))
        .collect();
    run(
        segmented(AllGather),
        values(me, 0..7).collect(),
        planes.clone(),
    );
    run(
        segmented(Gather),
        values(me, 0..7).collect(),
        at_root(planes.clone()),
    );
    run(
        segmented(Scatter),
        at_root(planes),
        values(me, 0..7).collect(),
    );
}

#[test]
fn one_to_eight_ranks_on_one_node() {
    for ranks in 1..=8 {
        let extent = if ranks == 3 {
            Extent::Types
        } else {
            Extent::Algorithms
        };
        Cluster::one_node(ranks).run(|group| check(&group, None, extent));
    }
}

#[test]
#[ignore = "needs a few minutes"]
fn full_only_every_operator_on_one_node() {
    for ranks in 1..=8 {
        Cluster::one_node(ranks).run(|group| check(&group, None, Extent::Everything));
    }
}

#[test]
fn uneven_and_segmented_forms() {
    for ranks in [1, 4] {
        Cluster::one_node(ranks).run(|group| check_tables(&group, None));
    }
}

/// Large enough for the selector to take two shots, and for links to split their writes.
pub fn check_large(group: &Group, device: Option<Device>, count: usize) -> Algorithm {
    let spec = device.into_iter().fold(
        Spec::new(Operation::AllReduce, Element::F32, count).depth(2),
        Spec::device,
    );
    let exchange = group.exchange(&spec).unwrap();
    // Repeats of a short sample, so that the oracle is quick.
    let tile = |bytes: Vec<u8>| bytes.repeat(count / COUNT + 1)[..count * 4].to_vec();
    for step in 0..3 {
        let samples: Vec<_> = (0..group.size())
            .map(|rank| oracle::sample(Element::F32, COUNT, (step * 9 + rank) as u64))
            .collect();
        let sum = oracle::fold(
            Element::F32,
            Operator::Sum,
            &samples.iter().map(Vec::as_slice).collect::<Vec<_>>(),
        );
        assert!(
            run_step(
                &exchange,
                group,
                step,
                count,
                &tile(samples[group.rank()].clone())
            ) == tile(sum)
        );
    }
    exchange.algorithm()
}

#[test]
fn the_selector_takes_two_shots_for_a_large_sum() {
    for ranks in [2, 3] {
        assert_eq!(
            Cluster::one_node(ranks).run(|group| check_large(&group, None, 300_001)),
            vec![Algorithm::TwoShot; ranks]
        );
    }
}

/// The group's calls at a size that one node cuts into pieces, of which the last is short.
pub fn check_plain_calls(group: &Group) {
    let (n, me) = (group.size() as i32, group.rank() as i32);
    let count = 600_001 / n;
    let values = |rank: i32, blocks: std::ops::Range<i32>| {
        (blocks.start * count..blocks.end * count).map(move |index| 100 * index + rank)
    };
    let sums = |blocks| values(0, blocks).map(|value| value * n + n * (n - 1) / 2);
    let input = Vec::from_iter(values(me, 0..n));
    let (block, mut output) = (count as usize, vec![-1; input.len()]);

    group.all_gather(&input[..block], &mut output).unwrap();
    assert!(
        output
            .iter()
            .copied()
            .eq((0..n).flat_map(|rank| values(rank, 0..1)))
    );
    (group.reduce_scatter(&input, &mut output[..block], Operator::Sum)).unwrap();
    assert!(output[..block].iter().copied().eq(sums(me..me + 1)));

    let exchanged = Vec::from_iter((0..n).flat_map(|rank| values(rank, me..me + 1)));
    for (operation, count, expected) in [
        (Operation::AllToAll, block, exchanged),
        (Operation::AllReduce, input.len(), sums(0..n).collect()),
    ] {
        // The output lies apart from the input, on it, and one element further on.
        for shift in [input.len(), 0, 1] {
            let mut data = input.repeat(2);
            let whole = Region::host(data.as_mut_ptr().cast(), 4 * data.len());
            let buffers = [0, shift].map(|start| whole.slice(4 * start, 4 * input.len()));
            let (spec, make) = (Spec::new(operation, Element::I32, count), |spec: &Spec| {
                group.cached(spec)
            });
            // SAFETY: the array is not used during the call.
            unsafe { group.run_call(&spec, buffers, None, make, &mut || false) }.unwrap();
            assert!(
                data[shift..][..input.len()] == expected,
                "{operation}, {shift}"
            );
        }
    }
}

#[test]
fn large_plain_calls_on_one_node() {
    for ranks in 1..=3 {
        Cluster::one_node(ranks).run(|group| check_plain_calls(&group));
    }
}

/// Results whose shares are lent in place: at the largest count, which is mapped, and at smaller
/// ones, which are copied. Each is checked again after the next step has run.
pub fn check_lent_shares(group: &Group, operation: Operation, algorithm: Algorithm) {
    const LARGEST: usize = 30_001;
    let spec = Spec::new(operation, Element::I32, LARGEST)
        .algorithm(algorithm)
        .depth(2);
    let exchange = group.exchange(&spec).unwrap();
    let n = group.size() as i32;
    let mut held: Option<(Outcome, Vec<i32>)> = None;
    let counts = [LARGEST, LARGEST - 1, 9000, LARGEST, 0, LARGEST, 1, LARGEST];
    for (step, count) in (0..).zip(counts) {
        let mut loan = exchange.loan(count, group.timeout()).unwrap();
        for (index, value) in (0..).zip(loan.as_mut::<i32>().unwrap()) {
            *value = 10 * index + step + group.rank() as i32;
        }
        let outcome = loan.start().unwrap().wait(group.timeout()).unwrap();
        let sums = (0..).map(|index| n * (10 * index + step) + n * (n - 1) / 2);
        let expected: Vec<_> = sums.take(exchange.output_len(count).unwrap() / 4).collect();
        group.barrier().unwrap();
        let earlier = held.replace((outcome, expected));
        for (outcome, expected) in earlier
            .iter()
            .chain(&held)
            .filter(|(outcome, _)| !outcome.is_empty())
        {
            assert_eq!(outcome.parts().len(), 1);
            assert!(outcome.part::<i32>(0).unwrap() == expected, "step {step}");
        }
    }
}

#[test]
fn shares_are_lent_as_one_slice() {
    for operation in [Operation::AllReduce, Operation::Reduce] {
        Cluster::one_node(3).run(|group| check_lent_shares(&group, operation, Algorithm::TwoShot));
    }
}
