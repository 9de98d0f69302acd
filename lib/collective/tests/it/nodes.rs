//! Ranks on several nodes: over loopback, between network namespaces, and on verbs.

use grainline_collective::{Algorithm, Element, Group, Operation, Provider, Spec, Transport};
use grainline_strict_libfabric::Profile;
use grainline_test_support::DEADLINE;

use crate::api::{ends, start};
use crate::cluster::{Cluster, assert_fails, each};
use crate::matrix::{self, Extent};

/// Groups of 2 to 8: one rank a node, blocks of ranks, interleaved ranks, and uneven nodes.
const PLACEMENTS: [&[usize]; 7] = [
    &[0, 1],
    &[0, 1, 2],
    &[0, 0, 1, 1],
    &[0, 1, 0, 1, 1],
    &[0, 0, 0, 1, 2, 2],
    &[0, 0, 0, 0, 0, 0, 1],
    &[0, 0, 0, 0, 1, 1, 1, 1],
];

#[test]
fn every_algorithm_in_every_placement() {
    for placement in PLACEMENTS {
        Cluster::new(placement).run(|group| matrix::check(&group, None, Extent::Algorithms));
    }
}

#[test]
fn uneven_and_segmented_forms() {
    Cluster::new(&[0, 1, 0, 1]).run(|group| matrix::check_tables(&group, None));
}

#[test]
fn subgroups_form_without_the_other_ranks_and_beside_their_parent() {
    Cluster::new(&[0, 0, 1]).run(|group| {
        let rank = group.rank();
        for (name, members) in [("near", [1, 0]), ("far", [2, 1])] {
            if members.contains(&rank) {
                let (pair, mut ranks) = (group.subgroup(name, &members).unwrap(), [0; 2]);
                pair.all_gather(&[rank as u8], &mut ranks).unwrap();
                assert_eq!(ranks.map(usize::from), members);
            }
        }
        group.barrier().unwrap();
        if rank == 0 {
            assert_fails(group.subgroup("late", &[0, 2]), "rank 2");
        }
    });
}

#[test]
fn shares_from_other_nodes_are_lent_as_one_slice() {
    Cluster::new(&[0, 0, 1]).run(|group| {
        for algorithm in [Algorithm::TwoShot, Algorithm::Hierarchical] {
            matrix::check_lent_shares(&group, Operation::AllReduce, algorithm);
        }
    });
}

#[test]
fn every_algorithm_on_libfabric() {
    let mut cluster = Cluster::new(&[0, 1, 0, 1]);
    cluster.tune = |builder| builder.provider(Transport::Auto);
    cluster.run(|group| matrix::check(&group, None, Extent::Algorithms));
}

#[test]
fn one_rank_cannot_make_the_others_send_in_the_clear() {
    let (cluster, interrupt) = (Cluster::new(&[0, 1]), grainline::Interrupt::new());
    let first = cluster.builder(0).provider(Transport::Stream);
    std::thread::scope(|scope| {
        scope.spawn(|| first.interrupt(interrupt.clone()).join().map(drop));
        let second = cluster.builder(1).provider(Provider::Tcp).join();
        interrupt.raise();
        assert_fails(second, "name one on every rank or on none");
    });
}

#[test]
fn large_steps_on_four_lanes_and_on_shm() {
    let mut cluster = Cluster::new(&[0, 0, 1]);
    cluster.tune = |builder| builder.lanes(4);
    cluster.run(|group| matrix::check_large(&group, None, 700_001));
    cluster.tune = |builder| builder.provider(Provider::Tcp).lanes(4);
    cluster.run(|group| matrix::check_large(&group, None, 700_001));
    cluster.tune = |builder| builder.provider(Provider::Shm);
    cluster.run(|group| matrix::check_large(&group, None, 700_001));
}

/// Runs `work` in each placement, on a stand-in for an RDMA provider.
fn on_strict_libfabric(profile: Profile, placements: &[&[usize]], work: impl Fn(Group) + Sync) {
    profile.run("", || {
        for placement in placements {
            let mut cluster = Cluster::new(placement);
            cluster.tune = match profile.provider() {
                "efa" => |builder| builder.provider(Provider::Efa).lanes(2),
                _ => |builder| builder.provider(Provider::Verbs).lanes(2),
            };
            cluster.run(&work);
        }
    });
}

