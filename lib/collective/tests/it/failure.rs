//! Ranks that die, freeze, leave, give up or disagree.

use std::time::Duration;

use grainline::Domain;
use grainline::payload::Device;
use grainline_collective::{Algorithm, Element, Error, Group, Operation, Operator, Spec};
use grainline_test_support::{DEADLINE, Process, eventually, role, role_command};

use crate::api::{ends, start};
use crate::cluster::{Cluster, assert_fails, device, each, error_of, join_from_environment};

/// How far the victim gets before it is killed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Joined,
    MakingTheExchange,
    Idle,
    HoldingALoan,
    /// Its input is out, but nothing that it makes of the others' inputs.
    Started,
    /// A leader that has combined its node, and waits for the other nodes.
    Combined,
    HoldingResults,
}

const PHASES: [Phase; 7] = {
    use Phase::*;
    [
        Joined,
        MakingTheExchange,
        Idle,
        HoldingALoan,
        Started,
        Combined,
        HoldingResults,
    ]
};

fn spec(phase: Phase, device: Option<Device>) -> Spec {
    let spec = match phase {
        Phase::HoldingResults => Spec::new(Operation::AllGather, Element::I32, 64),
        Phase::Combined => {
            Spec::new(Operation::AllReduce, Element::I32, 64).algorithm(Algorithm::Hierarchical)
        }
        _ => Spec::new(Operation::AllReduce, Element::I32, 64).algorithm(Algorithm::TwoShot),
    };
    device.into_iter().fold(spec.depth(2), Spec::device)
}

/// Call this first in a test that has a victim. Returns whether this process is that victim.
pub fn is_victim() -> bool {
    let Some(orders) = role("victim") else {
        return false;
    };
    let (phase, backend) = orders.split_once(' ').unwrap();
    let phase = PHASES
        .into_iter()
        .find(|known| format!("{known:?}") == phase)
        .unwrap();
    let spec = spec(phase, (!backend.is_empty()).then(|| device(backend, 0)));
    let halt = || -> ! {
        println!("in position");
        std::thread::sleep(3 * DEADLINE);
        panic!("the victim was spared");
    };
    let group = join_from_environment();
    match phase {
        Phase::Joined => halt(),
        Phase::MakingTheExchange => println!("in position"),
        _ => {}
    }
    let exchange = group.exchange(&spec).unwrap();
    let loan = || exchange.loan(64, DEADLINE).unwrap();
    let _held: Box<dyn std::any::Any> = match phase {
        Phase::HoldingALoan => Box::new(loan()),
        Phase::Started | Phase::Combined => Box::new(loan().start().unwrap()),
        Phase::HoldingResults => Box::new([loan().run().unwrap(), loan().run().unwrap()]),
        _ => Box::new(()),
    };
    halt()
}

fn spawn_victim(
    cluster: &Cluster,
    victim: usize,
    phase: Phase,
    backend: &str,
) -> (Process, Vec<Group>) {
    let process = Process::spawn(cluster.place(
        &mut role_command("victim", format!("{phase:?} {backend}")),
        victim,
    ));
    let others = (0..cluster.size()).filter(|&rank| rank != victim);
    (
        process,
        each(others, |rank| cluster.builder(rank).join().unwrap()),
    )
}

/// Kills `victim` in `phase`. Every survivor must name it, and they must then work without it.
pub fn kill(cluster: &Cluster, victim: usize, phase: Phase, backend: &str) {
    let (mut process, groups) = spawn_victim(cluster, victim, phase, backend);
    let spec = spec(phase, (!backend.is_empty()).then(|| device(backend, 0)));
    let errors = if matches!(phase, Phase::Joined | Phase::MakingTheExchange) {
        process.wait_for_stdout("in position");
        process.kill();
        each(&groups, |group| error_of(group.exchange(&spec)))
    } else {
        let ends = each(&groups, |group| group.exchange(&spec).unwrap());
        let step = |end: &grainline_collective::Exchange| end.loan(64, DEADLINE)?.run().map(drop);
        if phase == Phase::HoldingResults {
            each(&ends, |end| step(end).and_then(|()| step(end)).unwrap());
        }
        process.wait_for_stdout("in position");
        if phase == Phase::Combined {
            let domain = Domain::open(cluster.domain(victim)).unwrap();
            let is_combined = |id: &_| {
                domain
                    .definition(*id)
                    .unwrap()
                    .label()
                    .ends_with(&format!("rank {victim} phase 1"))
            };
            let combined = domain
                .flows()
                .unwrap()
                .into_iter()
                .find(is_combined)
                .unwrap();
            for (_, end) in groups
                .iter()
                .zip(&ends)
                .filter(|(group, _)| group.domain().path() == domain.path())
            {
                drop(end.loan(64, DEADLINE).unwrap().start());
            }
            let combined = domain.grain_reader(combined).unwrap();
            eventually("the leader has combined its node", || {
                combined.try_get(0).is_ok()
            });
        }
        process.kill();
        let errors = each(&ends, |end| error_of(step(end)));
        assert!(
            ends.iter()
                .all(|end| error_of(step(end)).rank() == Some(victim)),
            "the failure did not last"
        );
        errors
    };
    for error in errors {
        assert!(
            matches!(error, Error::PeerLost { rank, .. } if rank == victim),
            "{phase:?}: {error}"
        );
    }
    let survivors: Vec<_> = groups.iter().map(Group::rank).collect();
    each(groups, |group| {
        let next = group.reform(&survivors).unwrap();
        assert_eq!((next.epoch(), survivors[next.rank()]), (1, group.rank()));
        let mut total = [0];
        next.all_reduce(&[1], &mut total, Operator::Sum).unwrap();
        assert_eq!(total[0] as usize, survivors.len());
    });
    cluster.assert_clean();
}

