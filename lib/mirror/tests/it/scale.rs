//! Many links, many flows, and a long run.

use std::process::Command;
use std::time::{Duration, Instant};

use grainline::{Definition, Rate};
use grainline_mirror::{LinkState, Puller, Selection, TransferState};
use grainline_test_support::{binary, eventually};

use crate::support::{End, PATIENT, Producer, Replication, Rig, Watcher, audio, rig, video};

fn count(end: &End, what: &str) -> usize {
    std::fs::read_dir(format!("/proc/{}/{what}", end.process.id()))
        .unwrap()
        .count()
}

#[test]
fn thirty_two_links_are_set_up_at_once_and_leave_nothing_behind() {
    let (source, flow) = (
        rig(),
        Definition::video(96, 30, Rate::hz(10)).build().unwrap(),
    );
    let _producer = Producer::start(&source, [&flow]);
    let mut server = source.serve();
    let descriptors = count(&server, "fd");
    let mappings = |server: &End| {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", server.process.id())).unwrap();
        maps.matches(source.domain.arg()).count()
    };
    let mapped_for_no_link = mappings(&server);
    let targets: Vec<_> = (0..32).map(|_| rig()).collect();

    // They queue up behind the frozen server, and so arrive together.
    server.process.stop();
    let start = |target: &Rig| {
        let builder = Puller::builder(
            server.address.parse().unwrap(),
            Selection::all(),
            target.open(),
        );
        builder
            .lanes(1)
            .timeout(Duration::from_secs(60))
            .start()
            .unwrap()
    };
    let pullers: Vec<_> = targets.iter().map(start).collect();
    server.process.resume();
    let replicas: Vec<_> = targets
        .iter()
        .map(|target| Watcher::open(target, flow.id()))
        .collect();
    replicas[0].sees_fresh_media();
    assert!(replicas.iter().all(|replica| !replica.grains().is_empty()));
    assert_eq!(
        server
            .links()
            .iter()
            .filter(|link| link.state == LinkState::Up)
            .count(),
        32
    );
    assert!(mapped_for_no_link > 0);
    assert_eq!(mappings(&server), mapped_for_no_link);

    std::thread::scope(|scope| {
        pullers
            .into_iter()
            .for_each(|puller| drop(scope.spawn(|| puller.stop().unwrap())))
    });
    eventually("the server to close what it opened", || {
        count(&server, "fd") <= descriptors + 4
    });
}

#[test]
fn two_hundred_flows_take_a_few_threads_and_fit_1024_descriptors() {
    let (source, target) = (rig(), rig());
    let flows: Vec<_> = (0..200)
        .map(|_| Definition::video(48, 2, Rate::hz(5)).build().unwrap())
        .collect();
    let _producer = Producer::start(&source, &flows);
    let limited = |arguments: &[&str]| {
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"ulimit -n 1024 && exec "$@""#, "sh"])
            .arg(binary("grainline"));
        End::start(command.args(arguments).args(["--listen", "127.0.0.1:0"]))
    };
    let server = limited(&["serve", "--domain", source.domain.arg()]);
    let puller = limited(&[
        "pull",
        &server.address,
        "--all",
        "--lanes",
        "1",
        "--domain",
        target.domain.arg(),
        PATIENT[0],
        PATIENT[1],
    ]);
    let replicas: Vec<_> = flows
        .iter()
        .map(|flow| Watcher::open(&target, flow.id()))
        .collect();
    replicas[0].sees_fresh_media();
    assert!(replicas.iter().all(|replica| !replica.grains().is_empty()));
    for end in [server, puller] {
        assert!(count(&end, "task") <= 16, "{} threads", count(&end, "task"));
    }
}

#[test]
#[ignore = "needs two minutes"]
fn full_only_audio_runs_for_two_minutes_without_loss_or_growing_lag() {
    let (source, target, flows) = (rig(), rig(), [audio(), video()]);
    let _producer = Producer::start(&source, &flows);
    let server = source.serve();
    let puller = target.pull(&server.address, &["--all", PATIENT[0], PATIENT[1]]);
    let (original, replica) = (
        Watcher::open(&source, flows[0].id()),
        Watcher::open(&target, flows[0].id()),
    );
    let (start, mut lags) = (Instant::now(), Vec::new());
    while start.elapsed() < Duration::from_secs(120) {
        replica.sees_fresh_media();
        lags.push(
            original
                .0
                .head()
                .unwrap()
                .saturating_sub(replica.0.head().unwrap()),
        );
    }
    let mut last = lags.split_off(lags.len() * 9 / 10);
    last.sort_unstable();
    assert!(
        last[last.len() / 2] <= 960,
        "the replica ends {} samples behind",
        last[last.len() / 2]
    );
    assert_eq!(
        puller
            .flow_in(flows[0].id(), TransferState::Flowing)
            .totals
            .lost,
        0
    );
}
