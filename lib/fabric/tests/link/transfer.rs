//! What must hold on every provider.

use std::thread;
use std::time::Duration;

use grainline::{Definition, PixelFormat, Rate, WriterOptions};
use grainline_fabric::*;
use grainline_test_support::{DEADLINE, eventually, pattern};

use crate::rig::*;

/// Over Soft-RoCE's limit of 8 MiB for one write.
pub fn large_grains_arrive_whole(options: &LinkOptions) {
    let rig = Rig::new(options);
    let flow = rig.grains(&video(3840, 860, PixelFormat::V210), &slots(2), &slots(2));
    pass_grains(&flow.writer, &flow.reader, 100..103);

    let size = flow.writer.layout().grain_size as u64;
    assert!(size > 8 << 20);
    let status = flow.incoming.status();
    assert_eq!(
        (status.grains, status.bytes, status.lost, status.head),
        (3, 3 * size, 0, Some(102))
    );
    let link = rig.link.sender.status();
    let path = Some(if link.provider == Transport::Local {
        Path::LocalCopy
    } else {
        Path::Direct
    });
    assert_eq!((status.path, status.latency.count()), (path, 3));
    // Older kernels cannot register a reader's read-only mapping with an RDMA device.
    let is_bounced = link.provider == Provider::Verbs && status.peer_path == Some(Path::HostBounce);
    assert!(is_bounced || status.peer_path == path);
    assert_eq!(
        (link.state, link.provider),
        (LinkState::Up, options.transport())
    );
    eventually("all lanes", || {
        [
            rig.link.sender.status().lanes,
            rig.link.receiver.status().lanes,
        ] == [options.lane_count().unwrap(); 2]
    });
}

pub fn every_media_type_arrives_identical(options: &LinkOptions) {
    use PixelFormat::*;
    let rig = Rig::new(options);
    let pictures = [V210, V210a, Nv12, P010, Rgba].map(|format| video(200, 120, format));
    for definition in pictures
        .into_iter()
        .chain([Definition::ancillary(Rate::hz(50)).build().unwrap()])
    {
        let flow = rig.grains(&definition, &slots(3), &slots(3));
        pass_grains(&flow.writer, &flow.reader, 0..7);
    }

    let flow = rig.grains(
        &Definition::opaque(300_000, Rate::hz(50)).build().unwrap(),
        &slots(3),
        &slots(3),
    );
    let lengths = [300_000, 0, 1, 299_999, 70_000, 300_000];
    for (index, len) in (50..).zip(lengths) {
        let bytes = pattern::bytes(len, SEED, index);
        flow.writer.write(index, &bytes).unwrap();
        assert!(
            flow.reader.get(index, DEADLINE).unwrap().to_vec().unwrap() == bytes,
            "a grain of {len} bytes differs"
        );
    }
    assert_eq!(
        flow.incoming.status().bytes,
        lengths.iter().sum::<usize>() as u64
    );
}

pub fn bands_arrive_as_they_are_committed(options: &LinkOptions) {
    let rig = Rig::new(options);
    for format in [PixelFormat::V210, PixelFormat::V210a] {
        let flow = rig.grains(&video(96, 60, format), &slots(2), &slots(2));
        pass_bands(&flow.writer, &flow.reader, 10..16, 30);
        assert_eq!(flow.incoming.status().grains, 6);
    }
}

fn short_and_long_history() -> [(WriterOptions, WriterOptions); 2] {
    let history = |millis| WriterOptions::new().history(Duration::from_millis(millis));
    [(history(100), history(200)), (history(200), history(100))]
}

pub fn audio_crosses_the_wrap_between_unequal_rings(options: &LinkOptions) {
    let rig = Rig::new(options);
    for (source, target) in short_and_long_history() {
        let flow = rig.samples(&audio(8), &source, &target);
        assert_ne!(flow.writer.layout().ring_len, flow.reader.layout().ring_len);
        for start in (1_000_000..1_022_000).step_by(1100) {
            write_samples(&flow.writer, start..start + 1100);
            expect_samples(&flow.reader, start..start + 1100);
        }
        assert_eq!(
            (flow.incoming.status().lost, flow.incoming.status().head),
            (0, Some(1_022_000))
        );
    }
}

