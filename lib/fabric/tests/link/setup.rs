//! Negotiation, invitations and refusals.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use grainline::{Definition, PixelFormat, Rate, WriterOptions};
use grainline_fabric::*;
use grainline_session::{Dialer, ListenOptions, Listener};
use grainline_test_support::{DEADLINE, eventually};
use serde_json::{Value, json};

use crate::rig::*;

fn listen(options: &LinkOptions) -> Result<(Receiver, Invitation)> {
    Receiver::listen(options, &Offer::new(&patient()).unwrap())
}

fn auto() -> LinkOptions {
    patient().provider(Transport::Auto)
}

fn altered<T: serde::Serialize + serde::de::DeserializeOwned>(
    value: &T,
    key: &str,
    new: Value,
) -> T {
    let mut json = serde_json::to_value(value).unwrap();
    *json.pointer_mut(&format!("/{key}")).unwrap() = new;
    serde_json::from_value(json).unwrap()
}

#[track_caller]
fn fails_with<T: std::fmt::Debug>(result: Result<T>, text: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(text), "{error}");
}

#[test]
fn the_best_common_provider_is_chosen() {
    let offer = Offer::new(&auto().exclude(Provider::Efa).exclude(Provider::Verbs)).unwrap();
    let shm_only = serde_json::to_value(&offer).unwrap()["providers"]["shm"].take();
    let chosen = |options: &LinkOptions, offer: &Offer| {
        Receiver::listen(options, offer).map(|(_, invitation)| invitation.provider())
    };
    assert_eq!(chosen(&patient(), &offer).unwrap(), Provider::Tcp);
    assert_eq!(
        chosen(&patient().exclude(Provider::Tcp), &offer).unwrap(),
        Provider::Shm
    );
    assert_eq!(
        chosen(
            &patient(),
            &altered(
                &offer,
                "providers",
                json!({"warp": shm_only, "shm": shm_only})
            )
        )
        .unwrap(),
        Provider::Shm
    );
    let no_provider = auto().exclude(Provider::Tcp).exclude(Provider::Shm);
    assert_eq!(chosen(&no_provider, &offer).unwrap(), Transport::Stream);
    fails_with(
        chosen(&patient(), &altered(&offer, "version", json!(1))),
        "upgrade",
    );

    let shm = patient().provider(Provider::Shm);
    fails_with(
        chosen(&shm, &altered(&offer, "shm_scope", json!("elsewhere"))),
        "one host",
    );
    fails_with(
        chosen(&shm, &Offer::new(&tcp()).unwrap()),
        "the sender offers tcp, and the receiver shm",
    );
}

#[test]
fn media_is_in_the_clear_only_if_an_end_asks_and_neither_forbids() {
    let chosen = |sending: LinkOptions, receiving: LinkOptions| {
        let (receiver, invitation) = Receiver::listen(&receiving, &Offer::new(&sending)?)?;
        let sender = Sender::connect(&sending, &invitation)?;
        sender.wait_connected(DEADLINE)?;
        assert_eq!(sender.status().provider, receiver.status().provider);
        Ok(invitation.provider())
    };
    let stream = || patient().provider(Transport::Stream);
    assert_eq!(chosen(patient(), patient()).unwrap(), Transport::Stream);
    assert_eq!(chosen(auto(), stream()).unwrap(), Transport::Stream);
    assert_eq!(chosen(tcp(), patient()).unwrap(), Provider::Tcp);
    assert_eq!(chosen(patient(), tcp()).unwrap(), Provider::Tcp);
    fails_with(chosen(stream(), tcp()), "no provider in common");
    fails_with(chosen(tcp(), stream()), "no provider in common");
    let (_receiver, invitation) = listen(&tcp()).unwrap();
    fails_with(Sender::connect(&stream(), &invitation), "may not use");
}

#[test]
fn only_the_invited_sender_gets_the_stream_and_only_once() {
    let (receiver, invitation) = listen(&patient()).unwrap();
    let json = serde_json::to_value(&invitation).unwrap();
    assert!(!format!("{invitation:?}").contains(json["stream"]["token"].as_str().unwrap()));
    let connect = |invitation| Sender::connect(&patient(), invitation).unwrap();

    let forged = altered(
        &invitation,
        "stream/token",
        json!("0123456789abcdef0123456789abcdef"),
    );
    fails_with(connect(&forged).wait_connected(DEADLINE), "token");
    assert_eq!(receiver.status().state, LinkState::Connecting);
    let sender = connect(&invitation);
    sender.wait_connected(DEADLINE).unwrap();
    fails_with(
        connect(&invitation).wait_connected(DEADLINE),
        "cannot connect",
    );
    assert_eq!(
        [sender.status().state, receiver.status().state],
        [LinkState::Up, LinkState::Up]
    );
}

