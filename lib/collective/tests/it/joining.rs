//! Finding each other: launchers, leftovers, wrong settings, and strangers at the rendezvous.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use grainline::Domain;
use grainline_collective::{Error, Group, Operator};
use grainline_session::{Dialer, ListenOptions, Listener, Session};
use grainline_test_support::{
    DEADLINE, Process, TempDomain, eventually, eventually_some, role, role_command, run,
};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use crate::cluster::{
    Cluster, NAME, assert_fails, each, error_of, join_from_environment, private_address,
};

const BRIEF: Duration = Duration::from_millis(100);

/// A rank that is told nothing but the domain, and prints the sum of all ranks' numbers.
fn is_launched() -> bool {
    role("rank").is_some_and(|_| {
        let (group, mut sum) = (join_from_environment(), [0]);
        group
            .all_reduce(&[group.rank() as u32 + 1], &mut sum, Operator::Sum)
            .unwrap();
        println!("rank {} of {} has {}", group.rank(), group.size(), sum[0]);
        true
    })
}

#[test]
fn ranks_start_under_open_mpi_and_mpich() {
    if is_launched() {
        return;
    }
    let on_loopback = [
        "--mca",
        "oob_tcp_if_include",
        "lo",
        "--mca",
        "plm",
        "isolated",
    ];
    for (launcher, options) in [
        (
            "mpirun.openmpi",
            [
                &[
                    "--allow-run-as-root",
                    "--oversubscribe",
                    "--bind-to",
                    "none",
                ],
                &on_loopback[..],
            ]
            .concat(),
        ),
        (
            "mpirun.mpich",
            vec![
                "-launcher",
                "fork",
                "-hosts",
                "127.0.0.1",
                "-localhost",
                "127.0.0.1",
            ],
        ),
    ] {
        let (domain, rank) = (TempDomain::new(), role_command("rank", ""));
        let mut command = Command::new(launcher);
        command
            .args(options)
            .args(["-n", "3"])
            .arg(rank.get_program())
            .args(rank.get_args());
        command
            .envs(
                rank.get_envs()
                    .filter_map(|(name, value)| Some((name, value?))),
            )
            .env("MXL_DOMAIN", domain.path());
        let printed = run(&mut command).success().text();
        assert!(
            (0..3).all(|rank| printed.contains(&format!("rank {rank} of 3 has 6"))),
            "{printed}"
        );
        assert!(domain.entries().is_empty());
    }
}

#[test]
fn ranks_start_from_the_variables_of_torchrun_slurm_and_an_indexed_job() {
    if is_launched() {
        return;
    }
    for launcher in ["torchrun", "slurm", "job"] {
        let (domain, address) = (TempDomain::new(), private_address());
        let (host, port) = address.split_once(':').unwrap();
        let ranks = (0..2).map(|rank| {
            let variables = match launcher {
                "torchrun" => format!("RANK={rank} WORLD_SIZE=2 LOCAL_WORLD_SIZE=1 MASTER_ADDR={host} MASTER_PORT={port}"),
                "slurm" => format!("SLURM_PROCID={rank} SLURM_NTASKS=2 SLURM_NNODES=2 SLURM_STEP_NODELIST={host},b"),
                _ => format!("JOB_COMPLETION_INDEX={rank} GRAINLINE_SIZE=2 GRAINLINE_RENDEZVOUS={address}"),
            };
            let variables = variables.split(' ').map(|pair| pair.split_once('=').unwrap());
            Process::spawn(role_command("rank", "").envs(variables).env("MXL_DOMAIN", domain.path()))
        });
        for (rank, mut process) in ranks.collect::<Vec<_>>().into_iter().enumerate() {
            assert!(
                process
                    .wait()
                    .success()
                    .text()
                    .contains(&format!("rank {rank} of 2 has 3"))
            );
        }
    }
}

#[test]
fn a_rank_killed_while_joining_is_named_and_can_be_started_again() {
    if is_launched() {
        return;
    }
    let cluster = Cluster::one_node(2);
    let domain = Domain::open(cluster.domain(0)).unwrap();
    let kill_rank_1 = || {
        let mut process = Process::spawn(cluster.place(&mut role_command("rank", ""), 1));
        eventually("rank 1 is there", || domain.flows().unwrap().len() == 1);
        process.kill();
    };
    kill_rank_1();
    assert_fails(
        cluster.builder(0).timeout(BRIEF).join(),
        "timed out waiting for rank 1",
    );
    cluster.assert_clean();
    kill_rank_1();
    cluster.run(|group| group.barrier().unwrap());
}

#[test]
fn one_name_serves_again_and_again() {
    let cluster = Cluster::one_node(3);
    each(0..3, |rank| {
        (0..10).for_each(|_| cluster.builder(rank).join().unwrap().barrier().unwrap())
    });
    cluster.assert_clean();
}

