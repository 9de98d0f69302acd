//! Flows whose grains are named by their owner, and held until they are released.

use std::sync::mpsc;
use std::time::Duration;

use grainline::{Definition, FlowId, GrainReader, GrainWriter, Rate};
use grainline_fabric::*;
use grainline_test_support::{DEADLINE, eventually, pattern};

use crate::rig::*;

const SIZE: usize = 200_000;
const FIRST: u64 = 5;

/// A flow of depth 2, whose replica has another id.
fn lossless(
    rig: &Rig,
    receiving: ReceiveOptions,
) -> (GrainWriter, GrainReader, Outgoing, Incoming) {
    let definition = Definition::opaque(SIZE as _, Rate::hz(50)).build().unwrap();
    let copy = definition.clone().with_id(FlowId::random());
    let writer = rig
        .source
        .domain
        .grain_writer(&definition, &slots(2))
        .unwrap();
    let replica = rig.target.domain.writer(&copy, &slots(2)).unwrap();
    let outgoing = rig.link.sender.add(
        rig.source.domain.reader(writer.id()).unwrap(),
        SendOptions::new().lossless(),
    );
    let incoming = rig
        .link
        .receiver
        .add(replica, receiving.lossless(FIRST).channel(writer.id()));
    (
        writer,
        rig.target.domain.grain_reader(copy.id()).unwrap(),
        outgoing.unwrap(),
        incoming.unwrap(),
    )
}

pub fn steps_wait_for_release_and_carry_only_their_ranges(options: &LinkOptions) {
    let rig = Rig::new(options);
    let (announce, arrivals) = mpsc::channel();
    let (writer, reader, outgoing, incoming) = lossless(
        &rig,
        ReceiveOptions::new().on_grain(move |index, len| announce.send((index, len)).unwrap()),
    );
    let ranges = [0..8, 1000..150_000];
    let send = |index| {
        writer
            .write(index, &pattern::bytes(SIZE - index as usize, SEED, index))
            .unwrap();
        outgoing.send(index, &ranges).unwrap();
    };
    let expect = |index| {
        assert_eq!(
            arrivals.recv_timeout(DEADLINE),
            Ok((index, SIZE - index as usize))
        );
        let bytes = reader.try_get(index).unwrap().to_vec().unwrap();
        for range in &ranges {
            pattern::check_at(&bytes[range.clone()], SEED, index, range.start).unwrap();
        }
        assert!(bytes[8..1000] == [0; 992]);
    };

    (FIRST..FIRST + 2).for_each(send);
    for index in FIRST + 2..FIRST + 8 {
        outgoing.wait_delivered(index, DEADLINE).unwrap();
        assert_eq!(outgoing.sent(), index);
        send(index);
        assert!(matches!(
            outgoing.wait_sent(index + 1, Duration::from_millis(5)),
            Err(Error::TimedOut)
        ));
        expect(index - 2);
        incoming.release(index - 1);
        outgoing.wait_released(index - 1, DEADLINE).unwrap();
    }
    (FIRST + 6..FIRST + 8).for_each(expect);
}

pub fn the_owner_can_drive_the_link_and_hand_it_back(options: &LinkOptions) {
    let rig = Rig::new(options);
    let (writer, reader, outgoing, incoming) = lossless(&rig, ReceiveOptions::new());
    for index in FIRST..FIRST + 20 {
        write_grain(&writer, index);
        outgoing
            .send(index, &[0..SIZE / 2, SIZE / 2..SIZE])
            .unwrap();
        if index % 2 == 0 {
            eventually("the step", || {
                while rig.link.sender.poll() | rig.link.receiver.poll() {}
                outgoing.delivered() > index
            });
        } else if index % 4 == 1 {
            rig.link.sender.rest();
            rig.link.receiver.rest();
        }
        expect_grain(&reader, index);
        incoming.release(index + 1);
    }
}

pub fn misuse_is_an_error_and_never_a_wrong_grain(options: &LinkOptions) {
    let rig = Rig::new(options);
    let (writer, reader, outgoing, _incoming) = lossless(&rig, ReceiveOptions::new());
    let error = outgoing.send(FIRST, &[0..1, 0..SIZE + 1]).unwrap_err();
    assert!(error.to_string().contains("outside"), "{error}");

    write_grain(&writer, FIRST + 1);
    outgoing.send(FIRST + 1, &[]).unwrap();
    let error = outgoing.wait_sent(FIRST + 2, DEADLINE).unwrap_err();
    assert!(
        matches!(error, Error::Ended { .. }) && error.to_string().contains("expects 5"),
        "{error}"
    );
    assert!(matches!(
        rig.link.receiver_events.next_end(),
        End::Failed(_)
    ));
    assert_eq!(reader.head(), None);

    let live = rig.grains(&small_video(), &slots(2), &slots(2));
    assert!(matches!(live.outgoing.send(0, &[]), Err(Error::Invalid(_))));
}

pub fn waits_end_when_the_link_breaks(options: &LinkOptions) {
    let rig = Rig::new(options);
    let (_writer, _reader, outgoing, _incoming) = lossless(&rig, ReceiveOptions::new());
    rig.link.sender.wait_connected(DEADLINE).unwrap();
    drop(rig.link.receiver);
    assert!(matches!(
        outgoing.wait_released(FIRST + 1, Duration::MAX),
        Err(Error::Broken(_))
    ));
}
