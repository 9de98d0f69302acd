//! Either end, or the producer, dies, freezes or restarts. The replica's reader keeps its handle
//! throughout, and never sees a wrong byte.

use std::time::Duration;

use grainline::FlowState;
use grainline::{Definition, FlowId, WriterOptions};
use grainline_mirror::{LinkState, TransferState};
use grainline_test_support::{Process, eventually};

use crate::support::{
    End, PATIENT, Producer, Replication, Rig, Watcher, audio, played_producer, producer_process,
    rig, video,
};

/// Video and audio on their way from one domain to another.
struct Scene {
    watchers: Vec<Watcher>,
    puller: End,
    server: End,
    _producer: Producer,
    source: Rig,
    target: Rig,
    video: FlowId,
    arguments: Vec<&'static str>,
}

impl Scene {
    fn new(provider: &'static str) -> Self {
        let (source, target, flows) = (rig(), rig(), [video(), audio()]);
        let _producer = Producer::start(&source, &flows);
        let server = End::start(&mut crate::support::serve_command(&source, &own_address()));
        let arguments = vec!["--all", "--lanes", "2", "--provider", provider];
        let puller = target.pull(&server.address, &arguments);
        let watchers = flows
            .iter()
            .map(|flow| Watcher::open(&target, flow.id()))
            .collect();
        let scene = Self {
            watchers,
            puller,
            server,
            _producer,
            source,
            target,
            video: flows[0].id(),
            arguments,
        };
        scene.media_flows();
        scene
    }

    #[track_caller]
    fn media_flows(&self) {
        self.watchers.iter().for_each(Watcher::sees_fresh_media);
    }

    #[track_caller]
    fn puller_reports_a_broken_link(&self) {
        self.puller.link_in(LinkState::Broken);
        self.puller.flow_in(self.video, TransferState::Broken);
        assert_eq!(self.puller.get("/readyz").status, 503);
        assert_eq!(self.puller.get("/healthz").status, 200);
        self.target.wait_until(self.video, FlowState::Stalled);
    }

    fn restart_puller(&mut self) {
        self.puller = self.target.pull(&self.server.address, &self.arguments);
    }
}

/// A loopback address that no other test uses, so that nobody takes a port that was given up.
pub fn own_address() -> String {
    let [a, b, c, ..] = FlowId::random().to_bytes();
    format!("127.{}.{b}.{}:0", a % 250 + 1, c % 250 + 1)
}

fn stop(process: &mut Process, kill: bool) {
    if kill {
        process.kill();
    } else {
        process.terminate();
        process.wait().success();
    }
}

#[test]
fn the_server_is_killed_or_stopped_and_restarted() {
    ["stream", "tcp"].into_iter().for_each(restart_the_server);
}

fn restart_the_server(provider: &'static str) {
    let mut scene = Scene::new(provider);
    for kill in [true, false] {
        stop(&mut scene.server.process, kill);
        scene.puller_reports_a_broken_link();
        scene.server = scene.source.serve_on(&scene.server.address);
        scene.media_flows();
    }
    scene
        .puller
        .link_where("two reconnects", |link| link.reconnects >= 2);
}

#[test]
fn the_puller_is_killed_or_stopped_and_restarted() {
    let mut scene = Scene::new("stream");
    for kill in [true, false] {
        stop(&mut scene.puller.process, kill);
        scene.server.link_in(LinkState::Broken);
        scene.target.wait_until(scene.video, FlowState::Writerless);
        scene.restart_puller();
        scene.media_flows();
    }
    let link = scene
        .server
        .link_where("two reconnects", |link| link.reconnects >= 2);
    assert_eq!(
        scene.server.links().len(),
        1,
        "{link:?} is the same puller throughout"
    );
}

#[test]
fn both_restart_on_a_new_port() {
    let mut scene = Scene::new("stream");
    scene.server.process.kill();
    scene.puller.process.kill();
    scene.server = scene.source.serve();
    scene.restart_puller();
    scene.media_flows();
}

fn either_end_freezes(provider: &'static str) {
    let mut scene = Scene::new(provider);
    scene.server.process.stop();
    scene.puller_reports_a_broken_link();
    scene.server.process.resume();
    scene.media_flows();

    scene.puller.process.stop();
    scene.server.link_in(LinkState::Broken);
    scene.puller.process.resume();
    scene.server.link_in(LinkState::Up);
    scene.media_flows();
    // So that shm leaves no files.
    stop(&mut scene.puller.process, false);
    stop(&mut scene.server.process, false);
}

#[test]
fn either_end_freezes_on_the_stream() {
    either_end_freezes("stream");
}

#[test]
fn either_end_freezes_on_tcp() {
    either_end_freezes("tcp");
}

#[test]
fn either_end_freezes_on_shm() {
    either_end_freezes("shm");
}

#[test]
fn a_paused_server_neither_ends_the_programme_nor_hides_the_loss() {
    let (source, target) = (Rig::with_history(Duration::from_millis(200)), Rig::new());
    let flow = video();
    let producer = Producer::start(&source, [&flow]);
    let mut server = source.serve();
    let puller = target.pull(&server.address, &["--all"]);
    let replica = Watcher::open(&target, flow.id());
    let mut reader = target.spawn(&format!("read {} --once --json --output out", flow.id()));
    eventually("frames", || target.size("out") > 0);

    server.process.stop();
    puller.flow_in(flow.id(), TransferState::Broken);
    std::thread::sleep(Duration::from_secs(2));
    target.run("gc").success();
    assert!(reader.is_running() && !replica.0.is_gone());
    server.process.resume();
    replica.sees_fresh_media();
    puller.flow_where(flow.id(), "the loss", |flow| flow.totals.lost >= 100);

    drop(producer);
    let summary = grainline_test_support::last_json(&reader.wait().success().text());
    assert!(summary["lost"].as_u64() >= Some(100), "{summary}");
}

