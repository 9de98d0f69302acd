//! Where a replica starts, and how it follows a writer that jumps, rewinds or gives up.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use grainline::WriterOptions;
use grainline_fabric::*;
use grainline_test_support::{DEADLINE, eventually, pattern};

use crate::rig::*;

pub fn a_new_replica_starts_at_the_head_or_on_request_at_the_oldest(options: &LinkOptions) {
    let rig = Rig::new(options);
    for (start, count) in [
        (ReceiveOptions::new(), 1),
        (ReceiveOptions::new().from_oldest(), 6),
    ] {
        let definition = small_video();
        let writer = rig
            .source
            .domain
            .grain_writer(&definition, &slots(6))
            .unwrap();
        (10..30).for_each(|index| write_grain(&writer, index));
        let replica = rig.target.domain.writer(&definition, &slots(12)).unwrap();
        let incoming = rig.link.receiver.add(replica, start).unwrap();
        let _outgoing = rig
            .link
            .sender
            .add(
                rig.source.domain.reader(writer.id()).unwrap(),
                SendOptions::new(),
            )
            .unwrap();

        let reader = rig.target.domain.grain_reader(writer.id()).unwrap();
        (30 - count..30)
            .rev()
            .for_each(|index| expect_grain(&reader, index));
        assert_eq!(
            (incoming.status().grains, incoming.status().lost),
            (count, 0)
        );
    }
}

pub fn a_writers_jump_is_marked_but_is_no_loss_of_the_links(options: &LinkOptions) {
    let rig = Rig::new(options);
    let flow = rig.grains(&small_video(), &slots(6), &slots(10));
    let mut index = 42;
    for jump in [2, 6, 1 << 40] {
        pass_grains(&flow.writer, &flow.reader, index..index + 8);
        index += 7 + jump;
        pass_grains(&flow.writer, &flow.reader, index..index + 1);
        assert!(flow.reader.get(index - 1, DEADLINE).unwrap().is_invalid());
        index += 1;
    }
    assert_eq!(flow.incoming.status().lost, 0);
}

pub fn an_audio_gap_is_silence_at_the_replica(options: &LinkOptions) {
    let rig = Rig::new(options);
    let flow = rig.samples(&audio(2), &WriterOptions::new(), &WriterOptions::new());
    let mut start = 100_000;
    for gap in [0, 960, 1 << 30] {
        start += gap;
        write_samples(&flow.writer, start..start + 4000);
        expect_samples(&flow.reader, start..start + 4000);
        let mut before = [1f32; 2 * 960];
        flow.reader
            .try_get(start, 960)
            .unwrap()
            .copy_interleaved(&mut before)
            .unwrap();
        assert_eq!(before, [0.0; 2 * 960]);
        start += 4000;
    }
}

pub fn a_writer_that_goes_back_or_commits_a_grain_again_is_followed(options: &LinkOptions) {
    let rig = Rig::new(options);
    let flow = rig.grains(&small_video(), &slots(8), &slots(8));
    pass_grains(&flow.writer, &flow.reader, 1000..1004);
    for (seed, index) in [(1, 1003), (2, 1001), (3, 1002), (4, 5)] {
        let bytes = pattern::bytes(flow.writer.layout().grain_size, seed, index);
        flow.writer.write(index, &bytes).unwrap();
        eventually("the new bytes", || {
            flow.reader
                .try_get(index)
                .and_then(|grain| grain.to_vec())
                .is_ok_and(|found| found == bytes)
        });
    }
    pass_grains(&flow.writer, &flow.reader, 6..20);
}

pub fn an_unfinished_grain_stays_unfinished_and_holds_nothing_up(options: &LinkOptions) {
    let rig = Rig::new(options);
    let flow = rig.grains(&small_video(), &slots(10), &slots(10));
    write_slices(&mut flow.writer.open(1).unwrap(), 0..12);
    flow.reader.get_slices(1, 12, DEADLINE).unwrap();
    pass_grains(&flow.writer, &flow.reader, 2..6);
    let grain = flow.reader.try_get_slices(1, 1).unwrap();
    assert_eq!(grain.valid_slices(), 12);
    check_slices(&grain);

    let mut earlier = flow.writer.open(6).unwrap();
    pass_grains(&flow.writer, &flow.reader, 7..8);
    write_slices(&mut earlier, 0..30);
    expect_grain(&flow.reader, 6);
}