#[test]
fn wrong_settings_are_explained() {
    let cluster = Cluster::one_node(2);
    let builder = || cluster.builder(0).timeout(BRIEF);
    assert_fails(Group::builder("a/b").join(), "letters, digits");
    assert_fails(builder().rank(2, 2).join(), "no rank 2 among 2");
    assert_fails(builder().rank(0, 129).join(), "1 to 128 ranks");
    assert_fails(builder().rendezvous("nowhere").join(), "HOST:PORT");
    assert_fails(
        builder().rendezvous("0.0.0.0:7").join(),
        "GRAINLINE_TOKEN_FILE",
    );
    assert_fails(
        builder().rendezvous(&private_address()).token("").join(),
        "the token is empty",
    );
    assert_fails(
        builder().rendezvous(&private_address()).join(),
        "timed out waiting for rank 1",
    );
    assert_fails(
        builder().rank(1, 2).rendezvous(&private_address()).join(),
        "waiting for rank 0",
    );
    cluster.assert_clean();

    let groups = cluster.join();
    assert_fails(builder().join(), "rank 0 of group test is already there");
    assert_fails(groups[0].reform(&[1]), "leaves out this rank");
    assert_fails(groups[0].reform(&[0, 0]), "listed twice");
    assert_fails(groups[0].reform(&[0, 2]), "no rank 2");
}

#[test]
fn ranks_that_expect_different_sizes_are_told() {
    let (cluster, interrupt) = (Cluster::one_node(2), grainline::Interrupt::new());
    let errors = each([(0, 2), (1, 3)], |(rank, size)| {
        let error = error_of(
            cluster
                .builder(rank)
                .rank(rank, size)
                .interrupt(interrupt.clone())
                .join(),
        );
        interrupt.raise();
        error
    });
    assert!(
        errors
            .iter()
            .any(|error| matches!(error, Error::Mismatch { .. })),
        "{errors:?}"
    );
}

#[test]
fn strangers_and_wrong_tokens_do_not_disturb_a_rendezvous() {
    let (cluster, scratch) = (Cluster::new(&[0, 1]), tempfile::tempdir().unwrap());
    let token_file = scratch.path().join("token");
    std::fs::write(&token_file, "\u{feff}sesame \r\n").unwrap();
    std::thread::scope(|scope| {
        let first = scope.spawn(|| cluster.builder(0).token_file(&token_file).join().unwrap());
        let connect = || {
            eventually_some("rank 0 listens", || {
                TcpStream::connect(cluster.rendezvous.as_ref()?).ok()
            })
        };
        let _silent = connect();
        for nonsense in [b"GET / HTTP/1.1\r\n\r\n".to_vec(), vec![b'x'; 20_000]] {
            let mut stranger = connect();
            stranger.set_read_timeout(Some(DEADLINE)).unwrap();
            let _ = stranger.write_all(&nonsense);
            let ended = stranger.read_to_end(&mut Vec::new());
            assert!(!ended.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock));
        }
        assert_fails(
            cluster.builder(1).token("guess").join(),
            "refused the token",
        );
        assert_fails(cluster.builder(1).join(), "wants a token");
        assert_fails(
            cluster.builder(1).token("sesame").rank(1, 3).join(),
            "expects 2 ranks",
        );
        let second = cluster.builder(1).token("sesame").join().unwrap();
        assert_eq!(
            (second.name(), second.topology().nodes()),
            (NAME, &[vec![0], vec![1]][..])
        );
        assert_eq!(first.join().unwrap().topology(), second.topology());
    });
}

fn call(cluster: &Cluster) -> TcpStream {
    let address = cluster.rendezvous.as_ref().unwrap();
    eventually_some("rank 0 listens", || TcpStream::connect(address).ok())
}

const SERVICE: &str = "collective/test/0/";

/// The body of the next message of this kind.
fn await_message(session: &Session<Value, Value>, kind: &str) -> Value {
    let mut messages = std::iter::repeat_with(|| session.recv_timeout(DEADLINE).unwrap().unwrap());
    messages
        .find_map(|message| message.get(kind).cloned())
        .unwrap()
}

/// Registers as one of four ranks and does no more. Returns the session and the members.
fn register(address: &str, rank: usize, node: Value) -> (Session<Value, Value>, Value) {
    let dialer = Dialer::new(address.parse().unwrap());
    let dial = || dialer.dial(SERVICE).unwrap().wait(DEADLINE)?.ok();
    let session = eventually_some("rank 0 listens", dial).into_session(None);
    let hello = json!({"hello": {
        "version": 2, "rank": rank, "size": 4, "encrypts_payloads": std::env::var_os("GRAINLINE_PROVIDER").is_none(),
        "member": {"node": node, "address": "127.0.0.1:0"},
    }});
    session.send(hello).unwrap();
    let members = await_message(&session, "members")[1].take();
    (session, members)
}

