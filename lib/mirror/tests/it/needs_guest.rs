//! The real `verbs` provider, on Soft-RoCE inside `tests/verbs-guest`.

use std::time::Duration;

use grainline::{Definition, Rate};
use grainline_mirror::LinkState;
use grainline_session::{Dialer, ListenOptions, Listener, Service, Session};
use grainline_test_support::{DEADLINE, grainline};
use serde_json::Value;

use crate::doctor::{assert_found, findings};
use crate::support::{End, PATIENT, Producer, Replication, Watcher, rig, serve_command};

fn address() -> String {
    std::env::var("VERBS_GUEST_ADDRESS").expect("this test runs inside tests/verbs-guest")
}

#[test]
#[ignore = "needs the verbs guest"]
fn verbs_is_negotiated_and_outlasts_a_restart_of_either_end() {
    let (source, target) = (rig(), rig());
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
            &[
                "--all",
                "--provider",
                "auto",
                "--lanes",
                lanes,
                PATIENT[0],
                PATIENT[1],
            ],
        )
    };
    let mut puller = pull(&server, "1");
    let replicas = flows
        .each_ref()
        .map(|flow| Watcher::open(&target, flow.id()));
    let flows_on_verbs = |puller: &End| {
        let link = puller.link_in(LinkState::Up);
        assert_eq!(link.provider.unwrap(), "verbs");
        assert!(link.adapters[0].starts_with("rxe"), "{:?}", link.adapters);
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

/// Relays one session after another to `server`, spoiling each invitation to `verbs`.
fn spoil_verbs(server: &str) -> (String, Service) {
    let relay = Listener::bind(ListenOptions::new(format!("{}:0", address())).no_auth()).unwrap();
    let dialer = Dialer::new(server.parse().unwrap());
    let service = relay.service("replication/2", move |puller| {
        let dialer = dialer.clone();
        std::thread::spawn(move || -> grainline_session::Result<()> {
            let puller: Session<Value, Value> = puller.into_session(None);
            let server = dialer.dial("replication/2")?.wait(DEADLINE).unwrap()?;
            let server: Session<Value, Value> = server.into_session(None);
            loop {
                for (from, to) in [(&puller, &server), (&server, &puller)] {
                    if let Some(mut message) = from.recv_timeout(Duration::from_millis(10))? {
                        if message["invitation"]["provider"] == "verbs" {
                            message["invitation"]["lanes"] = 0.into();
                        }
                        to.send(message)?;
                    }
                }
            }
        });
    });
    (relay.address().to_string(), service)
}

#[test]
#[ignore = "needs the verbs guest"]
fn tcp_is_tried_when_verbs_does_not_connect() {
    let (source, target) = (rig(), rig());
    let server = End::start(serve_command(&source, &format!("{}:0", address())).arg("--no-auth"));
    let (relay, _service) = spoil_verbs(&server.address);
    let arguments = ["--all", "--provider", "auto", PATIENT[0], PATIENT[1]];
    let mut puller = target.pull(&relay, &arguments);
    puller.process.wait_for_stderr("verbs did not connect");
    assert_eq!(puller.link_in(LinkState::Up).provider.unwrap(), "tcp");
}
