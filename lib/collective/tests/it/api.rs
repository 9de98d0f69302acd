//! Loans, steps in flight, back-pressure, registered outputs and the calls over slices.

use std::time::Duration;

use grainline::payload::Region;
use grainline::{Domain, Interrupt};
use grainline_collective::{
    Algorithm, Element, Error, Exchange, Operation, Operator, Pending, Spec,
};
use grainline_test_support::{DEADLINE, eventually};

use crate::cluster::{Cluster, assert_fails, each, error_of};

/// Every rank's end of one exchange, to be driven from one thread.
pub fn ends(cluster: &Cluster, spec: &Spec) -> Vec<Exchange> {
    each(cluster.join(), |group| group.exchange(spec).unwrap())
}

pub fn start(exchange: &Exchange, values: &[i32]) -> Pending {
    let mut loan = exchange.loan(values.len(), DEADLINE).unwrap();
    loan.as_mut::<i32>().unwrap().copy_from_slice(values);
    loan.start().unwrap()
}

fn sum(count: usize) -> Spec {
    Spec::new(Operation::AllReduce, Element::I32, count)
}

#[test]
fn the_calls_over_slices() {
    Cluster::one_node(3).run(|group| {
        let rank = group.rank() as i64;
        let (mut one, mut three) = ([0], [0; 3]);
        let at = |root: usize| usize::from(group.rank() == root);
        group.barrier().unwrap();
        let mut data = [rank; 2];
        group.broadcast(&mut data, 2).unwrap();
        assert_eq!(data, [2, 2]);
        group
            .gather(&[rank + 5], &mut three[..3 * at(1)], 1)
            .unwrap();
        assert_eq!(three, if rank == 1 { [5, 6, 7] } else { [0; 3] });
        group.scatter(&three[..3 * at(1)], &mut one, 1).unwrap();
        assert_eq!(one, [rank + 5]);
        group.all_gather(&[rank], &mut three).unwrap();
        assert_eq!(three, [0, 1, 2]);
        group
            .all_to_all(&[rank, rank + 10, rank + 20], &mut three)
            .unwrap();
        assert_eq!(three, [10 * rank, 10 * rank + 1, 10 * rank + 2]);
        group
            .reduce(&[rank + 2], &mut one[..at(0)], Operator::Product, 0)
            .unwrap();
        assert_eq!(one, [if rank == 0 { 24 } else { rank + 5 }]);
        group
            .reduce_scatter(&[rank, 2 * rank, 3 * rank], &mut one, Operator::Sum)
            .unwrap();
        assert_eq!(one, [3 * (rank + 1)]);
        group.scan(&[10], &mut one, Operator::Sum).unwrap();
        assert_eq!(one, [10 * rank + 10]);
        group
            .exclusive_scan(&[10], &mut one, Operator::Sum)
            .unwrap();
        assert_eq!(one, [10 * rank]);
        for count in [0, 5, 3000, 7] {
            let mut output = vec![0; count];
            group
                .all_reduce(&vec![rank; count], &mut output, Operator::Max)
                .unwrap();
            assert_eq!(output, vec![2; count]);
        }
    });
}

#[test]
fn a_large_call_has_small_rings_unless_a_rank_starts_it() {
    const COUNT: usize = 4 << 20;
    Cluster::one_node(2).run(|group| {
        let largest_slot = || {
            let (domain, flows) = (group.domain(), group.domain().flows().unwrap());
            let size = |id| domain.definition(id).unwrap().grain_size().unwrap();
            let largest = flows.into_iter().map(size).max().unwrap();
            // No rank makes or removes flows while the other looks.
            group.barrier().unwrap();
            largest
        };
        group.barrier().unwrap();
        let (input, mut output) = (vec![1; COUNT], vec![0; COUNT]);
        group
            .all_reduce(&input, &mut output, Operator::Sum)
            .unwrap();
        assert!(output == vec![2; COUNT] && largest_slot() <= 512 << 10);

        if group.rank() == 0 {
            let make = |spec: &Spec| group.cached(spec);
            let exchange = group.exchange_for_call(&sum(COUNT).depth(2), make).unwrap();
            let outcome = start(&exchange, &vec![5; COUNT]).wait(DEADLINE).unwrap();
            outcome.copy_to(&mut output).unwrap();
        } else {
            group
                .all_reduce(&input, &mut output, Operator::Sum)
                .unwrap();
        }
        assert!(output == vec![6; COUNT] && largest_slot() == 4 * COUNT);
    });
}