#[test]
fn a_rank_that_dies_after_registering_is_named_by_all() {
    let cluster = Cluster::new(&[0, 1, 2, 2]);
    let mut members = Value::Null;
    // On a node of its own, then as the neighbour of rank 0, then as that of rank 1.
    for (dying, beside) in [(3, None), (3, Some(0)), (3, Some(1)), (1, None)] {
        let node = beside.map_or(json!(7), |rank| members[rank]["node"].clone());
        std::thread::scope(|scope| {
            let others = (0..4).filter(|&rank| rank != dying);
            let errors =
                scope.spawn(|| each(others, |rank| error_of(cluster.builder(rank).join())));
            members = register(cluster.rendezvous.as_ref().unwrap(), dying, node).1;
            for error in errors.join().unwrap() {
                // If this thread is slow to hang up, a rank finds the dead one's port closed first.
                let is_unreachable =
                    matches!(error, Error::Rendezvous { .. } | Error::Aborted { .. });
                let is_named = matches!(error, Error::PeerLost { rank, .. } if rank == dying);
                assert!(is_named || dying == 1 && is_unreachable, "{error:?}");
            }
        });
        cluster.assert_clean();
    }
}

#[test]
fn a_rank_that_freezes_after_registering_is_named_and_not_those_that_wait_for_it() {
    if let Some(address) = role("frozen") {
        let _session = register(&address, 3, json!(7));
        println!("registered");
        return std::thread::sleep(3 * DEADLINE);
    }
    let cluster = Cluster::new(&[0, 1, 2, 3]);
    std::thread::scope(|scope| {
        let join = |rank| {
            let patience = if rank == 0 { 6 } else { 60 };
            let builder = cluster.builder(rank);
            error_of(builder.timeout(Duration::from_secs(patience)).join())
        };
        let errors = scope.spawn(move || each(0..3, join));
        // Its heartbeats come from a process that can be frozen.
        let mut frozen = role_command("frozen", cluster.rendezvous.as_ref().unwrap());
        let mut frozen = Process::spawn(&mut frozen);
        frozen.wait_for_stdout("registered");
        frozen.stop();
        for error in errors.join().unwrap() {
            assert_eq!(error.rank(), Some(3), "{error:?}");
        }
    });
    cluster.assert_clean();
}

#[test]
fn a_first_rank_that_dies_or_names_no_rank_of_the_group_is_lost() {
    let cluster = Cluster::new(&[0, 1, 2]);
    let address = cluster.rendezvous.as_ref().unwrap();
    let listener = Listener::bind(ListenOptions::new(address)).unwrap();
    let (arrived, arrivals) = std::sync::mpsc::channel();
    let _service = listener.service(SERVICE, move |connection| drop(arrived.send(connection)));
    for is_malformed in [false, true] {
        std::thread::scope(|scope| {
            let error = scope.spawn(|| error_of(cluster.builder(1).join()));
            let session = arrivals.recv().unwrap().into_session(None);
            let own = await_message(&session, "hello")["member"]["node"].take();
            let members =
                [json!(7), own, json!(8)].map(|node| json!({"node": node, "address": address}));
            session.send(json!({"members": ["id", members]})).unwrap();
            let _open = is_malformed.then(move || {
                let no_such_rank = json!({"stopped": {"kind": "lost", "rank": 3}});
                session.send(no_such_rank).unwrap();
                session
            });
            let error = error.join().unwrap();
            assert!(
                matches!(error, Error::PeerLost { rank: 0, .. }),
                "{error:?}"
            );
        });
    }
}

#[test]
fn a_rendezvous_that_runs_out_of_descriptors_sleeps_and_recovers() {
    if role("first").is_some() {
        let limit = Rlimit {
            current: Some(64),
            maximum: Some(64),
        };
        setrlimit(Resource::Nofile, limit).unwrap();
        let _group = join_from_environment();
        let used = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
        // No connection can be accepted for 2 s, all of which a spin would use.
        assert!(used < Duration::from_secs(1), "{used:?}");
        return;
    }
    let cluster = Cluster::new(&[0, 1]);
    let mut first = Process::spawn(cluster.place(&mut role_command("first", ""), 0));
    let silent: Vec<_> = (0..120).map(|_| call(&cluster)).collect();
    std::thread::sleep(Duration::from_secs(2));
    drop(silent);
    let _second = cluster.builder(1).join().unwrap();
    first.wait().success();
}
