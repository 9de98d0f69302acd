//! `compare`, on reports and benchmark results with chosen figures.

use serde_json::{Value, json};

use crate::support::{Rig, canary_rig, expect};

const STEADY: [f64; 5] = [1000.0, 1010.0, 990.0, 1005.0, 995.0];

/// A report whose runs have these video latencies, times `factor`.
fn report(name: &str, latencies: &[f64], factor: f64) -> Value {
    let all =
        |value: f64| json!({"p50": value, "p90": value, "p99": value, "p999": value, "max": value});
    let runs = latencies.iter().map(|latency| {
        let video = json!({"commits": 500, "lost": 0, "bytes": 5000, "wrong_bytes": 0,
            "latency_us": all(latency * factor), "lateness_us": all(80.0)});
        json!({"media": {"video": video}, "join_us": null, "clock_uncertainty_us": 0, "reconnects": 0})
    });
    json!({
        "format": "grainline-canary", "version": 1, "grainline": "0.1.0", "optimised": true,
        "started_unix": 0, "name": name,
        "trace": {"hash": "sha256:aa", "duration_us": 10_000_000, "played_us": 10_000_000},
        "configuration": {"route": "local", "wait": "sleep", "link": null, "sender": {}, "receiver": {}},
        "runs_wanted": latencies.len(), "cut_short": null, "runs": runs.collect::<Vec<_>>(),
    })
}

fn with(mut value: Value, pointer: &str, new: impl Into<Value>) -> Value {
    *value.pointer_mut(pointer).unwrap() = new.into();
    value
}

/// A steady report in which so many `runs` were late.
fn late(runs: usize, lateness_us: u64) -> Value {
    (0..runs).fold(report("late", &STEADY, 1.0), |report, run| {
        with(
            report,
            &format!("/runs/{run}/media/video/lateness_us/p99"),
            lateness_us,
        )
    })
}

/// A time and a rate.
fn bench(times: &[f64], rates: &[f64]) -> Value {
    json!({"format": "grainline-bench", "version": 1, "benchmark": "flow", "optimised": true, "results": [
        {"name": "wake", "unit": "ns", "better": "lower", "samples": times},
        {"name": "rate", "unit": "GB/s", "better": "higher", "samples": rates},
    ]})
}

#[track_caller]
fn check(verdict: &str, baseline: &Value, candidate: &Value, flags: &str, says: &str) {
    let rig = canary_rig();
    rig.save_json("old.json", baseline);
    rig.save_json("new.json", candidate);
    let output = expect(&rig, verdict, &format!("old.json new.json {flags}"));
    assert!(output.contains(says), "{output}");
}

#[test]
fn the_margin_and_the_spread_decide() {
    let old = report("old", &STEADY, 1.0);
    // The margin is 1000 µs, 10% and 100 µs.
    for (verdict, factor) in [
        ("pass", 0.5),
        ("pass", 1.15),
        ("inconclusive", 1.2),
        ("fail", 1.25),
    ] {
        check(
            verdict,
            &old,
            &report("new", &STEADY, factor),
            "",
            "1000 ± 8",
        );
    }
    check(
        "pass",
        &old,
        &report("new", &STEADY, 1.25),
        "--tolerance 20%",
        "+25%",
    );
    check("fail", &old, &report("new", &STEADY, 1.15), "--slack 0", "");
    let noisy = [300.0, 2500.0, 700.0, 1900.0, 600.0];
    for factor in [0.8, 1.0, 1.6] {
        check(
            "inconclusive",
            &old,
            &report("new", &noisy, factor),
            "",
            "vary too much",
        );
    }
}

#[test]
fn nothing_doubtful_passes_at_either_side() {
    let sound = || report("sound", &STEADY, 1.0);
    for (doubtful, says) in [
        (report("few", &STEADY[..2], 1.0), "fewer than 3 runs"),
        (
            with(sound(), "/trace/hash", "sha256:bb"),
            "different traces",
        ),
        (
            with(sound(), "/trace/played_us", 1_000_000),
            "different lengths",
        ),
        (
            with(sound(), "/optimised", false),
            "a debug and a release build",
        ),
        (with(sound(), "/runs/3/reconnects", 1), "broke during a run"),
        (
            with(sound(), "/cut_short", "interrupted"),
            "cut short: interrupted",
        ),
        (late(2, 2001), "timing in 2 of 5 runs"),
        (
            with(sound(), "/runs/1/media/video/latency_us", Value::Null),
            "missing",
        ),
        (
            with(sound(), "/runs/0/clock_uncertainty_us", 2000),
            "only the clocks' uncertainty stands against \"video latency p50\" and 1 more",
        ),
    ] {
        check("inconclusive", &sound(), &doubtful, "", says);
        check("inconclusive", &doubtful, &sound(), "", says);
    }
}

