//! `replay` on one host.

use std::process::Command;
use std::time::Duration;

use grainline::{Definition, Domain, Rate, WriterOptions};
use grainline_test_support::{binary, eventually_some, run};
use serde_json::{Value, json};

use crate::support::{FRAME, Rig, audio, canary_rig, each_run, expect, flow, trace, video};

/// One second of video and audio, and data that comes and goes with a gap and an unfinished grain.
fn show() -> Value {
    let definition = Definition::ancillary(Rate::hz(50)).build().unwrap();
    let commits = [[300_000, 1, 4096], [20_000, 1, 100], [20_000, 3, 4096]];
    let mut data = flow(
        &definition,
        50,
        4096,
        commits.map(|commit| json!(commit)).into(),
    );
    data["appears_us"] = 200_000.into();
    trace(1_000_000, vec![video(100, 200), audio(100, 102_400), data])
}

/// The replay's own domain, once it has a flow.
fn stage(rig: &Rig) -> Domain {
    eventually_some("the replay's flows", || {
        let hidden = rig
            .domain
            .entries()
            .into_iter()
            .find(|name| name.starts_with('.'))?;
        let stage = Domain::open(rig.domain.path().join(hidden)).ok()?;
        (!stage.flows().ok()?.is_empty()).then_some(stage)
    })
}

#[test]
fn every_byte_arrives_locally_and_through_a_link() {
    let rig = canary_rig();
    let show = show();
    rig.save_json("show.trace", &show);
    for (flags, route) in [
        ("", "local"),
        ("--loopback --provider tcp --lanes 2", "loopback"),
    ] {
        let finished = rig.run(&format!(
            "replay show.trace --runs 2 -o report.json --json {flags}"
        ));
        let report: Value = serde_json::from_slice(&finished.success().stdout).unwrap();
        assert_eq!(report, rig.load_json("report.json"));
        assert_eq!(report["trace"]["hash"], show["hash"]);
        assert_eq!(report["configuration"]["route"], route);
        for (medium, commits, bytes) in [
            ("video", 200, 100 * FRAME),
            ("audio", 100, 384_000),
            ("data", 2, 8192),
        ] {
            let counts = ["commits", "bytes", "lost", "wrong_bytes"];
            let counts = counts.map(|count| each_run(&report, medium, count));
            assert_eq!(
                counts,
                [[commits; 2], [bytes; 2], [0; 2], [0; 2]],
                "{route} {medium}"
            );
        }
        let run = &report["runs"][0];
        assert!(run["media"]["video"]["latency_us"]["p50"].as_f64() > Some(0.0));
        assert!(run["join_us"].as_f64() > Some(0.0));
        assert_eq!(run["clock_uncertainty_us"], 0.0);
        assert_eq!(rig.domain.entries(), [""; 0]);
    }
    assert_eq!(
        rig.load_json("report.json")["configuration"]["link"]["lanes"],
        2
    );
}

#[test]
fn a_shortened_replay_plays_the_start_and_names_the_whole_trace() {
    let rig = canary_rig();
    let show = show();
    rig.save_json("show.trace", &show);
    rig.run("replay show.trace --runs 1 --first 105ms -o short.json")
        .success();
    let report = rig.load_json("short.json");
    let played = json!({"hash": show["hash"], "duration_us": 1_000_000, "played_us": 105_000});
    assert_eq!(report["trace"], played);
    assert_eq!(each_run(&report, "video", "commits"), [20]);
    rig.run("replay show.trace --first 1ms")
        .failure_with("no whole grain");
    rig.run("replay show.trace -o show.trace")
        .failure_with("would replace the trace");
}

#[test]
fn a_wrong_byte_is_counted_and_fails() {
    let rig = canary_rig();
    let definition = Definition::ancillary(Rate::hz(50)).build().unwrap();
    let late_grain = flow(&definition, 10, 4096, vec![json!([4_000_000, 7, 4096])]);
    rig.save_json("show.trace", &trace(4_000_000, vec![late_grain]));
    let mut replay = rig.spawn("replay show.trace --runs 1 -o wrong.json");
    let stage = stage(&rig);
    let definition = stage.definition(stage.flows().unwrap()[0]).unwrap();
    let rogue = stage
        .grain_writer(&definition, &WriterOptions::new().share(true))
        .unwrap();
    rogue.write((1 << 32) + 7, &[0; 4096]).unwrap();
    // Or the replay could not write that grain.
    drop(rogue);
    replay.wait().failure_with("4096 wrong bytes");
    let output = expect(&rig, "fail", "wrong.json wrong.json");
    assert!(output.contains("had wrong bytes: 4096"), "{output}");
}

#[test]
fn a_live_flow_with_the_recorded_id_is_left_alone() {
    let rig = canary_rig();
    let show = trace(100_000, vec![video(10, 20)]);
    rig.save_json("show.trace", &show);
    let definition = Definition::parse(show["flows"][0]["definition"].as_str().unwrap()).unwrap();
    let domain = Domain::open(&rig.domain).unwrap();
    let live = domain
        .grain_writer(&definition, &WriterOptions::new())
        .unwrap();
    let (before, mut watch) = (live.runtime(), domain.watch());
    watch.next(Duration::ZERO).unwrap().unwrap();
    let mut replay = rig.spawn("replay show.trace --runs 1 --loopback");
    while replay.is_running() {
        assert_eq!(watch.next(Duration::from_millis(20)).unwrap(), None);
    }
    replay.wait().success();
    assert_eq!(live.runtime(), before);
}

