//! `replay` with a process at each end, and faults planted by freezing one of them.

use std::process::Command;
use std::time::Duration;

use grainline::{Domain, Format};
use grainline_test_support::{Process, eventually, run};
use serde_json::Value;

use crate::support::{FRAME, Rig, audio, canary_rig, each_run, expect, trace, video};

struct Ends {
    sender: Process,
    receiver: Process,
}

impl Ends {
    /// The link outlasts a freeze. It is on `tcp`, whose sender stops when its receiver does: the
    /// stream would keep these small flows in its sockets, and lose nothing.
    fn start(rig: &Rig, runs: u32, report: &str, prepare: impl Fn(&mut Command)) -> Self {
        let mut command = rig.command(&format!(
            "replay show.trace --runs {runs} --listen 127.0.0.1:0"
        ));
        prepare(&mut command);
        let mut sender = Process::spawn(&mut command);
        let url = sender
            .wait_for_stdout("listening on")
            .replace("listening on", "");
        let receiver = rig.spawn(&format!(
            "replay --from {url} --provider tcp --timeout 60s --output {report}"
        ));
        Self { sender, receiver }
    }

    fn finish(mut self) {
        self.receiver.wait().success();
        self.sender.wait().success();
    }
}

/// Replays with the receiver frozen for `freeze` from the start of each of the runs in `frozen`.
fn replay(rig: &Rig, report: &str, runs: u32, frozen: &[u32], freeze: Duration) -> Value {
    let mut ends = Ends::start(rig, runs, report, |_| {});
    for run in frozen {
        ends.sender.wait_for_stderr(&format!("playing run {run}"));
        ends.receiver.stop();
        std::thread::sleep(freeze);
        ends.receiver.resume();
    }
    ends.finish();
    rig.load_json(report)
}

#[test]
fn a_steady_slowdown_fails_and_one_bad_run_is_inconclusive() {
    let (rig, freeze) = (canary_rig(), Duration::from_secs(2));
    rig.save_json("show.trace", &trace(1_000_000, vec![video(100, 200)]));
    let plans = [
        ("old.json", &[][..]),
        ("new.json", &[]),
        ("slow.json", &[1, 2, 3]),
        ("noisy.json", &[2]),
    ];
    std::thread::scope(|scope| {
        for (report, frozen) in plans {
            let rig = &rig;
            scope.spawn(move || replay(rig, report, 3, frozen, freeze));
        }
    });
    // Margins that no load on the machine reaches.
    expect(
        &rig,
        "pass",
        "old.json new.json --lateness 1min --slack 1min",
    );
    let margins = "--lateness 1min --slack 100ms";
    expect(&rig, "fail", &format!("old.json slow.json {margins}"));
    expect(
        &rig,
        "inconclusive",
        &format!("old.json noisy.json {margins}"),
    );
    expect(
        &rig,
        "fail",
        &format!("old.json noisy.json {margins} --deadline 1s"),
    );
    assert_eq!(
        each_run(&rig.load_json("slow.json"), "video", "lost"),
        [0; 3]
    );
}

#[test]
fn a_receiver_that_falls_a_ring_behind_loses_media_and_fails() {
    let rig = Rig::with_history(Duration::from_millis(100)).subcommand("canary");
    rig.save_json(
        "show.trace",
        &trace(3_000_000, vec![video(300, 150), audio(300, 147_456)]),
    );
    rig.run("replay show.trace --runs 1 --output old.json")
        .success();
    let report = replay(&rig, "new.json", 1, &[1], Duration::from_millis(3500));
    for medium in ["video", "audio"] {
        assert!(each_run(&report, medium, "lost")[0] > 0, "{report:#}");
        assert_eq!(each_run(&report, medium, "wrong_bytes"), [0]);
    }
    expect(&rig, "fail", "old.json new.json --slack 1min");
}

/// Whether either end's hidden domain has a commit of video.
fn has_played(rig: &Rig) -> bool {
    let entries = rig.domain.entries().into_iter();
    let mut domains = entries.filter_map(|name| Domain::open(rig.domain.path().join(name)).ok());
    domains.any(|domain| {
        let flows = domain.flows().unwrap_or_default().into_iter();
        let mut readers = flows.filter_map(|id| domain.grain_reader(id).ok());
        readers.any(|reader| reader.info().format == Format::Video && reader.head().is_some())
    })
}

#[test]
fn a_sender_that_cannot_keep_time_gives_no_pass() {
    let rig = canary_rig();
    rig.save_json("show.trace", &trace(3_000_000, vec![video(300, 400)]));
    let mut ends = Ends::start(&rig, 3, "late.json", |_| {});
    ends.sender.wait_for_stderr("playing run 1");
    // A freeze before the run's clock has started would make no commit late.
    eventually("the first commit", || has_played(&rig));
    ends.sender.stop();
    std::thread::sleep(Duration::from_secs(2));
    ends.sender.resume();
    ends.finish();
    let output = expect(
        &rig,
        "inconclusive",
        "late.json late.json --slack 1min --lateness 1s",
    );
    assert!(
        output.contains("did not keep the trace's timing"),
        "{output}"
    );
    expect(
        &rig,
        "pass",
        "late.json late.json --slack 1min --lateness 1min",
    );
}