#[test]
fn the_cache_reuses_exchanges_and_stays_bounded() {
    Cluster::one_node(1).run(|group| {
        let flows = || group.domain().flows().unwrap().len();
        for count in [600, 1000, 1024] {
            assert_eq!(group.cached(&sum(count)).unwrap().spec().max_count(), 1024);
            assert_eq!(flows(), 2);
        }
        for depth in 2..22 {
            group.cached(&sum(1).depth(depth)).unwrap();
            group
                .cached(&sum(1).depth(depth).operator(Operator::Min))
                .unwrap();
        }
        assert_eq!(flows(), 1 + 32);
    });
}

#[test]
fn steps_in_flight_are_waited_for_in_any_order() {
    let cluster = Cluster::one_node(3);
    let ends = ends(&cluster, &sum(2).algorithm(Algorithm::TwoShot));
    for lap in 0..3 {
        let steps = |end| {
            (0..4)
                .map(|step| start(end, &[lap, step]))
                .collect::<Vec<_>>()
        };
        for mut steps in ends.iter().map(steps).collect::<Vec<_>>() {
            for step in [2, 0, 3, 1] {
                let outcome = steps[step].wait(DEADLINE).unwrap();
                assert_eq!(outcome.step(), 4 * lap as u64 + step as u64);
                assert_eq!(outcome.part::<i32>(0).unwrap(), [3 * lap, 3 * step as i32]);
            }
            assert_fails(steps[0].wait(DEADLINE), "taken already");
        }
    }
}

#[test]
fn a_step_that_nobody_waits_for_still_serves_the_others() {
    let cluster = Cluster::one_node(2);
    let ends = ends(&cluster, &sum(100).algorithm(Algorithm::TwoShot).depth(2));
    for step in 0..7 {
        drop(start(&ends[0], &[step; 100]));
        assert_eq!(
            start(&ends[1], &[1; 100])
                .wait(DEADLINE)
                .unwrap()
                .part::<i32>(0)
                .unwrap(),
            [step + 1; 100]
        );
    }
}

#[test]
fn a_held_result_is_never_overwritten() {
    let cluster = Cluster::one_node(2);
    let ends = ends(
        &cluster,
        &Spec::new(Operation::AllGather, Element::I32, 1).depth(2),
    );
    let step = |value| {
        let mut steps = [start(&ends[0], &[value]), start(&ends[1], &[-value])];
        steps.each_mut().map(|step| step.wait(DEADLINE).unwrap())
    };
    let [_, held] = step(1);
    drop(step(2));
    let error = error_of(ends[0].loan(1, Duration::from_millis(20)));
    assert!(
        matches!(&error, Error::TimedOut { ranks, .. } if *ranks == [1]),
        "{error}"
    );
    assert!(matches!(
        error_of(ends[1].loan(1, DEADLINE)),
        Error::Busy(_)
    ));
    assert_eq!(
        [held.part::<i32>(0).unwrap(), held.part(1).unwrap()],
        [[1], [-1]]
    );
    drop(held);
    assert_eq!(step(3)[1].part::<i32>(0).unwrap(), [3]);
}

