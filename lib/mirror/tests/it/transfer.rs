//! Media arrives as it left, for each kind of flow, provider and way of choosing flows.

use std::process::Command;
use std::time::Duration;

use grainline::{Definition, PixelFormat, Rate, WriterOptions};
use grainline_mirror::{LinkState, TransferState};
use grainline_test_support::{Process, eventually, grainline, pattern, run};

use crate::support::{
    End, PATIENT, Producer, Replication, Rig, Watcher, audio, pull_command, rig, serve_command,
    video,
};

pub fn every_kind() -> Vec<Definition> {
    let picture = |format| Definition::video(96, 30, Rate::hz(25)).pixel_format(format);
    let others = [
        picture(PixelFormat::V210a),
        picture(PixelFormat::Nv12),
        Definition::ancillary(Rate::hz(25)),
        Definition::opaque(5000, Rate::hz(25)),
    ];
    others
        .map(|builder| builder.build().unwrap())
        .into_iter()
        .chain([video(), audio()])
        .collect()
}

fn every_kind_arrives(provider: &str, lanes: usize) {
    let (source, target, flows) = (rig(), rig(), every_kind());
    let _producer = Producer::start(&source, &flows);
    let server = source.serve();
    let puller = target.pull(
        &server.address,
        &[
            "--all",
            "--provider",
            provider,
            "--lanes",
            &lanes.to_string(),
        ],
    );
    for flow in &flows {
        Watcher::open(&target, flow.id()).sees_fresh_media();
        assert_eq!(
            target.open().definition(flow.id()).unwrap().json(),
            flow.json()
        );
    }
    for mut end in [puller, server] {
        let link = end.link_where("the link", |link| link.provider.is_some());
        assert_eq!(
            (link.provider.as_deref(), link.lanes),
            (Some(provider), lanes)
        );
        end.process.terminate();
        end.process.wait().success();
    }
}

#[test]
fn the_stream_with_one_lane() {
    every_kind_arrives("stream", 1);
}

#[test]
fn the_stream_with_four_lanes() {
    every_kind_arrives("stream", 4);
}

#[test]
fn the_stream_is_the_default_and_needs_no_libfabric() {
    let (source, target, flow) = (rig(), rig(), video());
    let _producer = Producer::start(&source, [&flow]);
    let start = |command: &mut Command| End::start(command.env("GRAINLINE_LIBFABRIC", "/absent"));
    let server = start(&mut serve_command(&source, "127.0.0.1:0"));
    let mut puller =
        start(pull_command(&target, &server.address).args(["--all", "--listen", "127.0.0.1:0"]));
    Watcher::open(&target, flow.id()).sees_fresh_media();
    assert_eq!(puller.link_in(LinkState::Up).provider.unwrap(), "stream");
    puller.process.wait_for_stderr("stream, encrypted");
}

#[test]
fn auto_negotiates_a_provider_and_says_that_it_is_in_the_clear() {
    let (source, target) = (rig(), rig());
    let server = source.serve();
    let puller = target.pull(&server.address, &["--all", "--provider", "auto"]);
    for mut end in [puller, server] {
        end.process.wait_for_stderr("is up: tcp");
        end.process.wait_for_stderr("not encrypted");
    }
}

#[test]
fn tcp_with_one_lane() {
    every_kind_arrives("tcp", 1);
}

#[test]
fn tcp_with_four_lanes() {
    every_kind_arrives("tcp", 4);
}

#[test]
fn shm_with_one_lane() {
    every_kind_arrives("shm", 1);
}

#[test]
fn shm_with_four_lanes() {
    every_kind_arrives("shm", 4);
}

#[test]
fn the_ends_agree_on_what_both_have() {
    let (source, target, flow) = (rig(), rig(), video());
    let _producer = Producer::start(&source, [&flow]);
    let server = End::start(serve_command(&source, "127.0.0.1:0").args(["--provider", "shm"]));
    let mut pull = pull_command(&target, &server.address);
    let puller = End::start(
        pull.args(["--all", "--listen", "127.0.0.1:0"])
            .env("GRAINLINE_LANES", "2"),
    );
    Watcher::open(&target, flow.id()).sees_fresh_media();
    let link = puller.link_in(LinkState::Up);
    assert_eq!((link.provider.as_deref(), link.lanes), (Some("shm"), 2));

    for provider in ["tcp", "stream"] {
        run(pull_command(&rig(), &server.address).args(["--all", "--provider", provider]))
            .failure_with("shm");
    }
}