#[test]
fn the_producer_freezes_is_killed_and_restarts() {
    played_producer();
    let (source, target, flow) = (rig(), rig(), video());
    let mut producer = producer_process(&source, &flow);
    let server = source.serve();
    let puller = target.pull(&server.address, &["--all", PATIENT[0], PATIENT[1]]);
    let replica = Watcher::open(&target, flow.id());

    producer.stop();
    puller.flow_in(flow.id(), TransferState::Idle);
    eventually("a stalled source", || {
        server.get("/v1/flows").body.contains("stalled")
    });
    producer.resume();
    replica.sees_fresh_media();

    producer.kill();
    let waiting = puller.flow_in(flow.id(), TransferState::Waiting);
    assert_eq!(waiting.reason.unwrap(), "the source flow has no writer");
    target.wait_until(flow.id(), FlowState::Writerless);
    let mut producer = producer_process(&source, &flow);
    replica.sees_fresh_media();

    // This time the source flow itself is a new one.
    producer.kill();
    eventually("the source flow to be collected", || {
        source.open().collect_flow(flow.id()).unwrap()
    });
    let _producer = producer_process(&source, &flow);
    (0..2).for_each(|_| replica.sees_fresh_media());
    let link = puller.link_in(LinkState::Up);
    assert_eq!(link.reconnects, 0, "an idle source is not a broken link");
}

#[test]
fn a_producer_that_returns_in_another_format_gets_a_new_replica() {
    let (source, target, flow) = (rig(), rig(), video());
    let server = source.serve();
    let _puller = target.pull(&server.address, &["--all"]);
    let rate = flow.rate();
    let larger = Definition::video(192, 60, rate)
        .id(flow.id())
        .build()
        .unwrap();
    let recoloured = Definition::video(192, 60, rate)
        .id(flow.id())
        .colorspace("BT2020")
        .build()
        .unwrap();
    let mut old: Option<Watcher> = None;
    for flow in [flow, larger, recoloured] {
        let _producer = Producer::start(&source, [&flow]);
        eventually("the old replica to go", || {
            old.as_ref().is_none_or(|old| old.0.is_gone())
        });
        let replica = Watcher::open(&target, flow.id());
        replica.sees_fresh_media();
        assert_eq!(replica.0.definition().unwrap().json(), flow.json());
        old = Some(replica);
    }
}

/// The sender sleeps through more than two laps of the ring.
fn a_gap_is_skipped_counted_and_marked(timeout: &str) {
    let (source, target, flow) = (
        Rig::with_history(Duration::from_millis(200)),
        rig(),
        video(),
    );
    let writer = source.open().writer(&flow, &WriterOptions::new()).unwrap();
    let mut server = source.serve();
    let puller = target.pull(&server.address, &["--all", "--timeout", timeout]);
    Producer::write(&writer, 1000);
    let replica = Watcher::open(&target, flow.id());
    puller.flow_where(flow.id(), "the first grain", |flow| flow.totals.grains == 1);

    server.process.stop();
    (1001..=1025).for_each(|index| Producer::write(&writer, index));
    if timeout == "1" {
        puller.link_in(LinkState::Broken);
    }
    server.process.resume();
    eventually("the head", || replica.grains().contains(&1025));

    let missing: Vec<u64> = (1001..1025)
        .filter(|index| !replica.grains().contains(index))
        .collect();
    assert!(missing.len() >= 15, "{missing:?}");
    let reader = replica.0.clone().into_grains().unwrap();
    assert!(
        missing
            .iter()
            .all(|&index| reader.try_get(index).unwrap().is_invalid())
    );
    puller.flow_where(flow.id(), "the losses", |flow| {
        flow.totals.lost == missing.len() as u64
    });
    let metric = format!(
        "grainline_losses_total{{peer=\"{}\",flow=\"{}\"}} {}\n",
        server.address,
        flow.id(),
        missing.len()
    );
    assert!(puller.get("/metrics").body.contains(&metric));
}

#[test]
fn losses_on_a_link_are_counted_and_marked() {
    a_gap_is_skipped_counted_and_marked("60");
}

#[test]
fn losses_between_two_links_are_counted_and_marked() {
    a_gap_is_skipped_counted_and_marked("1");
}

#[test]
fn one_frozen_target_of_three_holds_back_no_other() {
    let (source, flow) = (
        rig(),
        Definition::video(960, 540, grainline::Rate::hz(25))
            .build()
            .unwrap(),
    );
    let options = WriterOptions::new().slots(8);
    let _producer = Producer::of(vec![source.open().writer(&flow, &options).unwrap()]);
    let server = source.serve();
    let targets = [(); 3].map(|()| Rig::with_history(Duration::from_millis(320)));
    // Patient, so that the server goes on trying to send to the frozen one.
    let mut pullers = targets
        .each_ref()
        .map(|target| target.pull(&server.address, &["--all", PATIENT[0], PATIENT[1]]));
    let replicas = targets
        .each_ref()
        .map(|target| Watcher::open(target, flow.id()));
    // A replica that has had no grain yet starts at the head, and so loses none.
    replicas.iter().for_each(Watcher::sees_fresh_media);

    pullers[0].process.stop();
    // At least 48 frames, which is more than the ring and the sockets hold.
    for _ in 0..16 {
        replicas[1..].iter().for_each(Watcher::sees_fresh_media);
    }
    pullers[0].process.resume();
    replicas[0].sees_fresh_media();
    pullers[0].flow_where(flow.id(), "the frozen target's losses", |flow| {
        flow.totals.lost > 0
    });
}
