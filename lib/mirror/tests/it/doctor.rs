//! `grainline doctor`.

use std::process::Command;

use grainline_strict_libfabric::Profile;
use grainline_test_support::{grainline, run};
use serde_json::Value;

use crate::support::{End, PATIENT, Producer, Replication, Watcher, rig, serve_command, video};

/// Each finding as `level check: message`, having checked that each fault has a remedy.
pub fn findings(doctor: &mut Command) -> Vec<String> {
    let report: Value = serde_json::from_str(&run(doctor.arg("--json")).success().text()).unwrap();
    let line = |finding: &Value| {
        assert_eq!(
            finding["level"] == "ok",
            finding["remedy"].is_null(),
            "{finding}"
        );
        let [level, check, message] =
            ["level", "check", "message"].map(|key| finding[key].as_str().unwrap());
        format!("{level} {check}: {message}")
    };
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

#[track_caller]
pub fn assert_found(findings: &[String], text: &str) {
    assert!(
        findings.iter().any(|line| line.contains(text)),
        "no {text:?} in {findings:#?}"
    );
}

#[test]
fn every_check_is_made() {
    let host = rig();
    let found =
        findings(grainline().args(["doctor", "--domain", host.domain.arg(), "--backend", "test"]));
    for text in [
        "is on tmpfs",
        " tai: ",
        " memlock: ",
        " rdma: ",
        "ok libfabric: version",
        "ok provider: tcp on",
        "ok cuda: ",
    ] {
        assert_found(&found, text);
    }
    assert_found(
        &found,
        "note peer-access: device 0 cannot map the memory of device 2, 3",
    );
}

#[test]
fn faults_come_with_remedies() {
    let found = findings(
        grainline()
            .args(["doctor", "--domain", "/proc", "--backend", "absent"])
            .env("GRAINLINE_LIBFABRIC", "/absent"),
    );
    for text in [
        "warning domain: /proc is not on tmpfs",
        " libfabric: ",
        "note cuda: ",
    ] {
        assert_found(&found, text);
    }
    let missing = run(grainline().args(["doctor", "--domain", "/absent"])).failure_with("failed");
    assert!(missing.text().contains("mkdir"));
}

#[test]
fn each_provider_and_payload_is_tried_against_a_server_whose_flows_go_on() {
    let (source, target, flow) = (rig(), rig(), video());
    let _producer = Producer::start(&source, [&flow]);
    let server = source.serve();
    let puller = target.pull(&server.address, &["--all", PATIENT[0], PATIENT[1]]);
    let replica = Watcher::open(&target, flow.id());

    let doctor = format!("doctor --peer {} --backend test --strict", server.address);
    let report = target.run(&format!("{doctor} --json")).success().text();
    let report: Value = serde_json::from_str(&report).unwrap();
    let trials = report["trials"].as_array().unwrap();
    for provider in ["stream", "tcp", "shm"] {
        let ours = trials.iter().filter(|trial| trial["provider"] == provider);
        let worked = ours.filter(|trial| trial["bits_per_second"].as_u64() > Some(0));
        let ends: Vec<_> = worked.map(|one| [&one["from"], &one["to"]]).collect();
        let [host, test] = ["host", "test"];
        let all = [[host, host], [test, host], [host, test], [test, test]];
        assert_eq!(ends, all, "{report:#}");
    }

    replica.sees_fresh_media();
    let link = puller.links().remove(0);
    assert_eq!((link.reconnects, link.flows[0].totals.lost), (0, 0));
    assert_eq!(server.links().len(), 1);
    assert_eq!(source.domain.entries().len(), 1);
    (target.run("doctor --peer 127.0.0.1:1")).failure_with("cannot reach");
}

#[test]
fn each_adapter_is_tried_and_a_fault_of_the_path_gets_its_remedy() {
    for (fault, words) in [("", "ok, "), ("mtu", "MTU")] {
        let (source, here) = (rig(), rig());
        let mut serve = serve_command(&source, "127.0.0.1:0");
        let server = End::start(Profile::Verbs.apply(&mut serve, fault));
        let mut doctor = here.command(&format!(
            "doctor --peer {} --backend absent",
            server.address
        ));
        let table = run(Profile::Verbs.apply(&mut doctor, fault))
            .success()
            .text();
        for adapter in ["strict0", "strict1"] {
            let is_its_row = |line: &&str| line.starts_with("verbs") && line.contains(adapter);
            let row = table.lines().find(is_its_row);
            assert!(row.is_some_and(|row| row.contains(words)), "{table}");
        }
        let remedies = table.matches("remedy: check that the adapters").count();
        assert_eq!(remedies, if fault.is_empty() { 0 } else { 2 }, "{table}");
    }
}