/// Builds a library that puts a process's TAI clock 37 s ahead, as on a host with a time service.
fn skew(rig: &Rig) -> std::path::PathBuf {
    let source = "#define _GNU_SOURCE
        #include <sys/syscall.h>
        #include <time.h>
        #include <unistd.h>
        int clock_gettime(clockid_t clock, struct timespec *time) {
            long status = syscall(SYS_clock_gettime, clock, time);
            time->tv_sec += clock == CLOCK_TAI ? 37 : 0;
            return (int)status;
        }";
    let (file, library) = (rig.path("skew.c"), rig.path("skew.so"));
    std::fs::write(&file, source).unwrap();
    run(Command::new("cc")
        .args(["-shared", "-fPIC", "-o"])
        .args([&library, &file]))
    .success();
    library
}

#[track_caller]
fn assert_measured_across_clocks(report: &Value) {
    assert_eq!(report["configuration"]["route"], "remote");
    assert_eq!(each_run(report, "video", "bytes"), [50 * FRAME]);
    let run = &report["runs"][0];
    let latency = run["media"]["video"]["latency_us"]["p50"].as_f64().unwrap();
    let uncertainty = run["clock_uncertainty_us"].as_f64().unwrap();
    assert!(
        latency.abs() < 5e6 && 0.0 < uncertainty && uncertainty < 5e6,
        "{run:#}"
    );
}

#[test]
fn latency_is_right_when_the_clocks_are_37_seconds_apart() {
    let rig = canary_rig();
    rig.save_json("show.trace", &trace(500_000, vec![video(50, 100)]));
    let library = skew(&rig);
    Ends::start(&rig, 1, "link.json", |sender| {
        _ = sender.env("LD_PRELOAD", &library)
    })
    .finish();
    assert_measured_across_clocks(&rig.load_json("link.json"));
}

#[test]
#[ignore = "needs root"]
fn needs_root_a_link_between_two_namespaces_is_measured() {
    let rig = canary_rig();
    rig.save_json("show.trace", &trace(500_000, vec![video(50, 100)]));
    std::fs::write(rig.path("token"), "secret").unwrap();
    let hosts = [(); 2].map(|()| {
        let script = "ip link set lo up && echo ready && exec sleep 600";
        let mut holder =
            Process::spawn(Command::new("unshare").args(["--net", "sh", "-c", script]));
        holder.wait_for_stdout("ready");
        holder
    });
    let on = |host: usize, script: &str| {
        let mut command = Command::new("nsenter");
        command.args([
            "--net",
            "--target",
            &hosts[host].id().to_string(),
            "sh",
            "-c",
            script,
        ]);
        command
            .current_dir(rig.path(""))
            .env("MXL_DOMAIN", &rig.domain);
        command.env("GRAINLINE", grainline_test_support::binary("grainline"));
        command
    };
    let wire = format!(
        "ip link add wire type veth peer name wire netns {}",
        hosts[1].id()
    );
    run(&mut on(0, &wire)).success();
    for host in [0, 1] {
        let up = format!(
            "ip address add 10.9.0.{}/24 dev wire && ip link set wire up",
            host + 1
        );
        run(&mut on(host, &up)).success();
    }
    let replay = |flags| format!("exec \"$GRAINLINE\" canary replay {flags}");
    let mut sender = on(
        0,
        &replay("show.trace --runs 1 --listen 10.9.0.1:7441 --token-file token"),
    );
    let mut sender = Process::spawn(sender.env("LD_PRELOAD", skew(&rig)));
    sender.wait_for_stdout("listening on");
    run(&mut on(1, &replay("--from 10.9.0.1:7441"))).failure_with("token");
    run(&mut on(
        1,
        &replay("--from 10.9.0.1:7441 --token-file token -o link.json"),
    ))
    .success();
    sender.wait().success();
    assert_measured_across_clocks(&rig.load_json("link.json"));
}

#[test]
fn a_sender_that_dies_leaves_a_report_that_cannot_pass() {
    let rig = canary_rig();
    rig.save_json("show.trace", &trace(100_000, vec![video(10, 20)]));
    let mut sender = rig.spawn("replay show.trace --runs 1000 --listen 127.0.0.1:0");
    let url = sender
        .wait_for_stdout("listening on")
        .replace("listening on", "");
    let mut receiver = rig.spawn(&format!("replay --from {url} --patience 8s -o cut.json"));
    receiver.wait_for_stderr("run 3:");
    sender.kill();
    receiver.wait().failure_with("cut short: gave up after 8s");
    let output = expect(
        &rig,
        "inconclusive",
        "cut.json cut.json --slack 1min --lateness 1min",
    );
    assert!(output.contains("was cut short"), "{output}");
}

#[test]
fn an_end_that_is_alone_says_what_it_waits_for() {
    let rig = canary_rig();
    rig.save_json("show.trace", &trace(100_000, vec![video(10, 20)]));
    rig.run("replay show.trace --listen 127.0.0.1:0 --patience 200ms")
        .failure_with("waiting for a receiver");
    let mut serve = grainline_test_support::grainline();
    let mut server =
        Process::spawn(serve.args(["serve", "--listen", "127.0.0.1:0", "-d", rig.domain.arg()]));
    let url = server
        .wait_for_stdout("listening on")
        .replace("listening on", "");
    rig.run(&format!("replay --from {url} --patience 1s"))
        .failure_with("replay --listen");
    assert_eq!(rig.domain.entries(), [""; 0]);
}
