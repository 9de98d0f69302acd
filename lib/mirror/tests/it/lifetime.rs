//! When replicas come and go, and what a puller does while its source is away.

use std::time::Duration;

use grainline::FlowState;
use grainline::WriterOptions;
use grainline_mirror::{LinkState, TransferState};
use grainline_test_support::eventually;

use crate::recovery::own_address;
use crate::support::{PATIENT, Producer, Replication, Watcher, rig, video};

#[test]
fn replicas_go_after_the_grace_time_and_come_back_with_their_source() {
    let (source, target, flow) = (rig(), rig(), video());
    let mut server = source.serve();
    let puller = target.pull(&server.address, &["--all", "--grace", "1"]);

    let producer = Producer::start(&source, [&flow]);
    Watcher::open(&target, flow.id());
    let left = std::time::Instant::now();
    drop(producer);
    eventually("the replica to go with its flow", || !target.has(flow.id()));
    assert!(left.elapsed() >= Duration::from_secs(1));
    puller.link_where("the flow to be forgotten", |link| link.flows.is_empty());

    let _producer = Producer::start(&source, [&flow]);
    Watcher::open(&target, flow.id());
    server.process.kill();
    eventually("the replica to go with its server", || {
        target.domain.entries().is_empty()
    });
}

#[test]
fn a_restarted_puller_removes_what_it_left_and_nothing_else() {
    let (source, target, flow, own) = (rig(), rig(), video(), video());
    drop(
        target
            .open()
            .writer(&own, &WriterOptions::new().keep_on_release(true))
            .unwrap(),
    );
    let producer = Producer::start(&source, [&flow]);
    let server = source.serve();
    let mut puller = target.pull(&server.address, &["--all"]);
    Watcher::open(&target, flow.id());
    puller.process.kill();
    drop(producer);

    let _puller = target.pull(&server.address, &["--all", "--grace", "0.5"]);
    eventually("the old replica to go", || !target.has(flow.id()));
    assert!(target.has(own.id()));
}

#[test]
fn replicas_can_be_removed_on_exit() {
    let (source, target, flow) = (rig(), rig(), video());
    let _producer = Producer::start(&source, [&flow]);
    let server = source.serve();
    let mut puller = target.pull(&server.address, &["--all", "--remove-on-exit"]);
    Watcher::open(&target, flow.id());
    puller.process.interrupt();
    puller.process.wait().success();
    assert_eq!(target.domain.entries(), [""; 0]);
}

#[test]
fn a_deleted_replica_is_made_again() {
    let (source, target, flow) = (rig(), rig(), video());
    let _producer = Producer::start(&source, [&flow]);
    let server = source.serve();
    let _puller = target.pull(&server.address, &["--all"]);
    Watcher::open(&target, flow.id());
    std::fs::remove_dir_all(target.open().flow_path(flow.id())).unwrap();
    Watcher::open(&target, flow.id()).sees_fresh_media();
}

#[test]
fn a_writerless_source_is_fetched_once_and_does_not_look_live() {
    let (source, target, flow) = (rig(), rig(), video());
    let writer = source
        .open()
        .writer(&flow, &WriterOptions::new().keep_on_release(true))
        .unwrap();
    (1000..1005).for_each(|index| Producer::write(&writer, index));
    drop(writer);
    let server = source.serve();
    let _puller = target.pull(&server.address, &["--all"]);
    let replica = Watcher::open(&target, flow.id());
    target.wait_until(flow.id(), FlowState::Writerless);
    assert!(replica.grains().contains(&1004));
}

#[test]
fn two_hosts_that_pull_from_each_other_do_not_keep_a_dead_flow_alive() {
    let (a, b, flow) = (rig(), rig(), video());
    let producer = Producer::start(&a, [&flow]);
    let (serves_a, serves_b) = (a.serve(), b.serve());
    let _into_b = b.pull(&serves_a.address, &["--all", "--grace", "1"]);
    Watcher::open(&b, flow.id()).sees_fresh_media();
    eventually("b to offer its replica", || {
        serves_b.get("/v1/flows").body.contains("live")
    });
    let into_a = a.pull(&serves_b.address, &["--all"]);
    assert!(into_a.link_in(LinkState::Up).flows.is_empty());
    drop(producer);
    eventually("the flow to go everywhere", || !b.has(flow.id()));
    assert!(!a.has(flow.id()));
}