#[test]
fn inputs_are_real_flows_and_an_all_gather_reads_them_in_place() {
    let cluster = Cluster::one_node(2);
    let ends = ends(&cluster, &Spec::new(Operation::AllGather, Element::I32, 9));
    let mut loan = ends[0].loan(1, DEADLINE).unwrap();
    loan.as_mut::<i32>().unwrap()[0] = 7;
    let slot = loan.region().address();
    let _other = start(&ends[1], &[8]);
    let outcome = loan.run().unwrap();
    assert_eq!(outcome.parts().next().unwrap().region.address(), slot);

    let domain = Domain::open(cluster.domain(0)).unwrap();
    let labelled = |id: &_| {
        domain.definition(*id).unwrap().label() == "test epoch 0: all-gather 0 rank 1 phase 0"
    };
    let flow = domain.flows().unwrap().into_iter().find(labelled).unwrap();
    assert_eq!(
        domain
            .grain_reader(flow)
            .unwrap()
            .try_get(0)
            .unwrap()
            .to_vec()
            .unwrap(),
        8i32.to_ne_bytes()
    );
}

#[test]
fn a_large_sum_is_read_where_the_ranks_folded_it() {
    const COUNT: usize = 1 << 16;
    let cluster = Cluster::one_node(2);
    let ends = ends(&cluster, &sum(COUNT));
    let mut steps = [1, 2].map(|value| start(&ends[value - 1], &vec![value as i32; COUNT]));
    let outcome = steps[0].wait(DEADLINE).unwrap();
    let result = outcome.part::<i32>(0).unwrap();
    assert!(result.iter().all(|&sum| sum == 3));
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    for share in result.chunks(COUNT / 2) {
        let start = format!("{:x}-", share.as_ptr().addr());
        let line = maps.lines().find(|line| line.starts_with(&start)).unwrap();
        assert!(
            line.contains(" r--s ") && line.contains(".mxl-flow/"),
            "{line}"
        );
    }
}

#[test]
fn a_result_outlives_its_exchange_and_the_other_ranks() {
    let cluster = Cluster::one_node(2);
    let ends = ends(&cluster, &Spec::new(Operation::AllGather, Element::I32, 1));
    let mut step = start(&ends[0], &[1]);
    start(&ends[1], &[2]).wait(DEADLINE).unwrap();
    drop(ends);
    assert_eq!(step.wait(DEADLINE).unwrap().part::<i32>(1).unwrap(), [2]);
    drop(step);
    cluster.assert_clean();
}

#[test]
fn a_registered_output_is_found_by_range_and_written_without_a_wait() {
    let cluster = Cluster::one_node(2);
    let groups = cluster.join();
    let ends = each(&groups, |group| group.exchange(&sum(2)).unwrap());
    let mut buffer = [0i32; 8];
    let whole = Region::host(buffer.as_mut_ptr().cast(), 32);
    let mut loan = ends[0].loan(2, DEADLINE).unwrap();
    loan.as_mut::<i32>().unwrap().copy_from_slice(&[1, 2]);
    assert_fails(
        loan.output(whole.slice(12, 8)),
        "not inside a registered buffer",
    );
    // SAFETY: the buffer is left alone until it is deregistered.
    unsafe {
        groups[0].register(whole.slice(0, 24)).unwrap();
        assert_fails(groups[0].register(whole.slice(20, 8)), "overlap");
    }
    assert_fails(
        loan.output(whole.slice(20, 8)),
        "not inside a registered buffer",
    );
    assert_fails(loan.output(whole.slice(12, 4)), "has 8 bytes");
    assert_fails(loan.output(whole.slice(2, 8)), "not aligned");
    loan.output(whole.slice(12, 8)).unwrap();
    let mut step = loan.start().unwrap();
    assert!(matches!(groups[0].deregister(whole), Err(Error::Busy(_))));

    let _other = start(&ends[1], &[10, 20]);
    eventually("the step completes by itself", || {
        groups[0].deregister(whole).is_ok()
    });
    let part = step
        .wait(Duration::ZERO)
        .or_else(|_| step.wait(DEADLINE))
        .unwrap()
        .parts()
        .next()
        .unwrap();
    assert_eq!(part.region.address(), whole.address() + 12);
    assert_eq!(buffer, [0, 0, 0, 11, 22, 0, 0, 0]);
    assert_fails(
        ends[0]
            .loan(2, DEADLINE)
            .unwrap()
            .output(whole.slice(12, 8)),
        "not inside",
    );
}

