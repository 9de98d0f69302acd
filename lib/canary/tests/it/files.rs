//! The readers of traces, reports and benchmark results.

use grainline_canary::compare::{Results, Rules, compare};
use grainline_canary::report::Report;
use grainline_canary::{Trace, Workload};
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use crate::support::{audio, bytes, canary_rig, each_run, trace, video};

// These files never change: every later release must open them.
const TRACE: &str = include_str!("../version-1/show.trace");
const REPORT: &str = include_str!("../version-1/report.json");
const BENCH: &str = include_str!("../version-1/bench.json");

fn value(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[track_caller]
fn refusal(bytes: impl Into<Vec<u8>>) -> String {
    format!("{:#}", Trace::parse(bytes.into()).unwrap_err())
}

#[test]
fn a_version_1_trace_opens_whole_and_plays() {
    let opened = Trace::parse(TRACE.into()).unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&opened.to_bytes()).unwrap(),
        value(TRACE)
    );
    let rig = canary_rig();
    rig.save_json("show.trace", &value(TRACE));
    rig.run("replay show.trace --runs 1 --output report.json")
        .success();
    let (now, then) = (rig.load_json("report.json"), value(REPORT));
    assert_eq!(now["trace"], then["trace"]);
    for medium in ["video", "audio", "data"] {
        assert_eq!(
            each_run(&now, medium, "commits")[0],
            each_run(&then, medium, "commits")[0]
        );
    }
}

#[test]
fn a_version_1_report_and_benchmark_result_open_whole() {
    let report: Report = serde_json::from_str(REPORT).unwrap();
    assert_eq!(serde_json::to_value(&report).unwrap(), value(REPORT));
    let figures = |text: &str| {
        let subject = Results::parse("old", text.into()).unwrap();
        let mut outcome = compare(&[subject.clone(), subject], &Rules::default()).unwrap();
        outcome.comparisons.remove(0).figures
    };
    let found = figures(REPORT);
    let medians = report
        .runs
        .iter()
        .map(|run| run.media["video"].latency_us.unwrap().p50);
    assert_eq!(
        (found.len(), found[0].name.as_str()),
        (11, "video latency p50")
    );
    assert!((found[0].baseline.mean - medians.sum::<f64>() / 3.0).abs() < 1e-6);

    let stored = value(BENCH);
    let stored = stored["results"].as_array().unwrap().iter();
    let stored: Vec<_> = stored
        .map(|one| {
            json!([
                one["name"],
                one["unit"],
                one["samples"].as_array().unwrap().len()
            ])
        })
        .collect();
    let found = figures(BENCH);
    let found: Vec<_> = found
        .iter()
        .map(|one| json!([one.name, one.unit, one.baseline.runs]))
        .collect();
    assert_eq!(found, stored);
}

#[test]
fn a_trace_survives_other_line_ends_and_encodings() {
    let hash = Trace::parse(TRACE.into()).unwrap().summary().hash;
    let windows = format!("\u{feff}{:#}\n", value(TRACE)).replace('\n', "\r\n");
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.into_bytes(), utf16] {
        assert_eq!(Trace::parse(bytes).unwrap().summary().hash, hash);
    }
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let deep = format!(
        "{{\"format\": \"grainline-trace\", \"version\": 1, \"flows\": {}",
        "[".repeat(100_000)
    );
    for (text, cause) in [
        ("", "it is empty"),
        (&TRACE[..TRACE.len() / 2], "cut short"),
        (&deep, "cut short"),
        (
            &TRACE.replace("\"slices\":8", "\"slices\":NaN"),
            "slices\\\":NaN",
        ),
        ("[1]", "not a JSON object"),
        ("{}", "no `format`"),
        (REPORT, "it is a replay's report"),
        (
            &TRACE.replace("\"version\":1", "\"version\":2"),
            "use a later release",
        ),
        (
            &TRACE.replace("\"depth\":", "\"depth\":1"),
            "does not match its hash",
        ),
        (
            &TRACE.replace("\"depth\":", "\"note\":0,\"depth\":"),
            "unknown field `note`",
        ),
    ] {
        assert!(refusal(text).contains(cause), "{cause}: {}", refusal(text));
    }
    let mut report = value(REPORT);
    report["runs"].as_array_mut().unwrap().pop();
    let error = Results::parse("", bytes(&report)).unwrap_err().to_string();
    assert!(error.contains("2 runs where 3 were made"), "{error}");
}

