//! The invariants of a server's API, for property tests and fuzzers.

use std::sync::{Arc, LazyLock};

use grainline::raw::acts_on_terminal;
use grainline::{Definition, Domain, FlowId, Rate, WriterOptions};
use grainline_fabric::LinkOptions;
use grainline_property::Target;
use grainline_test_support::TempDomain;
use tokio::sync::watch;

use super::service::ServerApi;
use super::state::State;
use crate::Token;
use crate::catalog::Scanner;
use crate::http::fuzz::converse;
use crate::protocol::{SESSION_PATH, UPGRADE};

/// All that a client sends on one connection.
pub const API: Target = Target { seeds, check };

const ID: FlowId = FlowId::from_bytes([0x42; 16]);
const TOKEN: &str = "sesame";
const LABEL: &str = "Camera \u{9b}2J\u{202e}";

/// A server with one flow and one link. Its domain is gone, which only `/readyz` notices.
static STATE: LazyLock<Arc<State>> = LazyLock::new(|| {
    let directory = TempDomain::new();
    let domain = Domain::open(&directory).unwrap();
    let definition = Definition::ancillary(Rate::hz(50))
        .id(ID)
        .label(LABEL)
        .build();
    let _writer = domain
        .writer(&definition.unwrap(), &WriterOptions::new())
        .unwrap();
    let scanner = Scanner::new(domain.clone()).unwrap();
    let (_, catalog) = watch::channel(scanner.catalog().clone());
    let state = State::new(domain, LinkOptions::new(), catalog);
    state.claim("Camera room".into());
    Arc::new(state)
});

fn seeds() -> Vec<Vec<u8>> {
    let get = |path: &str| {
        let headers = format!("Authorization: Bearer {TOKEN}\r\nUpgrade: {UPGRADE}");
        format!("GET {path} HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n").into_bytes()
    };
    let flow = format!("/v1/flows/{ID}");
    let paths = [
        "/",
        "/healthz",
        "/v1/flows",
        &flow,
        "/v1/links",
        "/metrics",
        SESSION_PATH,
    ];
    let mut seeds: Vec<_> = paths.map(get).into();
    seeds.push([get("/healthz"), get("/readyz"), get(&flow)].concat());
    seeds
}

/// Nothing is told without the token, the token is never told, and no answer can steer a terminal.
fn check(input: &[u8]) -> bool {
    let service = Arc::new(ServerApi::new(STATE.clone()));
    let output = converse(service, Token::new(TOKEN).unwrap(), input);
    let output = String::from_utf8(output).unwrap();
    let has_token = String::from_utf8_lossy(input).contains(TOKEN);
    let told = ["Camera", "grainline_", " 101 "];
    assert!(has_token || !told.iter().any(|word| output.contains(word)));
    assert!(!output.contains(TOKEN) && !output.contains(" 500 "));
    assert!(!output.contains(|c| c > ' ' && acts_on_terminal(c)));
    output.starts_with("HTTP/1.1 200") || output.starts_with("HTTP/1.1 101")
}

#[test]
fn requests_keep_their_invariants() {
    API.test(1000);
}
