//! The live policy, on bare blocks.

use std::time::Duration;

use grainline_collective::{Element, Error, LiveExchange, Missing, Operation, Spec};
use grainline_test_support::{DEADLINE, Process, role, role_command};

use crate::cluster::{Cluster, assert_fails, each, error_of, join_from_environment};

const BRIEF: Duration = Duration::from_millis(30);

fn live(cluster: &Cluster, operation: Operation, missing: Missing) -> Vec<LiveExchange> {
    each(cluster.join(), |group| {
        group
            .live(
                &Spec::new(operation, Element::I32, 1).depth(2),
                missing.clone(),
            )
            .unwrap()
    })
}

/// The output and its contributors.
fn step(
    end: &mut LiveExchange,
    index: u64,
    input: Option<&[i32]>,
    timeout: Duration,
) -> (Vec<i32>, Vec<usize>) {
    let mut output = vec![-1; end.output_len() / 4];
    let contributors = end
        .step(index, input, &mut output, timeout)
        .unwrap()
        .contributors()
        .collect();
    (output, contributors)
}

#[test]
fn every_operation_when_all_are_there() {
    use Operation::*;
    let cluster = Cluster::new(&[0, 0, 1]);
    for (operation, outputs) in [
        (Broadcast, [&[1][..], &[1], &[1]]),
        (Scatter, [&[1], &[2], &[3]]),
        (Gather, [&[1, 11, 21], &[], &[]]),
        (AllGather, [&[1, 11, 21], &[1, 11, 21], &[1, 11, 21]]),
        (Reduce, [&[33], &[], &[]]),
        (AllReduce, [&[33], &[33], &[33]]),
    ] {
        // The ends are kept until all have finished.
        each(
            live(&cluster, operation, Missing::Last)
                .iter_mut()
                .enumerate(),
            |(rank, end)| {
                let input: Vec<_> = (1..=end.input_len() as i32 / 4)
                    .map(|value| value + 10 * rank as i32)
                    .collect();
                assert_eq!(
                    step(end, 7, Some(&input), DEADLINE).0,
                    outputs[rank],
                    "{operation}"
                );
            },
        );
    }
}

#[test]
fn the_root_decides_who_was_late_and_all_get_the_same_sum() {
    let cluster = Cluster::one_node(3);
    let [root, prompt, late] =
        &mut live(&cluster, Operation::AllReduce, Missing::Fill(vec![0]))[..]
    else {
        panic!()
    };
    // Before the root has run, the deadline leaves rank 1 with silence and no contributors.
    assert_eq!(step(prompt, 0, Some(&[10]), BRIEF), (vec![0], vec![]));
    assert_eq!(step(root, 0, Some(&[1]), BRIEF), (vec![11], vec![0, 1]));
    assert_eq!(
        step(late, 0, Some(&[100]), DEADLINE),
        (vec![11], vec![0, 1])
    );
    // Its late input for index 0 must not leak into index 1.
    let results = each(
        [(root, Some([2])), (prompt, None), (late, Some([200]))],
        |(end, input)| step(end, 1, input.as_ref().map(|input| &input[..]), DEADLINE),
    );
    assert_eq!(results, vec![(vec![202], vec![0, 2]); 3]);
}

#[test]
fn a_missing_block_is_filled_or_left() {
    let cluster = Cluster::one_node(2);
    for (missing, expected) in [
        (Missing::Fill(vec![1, 0]), 0x0001_0001),
        (Missing::Last, -1),
    ] {
        let mut ends = live(&cluster, Operation::Gather, missing);
        assert_eq!(
            step(&mut ends[0], 5, Some(&[4]), BRIEF),
            (vec![4, expected], vec![0])
        );
        assert_fails(
            ends[0].step(5, Some(&[4]), &mut [0, 0], BRIEF),
            "does not come after",
        );
    }
}

#[test]
fn the_writer_goes_on_and_a_slow_consumer_is_told() {
    let cluster = Cluster::one_node(2);
    let [root, slow] = &mut live(&cluster, Operation::Broadcast, Missing::Last)[..] else {
        panic!()
    };
    (0..5).for_each(|index| drop(step(root, index, Some(&[index as i32]), DEADLINE)));
    assert_eq!(step(slow, 1, None, DEADLINE), (vec![1], vec![0]));
    assert_eq!(step(slow, 4, None, BRIEF), (vec![-1], vec![]));
    step(root, 5, Some(&[5]), DEADLINE);
    let mut output = [0];
    assert_eq!(
        (
            slow.step(5, None, &mut output, DEADLINE).unwrap().dropped(),
            output
        ),
        (3, [5])
    );
}

#[test]
fn only_the_death_of_the_root_ends_it() {
    let spec = Spec::new(Operation::AllReduce, Element::I32, 1);
    if role("victim").is_some() {
        let _end = join_from_environment().live(&spec, Missing::Last).unwrap();
        println!("in position");
        return std::thread::sleep(3 * DEADLINE);
    }
    for (cluster, victim) in [
        (Cluster::one_node(3), 1),
        (Cluster::new(&[0, 1, 1]), 1),
        (Cluster::new(&[0, 0, 1]), 0),
    ] {
        let mut process = Process::spawn(cluster.place(&mut role_command("victim", ""), victim));
        let survivors = (0..3).filter(|&rank| rank != victim);
        let mut ends = each(survivors, |rank| {
            cluster
                .builder(rank)
                .join()
                .unwrap()
                .live(&spec, Missing::Last)
                .unwrap()
        });
        process.wait_for_stdout("in position");
        process.kill();
        each(&mut ends, |end| {
            if victim == 0 {
                let error = error_of(end.step(0, Some(&[1]), &mut [0], DEADLINE));
                return assert!(matches!(error, Error::PeerLost { rank: 0, .. }), "{error}");
            }
            (0..10).for_each(|index| {
                assert_eq!(
                    step(end, index, Some(&[4]), DEADLINE),
                    (vec![8], vec![0, 2])
                )
            });
        });
        drop(ends);
        cluster.assert_clean();
    }
}

#[test]
fn the_root_outlives_a_rank_that_blames_another() {
    let cluster = Cluster::one_node(3);
    let spec = Spec::new(Operation::Reduce, Element::I32, 1);
    let mut groups = cluster.join();
    let mut ends = each(&groups, |group| group.live(&spec, Missing::Last).unwrap());
    drop((ends.pop(), groups.pop()));
    assert_fails(groups[1].barrier(), "rank 2 has left");
    assert_eq!(
        step(&mut ends[0], 0, Some(&[4]), DEADLINE),
        (vec![4], vec![0])
    );
}
