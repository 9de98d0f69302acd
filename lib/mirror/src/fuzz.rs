//! The invariants of what this crate parses, for property tests and fuzzers. No socket is opened.

use std::collections::BTreeSet;
use std::io::Cursor;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use grainline::text::acts_on_terminal;
use grainline::{Definition, Domain, FlowId, Rate, WriterOptions};
use grainline_property::{Target, assert_printable};
use grainline_test_support::TempDomain;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::catalog::Scanner;
use crate::http::{Client, Handler, StatusSource, serve};
use crate::messages::{Carrier, FromPuller, FromServer, Subscription};
use crate::pull::Listing;
use crate::serve::State;
use crate::{ApiOptions, MediaOptions, Selection, Token};

/// All that a client beyond loopback sends on one plain HTTP connection.
pub const API: Target = Target {
    seeds: requests,
    check: check_answers,
};

/// Lines that are taken as the messages of a server, and as those of a puller.
pub const SESSION: Target = Target {
    seeds: messages,
    check: |input| from_server(input) | read(input, |_: FromPuller| {}),
};

const ID: FlowId = FlowId::from_bytes([0x42; 16]);
const TOKEN: &str = "abracadabra";
const MONITOR_TOKEN: &str = "sesame";
const LABEL: &str = "Camera \u{9b}2J\u{202e}";

/// A server with one flow and one link. Its domain is gone, which only `/readyz` notices.
static STATE: LazyLock<Arc<State>> = LazyLock::new(|| {
    let directory = TempDomain::new();
    let domain = Domain::open(&directory).unwrap();
    let definition = Definition::ancillary(Rate::hz(50)).id(ID).label(LABEL);
    let _writer = domain.writer(&definition.build().unwrap(), &WriterOptions::new());
    let catalog = Scanner::new(domain.clone()).unwrap().catalog().clone();
    let state = State::new(domain, MediaOptions::default(), catalog);
    state.links.add("Camera room".into());
    Arc::new(state)
});

fn requests() -> Vec<Vec<u8>> {
    let get = |path: &str| {
        let header = format!("Authorization: Bearer {MONITOR_TOKEN}");
        format!("GET {path} HTTP/1.1\r\nHost: a\r\n{header}\r\n\r\n")
    };
    let flow = format!("/v1/flows/{ID}");
    let mut seeds = Vec::from(["/", "/v1/flows", &flow, "/v1/links", "/metrics"].map(get));
    seeds.push(
        ["/healthz", "/readyz", &flow, "/v1/session"]
            .map(get)
            .concat(),
    );
    seeds.push(get("/") + &get("/v1/flows").replace(MONITOR_TOKEN, TOKEN));
    seeds.into_iter().map(String::into_bytes).collect()
}

/// Nothing is told without the monitor token, no token is told, and no answer steers a terminal.
fn check_answers(input: &[u8]) -> bool {
    let options = ApiOptions::new("")
        .token(Token::new(TOKEN).unwrap())
        .monitor_token(Token::new(MONITOR_TOKEN).unwrap());
    let handler = Handler::new(options, STATE.clone());
    let client = Client {
        address: ([192, 0, 2, 1], 1).into(),
        encrypted: false,
    };
    let mut output = Vec::new();
    let stream = tokio::io::join(Cursor::new(input), &mut output);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    (runtime.enable_time().build().unwrap()).block_on(serve(stream, client, &handler));

    let output = String::from_utf8(output).unwrap();
    let tells = |words: &[&str]| words.iter().any(|word| output.contains(word));
    let has_token = String::from_utf8_lossy(input).contains(MONITOR_TOKEN);
    assert!(has_token || !tells(&["Camera", "grainline_"]));
    assert!(!tells(&[TOKEN, MONITOR_TOKEN, " 500 "]));
    assert!(!output.contains(|c| c > ' ' && acts_on_terminal(c)));
    output.starts_with("HTTP/1.1 200")
}

fn line(message: &impl Serialize) -> Vec<u8> {
    [serde_json::to_vec(message).unwrap(), vec![b'\n']].concat()
}

fn messages() -> Vec<Vec<u8>> {
    let flow = STATE.catalog()[&ID].clone();
    let server = [
        FromServer::Welcome {
            carrier: Carrier::Stream("link/1".into()),
            domain: "a".into(),
            has_rdma: false,
        },
        FromServer::Flow { flow: flow.clone() },
        FromServer::Listed,
        FromServer::Gone { id: ID },
        FromServer::Flow { flow },
        FromServer::LinkFailed {
            reason: LABEL.into(),
        },
    ];
    let mut seeds = Vec::from(server.each_ref().map(line));
    seeds.push(seeds.concat());
    seeds.push(line(&FromPuller::Subscribe(Subscription {
        selection: Selection::none().flow(ID).group("a:b").name("c"),
        timeout: Duration::from_secs(1),
        ..Subscription::default()
    })));
    seeds
}

/// Hands on each message, which must survive being written again. Says whether all were sound.
fn read<T: Serialize + DeserializeOwned>(input: &[u8], mut handle: impl FnMut(T)) -> bool {
    input.split_inclusive(|&byte| byte == b'\n').all(|text| {
        let message = serde_json::from_slice(text).inspect(|message| {
            let written = line(message);
            let again: T = serde_json::from_slice(&written).unwrap();
            assert_eq!(line(&again), written);
        });
        message.map(&mut handle).is_ok()
    })
}

/// The listing holds exactly the flows that were not withdrawn, and no failure steers a terminal.
fn from_server(input: &[u8]) -> bool {
    let (mut listing, mut expected) = (Listing::default(), BTreeSet::new());
    read(input, |message: FromServer| {
        let added = match &message {
            FromServer::Flow { flow } => Some(flow.summary.id),
            _ => None,
        };
        if let FromServer::Gone { id } = &message {
            expected.remove(id);
        }
        match listing.apply(message) {
            Ok(()) => expected.extend(added),
            Err(failure) => assert_printable(&failure),
        }
        assert!(listing.catalog.keys().eq(&expected));
    })
}

#[test]
fn requests_keep_their_invariants() {
    API.test(1000);
}

#[test]
fn messages_keep_their_invariants() {
    SESSION.test(2000);
}
