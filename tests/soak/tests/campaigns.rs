//! Whole campaigns: the product passes them, and each planted defect fails one.

use std::process::Command;
use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use grainline_test_support::{Process, binary, run};
use serde_json::{Value, json};

/// A campaign with every part takes most of two cores, so it runs alone.
static CORES: RwLock<()> = RwLock::new(());

fn soak(arguments: &str) -> Command {
    let mut command = Command::new(binary("grainline-soak"));
    command.args(arguments.split(' '));
    command
}

#[track_caller]
fn campaign(arguments: &str, status: i32) -> Value {
    let _shared = CORES.read().unwrap_or_else(PoisonError::into_inner);
    report_of(arguments, status)
}

#[track_caller]
fn report_of(arguments: &str, status: i32) -> Value {
    let finished =
        Process::spawn(soak(arguments).arg("--json")).wait_within(Duration::from_secs(1200));
    assert_eq!(finished.status.code(), Some(status), "{finished}");
    let report: Value = serde_json::from_slice(&finished.stdout).unwrap();
    assert_eq!(
        (&report["version"], &report["passed"]),
        (&json!(1), &json!(status == 0))
    );
    report
}

fn passes_with_every_fault(arguments: &str, least_faults: u64) {
    let _alone = CORES.write().unwrap_or_else(PoisonError::into_inner);
    let report = report_of(&format!("--thorough {arguments}"), 0);
    assert!(report["fault_count"].as_u64().unwrap() >= least_faults);
    assert_ne!(report["slowest_to_recover"].as_str().unwrap(), "");
    assert_eq!(report["skipped"], json!({}));
    assert_eq!(
        report["faults"].as_object().unwrap().len(),
        12,
        "{report:#}"
    );
    // A campaign that checked nothing, or lost nothing, would pass too.
    for (what, count) in report["checked"].as_object().unwrap() {
        assert!(count.as_u64().unwrap() > 0, "no {what} in {report:#}");
    }
    let mirrors = report["mirrors"].as_object().unwrap();
    assert!(
        mirrors
            .values()
            .any(|mirror| mirror["grains"]["missing"] != 0),
        "{report:#}"
    );
}

#[test]
#[ignore = "needs root"]
fn needs_root_a_short_campaign_passes() {
    passes_with_every_fault("--seed 1 --duration 0 --faults 40", 40);
}

#[test]
#[ignore = "needs root, and takes five minutes"]
fn needs_root_full_only_a_long_campaign_passes() {
    passes_with_every_fault("--seed 2 --duration 300 --faults 300", 300);
}

#[test]
fn without_namespaces_faults_of_the_network_and_the_disk_are_skipped() {
    let report = campaign(
        "--no-namespaces --parts links,collectives --round 3 --duration 0",
        0,
    );
    let skipped: Vec<_> = report["skipped"].as_object().unwrap().keys().collect();
    // Switches need the nodes, which this campaign leaves out.
    assert_eq!(skipped, ["cut", "delay", "fill", "loss", "switch"]);
    assert!(report["checked"]["grains"] != 0 && report["checked"]["steps"] != 0);
}

#[test]
fn a_campaign_that_could_show_nothing_is_refused() {
    run(&mut soak("--no-namespaces --kinds cut")).failure_with("none of the kinds of fault");
    run(&mut soak("--no-namespaces --parts c --plant hang"))
        .failure_with("which --parts leaves out");
}

/// These campaigns end at the finding, long before their time is up.
const UNTIL_FOUND: &str = "--parts flows --kinds freeze --round 1 --duration 900";
/// Leaks are judged at the end.
const BRIEFLY: &str = "--parts flows --kinds freeze --round 1 --duration 4";

#[track_caller]
fn finds(plant: &str, arguments: &str, defect: &str, actor: &str, words: &str) {
    let report = campaign(&format!("--no-namespaces --plant {plant} {arguments}"), 1);
    let is_it = |finding: &Value| {
        let text = |key: &str| finding[key].as_str().unwrap();
        text("defect") == defect
            && text("actor").starts_with(actor)
            && text("detail").contains(words)
    };
    assert!(
        report["findings"].as_array().unwrap().iter().any(is_it),
        "{report:#}"
    );
}

#[test]
fn a_wrong_byte_is_found() {
    finds(
        "wrong-byte",
        UNTIL_FOUND,
        "wrong-byte",
        "reader",
        "byte 18431",
    );
}

