//! One end in another process, which gets killed or frozen.

use std::time::Duration;
use std::{fs, thread};

use grainline::{Definition, GrainReader, Rate, WriterOptions};
use grainline_fabric::*;
use grainline_test_support::{DEADLINE, eventually};

use crate::peer::*;
use crate::rig::*;

/// Long enough for a busy machine, and short enough to wait for.
const SILENCE: Duration = Duration::from_secs(3);

fn resumes_on_the_same_port_after_the_sender_is_killed(on: LinkOptions) {
    if play_if_child() {
        return;
    }
    let flow = Flow::new(small_video());
    let mut ports = 0..=0;
    for first in [0, 10, 20] {
        let (options, events) = Events::of(&on.clone().lanes(2).ports(ports));
        let (receiver, invitation) =
            Receiver::listen(&options, &Offer::new(&options).unwrap()).unwrap();
        let port = invitation.address().unwrap().port();
        // Another test may take the port in between.
        ports = port..=port.saturating_add(50);
        let mut sender = Peer::new(&flow.source, &[&flow.definition]).send(invitation);
        let incoming = receiver
            .add(flow.replica.clone(), ReceiveOptions::new())
            .unwrap();
        pass_grains(&flow.writer, &flow.reader, first..first + 1);
        (first.saturating_sub(4)..first).for_each(|index| expect_grain(&flow.reader, index));
        pass_grains(&flow.writer, &flow.reader, first + 1..first + 6);

        sender.kill();
        assert!(matches!(events.next(), Event::Broken { .. }));
        assert!(matches!(
            incoming.status().state,
            FlowState::Ended(End::Failed(_))
        ));
        assert!(matches!(
            receiver.add(flow.replica.clone(), ReceiveOptions::new()),
            Err(Error::Broken(_))
        ));
        assert_eq!(incoming.status().lost, 0);
        (first + 6..first + 10).for_each(|index| write_grain(&flow.writer, index));
    }
}

fn resumes_after_the_receiver_is_killed_and_its_readers_keep_their_handles(on: LinkOptions) {
    if play_if_child() {
        return;
    }
    let (source, target, definition) = (Host::new(), Host::new(), small_video());
    let writer = source.domain.grain_writer(&definition, &slots(8)).unwrap();
    let mut reader = None;
    for first in [0, 10] {
        let (mut receiver, link) = Peer::new(&target, &[&definition]).on(&on).receive();
        let _outgoing = link
            .sender
            .add(
                source.domain.reader(writer.id()).unwrap(),
                SendOptions::new(),
            )
            .unwrap();
        pass_grains(
            &writer,
            reader.get_or_insert_with(|| target.domain.grain_reader(writer.id()).unwrap()),
            first..first + 10,
        );
        receiver.kill();
        while !matches!(link.events.next(), Event::Broken { .. }) {}
    }
}

fn tells_a_frozen_sender_from_an_idle_source_and_its_thaw_does_no_harm(on: LinkOptions) {
    if play_if_child() {
        return;
    }
    let flow = Flow::new(video(1920, 270, grainline::PixelFormat::V210));
    let mut old = flow.pull(&on.clone().timeout(SILENCE), &[]);
    pass_grains(&flow.writer, &flow.reader, 0..3);
    eventually("a long idle time", || {
        old.incoming.status().idle.unwrap() > SILENCE + Duration::from_millis(500)
    });
    let status = old.receiver.status();
    assert_eq!(status.state, LinkState::Up);
    assert!(
        u128::from(status.clock_offset_ns.unwrap().unsigned_abs())
            <= status.round_trip.unwrap().as_nanos()
    );

    // It freezes holding credits for grains 3 and 4, whose slots the next link fills with later ones.
    old.sender.stop();
    assert_eq!(
        old.events.next(),
        Event::Broken {
            reason: "the peer has gone silent".into()
        }
    );
    let new = flow.pull(&on, &[]);
    pass_grains(&flow.writer, &flow.reader, 3..13);
    drop(new);
    write_grain(&flow.writer, 3);
    old.sender.resume();
    thread::sleep(Duration::from_millis(300));
    (7..13).for_each(|index| expect_grain(&flow.reader, index));
}

fn skips_to_live_and_counts_the_loss_after_a_stall_of_two_rings(on: LinkOptions) {
    if play_if_child() {
        return;
    }
    let (flow, sound) = (Flow::new(small_video()), audio(2));
    let microphone = flow
        .source
        .domain
        .sample_writer(&sound, &WriterOptions::new())
        .unwrap();
    let mut pull = flow.pull(&on, &[&sound]);
    let heard = pull
        .receiver
        .add(
            flow.target
                .domain
                .writer(&sound, &WriterOptions::new())
                .unwrap(),
            ReceiveOptions::new(),
        )
        .unwrap();
    let speaker = flow.target.domain.sample_reader(sound.id()).unwrap();
    pass_grains(&flow.writer, &flow.reader, 0..4);
    write_samples(&microphone, 48_000..48_480);
    expect_samples(&speaker, 48_000..48_480);

    pull.sender.stop();
    (4..=20).for_each(|index| write_grain(&flow.writer, index));
    (101..182).for_each(|batch| write_samples(&microphone, batch * 480..(batch + 1) * 480));
    pull.sender.resume();

    expect_grain(&flow.reader, 20);
    assert!(flow.reader.try_get(19).unwrap().is_invalid());
    assert_eq!(
        (pull.incoming.status().grains, pull.incoming.status().lost),
        (5, 16)
    );
    expect_samples(&speaker, 181 * 480..182 * 480);
    assert_eq!(heard.status().lost, 80 * 480);
}