#[test]
fn a_producer_that_takes_over_a_replica_is_pulled_back_to_its_old_domain() {
    for leaves_the_marker in [false, true] {
        let (a, b, flow) = (rig(), rig(), video());
        let producer = Producer::start(&a, [&flow]);
        let mut into_b = b.pull(a.domain.arg(), &["--all"]);
        Watcher::open(&b, flow.id()).sees_fresh_media();
        let mut serves_b = b.serve();
        let into_a = a.pull(&serves_b.address, &["--all", PATIENT[0], PATIENT[1]]);
        assert!(into_a.link_in(LinkState::Up).flows.is_empty());

        // The server sees no pause in the flow.
        serves_b.process.stop();
        into_b.process.kill();
        let path = b.open().replica_marker_path(flow.id());
        let marker = std::fs::read(&path).unwrap();
        let _successor = Producer::start(&b, [&flow]);
        // As a producer on stock MXL does.
        if leaves_the_marker {
            std::fs::write(&path, marker).unwrap();
        }
        serves_b.process.resume();
        drop(producer);
        Watcher::open(&a, flow.id()).sees_fresh_media();
    }
}

#[test]
fn a_replica_can_be_served_on() {
    let (a, b, c, flow) = (rig(), rig(), rig(), video());
    let (serves_a, serves_b) = (a.serve(), b.serve());
    let _pullers = [
        b.pull(&serves_a.address, &["--all"]),
        c.pull(&serves_b.address, &["--all"]),
    ];
    let _producer = Producer::start(&a, [&flow]);
    Watcher::open(&c, flow.id()).sees_fresh_media();
}

fn a_source_stays_away(time: Duration) {
    let (source, target, flow) = (rig(), rig(), video());
    let address = std::net::TcpListener::bind(own_address())
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string();
    let puller = target.pull(&address, &[&flow.id().to_string()]);
    puller.flow_in(flow.id(), TransferState::Broken);
    let cpu_ticks = || -> u64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", puller.process.id())).unwrap();
        stat.rsplit(") ")
            .next()
            .unwrap()
            .split(' ')
            .skip(11)
            .take(2)
            .map(|n| n.parse::<u64>().unwrap())
            .sum()
    };
    let before = cpu_ticks();
    std::thread::sleep(time);
    // A tick is 1% of a second. The benchmark has the real bound; this one catches a spin.
    assert!(cpu_ticks() - before <= 10 * time.as_secs());
    let log = puller.process.stderr();
    assert!(
        log.contains("waiting for") && log.lines().count() <= 3,
        "{log}"
    );

    let _server = source.serve_on(&address);
    let waiting = puller.flow_in(flow.id(), TransferState::Waiting);
    assert_eq!(waiting.reason.unwrap(), "the source has no such flow");
    let _producer = Producer::start(&source, [&flow]);
    Watcher::open(&target, flow.id()).sees_fresh_media();
}

#[test]
fn a_source_that_stays_away_costs_a_line_of_log() {
    a_source_stays_away(Duration::from_secs(2));
}

#[test]
#[ignore = "needs a minute"]
fn full_only_a_source_stays_away_for_a_minute() {
    a_source_stays_away(Duration::from_secs(60));
}

#[test]
fn a_writer_that_came_and_went_during_an_outage_is_fetched() {
    let (source, target, flow) = (rig(), rig(), video());
    let write = |index| {
        let options = WriterOptions::new().keep_on_release(true);
        Producer::write(&source.open().writer(&flow, &options).unwrap(), index);
    };
    write(1000);
    let mut server = source.serve_on(&own_address());
    let puller = target.pull(&server.address, &["--all"]);
    puller.flow_where(flow.id(), "the first grain", |flow| flow.head == Some(1000));
    target.wait_until(flow.id(), FlowState::Writerless);
    server.process.kill();
    write(1001);
    let _server = source.serve_on(&server.address);
    puller.flow_where(flow.id(), "the second", |flow| flow.head == Some(1001));
}

#[test]
fn a_puller_that_starts_during_an_outage_holds_its_replicas() {
    let (source, target, flow) = (rig(), rig(), video());
    let _producer = Producer::start(&source, [&flow]);
    let mut server = source.serve_on(&own_address());
    let mut puller = target.pull(&server.address, &["--all"]);
    let replica = Watcher::open(&target, flow.id());
    replica.sees_fresh_media();
    puller.process.kill();
    server.process.kill();
    let puller = target.pull(&server.address, &["--all"]);
    puller.link_in(LinkState::Broken);
    assert!(!target.open().collect_flow(flow.id()).unwrap());
    let _server = source.serve_on(&server.address);
    replica.sees_fresh_media();
}