#[test]
fn one_loss_or_wrong_byte_or_stall_is_enough() {
    let sound = || report("sound", &STEADY, 1.0);
    let lossy = with(sound(), "/runs/2/media/video/lost", 1);
    check("fail", &sound(), &lossy, "--only p50", "video lost");
    check("inconclusive", &lossy, &lossy, "", "both sides have losses");
    check("pass", &lossy, &sound(), "", "");
    let wrong = with(sound(), "/runs/2/media/video/wrong_bytes", 1);
    check(
        "fail",
        &with(sound(), "/trace/hash", "other"),
        &wrong,
        "",
        "wrong bytes",
    );
    check("inconclusive", &wrong, &sound(), "", "wrong bytes");
    let stalled = with(sound(), "/runs/2/media/video/latency_us/max", 30_000);
    check("pass", &sound(), &stalled, "--deadline 40ms", "");
    check("fail", &sound(), &stalled, "--deadline 20ms", "30.0 ms");
    let unsure = with(stalled, "/runs/2/clock_uncertainty_us", 200);
    check(
        "inconclusive",
        &sound(),
        &unsure,
        "--deadline 30.1ms",
        "too uncertain",
    );
}

#[test]
fn a_rare_stall_of_reader_or_writer_gives_no_pass() {
    let sound = || report("sound", &STEADY, 1.0);
    for time in ["latency_us", "lateness_us"] {
        let stalled = |us: u64| with(sound(), &format!("/runs/2/media/video/{time}/max"), us);
        check("pass", &sound(), &stalled(15_000), "", "");
        check(
            "inconclusive",
            &sound(),
            &stalled(150_000),
            "",
            "stalled for 150.0 ms",
        );
        check("pass", &stalled(140_000), &stalled(150_000), "", "");
        check("pass", &sound(), &stalled(150_000), "--deadline 200ms", "");
        check(
            "fail",
            &sound(),
            &stalled(150_000),
            "--deadline 40ms",
            "150.0 ms",
        );
    }
    let both = with(sound(), "/runs/0/media/video/latency_us/max", 30_000);
    let both = with(both, "/runs/0/media/video/lateness_us/max", 25_000);
    check(
        "inconclusive",
        &sound(),
        &both,
        "--deadline 40ms",
        "30.0 to 55.0 ms",
    );
}

#[test]
fn one_late_run_in_five_passes_and_a_host_that_is_always_late_fails() {
    check("pass", &late(1, 3000), &late(1, 5000), "", "");
    check(
        "inconclusive",
        &late(0, 0),
        &late(5, 2050),
        "",
        "5 of 5 runs",
    );
    check("fail", &late(0, 0), &late(5, 9000), "", "5 of 5 runs");
    check(
        "inconclusive",
        &late(5, 9000),
        &late(5, 9000),
        "",
        "5 of 5 runs",
    );
}

#[test]
fn events_that_a_benchmark_counts_once_are_judged() {
    let counted = |count: f64| with(bench(&[count], &STEADY), "/results/0/unit", "");
    for (verdict, old, new) in [
        ("pass", 0.0, 0.0),
        ("pass", 100.0, 105.0),
        ("inconclusive", 1.0, 2.0),
        ("inconclusive", 1.0, -1.0),
        ("fail", 0.0, 50.0),
    ] {
        check(verdict, &counted(old), &counted(new), "", "");
    }
}

#[test]
fn benchmarks_are_judged_by_which_way_is_better() {
    let [steady, half, double] = [1.0, 0.5, 2.0].map(|factor| STEADY.map(|value| value * factor));
    let old = bench(&steady, &steady);
    check("pass", &old, &bench(&half, &double), "", "-50%");
    check("fail", &old, &bench(&double, &steady), "", "");
    check("fail", &old, &bench(&steady, &half), "", "");
    check("pass", &old, &bench(&steady, &half), "--only wake", "");
    check(
        "inconclusive",
        &old,
        &bench(&steady, &steady[..1]),
        "",
        "one sample only of \"rate\"",
    );
    for (verdict, two, says) in [
        ("pass", [1000.0, 1002.0], ""),
        ("inconclusive", [900.0, 1100.0], "--rounds 5"),
        ("fail", [3000.0, 3010.0], ""),
    ] {
        check(verdict, &old, &bench(&two, &steady), "", says);
    }
    check(
        "inconclusive",
        &old,
        &with(old.clone(), "/results/1/unit", "MB/s"),
        "",
        "missing",
    );
    check(
        "inconclusive",
        &old,
        &with(old.clone(), "/results/1/samples/0", Value::Null),
        "",
        "missing",
    );
    check(
        "inconclusive",
        &old,
        &with(old.clone(), "/benchmark", "gpu"),
        "",
        "different benchmarks",
    );
}

