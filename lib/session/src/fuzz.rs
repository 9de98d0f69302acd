//! The invariants of what is parsed before authentication, for property tests and fuzzers.

use futures_util::FutureExt;
use grainline_property::{Target, assert_printable};
use tokio::io::{join, sink};

use crate::Token;
use crate::authenticate::{challenge, malformed, request};

/// All that a stranger sends inside TLS, as a client and as a server. Each input is also tried
/// behind its length, which few edits would keep right.
pub const HANDSHAKE: Target = Target {
    seeds,
    check: |input| {
        check(input);
        check(&[&(input.len() as u32).to_be_bytes(), input].concat())
    },
};

/// What each end really sends, to a peer that then falls silent.
fn seeds() -> Vec<Vec<u8>> {
    let token = Token::generate();
    let (mut from_server, mut from_client) = (Vec::new(), Vec::new());
    let mut stream = join(&b""[..], &mut from_server);
    challenge(&mut stream, &[0; 32], Some(&token)).now_or_never();
    let mut stream = join(&from_server[..], &mut from_client);
    request(&mut stream, &[0; 32], Some(&token), false, "flows").now_or_never();
    vec![from_server.split_off(4), from_client.split_off(4)]
}

/// Nobody gets in without the token, and no error can steer a terminal.
fn check(input: &[u8]) -> bool {
    let token = Token::generate();
    let (mut to_server, mut to_client) = (join(input, sink()), join(input, sink()));
    let server = challenge(&mut to_server, &[0; 32], Some(&token)).now_or_never();
    let client = request(&mut to_client, &[0; 32], Some(&token), false, "flows").now_or_never();
    let errors = [server.unwrap().err(), client.unwrap().err()];
    let errors = errors.map(|error| error.expect("a stranger was let in").to_string());
    errors.iter().for_each(assert_printable);
    // One end understood it, and the other did not.
    errors[0] != errors[1] && errors.contains(&malformed().to_string())
}

#[test]
fn a_handshake_keeps_its_invariants() {
    HANDSHAKE.test(300);
}