fn a_stopped_target_holds_back_no_other(on: LinkOptions) {
    if play_if_child() {
        return;
    }
    let (source, definition) = (Host::new(), video(1920, 270, grainline::PixelFormat::V210));
    let writer = source.domain.grain_writer(&definition, &slots(4)).unwrap();
    let mut targets = [(); 3].map(|()| {
        let host = Host::new();
        let (process, link) = Peer::new(&host, &[&definition]).on(&on).receive();
        let outgoing = link
            .sender
            .add(
                source.domain.reader(writer.id()).unwrap(),
                SendOptions::new(),
            )
            .unwrap();
        (
            host.domain.grain_reader(writer.id()).unwrap(),
            process,
            outgoing,
            link,
            host,
        )
    });
    let pass = |index, targets: &[(GrainReader, _, _, _, _)]| {
        write_grain(&writer, index);
        targets
            .iter()
            .for_each(|(reader, ..)| expect_grain(reader, index));
    };
    pass(0, &targets);
    targets[2].1.stop();
    (1..20).for_each(|index| pass(index, &targets[..2]));
    targets[2].1.resume();
    let (reader, _, outgoing, ..) = &targets[2];

    expect_grain(reader, 19);
    eventually("each grain to be sent or counted", || {
        outgoing.status().grains + outgoing.status().lost == 20
    });
    // The stream keeps what a stalled target has missed, for a time.
    assert!(outgoing.status().lost >= 12 || on.transport() == Transport::Stream);
    assert_eq!(targets[0].2.status().lost, 0);
}

#[test]
fn shm_leaves_no_files_when_the_sender_is_killed() {
    if play_if_child() {
        return;
    }
    let flow = Flow::new(video(1920, 270, grainline::PixelFormat::V210));
    let mut pull = flow.pull(
        &patient().provider(Provider::Shm).lanes(2).timeout(SILENCE),
        &[],
    );
    pass_grains(&flow.writer, &flow.reader, 0..10);
    let maps = fs::read_to_string(format!("/proc/{}/maps", pull.sender.id())).unwrap();
    let files: Vec<_> = maps
        .lines()
        .filter(|line| line.contains("/dev/shm/grainline-") && !line.contains(".mxl-flow"))
        .collect();
    assert!(
        files.len() >= 4 && files.iter().all(|line| line.ends_with("(deleted)")),
        "{files:#?}"
    );

    pull.sender.kill();
    assert!(matches!(pull.events.next(), Event::Broken { .. }));
    let _pull = flow.pull(&patient().provider(Provider::Shm), &[]);
    pass_grains(&flow.writer, &flow.reader, 10..20);
}

#[test]
fn shm_ignores_a_sender_with_the_wrong_secret() {
    if play_if_child() {
        return;
    }
    let (flow, options) = (Flow::new(small_video()), patient().provider(Provider::Shm));
    let (receiver, invitation) =
        Receiver::listen(&options, &Offer::new(&options).unwrap()).unwrap();
    let mut forged = serde_json::to_value(&invitation).unwrap();
    forged["ofi"]["secret"] = vec![7; 16].into();
    let mut stranger =
        Peer::new(&flow.source, &[&flow.definition]).send(serde_json::from_value(forged).unwrap());
    stranger.wait_for_stdout("connecting");
    assert!(matches!(
        receiver.wait_connected(Duration::from_millis(500)),
        Err(Error::TimedOut)
    ));
    drop(stranger.take_stdin());
    stranger.wait().success();

    let _sender = Peer::new(&flow.source, &[&flow.definition]).send(invitation);
    let _incoming = receiver
        .add(flow.replica.clone(), ReceiveOptions::new())
        .unwrap();
    pass_grains(&flow.writer, &flow.reader, 0..1);
}

#[test]
fn sixty_four_sends_to_a_receiver_without_room_are_all_delivered_later() {
    let rig = Rig::new(&tcp());
    let definition = Definition::opaque(100_000, Rate::hz(50)).build().unwrap();
    let writer = rig
        .source
        .domain
        .grain_writer(&definition, &slots(64))
        .unwrap();
    let outgoing = rig
        .link
        .sender
        .add(
            rig.source.domain.reader(writer.id()).unwrap(),
            SendOptions::new().lossless(),
        )
        .unwrap();
    for index in 0..64 {
        write_grain(&writer, index);
        outgoing.send(index, &[0..40_000, 40_000..100_000]).unwrap();
    }
    let replica = rig.target.domain.writer(&definition, &slots(2)).unwrap();
    let reader = rig.target.domain.grain_reader(writer.id()).unwrap();
    let incoming = rig
        .link
        .receiver
        .add(replica, ReceiveOptions::new().lossless(0))
        .unwrap();
    for index in 0..64 {
        expect_grain(&reader, index);
        incoming.release(index + 1);
    }
    outgoing.wait_delivered(64, DEADLINE).unwrap();
}

macro_rules! on_stream_and_tcp {
    ($($case:ident,)*) => {$(
        mod $case {
            #[test]
            fn stream() {
                super::$case(super::patient());
            }

            #[test]
            fn tcp() {
                super::$case(super::tcp());
            }
        }
    )*};
}

on_stream_and_tcp!(
    resumes_on_the_same_port_after_the_sender_is_killed,
    resumes_after_the_receiver_is_killed_and_its_readers_keep_their_handles,
    tells_a_frozen_sender_from_an_idle_source_and_its_thaw_does_no_harm,
    skips_to_live_and_counts_the_loss_after_a_stall_of_two_rings,
    a_stopped_target_holds_back_no_other,
);