pub fn a_grain_that_one_link_began_is_finished_by_the_next(options: &LinkOptions) {
    let Rig {
        link,
        source,
        target,
    } = Rig::new(options);
    let definition = small_video();
    let writer = source.domain.grain_writer(&definition, &slots(4)).unwrap();
    let replica = Arc::new(target.domain.writer(&definition, &slots(4)).unwrap());
    let (reader, handles) = (
        target.domain.grain_reader(writer.id()).unwrap(),
        link.carry(&source, &replica),
    );
    let mut loan = writer.open(9).unwrap();
    write_slices(&mut loan, 0..10);
    reader.get_slices(9, 10, DEADLINE).unwrap();

    drop((link, handles));
    write_slices(&mut loan, 10..30);
    let link = Link::new(options);
    let _handles = link.carry(&source, &replica);
    expect_grain(&reader, 9);
}

/// Stock MXL's `mxlsrc` asks for nothing else once it has fallen a ring behind.
pub fn the_oldest_grain_of_the_ring_is_readable_now_and_then(options: &LinkOptions) {
    let rig = Rig::new(options);
    let (flow, mut head) = (rig.grains(&small_video(), &slots(10), &slots(10)), 10);
    pass_grains(&flow.writer, &flow.reader, 0..head);
    eventually("the ring to be whole", || {
        thread::sleep(Duration::from_millis(10));
        pass_grains(&flow.writer, &flow.reader, head..head + 1);
        head += 1;
        flow.reader.try_get(head - 10).is_ok()
    });
    pass_grains(&flow.writer, &flow.reader, head..head + 20);
}

#[test]
fn one_link_carries_more_flows_than_one_thread_watches() {
    let rig = Rig::new(&patient());
    let flows: Vec<_> = (0..140)
        .map(|_| rig.grains(&small_video(), &slots(2), &slots(2)))
        .collect();
    for index in 0..3 {
        flows
            .iter()
            .for_each(|flow| write_grain(&flow.writer, index));
        flows
            .iter()
            .for_each(|flow| expect_grain(&flow.reader, index));
    }
}

#[test]
#[ignore = "takes two minutes"]
fn full_only_audio_keeps_up_for_two_minutes() {
    const BATCH: u64 = 480;
    let rig = Rig::new(&patient());
    let history = WriterOptions::new().history(Duration::from_secs(10));
    let (flow, started) = (rig.samples(&audio(8), &history, &history), Instant::now());
    let mut delays = Vec::new();
    for batch in 0..12_000 {
        thread::sleep(
            (started + Duration::from_millis(10 * batch)).saturating_duration_since(Instant::now()),
        );
        let samples = (1000 + batch) * BATCH..(1001 + batch) * BATCH;
        write_samples(&flow.writer, samples.clone());
        let written = Instant::now();
        expect_samples(&flow.reader, samples);
        delays.push(written.elapsed());
    }
    let median = |delays: &mut [Duration]| *delays.select_nth_unstable(delays.len() / 2).1;
    let (early, late) = (median(&mut delays[..1000]), median(&mut delays[11_000..]));
    assert!(
        late < early + Duration::from_millis(10),
        "the delay grew from {early:?} to {late:?}"
    );
    assert_eq!(flow.incoming.status().lost, 0);
}

#[test]
fn a_first_commit_that_is_shorter_than_a_batch_arrives() {
    let rig = Rig::new(&patient());
    let flow = rig.samples(&audio(2), &WriterOptions::new(), &WriterOptions::new());
    write_samples(&flow.writer, 100_000..100_048);
    expect_samples(&flow.reader, 100_000..100_048);
    assert_eq!(flow.incoming.status().lost, 0);
}