#[test]
fn a_rank_is_killed_in_each_phase() {
    if is_victim() {
        return;
    }
    for (turn, phase) in PHASES
        .into_iter()
        .enumerate()
        .filter(|(_, phase)| *phase != Phase::Combined)
    {
        kill(&Cluster::one_node(4), turn % 4, phase, "");
    }
}

#[test]
fn a_rank_on_another_node_is_killed_in_each_phase() {
    if is_victim() {
        return;
    }
    for (turn, phase) in PHASES.into_iter().enumerate() {
        let victim = if phase == Phase::Combined {
            2
        } else {
            turn % 4
        };
        kill(&Cluster::new(&[0, 0, 1, 1]), victim, phase, "");
    }
}

#[test]
fn a_frozen_rank_gives_a_timeout_that_names_it() {
    if is_victim() {
        return;
    }
    for cluster in [Cluster::one_node(3), Cluster::new(&[0, 1, 1])] {
        let (mut process, groups) = spawn_victim(&cluster, 2, Phase::Idle, "");
        let ends = each(&groups, |group| {
            group.exchange(&spec(Phase::Idle, None)).unwrap()
        });
        process.wait_for_stdout("in position");
        process.stop();
        // Between nodes, well past the time after which a rank that is cut off counts as lost.
        let patience = Duration::from_millis(if cluster.rendezvous.is_some() {
            2500
        } else {
            50
        });
        let steps: Vec<_> = ends.iter().map(|end| start(end, &[1; 64])).collect();
        for error in each(steps, |mut step| error_of(step.wait(patience))) {
            assert!(
                matches!(&error, Error::TimedOut { ranks, .. } if ranks.contains(&2)),
                "{error}"
            );
        }
    }
}

#[test]
fn a_blocking_call_that_times_out_ends_the_exchange_for_all() {
    let cluster = Cluster::one_node(2);
    let sum = Spec::new(Operation::AllReduce, Element::I32, 1);
    let ends = each(cluster.join(), |group| {
        group
            .exchange(&sum)
            .unwrap()
            .with_timeout(Duration::from_millis(30))
    });
    assert_fails(ends[0].run(&[1], &mut [0]), "timed out waiting for rank 1");
    // Rank 0's input is out, so rank 1 may finish this step, but not the next.
    let late = ends[1]
        .run(&[1], &mut [0])
        .and_then(|()| ends[1].run(&[1], &mut [0]));
    assert!(matches!(error_of(late), Error::Stalled { rank: 1, .. }));
}

#[test]
fn a_broadcast_that_its_root_gives_up_ends_the_exchange_for_all() {
    let (cluster, interrupt) = (Cluster::one_node(2), grainline::Interrupt::new());
    let builders = [
        cluster.builder(0).interrupt(interrupt.clone()),
        cluster.builder(1),
    ];
    let groups = each(builders, |builder| builder.join().unwrap());
    each(&groups, |group| group.broadcast(&mut [0], 0).unwrap());
    interrupt.raise();
    // More than the ring holds, so that the root has to wait for a slot.
    let flood = |group: &Group| error_of((0..64).try_for_each(|_| group.broadcast(&mut [1], 0)));
    assert!(matches!(flood(&groups[0]), Error::Interrupted));
    let error = flood(&groups[1]);
    assert!(matches!(error, Error::Aborted { rank: 0, .. }), "{error}");
}

#[test]
fn leaving_and_aborting_are_told_apart() {
    let sum = Spec::new(Operation::AllReduce, Element::I32, 1);
    for cluster in [Cluster::one_node(3), Cluster::new(&[0, 1, 0])] {
        let mut rest = ends(&cluster, &sum);
        drop(rest.remove(1));
        for error in each(rest, |end| error_of(end.run(&[1], &mut [0]))) {
            assert!(matches!(error, Error::PeerLeft { rank: 1, .. }), "{error}");
        }
        for whole_group in [false, true] {
            let groups = cluster.join();
            let ends = each(&groups, |group| group.exchange(&sum).unwrap());
            let mut step = start(&ends[0], &[1]);
            if whole_group {
                groups[1].abort()
            } else {
                ends[1].abort()
            }
            assert!(matches!(
                error_of(step.wait(DEADLINE)),
                Error::Aborted { rank: 1, .. }
            ));
        }
        cluster.assert_clean();
    }
}

