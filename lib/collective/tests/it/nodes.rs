//! Ranks on several nodes: over loopback, between network namespaces, and on verbs.

use grainline_collective::{Algorithm, Element, Group, Operation, Provider, Spec};
use grainline_strict_libfabric::Profile;
use grainline_test_support::DEADLINE;

use crate::api::{ends, start};
use crate::cluster::{Cluster, each};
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
fn shares_from_other_nodes_are_lent_as_one_slice() {
    Cluster::new(&[0, 0, 1]).run(|group| {
        for algorithm in [Algorithm::TwoShot, Algorithm::Hierarchical] {
            matrix::check_lent_shares(&group, Operation::AllReduce, algorithm);
        }
    });
}

#[test]
fn large_steps_on_four_lanes_of_tcp_and_on_shm() {
    let mut cluster = Cluster::new(&[0, 0, 1]);
    cluster.tune = |builder| builder.provider(Provider::Tcp).lanes(4);
    cluster.run(|group| matrix::check_large(&group, None, 700_001));
    cluster.tune = |builder| builder.provider(Provider::Shm);
    cluster.run(|group| matrix::check_large(&group, None, 700_001));
}

#[test]
fn every_algorithm_on_each_strict_libfabric() {
    for profile in Profile::ALL {
        profile.run("", || {
            let mut cluster = Cluster::new(&[0, 0, 1]);
            cluster.tune = match profile.provider() {
                "efa" => |builder| builder.provider(Provider::Efa).lanes(2),
                _ => |builder| builder.provider(Provider::Verbs).lanes(2),
            };
            cluster.run(|group| {
                matrix::check(&group, None, Extent::Algorithms);
                matrix::check_large(&group, None, 100_001);
            });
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
    use std::process::Command;

    use grainline_collective::{Error, Operator};
    use grainline_test_support::{Process, role, role_command, run};

    use super::*;
    use crate::cluster::join_from_environment;

    /// Two network namespaces joined by a cable, and by nothing else.
    struct Network([Process; 2]);

    impl Network {
        fn new() -> Self {
            let network = Self([(); 2].map(|()| {
                let mut holder = Process::spawn(Command::new("unshare").args([
                    "--net",
                    "sh",
                    "-c",
                    "echo ready; exec sleep 900",
                ]));
                holder.wait_for_stdout("ready");
                holder
            }));
            network.ip(
                0,
                &format!(
                    "link add cable type veth peer name cable netns {}",
                    network.0[1].id()
                ),
            );
            for node in 0..2 {
                network.ip(
                    node,
                    &format!("address add 198.51.100.{}/24 dev cable", node + 1),
                );
                network.ip(node, "link set cable up");
                network.ip(node, "link set lo up");
            }
            network
        }

        fn inside(&self, node: usize) -> Command {
            let mut command = Command::new("nsenter");
            command.args(["--net", "--target", &self.0[node].id().to_string()]);
            command
        }

        fn ip(&self, node: usize, arguments: &str) {
            run(self.inside(node).arg("ip").args(arguments.split(' '))).success();
        }

        fn start(
            &self,
            cluster: &mut Cluster,
            placement: &[usize],
            token_file: &std::path::Path,
            order: &str,
        ) -> Vec<Process> {
            std::fs::write(token_file, "secret").unwrap();
            cluster.rendezvous = Some("198.51.100.1:7450".into());
            let test = role_command("rank", order);
            let start = |(rank, &node): (usize, &usize)| {
                let mut command = self.inside(node);
                command
                    .arg(test.get_program())
                    .args(test.get_args())
                    .env("GRAINLINE_TOKEN_FILE", token_file);
                command.envs(
                    test.get_envs()
                        .filter_map(|(name, value)| Some((name, value?))),
                );
                Process::spawn(cluster.place(&mut command, rank))
            };
            placement.iter().enumerate().map(start).collect()
        }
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
        let (network, token) = (Network::new(), tempfile::NamedTempFile::new().unwrap());
        for &ranks in ranks {
            let placement: Vec<_> = (0..ranks).map(|rank| 2 * rank / ranks).collect();
            let mut cluster = Cluster::new(&placement);
            for mut process in network.start(&mut cluster, &placement, token.path(), order) {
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
        let (network, token, mut cluster) = (
            Network::new(),
            tempfile::NamedTempFile::new().unwrap(),
            Cluster::new(&[0, 1]),
        );
        let mut ranks = network.start(&mut cluster, &[0, 1], token.path(), "");
        ranks
            .iter_mut()
            .for_each(|rank| drop(rank.wait_for_stdout("stepping")));
        network.ip(0, "link set cable down");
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