fn check_every_form(group: Group) {
    matrix::check(&group, None, Extent::Algorithms);
    matrix::check_tables(&group, None);
    matrix::check_large(&group, None, 100_001);
    matrix::check_lent_shares(&group, Operation::AllReduce, Algorithm::TwoShot);
}

/// One rank a node, and interleaved ranks on uneven nodes.
#[test]
fn every_algorithm_and_form_on_each_strict_libfabric() {
    for profile in Profile::ALL {
        on_strict_libfabric(profile, &[&[0, 1], &[0, 1, 0]], check_every_form);
    }
}

#[test]
#[ignore = "needs a few minutes"]
fn full_only_every_placement_on_each_strict_libfabric() {
    for profile in Profile::ALL {
        on_strict_libfabric(profile, &PLACEMENTS, |group| {
            matrix::check_plain_calls(&group);
            check_every_form(group);
        });
    }
}

#[test]
fn the_selector_goes_through_leaders_where_that_keeps_the_bits() {
    Cluster::new(&[0, 0, 1, 1]).run(|group| {
        for (operation, element, count, expected) in [
            (
                Operation::AllReduce,
                Element::I32,
                8,
                Algorithm::Hierarchical,
            ),
            (Operation::AllReduce, Element::F32, 8, Algorithm::OneShot),
            (Operation::AllToAll, Element::U8, 8, Algorithm::Aggregated),
            (
                Operation::AllToAll,
                Element::U8,
                1 << 20,
                Algorithm::Pairwise,
            ),
        ] {
            assert_eq!(
                group
                    .exchange(&Spec::new(operation, element, count).depth(2))
                    .unwrap()
                    .algorithm(),
                expected
            );
        }
    });
}

#[test]
fn a_result_held_on_another_node_is_never_overwritten() {
    let cluster = Cluster::new(&[0, 1, 1]);
    let ends = ends(
        &cluster,
        &Spec::new(Operation::Broadcast, Element::I32, 1).depth(2),
    );
    let step = |value| {
        let receive =
            |end: &grainline_collective::Exchange| end.loan(1, DEADLINE).unwrap().start().unwrap();
        [start(&ends[0], &[value]), receive(&ends[1])]
    };
    let slow_reader = || ends[2].loan(1, DEADLINE).unwrap().run().unwrap();
    let finish = |steps: [_; 2]| {
        each(steps, |mut step: grainline_collective::Pending| {
            step.wait(DEADLINE).unwrap().step()
        })
    };
    finish(step(10));
    let held = slow_reader();
    finish(step(11));
    let mut third = step(12);
    assert!(
        third[0]
            .wait(std::time::Duration::from_millis(100))
            .is_err()
    );
    assert_eq!(held.part::<i32>(0).unwrap(), [10]);
    drop(held);
    finish(third);
    assert_eq!(slow_reader().part::<i32>(0).unwrap(), [11]);
    assert_eq!(slow_reader().part::<i32>(0).unwrap(), [12]);
}

#[test]
fn a_rank_may_leave_as_soon_as_its_own_step_is_done() {
    let cluster = Cluster::new(&[0, 1, 2]);
    for _ in 0..3 {
        cluster.run(|group: Group| {
            let mut data = vec![group.rank() as u8 + 1; 1 << 20];
            group.broadcast(&mut data, 0).unwrap();
            assert!(data == vec![1; 1 << 20]);
        });
    }
}

mod needs_root {
    use grainline_collective::{Error, Operator};
    use grainline_test_support::network::{Host, Impairment, Path};
    use grainline_test_support::{Process, role, role_command};

    use super::*;
    use crate::cluster::{TOKEN, join_from_environment};

    const RENDEZVOUS: &str = "10.9.0.1:7450";