#[test]
fn a_folder_pools_repeats() {
    let rig = canary_rig();
    for (number, value) in STEADY.into_iter().enumerate() {
        rig.save_json(
            &format!("old/{number}.json"),
            &bench(&[value], &[value, 1.0, 9e9]),
        );
        rig.save_json(&format!("new/{number}.json"), &bench(&[value], &[value]));
        rig.save_json(
            &format!("runs/{number}.json"),
            &report("same", &[value], 1.0),
        );
    }
    expect(&rig, "pass", "old new");
    expect(&rig, "pass", "runs runs");
    rig.save_json("new/copy.json", &rig.load_json("new/0.json"));
    rig.run("compare old new").failure_with("a copy of another");
    std::fs::remove_file(rig.path("new/copy.json")).unwrap();
    rig.save_json("runs/other.json", &report("other", &STEADY, 1.0));
    rig.run("compare runs runs").failure_with("no repeat");
    rig.run("compare old runs/0.json")
        .failure_with("one is a replay's report");
    rig.run("compare old new --only latency")
        .failure_with("no figure");
    rig.run("compare old new --tolerance 0.1")
        .failure_with("percentage");
}

/// Saves `a`, `b` and `c` with these factors, and again as `short-a` and so on.
fn tournament(whole: [f64; 3], short: [f64; 3]) -> Rig {
    let rig = canary_rig();
    for (number, name) in ["a", "b", "c"].into_iter().enumerate() {
        rig.save_json(name, &report(name, &STEADY, whole[number]));
        let shortened = with(
            report(name, &STEADY, short[number]),
            "/trace/played_us",
            1_000_000,
        );
        rig.save_json(&format!("short-{name}"), &shortened);
    }
    rig
}

#[test]
fn configurations_are_ranked_with_ties_and_losers_last() {
    let rig = tournament([3.0, 1.02, 1.0], [1.0; 3]);
    rig.save_json(
        "d",
        &with(report("d", &STEADY, 0.1), "/runs/0/media/video/lost", 1),
    );
    let finished = rig.run("compare a b c d --json");
    let outcome: Value = serde_json::from_slice(&finished.stdout).unwrap();
    let places = outcome["rankings"][0]["places"].as_array().unwrap().iter();
    let places: Value = places
        .map(|place| json!([place["rank"], place["name"]]))
        .collect();
    assert_eq!(places, json!([[1, "c"], [1, "b"], [3, "a"], [4, "d"]]));
    assert_eq!(
        (finished.status.code(), &outcome["verdict"]),
        (Some(3), &json!("fail"))
    );
    assert!(expect(&rig, "pass", "a b c --by p50").contains("ranked by video latency p50"));
    rig.run("compare a b c --by latency")
        .failure_with("fits both");
}

#[test]
fn a_shortened_trace_is_held_to_the_whole_ones_ranking() {
    let all = "short-c a b c short-a short-b";
    for (verdict, whole, short, says) in [
        (
            "pass",
            [1.0, 2.0, 4.0],
            [2.0, 3.0, 9.0],
            "as the whole trace does",
        ),
        (
            "fail",
            [1.0, 2.0, 4.0],
            [1.0, 4.0, 2.0],
            "puts \"c\" before \"b\"",
        ),
        (
            "inconclusive",
            [1.0, 2.0, 4.0],
            [1.0, 4.0, 4.0],
            "tells \"b\" from \"c\"",
        ),
        ("inconclusive", [1.0; 3], [1.0; 3], "neither length"),
    ] {
        let output = expect(&tournament(whole, short), verdict, all);
        assert!(output.contains(says), "{output}");
    }
    let rig = tournament([1.0, 2.0, 4.0], [1.0, 2.0, 4.0]);
    assert!(
        expect(&rig, "inconclusive", "a b c short-a short-b").contains("only one of the lengths")
    );
    assert!(expect(&rig, "inconclusive", &format!("{all} a")).contains("same name"));
    assert!(expect(&rig, "inconclusive", &format!("{all} --lateness 0")).contains("doubtful"));
}

#[test]
fn a_closed_pipe_does_not_change_the_status() {
    let rig = tournament([1.0, 2.0, 4.0], [1.0; 3]);
    let (_, closed) = std::io::pipe().unwrap();
    let status = rig.command("compare a b").stdout(closed).status().unwrap();
    assert_eq!(status.code(), Some(3));
}
