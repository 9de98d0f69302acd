//! `pull` from a domain's path.

use std::time::Duration;

use grainline::{Definition, PixelFormat, Rate, WriterOptions};
use grainline_mirror::{LinkState, TransferState};
use grainline_test_support::{DEADLINE, eventually, pattern, run};

use crate::support::{End, Producer, Replication, Rig, Watcher, audio, pull_command, rig, video};

#[test]
fn every_kind_is_copied_without_libfabric_and_readers_outlast_the_puller() {
    let (source, target) = (rig(), Rig::with_history(Duration::from_secs(1)));
    let flows = crate::transfer::every_kind();
    let _producer = Producer::start(&source, &flows);
    let mut pull = pull_command(&target, source.domain.arg());
    pull.args(["--all", "--lanes", "2", "--listen", "127.0.0.1:0"])
        .env("GRAINLINE_LIBFABRIC", "/absent");
    let mut puller = End::start(&mut pull);
    let replicas: Vec<_> = flows
        .iter()
        .map(|flow| Watcher::open(&target, flow.id()))
        .collect();
    replicas.iter().for_each(Watcher::sees_fresh_media);
    assert_eq!(puller.link_in(LinkState::Up).provider.unwrap(), "local");
    puller.process.kill();
    let _puller = End::start(&mut pull);
    replicas.iter().for_each(Watcher::sees_fresh_media);
}

#[test]
fn slices_lengths_and_flags_arrive_as_they_are_committed() {
    let (source, target) = (rig(), rig());
    let keyed = Definition::video(96, 30, Rate::hz(50))
        .pixel_format(PixelFormat::V210a)
        .build()
        .unwrap();
    let coded = Definition::opaque(100_000, Rate::hz(50)).build().unwrap();
    let [writer, opaque] = [&keyed, &coded].map(|flow| {
        source
            .open()
            .grain_writer(flow, &WriterOptions::new())
            .unwrap()
    });
    let puller = target.pull(source.domain.arg(), &["--all"]);
    let [reader, lengths] = [&keyed, &coded].map(|flow| {
        puller.flow_in(flow.id(), TransferState::Idle);
        target.open().grain_reader(flow.id()).unwrap()
    });

    let bytes = |index| pattern::bytes(writer.layout().grain_size, 1, index);
    let mut first = writer.open(1000).unwrap();
    first.write_at(0, &bytes(1000)).unwrap();
    for valid in 1..30 {
        first.commit_slices(valid).unwrap();
        let grain = reader.get_slices(1000, valid, DEADLINE).unwrap();
        assert_eq!(grain.valid_slices(), valid);
        for range in writer.layout().byte_ranges(0..valid) {
            let mut arrived = vec![0; range.len()];
            grain.read_at(range.start, &mut arrived).unwrap();
            assert!(arrived == bytes(1000)[range]);
        }
    }
    // A later grain overtakes the open one, which is completed all the same.
    writer.write(1001, &bytes(1001)).unwrap();
    assert!(reader.get(1001, DEADLINE).unwrap().to_vec().unwrap() == bytes(1001));
    first.commit().unwrap();
    assert!(reader.get(1000, DEADLINE).unwrap().to_vec().unwrap() == bytes(1000));
    writer.write_invalid(1002).unwrap();
    assert!(reader.get(1002, DEADLINE).unwrap().is_invalid());
    // The source's own jump is no loss of ours.
    writer.write(1 << 40, &bytes(1 << 40)).unwrap();
    reader.get(1 << 40, DEADLINE).unwrap();
    assert_eq!(
        puller
            .flow_where(keyed.id(), "the jump", |flow| flow.head == Some(1 << 40))
            .totals
            .lost,
        0
    );

    opaque.write(5, b"short").unwrap();
    assert_eq!(
        lengths.get(5, DEADLINE).unwrap().to_vec().unwrap(),
        b"short"
    );
}

#[test]
fn a_frozen_copy_skips_to_live_and_counts_the_loss() {
    let (source, target) = (Rig::with_history(Duration::from_millis(200)), rig());
    let flows = [(video(), 1), (audio(), 480)];
    let writers = flows
        .each_ref()
        .map(|(flow, _)| source.open().writer(flow, &WriterOptions::new()).unwrap());
    let write = |step: u64| {
        writers
            .iter()
            .zip(&flows)
            .for_each(|(writer, (_, size))| Producer::write(writer, step * size))
    };
    write(1000);
    let mut puller = target.pull(source.domain.arg(), &["--all"]);
    for (flow, size) in &flows {
        puller.flow_where(flow.id(), "the first step", |flow| {
            flow.totals.grains == *size
        });
    }
    puller.process.stop();
    (1001..=1050).for_each(write);
    puller.process.resume();
    for (flow, size) in &flows {
        let totals = puller
            .flow_where(flow.id(), "the head", |flow| flow.head == Some(1050 * size))
            .totals;
        assert_eq!((totals.grains, totals.lost), (2 * size, 49 * size));
    }
    assert_eq!(
        Watcher::open(&target, flows[0].0.id()).grains(),
        [1000, 1050]
    );
}

#[test]
fn flows_go_to_a_device_and_back() {
    let (host, device, back, flow) = (rig(), rig(), rig(), video());
    let _producer = Producer::start(&host, [&flow]);
    let _up = device.pull(host.domain.arg(), &["--all", "--payload", "test"]);
    let _down = back.pull(device.domain.arg(), &["--all"]);
    Watcher::open(&back, flow.id()).sees_fresh_media();
    assert!(
        device
            .open()
            .reader(flow.id())
            .unwrap()
            .info()
            .device_index
            .is_some()
    );
}

#[test]
fn a_source_domain_is_waited_for_and_may_be_made_anew() {
    let (parent, target, flow) = (rig(), rig(), video());
    let path = format!("{}/later", parent.domain.arg());
    let puller = target.pull(&path, &["--all"]);
    assert!(
        puller
            .link_in(LinkState::Broken)
            .reason
            .unwrap()
            .contains("later")
    );
    let mut replica = None;
    for _ in 0..2 {
        std::fs::create_dir(&path).unwrap();
        let writer = grainline::Domain::open(&path)
            .unwrap()
            .writer(&flow, &WriterOptions::new().slots(100));
        let producer = Producer::of(vec![writer.unwrap()]);
        replica
            .get_or_insert_with(|| Watcher::open(&target, flow.id()))
            .sees_fresh_media();
        drop(producer);
        eventually("the source to be removed", || {
            std::fs::remove_dir_all(&path).is_ok()
        });
    }
}

#[test]
fn a_domain_is_not_copied_onto_itself() {
    let host = rig();
    run(pull_command(&host, &format!("{}/.", host.domain.arg())).arg("--all"))
        .failure_with("both the source and");
}