#[test]
fn a_signal_keeps_the_finished_runs_and_a_kill_is_cleared_up() {
    let rig = canary_rig();
    rig.save_json("show.trace", &trace(200_000, vec![video(20, 50)]));
    for flags in ["", "--loopback"] {
        let mut killed = rig.spawn("replay show.trace --runs 1000");
        killed.wait_for_stderr("playing run 1");
        killed.kill();
        assert_eq!(rig.domain.entries().len(), 1);
        if flags.is_empty() {
            // As if the kill had come while it was clearing up.
            let left = rig.domain.path().join(&rig.domain.entries()[0]);
            std::fs::remove_file(left.join("options.json")).unwrap();
        }

        let mut replay = rig.spawn(&format!(
            "replay show.trace --runs 1000 -o cut.json {flags}"
        ));
        replay.wait_for_stderr("run 1:");
        replay.interrupt();
        replay.wait().success();
        assert_eq!(rig.load_json("cut.json")["cut_short"], "interrupted");
        assert_eq!(
            each_run(&rig.load_json("cut.json"), "video", "bytes")[0],
            20 * FRAME
        );
        assert_eq!(rig.domain.entries(), [""; 0]);
    }
    assert!(expect(&rig, "inconclusive", "cut.json cut.json --slack 1min").contains("cut short"));
}

#[test]
fn rings_that_do_not_fit_are_refused_before_any_is_made() {
    let rig = canary_rig();
    let definition = Definition::opaque(1 << 31, Rate::hz(50)).build().unwrap();
    let huge = flow(&definition, 16_384, 1, vec![json!([0, 1, 1])]);
    rig.save_json("show.trace", &trace(1, vec![huge]));
    rig.run("replay show.trace")
        .failure_with("rings need 35184574 MB");
    assert_eq!(rig.domain.entries(), [""; 0]);
}

#[test]
fn more_rings_than_a_process_can_map_are_refused() {
    let limit = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
    let flows = limit.trim().parse::<usize>().unwrap() / (2 * 16_384) + 1;
    let rig = canary_rig();
    rig.save_json(
        "show.trace",
        &trace(10_000, vec![video(1, 16_384); flows.min(4000)]),
    );
    // Where the limit is high, the rings are too large first.
    let cause = rig.run("replay show.trace").failure_with(" need ").stderr;
    assert!(
        cause.contains("raise vm.max_map_count") || cause.contains("MB free"),
        "{cause}"
    );
    assert_eq!(rig.domain.entries(), [""; 0]);
}

#[test]
#[ignore = "needs root"]
fn needs_root_a_replay_leaves_half_the_space_to_a_domains_own_flows() {
    let rig = canary_rig();
    rig.save_json("show.trace", &trace(10_000, vec![video(1, 400)]));
    let script = r#"mount -t tmpfs -o size=8m tmpfs "$MXL_DOMAIN" &&
        "$0" canary replay show.trace --runs 1 && echo alone it fits &&
        "$0" write --data 50 --count 1 --keep && "$0" canary replay show.trace --runs 1"#;
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", script])
        .arg(binary("grainline"));
    command
        .current_dir(rig.path(""))
        .env("MXL_DOMAIN", &rig.domain);
    let finished = run(&mut command).failure_with("takes at most half");
    assert!(finished.text().contains("alone it fits"), "{finished}");
}

#[test]
fn a_signal_in_the_first_run_is_an_error_and_leaves_the_old_report() {
    let rig = canary_rig();
    let mut flow = video(0, 10);
    flow["commits"] = json!([[3_600_000_000u64, 1, 8]]);
    rig.save_json("show.trace", &trace(3_600_000_000, vec![flow]));
    rig.save_json("report.json", &json!("older"));
    let mut replay = rig.spawn("replay show.trace --loopback -o report.json");
    replay.wait_for_stderr("playing run 1");
    replay.terminate();
    replay.wait().failure_with("there is no report");
    assert_eq!(rig.load_json("report.json"), "older");
    assert_eq!(rig.domain.entries(), [""; 0]);
}

#[test]
fn flags_of_another_route_are_wrong_usage() {
    let rig = canary_rig();
    for arguments in [
        "",
        "t --lanes 2",
        "t --provider tcp",
        "t --loopback --token-file token",
        "t --loopback --no-auth",
        "t --loopback --listen 127.0.0.1:0",
        "t --listen 127.0.0.1:0 --output report.json",
        "t --listen 127.0.0.1:0 --lanes 2",
        "t --from 127.0.0.1:1",
        "--from 127.0.0.1:1 --runs 3",
        "t --runs 0",
        "t --runs 1001",
    ] {
        let finished = rig.run(&format!("replay {arguments}"));
        assert_eq!(finished.status.code(), Some(2), "{finished}");
    }
}