#[test]
fn a_stale_band_is_found() {
    finds(
        "stale-band",
        UNTIL_FOUND,
        "wrong-byte",
        "reader",
        "video, index",
    );
}

#[test]
fn silence_in_place_of_sound_is_found() {
    finds(
        "silent-sample",
        UNTIL_FOUND,
        "wrong-byte",
        "reader",
        "read as silence",
    );
}

#[test]
fn a_wrong_sum_is_found() {
    finds(
        "wrong-sum",
        "--parts collectives --duration 900",
        "wrong-byte",
        "rank-one-node",
        "AllReduce",
    );
}

#[test]
fn a_readers_uncounted_loss_is_found() {
    finds(
        "uncounted-loss",
        UNTIL_FOUND,
        "uncounted-loss",
        "reader-source-copying",
        "was due",
    );
}

#[test]
fn a_mirrors_uncounted_loss_is_found() {
    let arguments = "--parts copies --kinds kill --round 4 --duration 900";
    finds(
        "uncounted-mirror-loss",
        arguments,
        "uncounted-loss",
        "copier",
        "0 were counted",
    );
}

#[test]
fn a_leak_of_descriptors_is_found() {
    finds(
        "descriptor-leak",
        BRIEFLY,
        "leak",
        "reader-source-copying",
        "descriptors",
    );
}

#[test]
fn a_leak_of_memory_is_found() {
    finds(
        "memory-leak",
        BRIEFLY,
        "leak",
        "reader-source-copying",
        "private memory",
    );
}

#[test]
fn a_file_left_behind_is_found() {
    finds(
        "file-leak",
        "--parts flows --round 1 --duration 0",
        "leak",
        "domain source",
        "forgotten",
    );
}

#[test]
fn a_hang_is_found() {
    finds(
        "hang",
        &format!("{UNTIL_FOUND} --patience 10"),
        "hang",
        "reader-source-copying",
        "on video",
    );
}

#[test]
fn a_crash_is_found() {
    finds(
        "crash",
        UNTIL_FOUND,
        "crash",
        "reader-source-copying",
        "SIGABRT",
    );
}

#[test]
fn a_grain_of_two_writers_is_found() {
    finds(
        "mixed-sources",
        UNTIL_FOUND,
        "wrong-byte",
        "reader",
        "sharer-a, index",
    );
}

#[test]
fn a_second_writer_that_is_let_in_is_found() {
    let arguments = "--parts flows --kinds second-writer --round 1 --duration 900";
    finds(
        "second-writer",
        arguments,
        "second-writer",
        "writer-",
        "was let in",
    );
}

#[test]
#[ignore = "waits out its patience"]
fn full_only_a_writer_that_waits_for_its_log_is_found() {
    let arguments = "--parts flows --kinds block-log --round 1 --duration 900 --patience 20";
    finds(
        "blocking-log",
        arguments,
        "hang",
        "writer-data",
        "no progress",
    );
}

#[test]
#[ignore = "waits out its patience"]
fn full_only_damage_that_stays_is_found() {
    let arguments = "--parts flows --kinds truncate --round 1 --duration 900 --patience 20";
    finds(
        "kept-damage",
        arguments,
        "hang",
        "flow data",
        "never replaced",
    );
}

#[test]
#[ignore = "runs two nodes for some time"]
fn full_only_a_switch_that_is_lost_is_found() {
    let arguments = "--parts nodes --kinds switch --round 1 --duration 900";
    finds(
        "lost-switch",
        arguments,
        "wrong-source",
        "route",
        "was switched to",
    );
}

#[test]
#[ignore = "runs two nodes for some time"]
fn full_only_a_loss_that_a_backup_had_to_cover_is_found() {
    let arguments = "--parts nodes --kinds kill --round 3 --duration 900";
    finds(
        "no-backup",
        arguments,
        "missed-backup",
        "route programme",
        "camera-c had",
    );
}

#[test]
#[ignore = "runs two nodes for some time"]
fn full_only_a_replica_that_nobody_reads_is_found() {
    let arguments = "--parts nodes --kinds switch --round 1 --duration 0";
    finds(
        "kept-replica",
        arguments,
        "leak",
        "gallery",
        "outlives its reader",
    );
}