#[test]
fn input_and_output_may_be_the_same_memory() {
    Cluster::one_node(3).run(|group| {
        let rank = group.rank() as i32;
        for (operation, count, expected) in [
            (Operation::AllReduce, 3, [3, 33, 63]),
            (
                Operation::AllToAll,
                1,
                [10 * rank, 10 * rank + 1, 10 * rank + 2],
            ),
        ] {
            let exchange = group
                .exchange(&Spec::new(operation, Element::I32, count))
                .unwrap();
            let mut data = [rank, rank + 10, rank + 20];
            let region = Region::host(data.as_mut_ptr().cast(), 12);
            // SAFETY: the array is not used during the call.
            unsafe { exchange.run_regions(count, region, region, None) }.unwrap();
            assert_eq!(data, expected);
        }
    });
}

#[test]
fn misuse_is_refused_and_the_exchange_carries_on() {
    Cluster::one_node(1).run(|group| {
        let exchange = group.exchange(&sum(4)).unwrap();
        assert_fails(
            exchange.loan(5, DEADLINE),
            "over this exchange's largest, 4",
        );
        assert_fails(exchange.run(&[1.0f32], &mut [0.0]), "carries i32, not f32");
        assert_fails(
            exchange.run(&[1, 2], &mut [0]),
            "has 8 bytes in this step, not 4",
        );
        let loan = exchange.loan(4, DEADLINE).unwrap();
        assert_fails(exchange.loan(4, DEADLINE), "a loan out already");
        drop(loan);
        let outcome = start(&exchange, &[6]).wait(DEADLINE).unwrap();
        assert_eq!(
            (outcome.step(), outcome.part::<i32>(0).unwrap()),
            (0, &[6][..])
        );
        assert_fails(outcome.part::<i32>(1), "no part 1");
    });
}

#[test]
fn a_wait_that_times_out_or_is_interrupted_can_be_repeated() {
    let (cluster, interrupt) = (Cluster::one_node(3), Interrupt::new());
    let join = |rank| {
        cluster
            .builder(rank)
            .interrupt(interrupt.clone())
            .join()
            .unwrap()
    };
    let ends = each(0..3, |rank| join(rank).exchange(&sum(1)).unwrap());
    let mut step = start(&ends[1], &[1]);
    let error = error_of(step.wait(Duration::from_millis(10)));
    assert_eq!(error.to_string(), "timed out waiting for ranks 0, 2");
    interrupt.raise();
    assert!(matches!(error_of(step.wait(DEADLINE)), Error::Interrupted));
    interrupt.clear();
    let _others = [start(&ends[0], &[2]), start(&ends[2], &[3])];
    assert_eq!(step.wait(DEADLINE).unwrap().part::<i32>(0).unwrap(), [6]);
}

#[test]
fn many_steps_at_full_speed_stay_in_order() {
    Cluster::one_node(3).run(|group| {
        let exchange = group
            .exchange(&sum(40).algorithm(Algorithm::TwoShot).depth(2))
            .unwrap();
        let mut previous = start(&exchange, &[0; 40]);
        for step in 1..500 {
            let next = start(&exchange, &[step; 40]);
            assert_eq!(
                previous.wait(DEADLINE).unwrap().part::<i32>(0).unwrap(),
                [3 * (step - 1); 40]
            );
            previous = next;
        }
        previous.wait(DEADLINE).unwrap();
    });
}