#[test]
fn either_end_can_dial_every_lane_to_a_shared_port() {
    let listener = Listener::bind(ListenOptions::new("127.0.0.1:0")).unwrap();
    let (dialer, three) = (
        || Dialer::new(listener.address().into()),
        patient().lanes(3),
    );
    let pulled = (
        Sender::accept(&patient(), &listener, "a"),
        Receiver::dial(&three, dialer(), "a"),
    );
    let pushed = (
        Sender::dial(&patient(), dialer(), "b"),
        Receiver::accept(&three, &listener, "b"),
    );
    for (sender, receiver) in [pulled, pushed] {
        let (sender, receiver) = (sender.unwrap(), receiver.unwrap());
        eventually("the receiver's lanes", || {
            [sender.status().lanes, receiver.status().lanes] == [3; 2]
        });
        let (source, target, picture) =
            (Host::new(), Host::new(), video(1920, 54, PixelFormat::V210));
        let writer = source.domain.grain_writer(&picture, &slots(4)).unwrap();
        let replica = target.domain.writer(&picture, &slots(4)).unwrap();
        let _outgoing = sender.add(
            source.domain.reader(picture.id()).unwrap(),
            SendOptions::new(),
        );
        let _incoming = receiver.add(replica, ReceiveOptions::new());
        pass_grains(
            &writer,
            &target.domain.grain_reader(picture.id()).unwrap(),
            0..6,
        );
    }
}

#[test]
fn bad_options_and_invitations_are_refused() {
    fails_with(listen(&tcp().lanes(0)), "from 1 to 16");
    fails_with(listen(&patient().lanes(17)), "from 1 to 16");
    fails_with(listen(&patient().dscp(64)), "from 0 to 63");
    fails_with(listen(&patient().max_rate(0)), "more than 0");

    let (_receiver, invitation) = listen(&tcp()).unwrap();
    fails_with(
        Sender::connect(&tcp(), &altered(&invitation, "version", json!(1))),
        "upgrade",
    );
    fails_with(
        Sender::connect(&tcp(), &altered(&invitation, "ofi/lanes", json!(1000))),
        "1000 lanes",
    );
    fails_with(
        Sender::connect(&patient().provider(Provider::Shm), &invitation),
        "may not use",
    );
    let shm = altered(&invitation, "ofi/provider", json!("shm"));
    fails_with(Sender::connect(&patient(), &shm), "does not suit");
    let shm = altered(
        &shm,
        "ofi/location",
        json!({"endpoints": [b"fi_ns://some-other-file\0".as_slice()]}),
    );
    fails_with(Sender::connect(&patient(), &shm), "not that of a link");
}

#[test]
fn only_the_invited_sender_connects_and_only_once() {
    let (receiver, invitation) = listen(&tcp().lanes(2)).unwrap();
    let secret = serde_json::to_value(&invitation).unwrap()["ofi"]["secret"]
        .to_string()
        .replace(',', ", ");
    assert!(!format!("{invitation:?}").contains(&secret[1..secret.len() - 1]));

    let address = invitation.address().unwrap();
    let _silent = TcpStream::connect(address).unwrap();
    TcpStream::connect(address)
        .unwrap()
        .write_all(b"GET / HTTP/1.0\r\n\r\n")
        .unwrap();
    let stranger = Sender::connect(
        &tcp(),
        &altered(&invitation, "ofi/secret", json!(vec![7; 16])),
    )
    .unwrap();
    fails_with(stranger.wait_connected(DEADLINE), "refused");
    assert_eq!(receiver.status().state, LinkState::Connecting);

    let sender = Sender::connect(&tcp(), &invitation).unwrap();
    sender.wait_connected(DEADLINE).unwrap();
    fails_with(
        Sender::connect(&tcp(), &invitation)
            .unwrap()
            .wait_connected(DEADLINE),
        "refused",
    );
    assert_eq!(
        (sender.status().state, receiver.status().state),
        (LinkState::Up, LinkState::Up)
    );
}

#[test]
fn a_receiver_that_nobody_connects_to_gives_up() {
    let (receiver, _) = listen(&tcp().connect_timeout(Duration::from_millis(50))).unwrap();
    fails_with(receiver.wait_connected(DEADLINE), "no connection over tcp");
}