pub fn ring_depths_may_differ(options: &LinkOptions) {
    let rig = Rig::new(options);
    for (source, target) in short_and_long_history() {
        let flow = rig.grains(&small_video(), &source, &target);
        assert_ne!(flow.writer.layout().slots, flow.reader.layout().slots);
        pass_grains(&flow.writer, &flow.reader, 7..32);
        assert_eq!(flow.incoming.status().lost, 0);
    }
}

pub fn flags_and_header_bytes_travel(options: &LinkOptions) {
    let rig = Rig::new(options);
    let flow = rig.grains(&small_video(), &slots(2), &slots(2));
    for (index, note) in [(4, &[7; 4068][..]), (6, b"short")] {
        let mut padded = [0; 4068];
        padded[..note.len()].copy_from_slice(note);
        let mut loan = flow.writer.open(index).unwrap();
        loan.set_user_data(&padded).unwrap();
        loan.set_flags(0x50);
        write_slices(&mut loan, 0..30);
        drop(loan);
        let (grain, mut found) = (flow.reader.get(index, DEADLINE).unwrap(), [1; 4068]);
        grain.read_user_data(&mut found).unwrap();
        assert_eq!((grain.flags(), found), (0x50, padded));

        flow.writer.write_invalid(index + 1).unwrap();
        assert!(flow.reader.get(index + 1, DEADLINE).unwrap().is_invalid());
    }
    assert_eq!(
        (flow.incoming.status().grains, flow.incoming.status().lost),
        (2, 0)
    );
}

pub fn flows_come_and_go_while_others_run(options: &LinkOptions) {
    let rig = Rig::new(options);
    let (steady, visitor) = (
        rig.grains(&small_video(), &slots(4), &slots(4)),
        rig.grains(&small_video(), &slots(4), &slots(4)),
    );
    let Replicated {
        writer,
        reader,
        replica,
        mut outgoing,
        mut incoming,
    } = visitor;
    for round in 0..4 {
        pass_grains(&steady.writer, &steady.reader, round..round + 1);
        pass_grains(&writer, &reader, 2 * round..2 * round + 1);
        if round % 2 == 0 {
            drop(outgoing);
            eventually("the end", || {
                incoming.status().state == FlowState::Ended(End::Closed)
            });
        } else {
            drop(incoming);
            eventually("the end", || {
                outgoing.status().state == FlowState::Ended(End::Closed)
            });
        }
        // What is written meanwhile is fetched when the flow comes back.
        write_grain(&writer, 2 * round + 1);
        (outgoing, incoming) = rig.link.carry(&rig.source, &replica);
        expect_grain(&reader, 2 * round + 1);
    }

    write_grain(&writer, 8);
    drop(writer);
    while rig.link.receiver_events.next_end() != End::SourceGone {}
    assert_eq!(outgoing.status().state, FlowState::Ended(End::SourceGone));
    expect_grain(&reader, 8);
    pass_grains(&steady.writer, &steady.reader, 4..5);
}

/// The writer laps a shallow ring as fast as it can, so most grains are overwritten on their way.
pub fn a_racing_writer_never_yields_a_wrong_byte(options: &LinkOptions) {
    const GRAINS: u64 = 150;
    let rig = Rig::new(options);
    let flow = rig.grains(&video(1920, 54, PixelFormat::V210), &slots(2), &slots(3));
    pass_grains(&flow.writer, &flow.reader, 0..1);
    thread::scope(|scope| {
        let writing =
            scope.spawn(|| (1..GRAINS).for_each(|index| write_grain(&flow.writer, index)));
        while !writing.is_finished() {
            let head = flow.reader.head().unwrap();
            if let Ok(bytes) = flow.reader.try_get(head).and_then(|grain| grain.to_vec()) {
                pattern::check(&bytes, SEED, head).unwrap();
            }
            let _ = flow.reader.get(head + 1, Duration::from_millis(5));
        }
    });
    expect_grain(&flow.reader, GRAINS - 1);
    let status = flow.incoming.status();
    assert_eq!(
        status.grains + status.lost,
        GRAINS,
        "every grain is delivered or counted: {status:?}"
    );
    eventually("the sender's count", || {
        flow.outgoing.status().lost == status.lost
    });
}
