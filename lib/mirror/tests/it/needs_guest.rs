//! The real `verbs` provider, on Soft-RoCE inside `tests/verbs-guest`.

use grainline::{Definition, Rate};
use grainline_mirror::LinkState;
use grainline_test_support::grainline;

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
