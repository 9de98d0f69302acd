//! The invariants of the ranks' messages, for property tests and fuzzers.

use grainline_property::{Target, assert_printable};

use super::door::objection;
use super::settings::Identity;
use super::wire::{Hello, Inbox, Message, Seat, Table, VERSION};
use crate::cause::{CauseCell, Kind};
use crate::error::{Error, printable};
use crate::topology::Topology;

/// All that one rank can say to another, from its first word.
pub const RENDEZVOUS: Target = Target { seeds, check };

const SIZE: usize = 3;
const TOKEN: &str = "sesame";

fn line(message: &Message) -> Vec<u8> {
    [serde_json::to_vec(message).unwrap(), vec![b'\n']].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let hello = Hello {
        version: VERSION,
        token: TOKEN.into(),
        name: "mix".into(),
        epoch: 1,
        rank: 2,
        size: SIZE,
        host: 7,
        port: 4000,
    };
    let seats = [(7, "127.0.0.1:1"), (8, "[::1]:2"), (7, "127.0.0.1:3")];
    let seats = seats.map(|(host, address)| Seat {
        host,
        address: address.parse().unwrap(),
    });
    let messages = [
        Message::Hello(hello),
        Message::Refused {
            reason: "no".into(),
            retry: true,
        },
        Message::Absent(vec![1, 2]),
        Message::Table(Table {
            session: 5,
            secret: TOKEN.into(),
            seats: seats.into(),
        }),
        Message::Ready,
        Message::Round {
            note: r#"{"Ok":1}"#.into(),
            private: "null".into(),
        },
        Message::Ended {
            exchange: 1,
            cause: Kind::TimedOut.of(1),
            completed: 9,
        },
        Message::Out(Kind::Lost.of(2)),
        Message::Heartbeat { mark: 1 << 32 },
    ];
    let mut seeds: Vec<_> = messages.iter().map(line).collect();
    seeds.push(seeds.concat());
    seeds
}

fn check(mut input: &[u8]) -> bool {
    let mut inbox = Inbox::new(SIZE);
    loop {
        match inbox.receive(&mut input) {
            Ok(message) => check_message(&message.unwrap()),
            Err(error) => {
                assert_printable(&error);
                assert!(!error.to_string().contains(TOKEN));
                return error.kind() == std::io::ErrorKind::UnexpectedEof;
            }
        }
    }
}

fn check_message(message: &Message) {
    let written = line(message);
    let again = Inbox::new(SIZE).trusted().receive(&mut &written[..]);
    assert_eq!(line(&again.unwrap().unwrap()), written);
    match message {
        Message::Hello(hello) => check_hello(hello),
        Message::Refused { reason, .. } => assert_printable(&format!(": {}", printable(reason))),
        Message::Absent(ranks) => {
            assert!(!ranks.is_empty() && ranks.iter().all(|&rank| rank < SIZE));
            assert_printable(&Error::TimedOut {
                ranks: ranks.clone(),
            });
        }
        Message::Table(table) => {
            let hosts: Vec<_> = table.seats.iter().map(|seat| seat.host).collect();
            assert_eq!(Topology::from_hosts(&hosts).size(), SIZE);
        }
        // Callers index their own tables with the rank that an error names.
        Message::Ended { cause, .. } | Message::Out(cause) => {
            let cell = CauseCell::default();
            assert!(cell.post(*cause) && cell.get() == Some(*cause));
            assert!(Error::from(*cause).rank() < Some(SIZE));
        }
        Message::Ready | Message::Round { .. } | Message::Heartbeat { .. } => {}
    }
}

/// Only a rank of this group is let in, and one without the token learns nothing about it.
fn check_hello(hello: &Hello) {
    let identity = Identity {
        name: "mix".into(),
        epoch: 1,
        rank: 0,
        size: SIZE,
    };
    match objection(&identity, TOKEN, hello) {
        None => {
            assert_eq!((&*hello.token, &*hello.name), (TOKEN, "mix"));
            assert_eq!((hello.version, hello.epoch, hello.size), (VERSION, 1, SIZE));
            assert!((1..SIZE).contains(&hello.rank));
        }
        Some((reason, _)) => {
            assert_printable(&reason);
            assert!(hello.token == TOKEN || reason.starts_with("the token is wrong"));
        }
    }
}

#[test]
fn messages_keep_their_invariants() {
    RENDEZVOUS.test(3000);
}
