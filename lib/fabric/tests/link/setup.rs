//! Negotiation, invitations and refusals.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use grainline::{Definition, PixelFormat, Rate, WriterOptions};
use grainline_fabric::*;
use grainline_test_support::DEADLINE;
use serde_json::{Value, json};

use crate::rig::*;

fn listen(options: &LinkOptions) -> Result<(Receiver, Invitation)> {
    Receiver::listen(options, &Offer::new(&patient()).unwrap())
}

fn altered<T: serde::Serialize + serde::de::DeserializeOwned>(
    value: &T,
    key: &str,
    new: Value,
) -> T {
    let mut json = serde_json::to_value(value).unwrap();
    json[key] = new;
    serde_json::from_value(json).unwrap()
}

#[track_caller]
fn fails_with<T: std::fmt::Debug>(result: Result<T>, text: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(text), "{error}");
}

#[test]
fn the_best_common_provider_is_chosen() {
    let offer = Offer::new(&patient().exclude(Provider::Efa).exclude(Provider::Verbs)).unwrap();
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
            &altered(&offer, "providers", json!(["warp", "shm"]))
        )
        .unwrap(),
        Provider::Shm
    );
    assert_eq!(
        chosen(&patient(), &altered(&offer, "version", json!(2))).unwrap(),
        Provider::Tcp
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
fn bad_options_and_invitations_are_refused() {
    fails_with(listen(&tcp().lanes(0)), "from 1 to 16");
    fails_with(listen(&tcp().lanes(17)), "from 1 to 16");

    let (_receiver, invitation) = listen(&tcp()).unwrap();
    fails_with(
        Sender::connect(&tcp(), &altered(&invitation, "version", json!(2))),
        "version 2",
    );
    fails_with(
        Sender::connect(&tcp(), &altered(&invitation, "lanes", json!(1000))),
        "1000 lanes",
    );
    fails_with(
        Sender::connect(&patient().provider(Provider::Shm), &invitation),
        "may not use",
    );
    let shm = altered(&invitation, "provider", json!("shm"));
    fails_with(Sender::connect(&patient(), &shm), "does not suit");
    let shm = altered(
        &shm,
        "location",
        json!({"endpoints": [b"fi_ns://some-other-file\0".as_slice()]}),
    );
    fails_with(Sender::connect(&patient(), &shm), "not that of a link");
}

#[test]
fn only_the_invited_sender_connects_and_only_once() {
    let (receiver, invitation) = listen(&tcp().lanes(2)).unwrap();
    let secret = serde_json::to_value(&invitation).unwrap()["secret"]
        .to_string()
        .replace(',', ", ");
    assert!(!format!("{invitation:?}").contains(&secret[1..secret.len() - 1]));

    let address = invitation.address().unwrap();
    let _silent = TcpStream::connect(address).unwrap();
    TcpStream::connect(address)
        .unwrap()
        .write_all(b"GET / HTTP/1.0\r\n\r\n")
        .unwrap();
    let stranger =
        Sender::connect(&tcp(), &altered(&invitation, "secret", json!(vec![7; 16]))).unwrap();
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
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let first = taken.local_addr().unwrap().port();
    fails_with(listen(&tcp().ports(first..=first)), "no port from");

    let advertised = Ipv4Addr::new(127, 0, 0, 9).into();
    let (_receiver, invitation) =
        listen(&tcp().ports(first..=first + 100).advertise(advertised)).unwrap();
    let address = invitation.address().unwrap();
    assert!(
        address.ip() == advertised && (first + 1..=first + 100).contains(&address.port()),
        "{address}"
    );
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
    let rig = Rig::new(&tcp());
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
    let (rig, definition) = (Rig::new(&tcp()), small_video());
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