    fn start(
        hosts: &[Host; 2],
        cluster: &Cluster,
        placement: &[usize],
        order: &str,
    ) -> Vec<Process> {
        let start = |(rank, &node): (usize, &usize)| {
            hosts[node]
                .run(|| Process::spawn(cluster.place(&mut role_command("rank", order), rank)))
        };
        placement.iter().enumerate().map(start).collect()
    }

    fn matrix_between_namespaces(ranks: &[usize], order: &str) {
        if let Some(order) = role("rank") {
            let extent = if order == "types" {
                Extent::Types
            } else {
                Extent::Algorithms
            };
            return matrix::check(&join_from_environment(), None, extent);
        }
        let hosts = Host::pair();
        for &ranks in ranks {
            let placement: Vec<_> = (0..ranks).map(|rank| 2 * rank / ranks).collect();
            let cluster = Cluster::new(&placement).at(RENDEZVOUS);
            for mut process in start(&hosts, &cluster, &placement, order) {
                process.wait_within(10 * DEADLINE).success();
            }
            cluster.assert_clean();
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn every_algorithm_between_namespaces() {
        matrix_between_namespaces(&[5], "algorithms");
    }

    #[test]
    #[ignore = "needs root and a few minutes"]
    fn full_only_every_type_between_namespaces() {
        matrix_between_namespaces(&[1, 2, 3, 4, 5, 6, 7, 8], "types");
    }

    #[test]
    #[ignore = "needs root"]
    fn only_a_named_provider_shows_payloads_on_the_wire_and_nothing_shows_control() {
        const PAYLOAD: &str = "a picture of some value";
        if let Some(provider) = role("rank") {
            let builder = Group::builder("private-name").timeout(DEADLINE);
            let group = builder
                .provider(provider.parse::<Transport>().unwrap())
                .join()
                .unwrap();
            group
                .broadcast(&mut PAYLOAD.repeat(50).into_bytes(), 0)
                .unwrap();
            return;
        }
        let path = Path::new(Impairment::default());
        for provider in ["stream", "tcp"] {
            let cluster = Cluster::new(&[0, 1]).at(RENDEZVOUS);
            let packets = path.capture(|| {
                for mut rank in start(&path.hosts, &cluster, &[0, 1], provider) {
                    rank.wait().success();
                }
            });
            let wire = String::from_utf8_lossy(&packets.concat()).into_owned();
            assert_eq!(wire.contains(PAYLOAD), provider == "tcp");
            assert!(
                ![TOKEN, "private-name", "broadcast"]
                    .iter()
                    .any(|word| wire.contains(word))
            );
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn a_cut_cable_is_a_lost_rank() {
        if role("rank").is_some() {
            let group = join_from_environment();
            let step = || group.all_reduce(&[1], &mut [0], Operator::Sum);
            step().unwrap();
            println!("stepping");
            let error = std::iter::repeat_with(step).find_map(Result::err).unwrap();
            assert!(
                matches!(error, Error::PeerLost { rank, .. } if rank == 1 - group.rank()),
                "{error}"
            );
            return;
        }
        let (hosts, cluster) = (Host::pair(), Cluster::new(&[0, 1]).at(RENDEZVOUS));
        let mut ranks = start(&hosts, &cluster, &[0, 1], "");
        ranks
            .iter_mut()
            .for_each(|rank| drop(rank.wait_for_stdout("stepping")));
        hosts[0].shell("ip link set wire down");
        ranks
            .iter_mut()
            .for_each(|rank| drop(rank.wait().success()));
        cluster.assert_clean();
    }
}

#[test]
#[ignore = "needs the verbs guest"]
fn needs_guest_every_algorithm_on_verbs() {
    let address =
        std::env::var("VERBS_GUEST_ADDRESS").expect("this test runs inside tests/verbs-guest");
    let mut cluster = Cluster::new(&[0, 0, 1]);
    cluster.rendezvous = Some(format!("{address}:7450"));
    cluster.tune = |builder| {
        builder
            .provider(Provider::Verbs)
            .lanes(2)
            .token("secret")
            .timeout(5 * DEADLINE)
    };
    cluster.run(|group| {
        matrix::check(&group, None, Extent::Algorithms);
        matrix::check_large(&group, None, 100_001);
    });
}
