//! One end in another process, which gets killed or frozen.

use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io, thread};

use grainline::{Definition, Domain, GrainReader, GrainWriter, Rate, Writer, WriterOptions};
use grainline_fabric::*;
use grainline_test_support::{DEADLINE, Process, eventually, role, role_command};
use serde::{Deserialize, Serialize};

use crate::rig::*;

/// Long enough for a busy machine, and short enough to wait for.
const SILENCE: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Part {
    domain: String,
    definitions: Vec<String>,
    /// For a sender. A receiver prints its own.
    invitation: Option<Invitation>,
}

/// In a child, plays one end until it is killed.
fn play_if_child() -> bool {
    let Some(part) = role("end") else {
        return false;
    };
    let Part {
        domain,
        definitions,
        invitation,
    } = serde_json::from_str(&part).unwrap();
    let domain = Domain::open(domain).unwrap();
    let definitions = definitions
        .iter()
        .map(|text| Definition::parse(text).unwrap());
    let stay = || io::stdin().lines().count();
    if let Some(invitation) = invitation {
        let sender = Sender::connect(&patient(), &invitation).unwrap();
        let add = |definition: Definition| {
            sender
                .add(domain.reader(definition.id()).unwrap(), SendOptions::new())
                .unwrap()
        };
        let _flows: Vec<_> = definitions.map(add).collect();
        println!("connecting");
        stay();
    } else {
        let (receiver, invitation) =
            Receiver::listen(&tcp(), &Offer::new(&tcp()).unwrap()).unwrap();
        let add = |definition| {
            receiver
                .add(
                    domain.writer(&definition, &slots(8)).unwrap(),
                    ReceiveOptions::new(),
                )
                .unwrap()
        };
        let _flows: Vec<_> = definitions.map(add).collect();
        println!("invitation {}", serde_json::to_string(&invitation).unwrap());
        stay();
    }
    true
}

fn spawn(host: &Host, definitions: &[&Definition], invitation: Option<Invitation>) -> Process {
    let definitions = definitions
        .iter()
        .map(|definition| definition.json().to_owned())
        .collect();
    let part = Part {
        domain: host.domain.path().to_str().unwrap().into(),
        definitions,
        invitation,
    };
    let mut command = role_command("end", &serde_json::to_string(&part).unwrap());
    // scripts/checks/libfabric-2 has the two ends use different releases.
    if let Some(library) = env::var_os("GRAINLINE_TEST_PEER_LIBFABRIC") {
        command.env("GRAINLINE_LIBFABRIC", library);
    }
    Process::spawn_with_stdin(&mut command)
}

/// A receiver in a child, and the link to it.
fn spawn_receiver(target: &Host, definition: &Definition) -> (Process, Push) {
    let mut child = spawn(target, &[definition], None);
    let line = child.wait_for_stdout("invitation ");
    let (options, events) = Events::of(&tcp());
    let invitation = serde_json::from_str(line.split_once("invitation ").unwrap().1).unwrap();
    (
        child,
        Push {
            sender: Sender::connect(&options, &invitation).unwrap(),
            events,
        },
    )
}

/// A sender here, linked to a receiver in a child.
struct Push {
    sender: Sender,
    events: Events,
}

/// A source and its replica, both owned by the test.
struct Flow {
    source: Host,
    definition: Definition,
    writer: GrainWriter,
    replica: Arc<Writer>,
    reader: GrainReader,
    target: Host,
}

/// A receiver here, linked to a sender in a child.
struct Pull {
    sender: Process,
    receiver: Receiver,
    incoming: Incoming,
    events: Events,
}

impl Flow {
    fn new(definition: Definition) -> Self {
        let (source, target) = (Host::new(), Host::new());
        let writer = source.domain.grain_writer(&definition, &slots(8)).unwrap();
        let replica = Arc::new(target.domain.writer(&definition, &slots(8)).unwrap());
        Self {
            reader: target.domain.grain_reader(definition.id()).unwrap(),
            source,
            definition,
            writer,
            replica,
            target,
        }
    }