#[test]
fn a_looped_file_comes_out_as_consecutive_identical_frames() {
    const FRAME: usize = 256 * 30;
    let (source, target, id) = (
        Rig::with_history(Duration::from_secs(20)),
        Rig::with_history(Duration::from_secs(20)),
        video().id().to_string(),
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    let frames: Vec<_> = (0..7)
        .map(|frame| pattern::bytes(FRAME, 1, frame))
        .collect();
    std::fs::write(file.path(), frames.concat()).unwrap();

    // In the least convenient order: each waits for the one before it.
    let mut reader = Process::spawn(grainline().args([
        "read",
        "--domain",
        target.domain.arg(),
        &id,
        "--count",
        "20",
        "--output",
        "-",
    ]));
    let server = source.serve();
    let _puller = target.pull(&server.address, &[&id, PATIENT[0], PATIENT[1]]);
    let mut write = grainline();
    write.args([
        "write",
        "--domain",
        source.domain.arg(),
        "--id",
        &id,
        "--video",
        "96x30p50",
        "--loop",
        "--input",
    ]);
    let _writer = Process::spawn(write.arg(file.path()));

    let output = reader.wait().success().stdout;
    let first = frames
        .iter()
        .position(|frame| output.starts_with(frame))
        .expect("a frame of the file");
    let expected: Vec<_> = frames
        .iter()
        .cycle()
        .skip(first)
        .take(20)
        .flatten()
        .copied()
        .collect();
    assert!(output == expected);
}

#[test]
fn unequal_depths_give_identical_data_at_identical_indices() {
    for (from, to) in [(100, 200), (200, 100)] {
        let [source, target] = [from, to].map(|ms| Rig::with_history(Duration::from_millis(ms)));
        let flows = [video(), audio()];
        let _producer = Producer::start(&source, &flows);
        let server = source.serve();
        let _puller = target.pull(&server.address, &["--all"]);
        for flow in &flows {
            let replica = Watcher::open(&target, flow.id());
            assert_ne!(
                replica.0.info().layout,
                source.open().reader(flow.id()).unwrap().info().layout
            );
            (0..4).for_each(|_| replica.sees_fresh_media());
        }
    }
}

#[test]
fn flows_are_chosen_by_id_and_by_group_also_when_they_appear_later() {
    let (source, target) = (rig(), rig());
    let of = |group, role| {
        Definition::video(96, 30, Rate::hz(50))
            .group(group, role)
            .build()
            .unwrap()
    };
    let (named, grouped, other, late) = (
        of("A", "Video"),
        of("Cam", "Video"),
        of("Camera", "Video"),
        of("Cam", "Key"),
    );
    let _producer = Producer::start(&source, [&named, &grouped, &other]);
    let server = source.serve();
    let puller = target.pull(
        &server.address,
        &[&named.id().to_string(), "--group", "Cam"],
    );
    Watcher::open(&target, named.id()).sees_fresh_media();
    let _later = Producer::start(&source, [&late]);
    Watcher::open(&target, grouped.id()).sees_fresh_media();
    Watcher::open(&target, late.id()).sees_fresh_media();
    assert!(!target.has(other.id()));
    assert_eq!(
        puller.get("/v1/flows").json()["flows"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
}

#[test]
fn a_link_made_before_the_first_commit_is_idle_and_then_misses_nothing() {
    let (source, target, flow) = (rig(), rig(), video());
    let writer = source.open().writer(&flow, &WriterOptions::new()).unwrap();
    let server = source.serve();
    let puller = target.pull(&server.address, &["--all", PATIENT[0], PATIENT[1]]);
    puller.flow_in(flow.id(), TransferState::Idle);
    assert_eq!(puller.links()[0].state, LinkState::Up);

    // Far from the clock: the link follows commits, not time.
    Producer::write(&writer, 1000);
    let replica = Watcher::open(&target, flow.id());
    (1001..1030).for_each(|index| Producer::write(&writer, index));
    eventually("every grain", || {
        replica.grains() == (1000..1030).collect::<Vec<_>>()
    });
    let totals = puller
        .flow_where(flow.id(), "the count", |flow| flow.totals.grains == 30)
        .totals;
    assert_eq!((totals.bytes, totals.lost), (30 * 256 * 30, 0));
}

#[test]
fn a_mismatched_replica_is_refused_until_its_writer_leaves() {
    let (source, target) = (rig(), rig());
    let flow = Definition::video(1920, 1080, Rate::hz(1)).build().unwrap();
    let small = Definition::video(1280, 720, Rate::hz(1))
        .id(flow.id())
        .build()
        .unwrap();
    let writer = source.open().writer(&flow, &WriterOptions::new()).unwrap();
    Producer::write(&writer, 7);
    let squatter = target
        .open()
        .writer(&small, &WriterOptions::new().keep_on_release(true))
        .unwrap();
    let server = source.serve();
    let mut puller = target.pull(&server.address, &[&flow.id().to_string()]);

    let refused = puller.flow_in(flow.id(), TransferState::Refused);
    assert!(refused.reason.is_some() && refused.totals.bytes == 0);
    puller.process.wait_for_stderr("refused");
    assert_eq!(puller.get("/readyz").status, 503);
    assert_eq!(squatter.head(), None);

    drop(squatter);
    let replica = Watcher::open(&target, flow.id());
    eventually("the grain", || replica.grains() == [7]);
    eventually("readiness", || puller.get("/readyz").status == 200);
}

#[test]
fn device_replicas_show_their_path_and_hmem_can_be_required() {
    let (source, flows) = (rig(), [video(), audio()]);
    let _producer = Producer::start(&source, &flows);
    let server = source.serve();

    let target = rig();
    let puller = target.pull(
        &server.address,
        &["--all", "--payload", "test", "--provider", "tcp"],
    );
    for flow in &flows {
        Watcher::open(&target, flow.id()).sees_fresh_media();
    }
    assert_eq!(
        puller
            .flow_in(flows[0].id(), TransferState::Flowing)
            .path
            .unwrap(),
        "pinned-staging"
    );
    assert!(
        target
            .open()
            .reader(flows[0].id())
            .unwrap()
            .info()
            .device_index
            .is_some()
    );

    let strict = rig();
    let puller = strict.pull(
        &server.address,
        &["--all", "--payload", "test", "--hmem", "require"],
    );
    let reason = puller
        .flow_in(flows[0].id(), TransferState::Refused)
        .reason
        .unwrap();
    assert!(reason.to_lowercase().contains("hmem"), "{reason}");
}

#[test]
fn flows_are_chosen_by_label_or_group_and_a_name_that_none_has_is_reported() {
    let (source, target) = (rig(), rig());
    let of = |label: &str, group| {
        let builder = Definition::video(96, 8, Rate::hz(50)).label(label);
        builder.group(group, "Video").build().unwrap()
    };
    let [named, grouped, other, later] = [
        ("Wide", "A"),
        ("Close", "B"),
        ("Wider", "C"),
        ("Crane", "D"),
    ]
    .map(|(a, b)| of(a, b));
    let _producer = Producer::start(&source, [&named, &grouped, &other]);
    let server = source.serve();
    let mut puller = target.pull(&server.address, &["Wide", "B:Video", "Crane"]);
    (puller.process).wait_for_stderr(r#"no flow with the label or group "Crane""#);
    assert_eq!(puller.get("/readyz").status, 503);
    let _later = Producer::start(&source, [&later]);
    for flow in [&named, &grouped, &later] {
        Watcher::open(&target, flow.id()).sees_fresh_media();
    }
    eventually("it to be ready", || puller.get("/readyz").status == 200);
    assert!(!target.has(other.id()));
}
