//! RDMA adapters, as the strict libfabric poses them.

use grainline_mirror::LinkState;
use grainline_strict_libfabric::Profile;

use crate::support::{End, PATIENT, Replication, rig, serve_command};

#[test]
fn named_adapters_are_used_and_reported() {
    Profile::Verbs.run("", || {
        let (source, target) = (rig(), rig());
        let server = End::start(&mut serve_command(&source, "127.0.0.1:0"));
        let named = "--all --provider verbs --interface strict0 --interface 127.0.0.2";
        let arguments: Vec<_> = named.split(' ').chain(PATIENT).collect();
        let link = (target.pull(&server.address, &arguments)).link_in(LinkState::Up);
        assert_eq!(link.adapters, ["strict0", "strict1"]);
    });
}

#[test]
fn tcp_is_tried_when_verbs_connects_and_carries_nothing() {
    Profile::Verbs.run("mtu", || {
        let (source, target) = (rig(), rig());
        let server = End::start(&mut serve_command(&source, "127.0.0.1:0"));
        let mut puller = target.pull(
            &server.address,
            &["--all", "--provider", "auto", PATIENT[0], "3s"],
        );
        let warning = puller.process.wait_for_stderr("verbs did not connect");
        assert_eq!(puller.link_in(LinkState::Up).provider.unwrap(), "tcp");
        assert!(puller.process.stderr().contains("MTU"), "{warning}");
    });
}