    fn pull(&self, options: &LinkOptions, others: &[&Definition]) -> Pull {
        let (options, events) = Events::of(options);
        let (receiver, invitation) =
            Receiver::listen(&options, &Offer::new(&options).unwrap()).unwrap();
        let sender = spawn(
            &self.source,
            &[&[&self.definition], others].concat(),
            Some(invitation),
        );
        let incoming = receiver
            .add(self.replica.clone(), ReceiveOptions::new())
            .unwrap();
        eventually("the flow to start", || {
            incoming.status().state == FlowState::Flowing
        });
        Pull {
            sender,
            receiver,
            incoming,
            events,
        }
    }
}

#[test]
fn tcp_resumes_on_the_same_port_after_the_sender_is_killed() {
    if play_if_child() {
        return;
    }
    let flow = Flow::new(small_video());
    let mut ports = 0..=0;
    for first in [0, 10, 20] {
        let (options, events) = Events::of(&tcp().lanes(2).ports(ports));
        let (receiver, invitation) =
            Receiver::listen(&options, &Offer::new(&options).unwrap()).unwrap();
        let port = invitation.address().unwrap().port();
        // Another test may take the port in between.
        ports = port..=port.saturating_add(50);
        let mut sender = spawn(&flow.source, &[&flow.definition], Some(invitation));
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

#[test]
fn tcp_resumes_after_the_receiver_is_killed_and_its_readers_keep_their_handles() {
    if play_if_child() {
        return;
    }
    let (source, target, definition) = (Host::new(), Host::new(), small_video());
    let writer = source.domain.grain_writer(&definition, &slots(8)).unwrap();
    let mut reader = None;
    for first in [0, 10] {
        let (mut receiver, link) = spawn_receiver(&target, &definition);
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

#[test]
fn tcp_tells_a_frozen_sender_from_an_idle_source_and_its_thaw_does_no_harm() {
    if play_if_child() {
        return;
    }
    let flow = Flow::new(video(1920, 270, grainline::PixelFormat::V210));
    let mut old = flow.pull(&tcp().timeout(SILENCE), &[]);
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
    let new = flow.pull(&tcp(), &[]);
    pass_grains(&flow.writer, &flow.reader, 3..13);
    drop(new);
    write_grain(&flow.writer, 3);
    old.sender.resume();
    thread::sleep(Duration::from_millis(300));
    (7..13).for_each(|index| expect_grain(&flow.reader, index));
}

#[test]
fn tcp_skips_to_live_and_counts_the_loss_after_a_stall_of_two_rings() {
    if play_if_child() {
        return;
    }
    let (flow, sound) = (Flow::new(small_video()), audio(2));
    let microphone = flow
        .source
        .domain
        .sample_writer(&sound, &WriterOptions::new())
        .unwrap();
    let mut pull = flow.pull(&tcp(), &[&sound]);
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

#[test]
fn tcp_a_stopped_target_holds_back_no_other() {
    if play_if_child() {
        return;
    }
    let (source, definition) = (Host::new(), video(1920, 270, grainline::PixelFormat::V210));
    let writer = source.domain.grain_writer(&definition, &slots(4)).unwrap();
    let mut targets = [(); 3].map(|()| {
        let host = Host::new();
        let (process, link) = spawn_receiver(&host, &definition);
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
    assert!(outgoing.status().lost >= 12 && targets[0].2.status().lost == 0);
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
        .filter(|line| line.contains("/dev/shm/grainline-link-"))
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
    forged["secret"] = vec![7; 16].into();
    let mut stranger = spawn(
        &flow.source,
        &[&flow.definition],
        Some(serde_json::from_value(forged).unwrap()),
    );
    stranger.wait_for_stdout("connecting");
    assert!(matches!(
        receiver.wait_connected(Duration::from_millis(500)),
        Err(Error::TimedOut)
    ));
    drop(stranger.take_stdin());
    stranger.wait().success();

    let _sender = spawn(&flow.source, &[&flow.definition], Some(invitation));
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
