//! The real `verbs` provider, on Soft-RoCE inside `tests/verbs-guest`.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use grainline::{Definition, Rate};
use grainline_mirror::LinkState;
use grainline_test_support::grainline;

use crate::doctor::{assert_found, findings};
use crate::support::{End, PATIENT, Producer, Site, Watcher, serve_command};

fn address() -> String {
    std::env::var("VERBS_GUEST_ADDRESS").expect("this test runs inside tests/verbs-guest")
}

#[test]
#[ignore = "needs the verbs guest"]
fn verbs_is_negotiated_and_outlasts_a_restart_of_either_end() {
    let (source, target) = (Site::new(), Site::new());
    // Emulation is slow.
    let flows = [
        Definition::video(96, 30, Rate::hz(10)),
        Definition::audio(2, Rate::hz(4800)),
    ]
    .map(|flow| flow.build().unwrap());
    let _producer = Producer::start(&source, &flows);
    let serve = |address: &str| End::start(serve_command(&source, address).arg("--no-auth"));
    let mut server = serve(&format!("{}:0", address()));
    let pull = |server: &End, lanes| {
        target.pull(
            &server.address,
            &["--all", "--lanes", lanes, PATIENT[0], PATIENT[1]],
        )
    };
    let mut puller = pull(&server, "1");
    let replicas = flows
        .each_ref()
        .map(|flow| Watcher::open(&target, flow.id()));
    let flows_on_verbs = |puller: &End| {
        assert_eq!(puller.link_in(LinkState::Up).provider.unwrap(), "verbs");
        replicas.iter().for_each(Watcher::sees_fresh_media);
    };
    flows_on_verbs(&puller);

    server.process.kill();
    puller.link_in(LinkState::Broken);
    let server = serve(&server.address);
    flows_on_verbs(&puller);

    puller.process.kill();
    flows_on_verbs(&pull(&server, "4"));

    let found = findings(grainline().arg("doctor"));
    assert_found(&found, "ok rdma: rxe0 port 1 is ACTIVE");
    assert_found(&found, "ok provider: verbs on");
}

/// Relays control connections to `server`, spoiling each invitation to `verbs`.
fn spoil_verbs(server: String) -> String {
    let relay = TcpListener::bind((address(), 0)).unwrap();
    let address = relay.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for puller in relay.incoming().flatten() {
            let mut server = TcpStream::connect(&server).unwrap();
            let (mut from, mut to) = (server.try_clone().unwrap(), puller.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            for mut line in BufReader::new(puller).split(b'\n').map_while(Result::ok) {
                if line.windows(7).any(|word| word == b"\"verbs\"") {
                    line = String::from_utf8(line)
                        .unwrap()
                        .replace("\"lanes\":1", "\"lanes\":0")
                        .into();
                }
                line.push(b'\n');
                let _ = server.write_all(&line);
            }
            let _ = server.shutdown(std::net::Shutdown::Both);
        }
    });
    address
}

#[test]
#[ignore = "needs the verbs guest"]
fn tcp_is_tried_when_verbs_does_not_connect() {
    let (source, target) = (Site::new(), Site::new());
    let server = End::start(serve_command(&source, &format!("{}:0", address())).arg("--no-auth"));
    let mut puller = target.pull(
        &spoil_verbs(server.address.clone()),
        &["--all", PATIENT[0], PATIENT[1]],
    );
    puller.process.wait_for_stderr("verbs did not connect");
    assert_eq!(puller.link_in(LinkState::Up).provider.unwrap(), "tcp");
}
