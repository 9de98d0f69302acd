//! Exchanges between ordinary flows whose ranks and inputs come and go.

use std::time::Duration;

use grainline::{Domain, FlowId, GrainWriter, Interrupt};
use grainline_collective::{Error, Group, MediaSpec, Operation};
use grainline_test_support::network::Host;
use grainline_test_support::{DEADLINE, Process, eventually, role, role_command};

use crate::cluster::{Cluster, NAME, each, error_of};
use crate::media::{BLACK, lines_of, pictures};

fn camera(rank: usize) -> FlowId {
    FlowId::from_name(&format!("camera {rank}"))
}

fn wall(rank: usize) -> FlowId {
    FlowId::from_name(&format!("wall {rank}"))
}

fn spec(rank: usize, root: usize) -> MediaSpec {
    let spec = MediaSpec::new(Operation::AllGather).root(root);
    (spec.input(camera(rank)).output(wall(rank))).latency(Duration::from_secs(1))
}

/// Call this first. Returns whether this process was a rank.
fn is_rank() -> bool {
    let Some(order) = role("rank") else {
        return false;
    };
    let (rank, root) = order.split_once(' ').unwrap();
    let spec = spec(rank.parse().unwrap(), root.parse().unwrap());
    let mut exchange = Group::builder(NAME).timeout(DEADLINE).media(&spec).unwrap();
    loop {
        exchange.step().unwrap();
    }
}

/// Each rank stacks every rank's camera.
struct Gallery {
    cluster: Cluster,
    root: usize,
}

impl Gallery {
    fn domain(&self, rank: usize) -> Domain {
        Domain::open(self.cluster.domain(rank)).unwrap()
    }

    fn start_camera(&self, rank: usize, lines: u32) -> GrainWriter {
        pictures(
            &self.domain(rank),
            camera(rank),
            lines,
            10 * (rank as u8 + 1),
        )
    }

    fn start(&self, rank: usize) -> Process {
        let mut command = role_command("rank", format!("{rank} {}", self.root));
        Process::spawn(self.cluster.place(&mut command, rank))
    }

    /// Waits until the walls of `ranks` show each camera with this many lines, or a black one for 0.
    #[track_caller]
    fn expect(&self, ranks: &[usize], lines: &[u8]) {
        let tiles = (1..).zip(lines).map(|(camera, &lines)| match lines {
            0 => BLACK.to_vec(),
            _ => lines_of(10 * camera, 0..lines),
        });
        let expected = Some(tiles.collect::<Vec<_>>().concat());
        let since = crate::media::RATE.current_index();
        let newest = |rank| {
            let reader = self.domain(rank).grain_reader(wall(rank)).ok()?;
            let head = reader.head().filter(|&head| head > since)?;
            reader.try_get(head).ok()?.to_vec().ok()
        };
        for &rank in ranks {
            eventually(&format!("wall {rank} shows {lines:?}"), || {
                newest(rank) == expected
            });
        }
    }
}

fn killed_ranks_rejoin(placement: [usize; 3], root: usize) {
    let cluster = Cluster::new(&placement);
    let gallery = Gallery { cluster, root };
    let _cameras = [0, 1, 2].map(|rank| gallery.start_camera(rank, 1));
    let mut ranks = [0, 1, 2].map(|rank| gallery.start(rank));
    gallery.expect(&[0, 1, 2], &[1, 1, 1]);
    ranks[2].kill();
    gallery.expect(&[0, 1], &[1, 1, 0]);
    ranks[root].kill();
    gallery.expect(&[1 - root], &[0, 0, 0]);
    // The root learns from the survivor how large the dead rank's picture is.
    ranks[root] = gallery.start(root);
    gallery.expect(&[0, 1], &[1, 1, 0]);
    ranks[2] = gallery.start(2);
    gallery.expect(&[0, 1, 2], &[1, 1, 1]);
    for domain in [0, 1, 2].map(|rank| gallery.domain(rank)) {
        let is_left_over = |&id: &FlowId| domain.is_active(id).is_ok_and(|active| !active);
        eventually("the dead ranks' flows are gone", || {
            !domain.flows().unwrap().iter().any(is_left_over)
        });
    }
}

#[test]
fn killed_ranks_rejoin_in_one_domain() {
    if !is_rank() {
        killed_ranks_rejoin([0, 0, 0], 0);
    }
}

#[test]
fn killed_ranks_rejoin_from_other_nodes() {
    if !is_rank() {
        killed_ranks_rejoin([0, 1, 1], 0);
    }
}

#[test]
fn killed_ranks_rejoin_a_root_that_is_not_at_the_rendezvous() {
    if !is_rank() {
        killed_ranks_rejoin([0, 1, 2], 1);
    }
}

#[test]
fn an_absent_input_is_black_until_it_comes_in_any_size() {
    if is_rank() {
        return;
    }
    let cluster = Cluster::new(&[0, 0, 1]);
    let gallery = Gallery { cluster, root: 0 };
    let _camera = gallery.start_camera(1, 1);
    let _ranks = [0, 1, 2].map(|rank| gallery.start(rank));
    gallery.expect(&[0, 1, 2], &[0, 1, 0]);
    let _camera = gallery.start_camera(0, 1);
    gallery.expect(&[0, 1, 2], &[1, 1, 0]);
    let _camera = gallery.start_camera(2, 3);
    gallery.expect(&[0, 1, 2], &[1, 1, 3]);
}

#[test]
fn a_root_that_finishes_ends_the_others_and_one_that_is_interrupted_does_not() {
    let (cluster, interrupt) = (Cluster::one_node(2), Interrupt::new());
    let gallery = Gallery { cluster, root: 0 };
    let cameras = [0, 1].map(|rank| gallery.start_camera(rank, 1));
    let start = |rank| {
        let own = if rank == 0 {
            interrupt.clone()
        } else {
            Interrupt::new()
        };
        gallery
            .cluster
            .builder(rank)
            .interrupt(own)
            .media(&spec(rank, 0))
            .unwrap()
    };
    let [mut root, mut other] = each([0, 1], start).try_into().ok().unwrap();
    interrupt.raise();
    assert!(matches!(error_of(root.step()), Error::Interrupted));
    drop(root);
    interrupt.clear();
    assert_eq!(other.step().unwrap().report.contributors().count(), 0);
    drop(start(0));
    let error = (0..100).find_map(|_| other.step().err()).unwrap();
    assert!(matches!(error, Error::PeerLeft { rank: 0, .. }), "{error}");
    drop((other, cameras));
    gallery.cluster.assert_clean();
}

#[test]
#[ignore = "needs root"]
fn needs_root_a_cut_of_two_seconds_ends_nobody() {
    if is_rank() {
        return;
    }
    let (hosts, cluster) = (Host::pair(), Cluster::new(&[0, 1]).at("10.9.0.1:7450"));
    let gallery = Gallery { cluster, root: 0 };
    let _cameras = [0, 1].map(|rank| gallery.start_camera(rank, 1));
    let _ranks = [0, 1].map(|rank| hosts[rank].run(|| gallery.start(rank)));
    gallery.expect(&[0, 1], &[1, 1]);
    hosts[0].shell("ip link set wire down; sleep 2");
    gallery.expect(&[0], &[1, 0]);
    hosts[0].shell("ip link set wire up");
    gallery.expect(&[0, 1], &[1, 1]);
}