#[test]
fn what_no_writer_could_have_done_is_refused_whatever_its_hash() {
    for (mut flow, commits, cause) in [
        (
            video(0, 10),
            json!([[2000, 1, 8]]),
            "commit 1: it lies outside",
        ),
        (video(0, 10), json!([[0, 1, 9]]), "does not fit"),
        (
            video(0, 10),
            json!([[0, 1, 8], [0, 0, 8]]),
            "commit 2: it repeats",
        ),
        (
            video(0, 10),
            json!([[0, 5, 8], [0, u64::MAX, 8]]),
            "out of range",
        ),
        (video(0, 1), json!([]), "a depth of 1"),
        (audio(0, 1024), json!([[0, 9000, 513]]), "does not fit"),
        (
            audio(0, 1024),
            json!([[0, 9000, 480], [0, 100, 480]]),
            "does not fit",
        ),
    ] {
        flow["commits"] = commits;
        let found = refusal(bytes(&trace(1000, vec![flow])));
        assert!(found.contains(cause), "{cause}: {found}");
    }
    assert!(refusal(bytes(&trace(1, vec![video(0, 10); 4001]))).contains("limit of 4000 flows"));
    assert!(refusal(bytes(&trace(86_400_000_001, Vec::new()))).contains("24 hours"));
}

#[test]
fn a_file_past_the_limit_is_refused() {
    let rig = canary_rig();
    std::fs::File::create(rig.path("huge"))
        .unwrap()
        .set_len(1 << 40)
        .unwrap();
    rig.run("replay huge")
        .failure_with("over the limit of 256 MiB");
    rig.run("compare /dev/zero huge")
        .failure_with("over the limit of 16 MiB");
}

/// Pointers to everything in `value`.
fn pointers(value: &Value, at: String) -> Vec<String> {
    let inner: Vec<_> = match value {
        Value::Array(items) => (0..).map(|n: usize| n.to_string()).zip(items).collect(),
        Value::Object(object) => object
            .iter()
            .map(|(key, item)| (key.clone(), item))
            .collect(),
        _ => Vec::new(),
    };
    let inner = inner
        .into_iter()
        .flat_map(|(key, item)| pointers(item, format!("{at}/{key}")));
    inner.chain([at.clone()]).collect()
}

fn edited(text: &str, edits: &[(Index, Value)]) -> Value {
    let mut document = value(text);
    for (place, new) in edits {
        let pointers = pointers(&document, String::new());
        *document
            .pointer_mut(place.get::<String>(&pointers))
            .unwrap() = new.clone();
    }
    document
}

fn number() -> impl Strategy<Value = u64> {
    prop_oneof![8 => 0u64..10, 2 => 0u64..2000, 1 => any::<u64>(), 1 => Just(u64::MAX)]
}

fn any_value() -> impl Strategy<Value = Value> {
    let odd = [
        "null", "true", "[]", "{}", "\"\"", "-1", "0.0", "1e308", "-1e308", "1e-320",
    ];
    prop_oneof![
        number().prop_map(Value::from),
        prop::sample::select(odd.to_vec()).prop_map(value)
    ]
}

proptest! {
    #![proptest_config(grainline_property::seeded(256))]

    #[test]
    fn no_edit_of_a_traces_values_goes_unnoticed(place: Index, new in any_value()) {
        let document = edited(TRACE, &[(place, new)]);
        prop_assert_eq!(Trace::parse(bytes(&document)).is_ok(), document == value(TRACE));
    }

    #[test]
    fn a_damaged_byte_is_refused_or_changes_nothing(place: Index, byte: u8) {
        let mut damaged = TRACE.as_bytes().to_vec();
        *place.get_mut(&mut damaged) = byte;
        if let Ok(opened) = Trace::parse(damaged) {
            prop_assert_eq!(opened.to_bytes(), TRACE.as_bytes());
        }
    }

    #[test]
    fn any_commits_are_refused_or_kept_exactly(
        is_audio: bool,
        commits in prop::collection::vec((number(), number(), prop::option::weighted(0.9, number())), 0..4),
        first in number(),
    ) {
        let mut flow = if is_audio { audio(0, 1024) } else { video(0, 10) };
        flow["commits"] = json!(commits);
        let stored = trace(5000, vec![flow]);
        if let Ok(opened) = Trace::parse(bytes(&stored)) {
            prop_assert_eq!(serde_json::from_slice::<Value>(&opened.to_bytes()).unwrap(), stored);
            let _ = Workload::new(opened, Some(std::time::Duration::from_micros(first)), 1);
        }
    }

    #[test]
    fn any_report_or_result_is_refused_or_judged_without_a_panic(
        is_bench: bool,
        edits in prop::collection::vec((any::<Index>(), any_value()), 1..4),
    ) {
        let text = if is_bench { BENCH } else { REPORT };
        if let Ok(odd) = Results::parse("odd", bytes(&edited(text, &edits))) {
            let sound = Results::parse("sound", text.into()).unwrap();
            for subjects in [[odd.clone(), sound.clone(), odd.clone()], [sound.clone(), odd, sound]] {
                let outcome = compare(&subjects, &Rules::default()).unwrap();
                prop_assert!(serde_json::to_value(&outcome).unwrap()["verdict"].is_string());
            }
        }
    }
}