#[test]
fn ranks_that_disagree_get_an_error() {
    for cluster in [Cluster::one_node(3), Cluster::new(&[0, 0, 1])] {
        cluster.run(|group| {
            let odd = group.rank() == 2;
            let is_mismatch =
                |error: Error| assert!(matches!(error, Error::Mismatch { .. }), "{error}");
            let usual = Spec::new(Operation::AllReduce, Element::I32, 8);
            for other in [
                Spec::new(Operation::AllGather, Element::I32, 8),
                Spec::new(Operation::AllReduce, Element::U32, 8),
                Spec::new(Operation::AllReduce, Element::I32, 9),
                usual.clone().operator(Operator::Max),
                usual.clone().algorithm(Algorithm::TwoShot),
            ] {
                is_mismatch(error_of(group.exchange(if odd { &other } else { &usual })));
            }
            assert_fails(
                group.exchange(&usual.clone().depth(if odd { 0 } else { 4 })),
                "the depth must be",
            );

            let count = if odd { 7 } else { 8 };
            is_mismatch(error_of(
                group
                    .exchange(&usual)
                    .unwrap()
                    .run(&vec![1; count], &mut vec![0; count]),
            ));

            group.barrier().unwrap();
            group.all_reduce(&[1], &mut [0], Operator::Sum).unwrap();
            is_mismatch(error_of(if odd {
                group.barrier()
            } else {
                group.all_reduce(&[1], &mut [0], Operator::Sum)
            }));
        });
    }
}

#[test]
fn large_calls_whose_counts_differ_get_an_error() {
    // Whole pieces, so that the first ones would agree. The second call is not cut at all.
    for counts in [[3 << 18, 4 << 18], [3 << 18, 8]] {
        Cluster::one_node(2).run(|group| {
            let (input, mut output) =
                (vec![1; counts[group.rank()]], vec![0; counts[group.rank()]]);
            let error = error_of(group.all_reduce(&input, &mut output, Operator::Sum));
            assert!(matches!(error, Error::Mismatch { .. }), "{error}");
            assert!(output.iter().all(|&sum| sum == 0));
        });
    }
}

#[test]
fn two_roots_of_one_broadcast_get_an_error_and_never_a_late_result() {
    let cluster = Cluster::one_node(2);
    let groups = cluster.join();
    for root in [0, 1] {
        each(&groups, |group| group.broadcast(&mut [0], root).unwrap());
    }
    let is_mismatch =
        |error, blamed| matches!(error, Error::Mismatch { rank, .. } if rank == blamed);
    // Neither has to wait, and the first cannot know yet.
    groups[0].broadcast(&mut [1], 0).unwrap();
    assert!(is_mismatch(error_of(groups[1].broadcast(&mut [2], 1)), 0));
    let mut received = [0];
    assert!(is_mismatch(
        error_of(groups[1].broadcast(&mut received, 0)),
        0
    ));
    assert_eq!(received, [0]);
    assert!(is_mismatch(error_of(groups[0].barrier()), 1));
}

#[test]
fn two_roots_on_two_nodes_get_an_error_and_never_another_calls_data() {
    type Call = fn(&Group, &mut [i32], usize) -> Result<(), Error>;
    let scatter: Call = |group, data, root| {
        let input = vec![data[0]; if group.rank() == root { 2 } else { 0 }];
        group.scatter(&input, data, root)
    };
    for call in [Group::broadcast::<i32> as Call, scatter] {
        let cluster = Cluster::new(&[0, 1]);
        let groups = cluster.join();
        for root in [0, 1] {
            each(&groups, |group| call(group, &mut [0], root).unwrap());
        }
        // Each has credit to send without hearing from the other.
        let _ = each(&groups, |group| call(group, &mut [7], group.rank()));
        let mut received = [0];
        let error = error_of(call(&groups[1], &mut received, 0));
        assert!(matches!(error, Error::Mismatch { rank: 0, .. }), "{error}");
        assert_eq!(received, [0]);
        let error = error_of(groups[0].barrier());
        assert!(matches!(error, Error::Mismatch { rank: 1, .. }), "{error}");
    }
}

#[test]
fn ranks_on_two_nodes_that_both_wait_for_a_root_get_an_error() {
    Cluster::new(&[0, 1]).run(|group| {
        for root in [0, 1] {
            group.broadcast(&mut [0], root).unwrap();
        }
        let error = error_of(group.broadcast(&mut [0], 1 - group.rank()));
        assert!(matches!(error, Error::Mismatch { .. }), "{error}");
    });
}