#[test]
fn the_port_range_and_the_advertised_address_are_kept() {
    for on in [patient, tcp] {
        let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let first = taken.local_addr().unwrap().port();
        fails_with(listen(&on().ports(first..=first)), "no port from");

        let advertised = Ipv4Addr::new(127, 0, 0, 9).into();
        let (_receiver, invitation) =
            listen(&on().ports(first..=first + 100).advertise(advertised)).unwrap();
        let address = invitation.address().unwrap();
        assert!(
            address.ip() == advertised && (first + 1..=first + 100).contains(&address.port()),
            "{address}"
        );
    }
}

#[test]
fn thirty_two_links_are_set_up_at_once() {
    let (source, definition) = (Host::new(), small_video());
    let writer = source.domain.grain_writer(&definition, &slots(4)).unwrap();
    write_grain(&writer, 1);
    let connect = || {
        let (link, target) = (Link::new(&tcp()), Host::new());
        let _handles = link.carry(
            &source,
            &Arc::new(target.domain.writer(&definition, &slots(4)).unwrap()),
        );
        expect_grain(&target.domain.grain_reader(definition.id()).unwrap(), 1);
    };
    thread::scope(|scope| (0..32).for_each(|_| drop(scope.spawn(connect))));
}

#[test]
fn a_source_of_another_shape_is_refused_at_both_ends() {
    let rig = Rig::new(&patient());
    let at_25 = Definition::video(1280, 720, Rate::hz(25)).build().unwrap();
    let pairs = [
        (
            video(1920, 1080, PixelFormat::V210),
            video(1280, 720, PixelFormat::V210),
            "1080 slices of 5120 bytes at the source",
        ),
        (at_25, video(1280, 720, PixelFormat::V210), "25/1"),
        (audio(2), audio(8), "8 channels"),
        (audio(2), small_video(), "audio"),
    ];
    for (source, target, difference) in pairs {
        let _writer = rig
            .source
            .domain
            .writer(
                &source,
                &WriterOptions::new().history(Duration::from_millis(40)),
            )
            .unwrap();
        let replica = rig
            .target
            .domain
            .writer(
                &target.with_id(source.id()),
                &WriterOptions::new().history(Duration::from_millis(40)),
            )
            .unwrap();
        let outgoing = rig
            .link
            .sender
            .add(
                rig.source.domain.reader(source.id()).unwrap(),
                SendOptions::new(),
            )
            .unwrap();
        let incoming = rig
            .link
            .receiver
            .add(replica, ReceiveOptions::new())
            .unwrap();
        let reason = rig.link.receiver_events.next_end();
        assert!(
            matches!(&reason, End::Refused(text) if text.contains(difference)),
            "{reason}"
        );
        let ended = FlowState::Ended(reason);
        assert_eq!(
            [incoming.status().state, outgoing.status().state],
            [ended.clone(), ended]
        );
    }
}

#[test]
fn the_sender_hears_of_requests_and_can_refuse_them() {
    let (rig, definition) = (Rig::new(&patient()), small_video());
    let replica = Arc::new(rig.target.domain.writer(&definition, &slots(2)).unwrap());
    let _incoming = rig
        .link
        .receiver
        .add(replica.clone(), ReceiveOptions::new())
        .unwrap();
    fails_with(
        rig.link
            .receiver
            .add(replica.clone(), ReceiveOptions::new()),
        "already on this link",
    );
    assert_eq!(
        rig.link.sender_events.next(),
        Event::Requested {
            flow: definition.id()
        }
    );

    rig.link.sender.refuse(
        definition.id(),
        format!("not \x1b[2J here{}", "é".repeat(20_000)),
    );
    let End::Refused(text) = rig.link.receiver_events.next_end() else {
        panic!("not refused")
    };
    assert!(
        text.starts_with("not \u{fffd}[2J hereé") && text.len() < 1100,
        "{text}"
    );

    drop(
        rig.link
            .receiver
            .add(replica, ReceiveOptions::new())
            .unwrap(),
    );
    assert_eq!(rig.link.sender_events.next_end(), End::Closed);
}

#[test]
fn the_survey_finds_tcp_and_shm() {
    let found = survey(None).unwrap();
    let has = |provider, address| {
        found
            .interfaces
            .iter()
            .any(|one| (one.provider, one.address) == (provider, address))
    };
    assert!(
        has(Provider::Tcp, Some(Ipv4Addr::LOCALHOST.into())) && has(Provider::Shm, None),
        "{found:?}"
    );
}
