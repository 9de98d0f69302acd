//! The invariants of traces and reports, for property tests and fuzzers.

use grainline::text::Printable;
use grainline_property::{Target, assert_printable};

use crate::compare::{Conclusion, Results, Rules, compare};
use crate::trace::rehashed;
use crate::{Trace, Workload};

/// Traces. Each is also tried with the hash that it should have, which no fuzzer could guess.
pub const TRACE: Target = Target {
    seeds: || vec![STORED_TRACE.into()],
    check: |input| {
        if let Some(bytes) = rehashed(input) {
            trace(&bytes);
        }
        trace(input)
    },
};

/// Replays' reports and benchmarks' results.
pub const REPORT: Target = Target {
    seeds: || STORED_RESULTS.map(Vec::from).into(),
    check: report,
};

const STORED_TRACE: &[u8] = include_bytes!("../tests/version-1/show.trace");
const STORED_RESULTS: [&[u8]; 2] = [
    include_bytes!("../tests/version-1/report.json"),
    include_bytes!("../tests/version-1/bench.json"),
];

/// The command escapes what it prints, but does not shorten it.
fn assert_brief(error: &anyhow::Error) {
    assert_printable(&Printable(format!("{error:#}")));
}

/// A trace keeps its content and hash when saved again, and its start is a sound trace too.
fn trace(input: &[u8]) -> bool {
    let Ok(trace) = Trace::parse(input.into()).inspect_err(assert_brief) else {
        return false;
    };
    let again = Trace::parse(trace.to_bytes()).unwrap();
    assert_eq!(again.to_bytes(), trace.to_bytes());
    assert!(String::from_utf8_lossy(&again.to_bytes()).contains(&trace.summary().hash));
    again.shortened(trace.duration / 2).check().unwrap();
    drop(Workload::new(trace, None, 1).inspect_err(assert_brief));
    true
}

/// Whatever is read can be judged and ranked, and one with wrong bytes never passes.
fn report(input: &[u8]) -> bool {
    let Ok(subject) = Results::parse("odd", input.into()).inspect_err(assert_brief) else {
        return false;
    };
    let document: serde_json::Value = serde_json::from_slice(input).unwrap_or_default();
    let runs = document["runs"].as_array().into_iter().flatten();
    let mut media = runs.flat_map(|run| run["media"].as_object()).flatten();
    let is_wrong = document["format"] == "grainline-canary"
        && media.any(|(_, medium)| medium["wrong_bytes"].as_u64() > Some(0));
    for stored in STORED_RESULTS {
        let sound = Results::parse("sound", stored.into()).unwrap();
        let all = [sound.clone(), subject.clone(), sound, subject.clone()];
        for subjects in [&all[..2], &all[1..3], &all[1..]] {
            if let Ok(outcome) = compare(subjects, &Rules::default()).inspect_err(assert_brief) {
                assert!(!is_wrong || outcome.verdict != Conclusion::Pass);
                serde_json::to_vec(&outcome).unwrap();
            }
        }
    }
    true
}

#[test]
fn traces_keep_their_invariants() {
    TRACE.test(500);
}

#[test]
fn reports_keep_their_invariants() {
    REPORT.test(300);
}
