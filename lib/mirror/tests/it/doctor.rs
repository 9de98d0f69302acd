//! `grainline doctor`.

use std::process::Command;

use grainline_test_support::{grainline, run};
use serde_json::Value;

use crate::support::Site;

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
    let site = Site::new();
    let found =
        findings(grainline().args(["doctor", "--domain", site.path(), "--backend", "test"]));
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
        "warning libfabric: ",
        "note cuda: ",
    ] {
        assert_found(&found, text);
    }
    let missing = run(grainline().args(["doctor", "--domain", "/absent"])).failure_with("failed");
    assert!(missing.text().contains("mkdir"));
}
